//! What `check`, `explain`, `test` and `replay` make of a limit's `wait`.

use crate::support::*;

fn bucket(wait: &str) -> Value {
    json!({"name": "rate", "per": ["address"], "algorithm": "token_bucket", "limit": 1, "window": "1s", "wait": wait})
}

#[test]
fn check_warns_of_a_wait_that_cannot_help_and_refuses_one_that_has_no_meaning() {
    let check =
        |limit: Value| Tollgate::with_policy(&limits(json!([limit]))).run("check policy.json");
    let unreserved = json!({"response_header": "x-cost"});
    for (limit, words) in [
        (bucket("5m"), "stream_idle_timeout"),
        (bucket("100ms"), "shorter than the 1s"),
        (json!({"limit": 5, "wait": "5s"}), "only in the last 5s"),
        (
            json!({"limit": 5, "wait": "5s", "mode": "shadow"}),
            "shadow mode",
        ),
        (
            json!({"limit": 5, "wait": "5s", "cost": unreserved}),
            "`reserve`",
        ),
    ] {
        let ran = check(limit);
        assert!(
            ran.succeeded && format!("{ran:?}").contains(words),
            "{ran:?}"
        );
    }
    for limit in [
        bucket("1s"),
        json!({"algorithm": "concurrency", "limit": 5, "wait": "10ms"}),
    ] {
        let ran = check(limit);
        assert!(
            ran.succeeded && !format!("{ran:?}").contains(".wait"),
            "{ran:?}"
        );
    }
    for wait in ["9ms", "301s"] {
        check(bucket(wait)).fails_with("must be from 10ms to 5m");
    }
    check(json!({"limit": 5, "wait": "1s", "counts": {"status": [401]}}))
        .fails_with("needs a charge before the request");
}

#[test]
fn explain_names_the_wait_and_a_case_is_judged_when_its_wait_ends() {
    let slots = json!({"name": "slots", "algorithm": "concurrency", "limit": 1, "wait": "10s"});
    let tollgate = Tollgate::with_policy(&limits(json!([bucket("2s"), slots])));
    assert!(
        tollgate
            .run("explain policy.json GET /")
            .ok()
            .contains("waits up to 2s for room")
    );
    let cases = "
- {request: GET /, repeat: 3, expect: {status: 200, waited: 2s}}
- {request: GET /, expect: {error: rate_limited, waited: 0s, retry_after: 3}}
- {request: GET /, after: 1m, response: {takes: 8s}, expect: 200}
- {request: GET /, after: 1s, response: {takes: 1m}, expect: {status: 200, waited: 7s}}
- {request: GET /, after: 10s, expect: {error: rate_limited, limit: slots, waited: 10s}}";
    tollgate.pipe(cases, "test policy.json -").ok();
    let ran = tollgate.pipe(
        &cases.replace("waited: 7s", "waited: 1s"),
        "test policy.json -",
    );
    assert!(
        ran.stdout.contains("-:5: GET /: request 1") && ran.stdout.contains("got: waited 7s"),
        "{ran:?}"
    );
}

#[test]
fn replay_reports_how_long_requests_would_have_waited_and_whom_a_full_queue_refuses() {
    let line = |address: &str| {
        let entry = json!({"start_time": "2026-03-01T10:00:00Z", "method": "GET", "path": "/", "response_code": 200, "duration": 2000, "downstream_remote_address": address});
        format!("{entry}\n")
    };
    let slots =
        json!({"name": "slots", "per": [], "algorithm": "concurrency", "limit": 1, "wait": "5s"});
    let tollgate = Tollgate::with_policy(&limits(
        json!([slots, {"per": ["address"], "limit": 1, "window": "1h", "wait": "1m"}]),
    ));
    let log: String = [1, 2, 3, 4]
        .map(|host| line(&format!("192.0.2.{host}")))
        .concat();
    tollgate.write("log", log);
    let report = tollgate.json("replay policy.json log");
    assert_eq!(
        (&report["delayed"], &report["refused"]),
        (&json!(2), &json!(1))
    );
    assert_eq!(
        report["limits"][0]["waits"],
        json!({"requests": 3, "medianMs": 4000, "p90Ms": 5000, "p99Ms": 5000, "longestMs": 5000})
    );
    assert_eq!(report["limits"][0]["applied"], 4);
    let words = tollgate.run("replay policy.json log").ok();
    assert!(
        words.contains("2 would have waited") && words.contains("LONGEST"),
        "{words}"
    );
    let verdicts = tollgate.run("replay policy.json log --verdicts").ok();
    let last = Vec::from_iter(verdicts.lines().last().unwrap().split_whitespace());
    assert_eq!(last, ["4", "rate_limited", "slots", "5s"]);
}
