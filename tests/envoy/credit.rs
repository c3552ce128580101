//! Prepaid credit.

use crate::envoy::ledger::{call, hold};
use crate::support::*;

/// Each call holds 10.
pub fn metered(lease: &str) -> Value {
    let cost = json!({"response_body": ["tokens"], "reserve": 10});
    with_directory(
        json!([{"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "lease": lease, "history": "1d"}]),
    )
}

pub fn customer(tollgate: &Tollgate, tenant: &str, paid: &str) -> String {
    let secret = tollgate.create_key(tenant, "app");
    tollgate
        .run(&format!("credit add --tenant {tenant} --id first {paid}"))
        .ok();
    secret
}

/// The balance, what was paid, what was used and what is held.
fn standing(tollgate: &Tollgate, tenant: &str) -> Value {
    let credit = tollgate.json(&format!("credit list --tenant {tenant}"));
    json!(["balance", "paid", "used", "held"].map(|field| &credit[field]))
}

#[track_caller]
pub fn expect_standing(tollgate: &Tollgate, tenant: &str, expected: Value) {
    eventually(&format!("{tenant} stands at {expected}"), || {
        standing(tollgate, tenant) == expected
    });
}

#[test]
fn under_the_shipped_policy_calls_use_up_a_payment_and_the_next_one_covers_their_debt() {
    let policy = shipped_policy("llm-api");
    for store in [Store::Redis, Store::Cluster] {
        let gate = Gate::before(language_model(), store, &policy, |_| {});
        let tollgate = gate.command(&policy);
        let secret = tollgate.create_key("acme", "app");
        let chat = |max_tokens: u64| {
            post("/v1/chat/completions")
                .key(&secret)
                .body(json!({"model": "large", "max_tokens": max_tokens}).to_string())
        };
        let refusal = gate.send(&chat(2));
        let error = &refusal.json()["error"];
        assert_eq!(
            (
                refusal.status,
                &error["code"],
                refusal.header("x-should-retry"),
                refusal.header("retry-after")
            ),
            (402, &json!("insufficient_credit"), Some("false"), None)
        );
        assert_eq!(
            error["message"],
            "This call may cost 0.000036 USD, and 0 USD of your credit is left. Add credit to go on."
        );

        tollgate
            .run("credit add --tenant acme --id first 0.01 USD")
            .ok();
        assert_eq!(gate.send(&chat(1000)).status, 402);
        assert_eq!(
            gate.send(&chat(2)).header("x-ratelimit-remaining-credit"),
            Some("0.009964")
        );
        // Each has read far more than its size let us hold.
        for calls in 1..=6 {
            eventually("the call is paid for", || {
                standing(&tollgate, "acme")[3] == 0
            });
            assert_eq!(
                gate.send(&chat(2)).status,
                if calls < 6 { 200 } else { 402 }
            );
        }
        expect_standing(&tollgate, "acme", json!([-0.00161, 0.01, 0.01161, 0]));
        let usage = gate.send(&get("/v1/rate-limits").key(&secret)).json();
        assert_eq!(
            usage["limits"][4],
            json!({"name": "credit", "balance": -0.00161, "remaining": 0, "currency": "USD"})
        );
        assert_eq!(
            tollgate.json("usage --tenant acme --limit credit")["limits"][0]["balance"],
            -0.00161
        );

        tollgate.run("reset --tenant acme").ok();
        tollgate
            .run("reset --tenant acme --limit credit")
            .fails_with("that is a balance");
        tollgate.run("credit add --tenant acme --id second 1").ok();
        assert_eq!(
            gate.send(&chat(2)).header("x-ratelimit-remaining-credit"),
            Some("0.998354")
        );
        assert_eq!(gate.upstream.hits(), 7);
    }
}

#[test]
fn a_known_cost_is_paid_only_by_requests_that_run_and_that_count() {
    let policy = with_directory(json!([
        {"name": "calls", "per": ["tenant"], "algorithm": "balance", "cost": 2},
        {"name": "successes", "per": ["tenant"], "algorithm": "balance", "counts": {"status": ["2xx"]}, "status": 429, "code": "top_up"},
        {"name": "everyone", "per": [], "match": [{"paths": ["/rare"]}], "limit": 1},
    ]));
    for store in [Store::Redis, Store::Cluster] {
        let gate = Gate::start(store, &policy);
        let tollgate = gate.command(&policy);
        let secret = tollgate.create_key("acme", "app");
        tollgate
            .run("credit add --tenant acme --id a 100")
            .fails_with("name the limit: calls, successes");
        tollgate
            .run("credit add --tenant acme --id a --limit calls 100")
            .ok();
        tollgate
            .run("credit add --tenant acme --id a --limit successes 4")
            .ok();
        assert_eq!(gate.passes(&get("/rare").key(&secret), 3), 1);
        let left = |limit| {
            let credit = tollgate.json(&format!("credit list --tenant acme --limit {limit}"));
            json!([credit["balance"], credit["held"]])
        };
        for _ in 0..2 {
            eventually("the holds are back", || left("successes") == json!([3, 0]));
            assert_eq!(
                gate.send(&get("/").key(&secret).header("reply-status", "500"))
                    .status,
                500
            );
        }
        eventually("the holds are back", || left("successes") == json!([3, 0]));
        assert_eq!(gate.passes(&get("/").key(&secret), 5), 3);
        let refusal = gate.send(&get("/").key(&secret));
        assert_eq!(
            (
                refusal.status,
                &refusal.json()["error"],
                refusal.has_limit_headers()
            ),
            (429, &json!("top_up"), false)
        );
        eventually("all is paid", || {
            [left("calls"), left("successes")] == [json!([88, 0]), json!([0, 0])]
        });
    }
}

#[test]
fn holds_outlast_a_restart_of_redis_that_is_longer_than_their_lease() {
    let (upstream, mut redis, policy) = (Upstream::start(), Redis::durable(), metered("3s"));
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    let envoy = Envoy::start(render(&policy, upstream.port, &redis.flag()));
    let secret = customer(&tollgate, "acme", "10");
    hold(&envoy, &upstream, vec![call(&secret, 4)], || {
        let lapse = now() + 3000;
        envoy.process.signal("STOP");
        redis.process.kill();
        eventually("the lease is over", || now() > lapse + 1500);
        redis.revive();
        eventually("Redis has loaded", || {
            redis.try_ask::<u64>("DBSIZE").is_ok()
        });
        let held = standing(&tollgate, "acme")[3].clone();
        let is_soon = redis.statistic("uptime_in_seconds:") < 3;
        envoy.process.signal("CONT");
        assert!(held == 10 || !is_soon);
    });
    expect_standing(&tollgate, "acme", json!([6, 10, 4, 0]));
}

#[test]
fn the_shipped_users_and_the_oldest_redis_can_do_all_that_credit_and_notices_need() {
    let mut policy = metered("30s");
    policy["limits"][0]["notify"] = json!([5]);
    for redis in [Redis::start(), Redis::version_6()] {
        redis.add_shipped_users();
        let as_user = |user: &str| redis.url().replace("//", &format!("//{user}@"));
        let tollgate =
            Tollgate::with_policy(&policy).on(as_user("tollgate-operator:OPERATOR_PASSWORD"));
        let password = tollgate.write("password", "PROXY_PASSWORD");
        let upstream = Upstream::start();
        let flags = format!(
            "--redis {} --redis-password-file {password}",
            as_user("tollgate")
        );
        let envoy = Envoy::start(render(&policy, upstream.port, &flags));
        let secret = customer(&tollgate, "acme", "12");
        assert_eq!(envoy.send(&call(&secret, 9)).status, 200);
        expect_standing(&tollgate, "acme", json!([3, 12, 9, 0]));
        assert_eq!(tollgate.notices("")[0]["balance"], 3);
        tollgate.run("keys rotate --tenant acme --key app").ok();
        tollgate.run("backup saved").ok();
        redis.run("FLUSHALL");
        tollgate.run("restore saved").ok();
        assert_eq!(standing(&tollgate, "acme"), json!([3, 12, 9, 0]));
    }
}

#[test]
fn a_module_without_redis_refuses_a_balance() {
    let mut policy = limits(json!([{"per": ["tenant"], "algorithm": "balance"}]));
    policy["identity"] = json!({"tenant": [{"header": "x-tenant", "trusted": true}]});
    let tollgate = Tollgate::with_policy(&policy);
    tollgate.run("check policy.json").ok();
    tollgate
        .run("render envoy policy.json --upstream 127.0.0.1:1")
        .fails_with("lives only in Redis");
    let refusal =
        tollgate_core::policy::Role::from_json(policy.to_string().as_bytes()).unwrap_err();
    assert!(refusal.0[0].cause.contains("lives only in Redis"));
}
