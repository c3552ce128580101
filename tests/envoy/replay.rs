//! `replay` of an Envoy's own log comes to the verdicts that the filter did.

use crate::support::*;

#[test]
fn seeded_traffic_gets_the_same_verdicts_in_envoy_and_in_replay() {
    let mut policy = limits(json!([
        {"limit": 25, "match": [{"paths": ["/api/**"]}], "plans": {"off": 0}},
        {"limit": 60, "per": ["tenant"], "match": [{"paths": ["/api/**"]}], "cost": {"by": [{"methods": ["POST"], "cost": 3}]}},
        {"limit": 5, "algorithm": "token_bucket", "window": "366d", "match": [{"paths": ["/api/export"]}], "mode": "shadow"},
        {"limit": 9, "per": ["address"], "counts": {"status": [401]}},
        {"limit": 4, "per": ["address"], "match": [{"paths": ["/login"]}], "counts": {"status": [403]}, "refuses": "all"},
    ]));
    let key = |(secret, tenant)| json!({"sha256": sha256(secret), "id": format!("id-{secret}"), "tenant": tenant});
    let keys = [
        ("a", "acme"),
        ("b", "acme"),
        ("c", "globex"),
        ("d", "initech"),
    ]
    .map(key);
    policy["directory"] =
        json!({"static": {"keys": keys, "tenants": {"initech": {"plan": "off"}}}});
    policy["exempt"] = json!([{"paths": ["/api/health"]}]);
    on_both_stores(&policy, |gate| {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let method = random.choice(["GET", "GET", "POST", "HEAD"]).unwrap();
            let path = random
                .choice([
                    "/api/a",
                    "/api/a",
                    "/api/export",
                    "/API/./export",
                    "/api/health",
                    "/login",
                    "/",
                ])
                .unwrap();
            let status = if path == "/login" {
                random.choice(["200", "403"])
            } else {
                random.choice(["200", "200", "200", "401"])
            };
            let key = random.choice(["a", "a", "b", "c", "d", "guess"]).unwrap();
            gate.send(
                &request(method, path)
                    .key(key)
                    .from(random.u8(1..=3))
                    .header("reply-status", status.unwrap()),
            );
            // The log's times are whole milliseconds, and must show the order.
            let answered_at = now();
            eventually("the next millisecond", || now() > answered_at);
        }
        eventually("every request is logged", || {
            gate.log().matches("start_time").count() == 300
        });
        let log = gate.log();
        let lines: Vec<_> = log.lines().filter(|line| line.starts_with('{')).collect();
        let verdict_in = |line: &&str| {
            line.split("verdict=")
                .nth(1)
                .map_or("free", |rest| rest.split(' ').next().unwrap())
                .to_string()
        };
        let of_filter: Vec<_> = lines.iter().map(verdict_in).collect();
        let rows = Tollgate::with_policy(&policy)
            .pipe(&lines.join("\n"), "replay policy.json - --verdicts --json")
            .ok();
        let rows: Vec<Value> = serde_json::from_str(&rows).unwrap();
        for ((row, expected), line) in rows.iter().zip(&of_filter).zip(&lines) {
            assert_eq!(row["verdict"], *expected, "{line}");
        }
        assert_eq!(rows.len(), 300);
        for verdict in [
            "free",
            "allowed",
            "shadow_refused",
            "rate_limited",
            "unauthorized",
            "cost_exceeds_limit",
        ] {
            assert!(of_filter.iter().any(|seen| seen == verdict), "{verdict}");
        }
    });
}

#[test]
fn plans_caps_and_grants_in_redis_give_the_live_refusals_and_are_missed_aloud() {
    let policy = with_directory(json!([{"name": "key", "limit": 2, "plans": {"pro": 8}}]));
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    let secrets = [("acme", "app"), ("acme", "capped"), ("globex", "granted")]
        .map(|(tenant, id)| tollgate.create_key(tenant, id));
    for line in [
        "tenants put acme --plan pro",
        "keys cap --tenant acme --key capped key 5",
        "keys grant --tenant globex --key granted key 9",
    ] {
        tollgate.run(line).ok();
    }
    let passes = secrets.map(|secret| gate.passes(&get("/").key(&secret), 10));
    assert_eq!(passes, [8, 5, 9]);
    eventually("every request is logged", || {
        gate.log().matches("start_time").count() == 30
    });
    // It was valid when the log was written.
    tollgate.run("keys revoke --tenant acme --key app").ok();

    let offline = Tollgate::with_policy(&policy);
    offline.write("log", gate.log());
    let report = offline.json(&format!("replay policy.json log {}", gate.flags));
    assert_eq!(
        json!([
            report["refused"],
            report["rejected"],
            report["limits"][0]["lacked"],
            report["unreadDirectory"]
        ]),
        json!([8, {}, {}, false])
    );
    let report = offline.json("replay policy.json log");
    assert!(report["refused"] == 24 && report["unreadDirectory"] == true);
    let said = "the Redis directory were not read";
    assert!(offline.run("replay policy.json log").ok().contains(said));
    assert!(
        offline
            .run("replay policy.json log --verdicts")
            .stderr
            .contains(said)
    );
}

#[test]
fn envoy_s_own_default_log_is_read() {
    let gate = Gate::edited(Store::Local, &limits(json!([{"limit": 99}])), |config| {
        manager(config)["access_log"][0]["typed_config"]
            .as_object_mut()
            .unwrap()
            .remove("log_format");
    });
    gate.repeat(&get("/a"), 3);
    eventually("they are logged", || {
        gate.log().matches("GET /a").count() == 3
    });
    let tollgate = Tollgate::with_policy(&limits(
        json!([{"per": ["address"], "limit": 1, "match": [{"hosts": ["api.test"]}]}]),
    ));
    tollgate.write("log", gate.log());
    assert_eq!(tollgate.json("replay policy.json log")["refused"], 2);
}
