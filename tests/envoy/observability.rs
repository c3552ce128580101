//! Metrics, the access log, and the alerts and dashboard that rely on them.

use crate::support::*;

fn queries(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            found.extend(fields.get("expr").and_then(Value::as_str).map(String::from));
            fields.values().for_each(|value| queries(value, found));
        }
        Value::Array(items) => items.iter().for_each(|item| queries(item, found)),
        _ => {}
    }
}

#[test]
fn metrics_have_labels_no_series_for_a_key_and_all_that_the_dashboard_and_alerts_ask_for() {
    let mut policy = limits(json!([
        {"name": "key.read", "limit": 2},
        {"algorithm": "concurrency", "limit": 1, "wait": "1s", "match": [{"paths": ["/queued"]}]},
    ]));
    policy["journal"] = "1d".into();
    let mut gate = Gate::start(Store::Redis, &policy);
    let series = |gate: &Gate| gate.ask_admin(&get("/stats/prometheus?filter=tollgate_"));
    assert_eq!(
        gate.passes(&get("/").key("k"), 5) + gate.passes(&get("/"), 1),
        3
    );
    let series_before = series(&gate).lines().count();
    race(&[gate.port], 200, |n| get("/").key(&format!("k{n}")));
    gate.redis().process.kill();
    gate.send(&get("/").key("late"))
        .refusal(503, "rate_limit_unavailable");
    for (line, value) in [
        (
            r#"tollgate_decisions_total{policy="test",limit="key.read",outcome="allowed"}"#,
            203,
        ),
        (
            r#"tollgate_decisions_total{policy="test",limit="key.read",outcome="refused"}"#,
            3,
        ),
        (
            r#"tollgate_stand_ins_total{policy="test",limit="key.read"}"#,
            1,
        ),
        (
            r#"tollgate_replies_total{policy="test",error="rate_limited"}"#,
            3,
        ),
        (
            r#"tollgate_store_failures_total{policy="test",cause="unreachable"}"#,
            1,
        ),
    ] {
        gate.expect_metric(&[line], value);
    }
    eventually("the histograms fill", || {
        let calls = gate.metric(&["tollgate_store_calls_total"]);
        gate.metric(&["tollgate_store_latency_microseconds_count"]) == calls
            && gate.metric(&["tollgate_store_batch_size_sum"]) >= 200
    });
    let series = series(&gate);
    assert_eq!(series.lines().count(), series_before);

    let mut found = Vec::new();
    queries(
        &serde_json::from_str(&read("envoy/monitoring/dashboard.json")).unwrap(),
        &mut found,
    );
    queries(&yaml(&read("envoy/monitoring/alerts.yaml")), &mut found);
    assert!(found.len() > 10);
    for query in found {
        let grouping = query
            .split(" by (")
            .skip(1)
            .flat_map(|rest| rest.split(')').next().unwrap().split(", "))
            // Prometheus adds this one.
            .filter(|label| *label != "instance");
        let selectors: Vec<_> = query
            .match_indices("tollgate_")
            .map(|(start, _)| {
                let selector = query[start..].split(['[', ')']).next().unwrap();
                let end = selector.find(['{', ' ', '"']);
                let has_matchers = end.is_none_or(|end| selector[end..].starts_with('{'));
                if has_matchers {
                    selector
                } else {
                    &selector[..end.unwrap()]
                }
            })
            .collect();
        assert!(!selectors.is_empty(), "{query}");
        for selector in selectors {
            let (name, matchers) = selector.split_once('{').unwrap_or((selector, ""));
            let matchers = matchers
                .trim_end_matches('}')
                .split(", ")
                .filter(|matcher| !matcher.is_empty());
            // A matcher on a dashboard variable needs only its label.
            let mut wanted: Vec<_> = matchers
                .map(|matcher| {
                    matcher
                        .split_once('~')
                        .map_or(matcher, |(label, _)| label)
                        .to_string()
                })
                .collect();
            wanted.extend(grouping.clone().map(|label| format!("{label}=")));
            let exists = |line: &str| {
                line.starts_with(&format!("{name}{{"))
                    && wanted.iter().all(|part| line.contains(part))
            };
            assert!(
                series.lines().any(exists),
                "no series for {selector} in {query}"
            );
        }
    }
}

#[test]
fn the_access_log_shows_the_request_id_verdict_and_limit_and_replays_to_the_same_refusals() {
    let policy = shipped_policy("booking-api");
    let gate = Gate::start(Store::Local, &policy);
    with_seconds_to_spare(3);
    assert_eq!(
        gate.passes(&get("/api/v1/guests").key("demo_acme_1"), 124),
        120
    );
    let id = gate.send(&get("/api/v1/guests").key("demo_acme_1")).json()["requestId"].take();
    gate.expect_log(&format!(
        "id={} verdict=rate_limited limit=guests.bulk remaining=0 tenant=acme key=crm-sync",
        id.as_str().unwrap()
    ));
    gate.expect_log(" verdict=allowed limit=guests.bulk remaining=119 ");
    eventually("every request is logged", || {
        gate.log().matches("verdict=").count() == 125
    });

    let tollgate = Tollgate::with_policy(&policy);
    tollgate.write("envoy.log", gate.log());
    let report = tollgate.json("replay policy.json envoy.log");
    assert_eq!(
        (&report["requests"], &report["refused"]),
        (&json!(125), &json!(5))
    );
    assert_eq!(
        report["limits"][3]["callers"][0]["caller"],
        "tenant=acme key=crm-sync"
    );
}

#[test]
fn without_a_directory_the_log_s_digest_names_the_key_to_replay_usage_and_reset() {
    let policy = limits(json!([{"limit": 2, "window": "1h"}]));
    let mut gate = Gate::start(Store::Redis, &policy);
    with_seconds_to_spare(5);
    assert_eq!(gate.passes(&get("/").key("s3cret"), 3), 2);
    eventually("every request is logged", || {
        gate.log().matches("verdict=").count() == 3
    });
    let log = gate.log();
    let digest = log
        .split(" key=")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();

    let tollgate = Tollgate::with_policy(&policy).on(gate.redis().url());
    tollgate.write("envoy.log", &log);
    let report = tollgate.json("replay policy.json envoy.log");
    assert_eq!(
        report["limits"][0]["callers"][0]["caller"],
        format!("key={digest}")
    );
    assert_eq!(
        tollgate.json(&format!("usage --attr key={digest}"))["limits"][0]["used"],
        2
    );
    tollgate.run(&format!("reset --sha256 {digest}")).ok();
    eventually("the key passes again", || {
        gate.passes(&get("/").key("s3cret"), 1) == 1
    });
}
