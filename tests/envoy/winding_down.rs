//! Proxies that drain, stop or are killed.
//!
//! Tests run in the order of their names, so these use up the Envoys that the others are done with.

use std::time::Instant;

use crate::envoy::credit::{customer, expect_standing, metered};
use crate::envoy::ledger::{call, expect_export, requests};
use crate::support::*;

#[test]
fn a_draining_envoy_still_decides() {
    // One request at a time waits for a slot, before the drain and during it.
    let slots = json!({"algorithm": "concurrency", "limit": 7, "wait": "15s", "match": [{"paths": ["/queued"]}]});
    let gate = Gate::to_use_up(Store::Redis, &limits(json!([{"limit": 100_000}, slots])));
    let queued = |_| get("/queued").key("k").header("reply-after", "150");
    let load = Load::start(gate.port, (0..8).map(queued));
    gate.ask_admin(&post("/drain_listeners?graceful&skip_exit"));
    let draining_since = Instant::now();
    load.until_all_get(200);
    let samples = load.finish();
    assert!(samples.iter().all(|sample| sample.response.status == 200));
    let has_waited = |it: &Sample| it.response.header("x-ratelimit-waited").is_some();
    assert!(
        samples
            .iter()
            .any(|it| it.sent_at > draining_since && has_waited(it))
    );
    // More at once than before, so that the bridge must accept new connections.
    assert!(
        race(&[gate.port], 400, |_| get("/").key("k"))
            .iter()
            .all(|response| response.status == 200)
    );
}

#[test]
fn leased_tokens_are_never_billed() {
    let mut limit = requests();
    limit["prepay"] = "10s".into();
    let policy = limits(json!([limit]));
    let mut gate = Gate::to_use_up(Store::Redis, &policy);
    assert_eq!(gate.passes(&get("/").key("k"), 1000), 1000);
    assert!(gate.redis().charged() > 1000, "nothing was leased");
    expect_export(&gate.command(&policy), "requests", 1000);
    gate.envoy.process.signal("TERM");
    eventually("Envoy ends", || !gate.envoy.process.is_running());
    assert_eq!(gate.command(&policy).exported("requests"), 1000);
}

#[test]
fn through_kills_of_a_proxy_and_of_redis_no_one_pays_for_what_did_not_run_or_runs_beyond_its_credit()
 {
    let (upstream, mut redis, policy) = (Upstream::start(), Redis::durable(), metered("5s"));
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    let config = || render(&policy, upstream.port, &redis.flag());
    let (survivor, mut doomed) = (Envoy::start(config()), Envoy::to_use_up(config()));
    let [steady, stranded] = [("acme", "100000"), ("globex", "30")]
        .map(|(tenant, paid)| customer(&tollgate, tenant, paid));

    let open: Vec<_> = (0..3)
        .map(|_| {
            call(&stranded, 7)
                .header("reply-hold", "")
                .open(doomed.port)
        })
        .collect();
    eventually("the calls are upstream", || upstream.hits() == 3);
    assert_eq!(survivor.send(&call(&stranded, 7)).status, 402);
    doomed.process.kill();
    drop(open);

    let load = Load::start(survivor.port, vec![call(&steady, 7); 4]);
    for _ in 0..2 {
        redis.process.kill();
        load.until_some_get(503);
        redis.revive();
        load.until_all_get(200);
    }
    let ran = load
        .finish()
        .iter()
        .filter(|sample| sample.response.status == 200)
        .count() as u64;
    assert_eq!(upstream.hits() as u64, 3 + ran);
    expect_standing(
        &tollgate,
        "acme",
        json!([100_000 - 7 * ran, 100_000, 7 * ran, 0]),
    );
    assert_eq!(tollgate.exported("credit"), 7 * ran);

    expect_standing(&tollgate, "globex", json!([30, 30, 0, 0]));
    let statuses = race(&[survivor.port], 40, |_| call(&stranded, 10));
    assert_eq!(
        statuses
            .iter()
            .filter(|response| response.status == 200)
            .count(),
        3
    );
    expect_standing(&tollgate, "globex", json!([0, 30, 30, 0]));
}
