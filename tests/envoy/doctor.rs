//! `tollgate doctor`, on a Redis and on a running Envoy.

use crate::envoy::updates::reloading;
use crate::support::*;

/// The checks that are not ok, each with its level.
pub fn complaints(tollgate: &Tollgate, flags: &str) -> Vec<String> {
    let ran = tollgate.run(&format!("doctor --json {flags}"));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(ran.succeeded, report["problems"] == 0);
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["level"] != "ok");
    let summary = |finding: &Value| {
        assert!(finding["advice"].is_string(), "{finding}");
        format!(
            "{} {}",
            finding["level"].as_str().unwrap(),
            finding["check"].as_str().unwrap()
        )
    };
    findings.map(summary).collect()
}

#[test]
fn each_fault_of_a_redis_is_found_and_no_one_is_charged() {
    let redis = Redis::with(&["--appendonly", "yes"], None);
    redis.add_shipped_users();
    let policy = limits(json!([{"limit": 5}, {"algorithm": "concurrency", "limit": 5}]));
    let as_proxy = |redis: &Redis| redis.url().replace("//", "//tollgate:PROXY_PASSWORD@");
    let tollgate = Tollgate::with_policy(&policy).on(as_proxy(&redis));
    assert_eq!(complaints(&tollgate, ""), ["warning password"]);
    // A connection that is open stays signed in.
    let mut admin = redis.connect();
    let mut run = |line: &str| {
        let (command, arguments) = line.split_once(' ').unwrap();
        let arguments: Vec<_> = arguments.split(' ').collect();
        redis::cmd(command).arg(arguments).exec(&mut admin).unwrap();
    };
    run(&read("envoy/redis.acl")
        .lines()
        .next()
        .unwrap()
        .replacen("user", "ACL SETUSER", 1));
    assert_eq!(complaints(&tollgate, ""), [""; 0]);
    assert_eq!(complaints(&tollgate, "--sharded"), ["problem cluster"]);
    for (fault, mend, expected) in [
        (
            "ACL SETUSER tollgate -zadd",
            "ACL SETUSER tollgate +zadd",
            "problem acl",
        ),
        (
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
            "problem scripts",
        ),
        (
            "CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru",
            "CONFIG SET maxmemory 0",
            "warning eviction",
        ),
        (
            "CONFIG SET appendonly no",
            "CONFIG SET appendonly yes",
            "warning persistence",
        ),
        (
            "ACL SETUSER tollgate off",
            "ACL SETUSER tollgate on",
            "problem redis",
        ),
    ] {
        run(fault);
        assert_eq!(complaints(&tollgate, ""), [expected]);
        run(mend);
    }
    run("ACL SETUSER default nopass");
    let far = at_distance(redis.port, 240);
    assert_eq!(
        complaints(
            &tollgate,
            &format!("--redis redis://127.0.0.1:{}", far.port)
        ),
        ["problem round trip"]
    );
    assert_eq!(redis.names(), [""; 0]);
    let cluster = Cluster::start();
    assert!(complaints(&tollgate, &cluster.nodes[0].flag()).contains(&"problem cluster".into()));
    assert_eq!(
        complaints(&tollgate, &cluster.flags()),
        ["warning persistence"]
    );
    cluster.nodes.iter().for_each(Redis::add_shipped_users);
    assert_eq!(
        complaints(
            &tollgate,
            &format!("--sharded --redis {}", as_proxy(&cluster.nodes[0]))
        ),
        ["warning password", "warning persistence"]
    );
}

#[test]
fn a_user_that_cannot_list_histories_and_a_full_redis_get_their_own_advice() {
    let redis = Redis::start();
    redis.add_shipped_users();
    let url = redis.url().replace("//", "//tollgate:PROXY_PASSWORD@");
    let tollgate = Tollgate::with_policy(&limits(json!([{"limit": 5, "history": "62d"}]))).on(url);
    redis.run("ACL SETUSER tollgate -zadd");
    assert!(complaints(&tollgate, "").contains(&"problem acl".into()));

    redis.run("CONFIG SET maxmemory 1");
    let report = tollgate.run("doctor").stdout;
    assert!(
        report.contains("Redis has reached maxmemory") && !report.contains("needs EVAL"),
        "{report}"
    );
}

#[test]
fn an_envoy_that_is_silently_not_limiting_is_found() {
    let policy = Gate::patient(&limits(
        json!([{"limit": 5}, {"limit": 5, "per": ["address"]}]),
    ));
    let examine = |envoy: &Envoy, policy: &Value| {
        complaints(
            &Tollgate::with_policy(policy),
            &format!("--admin 127.0.0.1:{}", envoy.admin),
        )
    };
    let gate = Gate::start(Store::Redis, &policy);
    gate.send(&get("/").header("authorization", "Token abc"));
    eventually("it is seen that no request had a key", || {
        examine(&gate, &policy) == ["problem attributes"]
    });
    gate.send(&get("/").key("k"));
    eventually("some requests have a key", || {
        examine(&gate, &policy).is_empty()
    });
    let (mut newer, mut other) = (policy.clone(), policy.clone());
    (newer["limits"][0]["limit"], other["name"]) = (6.into(), "other".into());
    assert_eq!(
        (
            examine(&gate, &newer)[0].as_str(),
            examine(&gate, &other)[0].as_str()
        ),
        ("problem policy", "problem filter")
    );

    let broken = Gate::edited(Store::Redis, &policy, |config| {
        config["static_resources"]["listeners"]
            .as_array_mut()
            .unwrap()
            .pop();
        manager(config)["use_remote_address"] = false.into();
    });
    assert_eq!(
        examine(&broken, &policy),
        ["problem bridge", "warning attributes", "problem addresses"]
    );
}

#[test]
fn an_update_that_envoy_refused_and_an_outage_that_goes_on_are_problems() {
    let (upstream, mut redis) = (Upstream::start(), Redis::start());
    let policy = |limit: u64| Gate::patient(&limits(json!([{"limit": limit}])));
    let (envoy, update) = reloading(&policy(5), upstream.port, &redis.flag(), Envoy::start);
    let examine = |limit| {
        complaints(
            &Tollgate::with_policy(&policy(limit)),
            &format!("--admin 127.0.0.1:{}", envoy.admin),
        )
    };
    envoy.send(&get("/").key("k"));
    let config: Value = serde_json::from_str(&update(&policy(5)).ok()).unwrap();
    let file = config.pointer("/static_resources/listeners/0/filter_chains/0/filters/0/typed_config/http_filters/0/config_discovery/config_source/path_config_source/path");
    let file = std::path::Path::new(file.unwrap().as_str().unwrap());
    let staged = file.with_extension("staged");
    let without_module = std::fs::read_to_string(file)
        .unwrap()
        .replace("module.wasm", "none.wasm");
    std::fs::write(&staged, without_module).unwrap();
    std::fs::rename(staged, file).unwrap();
    eventually("the refusal is seen", || examine(5) == ["problem update"]);
    update(&policy(1_000_000)).ok();
    eventually("the next update is in force", || {
        examine(1_000_000).is_empty()
    });

    let load = Load::start(envoy.port, [get("/").key("k")]);
    redis.process.kill();
    eventually("the outage is seen", || {
        examine(1_000_000).contains(&"problem store".into())
    });
    load.finish();
}

#[test]
fn metrics_without_labels_a_silent_log_and_claims_that_no_one_provides_are_found() {
    let mut policy = limits(json!([{"limit": 5, "per": ["tenant"]}]));
    policy["identity"] =
        json!({"tenant": [{"metadata": ["envoy.filters.http.jwt_authn", "payload", "org"]}]});
    let gate = Gate::edited(Store::Local, &policy, |config| {
        config["stats_config"] = json!({});
        manager(config)["access_log"] = json!([]);
    });
    assert_eq!(
        complaints(
            &Tollgate::with_policy(&policy),
            &format!("--admin 127.0.0.1:{}", gate.admin)
        ),
        [
            "warning attributes",
            "problem claims",
            "problem metrics",
            "warning access log"
        ]
    );
    let scraped = gate.ask_admin(&get("/stats/prometheus?filter=policy_digest"));
    assert!(
        scraped.contains("_tollgate_policy_digest{"),
        "the alert looks for this: {scraped}"
    );
}

#[test]
fn the_recipe_for_callers_without_a_key_passes_though_none_has_come_with_one() {
    let recipes = read("docs/recipes.md");
    let (_, recipe) = recipes.split_once("## Limit callers").unwrap();
    let policy = Gate::patient(&yaml(
        recipe
            .split("```")
            .nth(1)
            .unwrap()
            .trim_start_matches("yaml"),
    ));
    let gate = Gate::start(Store::Redis, &policy);
    assert_eq!(gate.passes(&get("/catalogue/a"), 3), 3);
    gate.expect_metric(&["decisions_total", "\"anonymous\"", "\"allowed\""], 3);
    let flags = format!("--admin 127.0.0.1:{}", gate.admin);
    assert_eq!(complaints(&Tollgate::with_policy(&policy), &flags), [""; 0]);
}
