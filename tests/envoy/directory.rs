//! Keys and tenants that change while Envoy runs.

use crate::support::*;

const CACHE: u64 = 300;

fn policy(cache: &str) -> Value {
    let mut policy = Gate::patient(&shipped_policy("runtime-keys"));
    policy["directory"]["redis"] = json!({"cache": cache, "max_cached": 1000});
    policy["limits"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|limit| limit["window"] = "month".into());
    policy
}

#[test]
fn an_operator_s_day_needs_no_reload() {
    let (upstream, redis, port) = (Upstream::start(), Redis::start(), free_port());
    // None of these commands may need to search Redis.
    redis.run("ACL SETUSER operator on >p ~* +@all -scan -keys");
    let url = redis.url().replace("//", "//operator:p@");
    let tollgate = Tollgate::with_policy(&policy(&format!("{CACHE}ms"))).on(url);
    tollgate.run("check policy.json --strict").ok();
    let rendered = tollgate
        .run(&format!(
            "render envoy policy.json --listen 127.0.0.1:{port} --upstream localhost:{} {}",
            upstream.port,
            redis.flag()
        ))
        .ok();
    let envoy = Envoy::start(yaml(
        &rendered.replace("/etc/envoy/tollgate.wasm", &module()),
    ));
    let call = |secret: &str| envoy.send(&get("/").key(secret));
    // The promise is that a change is in force everywhere once the cache's time has passed.
    let change = |input: &str, line: &str| {
        tollgate.pipe(input, line).ok();
        pause(CACHE);
    };

    call("crm-secret").refusal(401, "unauthorized");
    change("crm-secret\r\n", "keys put --tenant acme --key crm");
    change(
        "",
        &format!(
            "keys put --tenant acme --key web --sha256 {}",
            sha256("web-secret").to_uppercase()
        ),
    );
    assert_eq!(call("crm-secret").standing(), (200, 600, 599));

    tollgate
        .run("keys cap --tenant acme --key crm key 601")
        .fails_with("601 is above the limit of 600");
    change("", "keys cap --tenant acme --key crm key 2");
    assert_eq!(
        [(); 2].map(|()| call("crm-secret").standing()),
        [(200, 2, 0), (429, 2, 0)]
    );
    change("", "keys grant --tenant acme --key web key 5000");
    assert_eq!(call("web-secret").standing(), (200, 1200, 1197));
    change("", "tenants put acme --plan pro");
    assert_eq!(call("web-secret").standing(), (200, 5000, 4998));

    // A rotated secret has the key's usage and its cap.
    change("new-secret", "keys put --tenant acme --key crm");
    assert_eq!(call("new-secret").standing(), (429, 2, 0));
    change("crm-secret", "keys revoke");
    call("crm-secret").refusal(401, "unauthorized");

    let summary = |usage: Value| -> Vec<Value> {
        usage["limits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| {
                json!([
                    row["name"],
                    row["key"],
                    row["limit"],
                    row["used"],
                    row["remaining"]
                ])
            })
            .collect()
    };
    let expected = [
        json!(["tenant", null, 6000, 4, 5996]),
        json!(["key", "crm", 2, 2, 0]),
        json!(["key", "web", 5000, 2, 4998]),
    ];
    assert_eq!(summary(tollgate.json("usage --tenant acme")), expected);
    assert_eq!(
        summary(tollgate.json("usage --tenant acme --key crm")),
        expected[..2]
    );
    let chart = tollgate.run("usage --tenant acme --key crm").ok();
    assert!(
        chart.contains("key of crm, by the hour: 2 in all") && chart.contains('█'),
        "{chart}"
    );
    assert_eq!(
        tollgate.json("explain policy.json GET / -H authorization:new-secret")["limits"][0]["limit"],
        2
    );

    tollgate.run("reset --tenant acme --key crm").ok();
    eventually("the reset is felt", || call("new-secret").status == 200);
    assert_eq!(
        summary(tollgate.json("usage --tenant acme --key crm")),
        [
            json!(["tenant", null, 6000, 5, 5995]),
            json!(["key", "crm", 2, 1, 1])
        ]
    );
    change("", "keys revoke --tenant acme --key crm");
    call("new-secret").refusal(401, "unauthorized");
    assert_eq!(call("web-secret").status, 200);
}

#[test]
fn a_cached_key_costs_no_lookup_even_through_a_flood_of_unknown_keys() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    // Written as an application would, by the documented format.
    redis.run(&format!(
        r#"SET tg1:api:key:{} {{"v":1,"id":"k","tenant":"acme","caps":{{"key":50}}}}"#,
        sha256("good")
    ));
    // The ledger reads too.
    let mut policy = policy("1h");
    for limit in policy["limits"].as_array_mut().unwrap() {
        limit.as_object_mut().unwrap().remove("history");
    }
    let envoy = Envoy::with_workers(render(&policy, upstream.port, &redis.flag()), 1);
    // The first request also reads the block list.
    let lookups = || redis.statistic("cmdstat_get:calls=") - 1;
    assert!(
        race(&[envoy.port], 40, |_| get("/").key("good"))
            .iter()
            .all(|response| response.status == 200)
    );
    assert_eq!(lookups(), 2);

    assert!(
        race(&[envoy.port], 12_000, |n| get("/")
            .key(&format!("guess{n}")))
        .iter()
        .all(|response| matches!(response.status, 401 | 429))
    );
    assert_eq!(envoy.send(&get("/").key("good")).standing(), (200, 50, 9));
    assert_eq!(envoy.send(&get("/").key("guess11999")).status, 429);
    assert_eq!((lookups(), redis.names().len()), (12_002, 4));
    // The unknown keys' own cache is bounded, and has let go of the first.
    envoy.send(&get("/").key("guess0"));
    assert_eq!(lookups(), 12_003);
}

#[test]
fn a_directory_that_cannot_be_read_gives_503_and_never_401() {
    let mut policy = policy("100ms");
    (policy["on_store_failure"], policy["exempt"]) =
        ("allow".into(), json!([{"paths": ["/healthz"]}]));
    let mut gate = Gate::start(Store::Redis, &policy);
    gate.redis().run(&format!(
        r#"SET tg1:api:key:{} {{"v":1,"id":"k"}}"#,
        sha256("broken")
    ));
    gate.redis()
        .run(&format!("RPUSH tg1:api:key:{} x", sha256("list")));
    for key in ["broken", "list"] {
        gate.send(&get("/").key(key))
            .refusal(503, "rate_limit_unavailable");
    }
    gate.expect_log("tenant: is required");
    gate.redis().process.kill();
    gate.send(&get("/").key("any"))
        .refusal(503, "rate_limit_unavailable");
    assert_eq!(
        (
            gate.send(&get("/healthz").key("any")).status,
            gate.upstream.hits()
        ),
        (200, 1)
    );
}
