//! Redis does not roll a script back. Whichever command it refuses, a call is billed once.

use crate::envoy::ledger::{call, hold};
use crate::support::*;

/// A tenant who has paid 100, its key, and an Envoy whose Redis user is `tollgate`. That comes last, so that it
/// is dropped before the file of its password.
fn paid_up(cost: Value) -> (Upstream, Redis, Tollgate, String, Envoy) {
    let credit = json!({"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "history": "1d"});
    let policy = Gate::patient(&with_directory(json!([credit])));
    let (upstream, redis) = (Upstream::start(), Redis::start());
    redis.add_shipped_users();
    let as_user = |user: &str| redis.url().replace("//", &format!("//{user}@"));
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    let password = tollgate.write("password", "PROXY_PASSWORD");
    let flags = format!(
        "--redis {} --redis-password-file {password}",
        as_user("tollgate")
    );
    let envoy = Envoy::start(render(&policy, upstream.port, &flags));
    let secret = tollgate.create_key("acme", "app");
    tollgate.run("credit add --tenant acme --id a 100").ok();
    (upstream, redis, tollgate, secret, envoy)
}

#[track_caller]
fn expect_billed(tollgate: &Tollgate, total: u64) {
    eventually("the calls are billed", || {
        let credit = tollgate.json("credit list --tenant acme");
        let (used, exported) = (
            credit["used"].as_u64().unwrap(),
            tollgate.exported("credit"),
        );
        assert!(
            used.max(exported) <= total,
            "{used} and {exported} of {total}"
        );
        [used, exported] == [total; 2] && credit["held"] == 0
    });
}

#[test]
fn a_user_who_loses_hdel_between_two_calls_bills_each_once() {
    let (_upstream, redis, tollgate, secret, envoy) = paid_up(5.into());
    let call = get("/").key(&secret);
    assert_eq!(envoy.send(&call).status, 200);
    expect_billed(&tollgate, 5);
    redis.run("ACL SETUSER tollgate -hdel");
    assert_eq!(envoy.send(&call).status, 200);
    expect_billed(&tollgate, 10);
    envoy.expect_log("Redis refused the password or the command");
    assert_eq!(envoy.send(&call).status, 200);
    expect_billed(&tollgate, 15);
}

#[test]
fn a_cost_that_cannot_be_taken_from_its_balance_waits_until_it_can() {
    let cost = json!({"response_body": ["tokens"], "reserve": 10});
    let (upstream, redis, tollgate, secret, envoy) = paid_up(cost);
    hold(&envoy, &upstream, vec![call(&secret, 7)], || {
        redis.run("ACL SETUSER tollgate -hset")
    });
    envoy.expect_log("Redis refused the password or the command");
    assert_eq!(envoy.send(&call(&secret, 1)).status, 503);
    assert_eq!((tollgate.exported("credit"), upstream.hits()), (0, 1));
    redis.run("ACL SETUSER tollgate +hset");
    expect_billed(&tollgate, 7);
}
