//! Reservations on a long window, which last only as long as their proxy renews them.

use crate::envoy::ledger::{call, hold};
use crate::support::*;

fn monthly(algorithm: &str, window: &str) -> Value {
    let cost = json!({"response_body": ["tokens"], "reserve": 100_000});
    let limit = json!({"name": "tokens", "algorithm": algorithm, "limit": 1_000_000, "window": window, "cost": cost, "lease": "2s"});
    Gate::patient(&limits(json!([limit])))
}

fn remaining(tollgate: &Tollgate) -> u64 {
    let usage = tollgate.json(&format!("usage --sha256 {}", sha256("k")));
    usage["limits"][0]["remaining"].as_u64().unwrap()
}

#[test]
fn a_stopped_proxy_s_reservations_are_free_after_their_lease_and_a_live_one_s_stay() {
    let policy = monthly("fixed_window", "month");
    let gate = Gate::start(Store::Redis, &policy);
    let (tollgate, upstream) = (gate.command(&policy), &gate.upstream);
    let mut doomed = Envoy::start(render(&policy, upstream.port, &gate.flags));
    assert_eq!(gate.send(&call("k", 7)).status, 200);
    hold(&gate, upstream, vec![call("k", 30)], || {
        let stream = call("k", 1).header("reply-hold", "");
        let _open: Vec<_> = (0..8).map(|_| stream.open(doomed.port)).collect();
        eventually("the calls are upstream", || upstream.hits() == 10);
        assert_eq!(gate.send(&call("k", 1)).status, 429);
        doomed.vanish();
        eventually("only the live call is reserved", || {
            remaining(&tollgate) == 899_993
        });
    });
    eventually("it is settled", || remaining(&tollgate) == 999_963);
    assert_eq!(
        gate.send(&call("k", 0)).standing(),
        (200, 1_000_000, 899_963)
    );
}

#[test]
fn a_reset_ends_the_leases_even_if_a_policy_without_reservations_makes_the_counter_anew() {
    let mut policy = monthly("fixed_window", "month");
    policy["limits"][0]["lease"] = "1h".into();
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    let plain = json!({"name": "tokens", "limit": 1_000_000, "window": "month", "cost": 800});
    let plain = Gate::patient(&limits(json!([plain])));
    let other = Envoy::start(render(&plain, gate.upstream.port, &gate.flags));
    hold(&gate, &gate.upstream, vec![call("k", 10)], || {
        tollgate
            .run(&format!("reset --sha256 {}", sha256("k")))
            .ok();
        assert_eq!(other.send(&get("/").key("k")).status, 200);
    });
    eventually("both are charged", || gate.nodes[0].charged() == 810);
}

#[test]
fn a_call_that_outlives_its_lease_is_charged_its_whole_cost_and_hands_nothing_back() {
    let policy = monthly("sliding_window", "366d");
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    let other = Envoy::start(render(&policy, gate.upstream.port, &gate.flags));
    hold(&gate, &gate.upstream, vec![call("k", 30)], || {
        gate.envoy.process.signal("STOP");
        eventually("the lease has ended", || remaining(&tollgate) == 1_000_000);
        assert_eq!(other.send(&call("k", 500_000)).status, 200);
        gate.envoy.process.signal("CONT");
    });
    eventually("both are charged", || gate.nodes[0].charged() == 500_030);
}
