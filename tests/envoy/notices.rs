//! Notices, and the shares that `top` shows.

use crate::envoy::ledger::{call, hold};
use crate::support::*;

/// Each notice's fields of these names.
fn told<const N: usize>(tollgate: &Tollgate, fields: [&str; N]) -> Value {
    let notices = tollgate.notices("");
    notices
        .iter()
        .map(|notice| json!(fields.map(|field| &notice[field]).as_slice()))
        .collect()
}

#[test]
fn however_two_proxies_race_each_figure_is_told_once() {
    for (store, algorithm) in [
        (Store::Redis, "fixed_window"),
        (Store::Redis, "token_bucket"),
        (Store::Cluster, "sliding_window"),
    ] {
        let limit = json!({"name": "quota", "algorithm": algorithm, "limit": 50, "window": "366d", "notify": ["100%", "80%"]});
        let policy = with_directory(json!([limit]));
        let gate = Gate::start(store, &policy);
        let other = Envoy::start(render(&policy, gate.upstream.port, &gate.flags));
        let (tollgate, tenants) = (gate.command(&policy), Cluster::tenants(1));
        for tenant in &tenants {
            let secret = tollgate.create_key(tenant, "app");
            race(&[gate.port, other.port], 120, |_| get("/").key(&secret));
        }
        let notices = tollgate.notices("");
        let expected: Value = tenants
            .iter()
            .flat_map(|tenant| {
                ["80%", "100%"].map(|figure| json!(["quota", tenant, "app", figure, 50]))
            })
            .collect();
        assert_eq!(
            told(&tollgate, ["limit", "tenant", "key", "threshold", "of"]),
            expected,
            "{algorithm}"
        );
        assert!(notices[0]["used"].as_u64() >= Some(40) && notices[1]["used"] == 50);
        assert_eq!(
            tollgate.notices(&format!("--after {}", notices[3]["id"].as_str().unwrap())),
            notices[4..]
        );
    }
}

#[test]
fn a_reservation_sets_off_nothing_a_refusal_counts_as_all_only_near_the_end_and_a_new_window_begins_anew()
 {
    let cost = json!({"response_body": ["tokens"], "reserve": 45});
    let policy = with_directory(json!([
        {"name": "budget", "per": ["tenant"], "limit": 100, "cost": cost, "notify": ["50%", "100%"], "except": [{"paths": ["/short"]}]},
        {"name": "pace", "per": ["tenant"], "limit": 1, "window": "1s", "notify": ["100%"], "match": [{"paths": ["/short"]}]},
    ]));
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    let secret = tollgate.create_key("acme", "app");
    hold(&gate, &gate.upstream, vec![call(&secret, 28); 2], || {
        assert_eq!(told(&tollgate, ["id"]), json!([]))
    });
    eventually("the use is told", || {
        told(&tollgate, ["threshold", "used", "key"]) == json!([["50%", 56, null]])
    });
    assert_eq!(gate.passes(&call(&secret, 1), 3), 0);
    assert_eq!(told(&tollgate, ["threshold"]), json!([["50%"]]));
    tollgate.run("tenants put acme --cap budget=58").ok();
    eventually("the caller is really out", || {
        gate.passes(&call(&secret, 1), 1) == 0
            && told(&tollgate, ["threshold", "used"]) == json!([["50%", 56], ["100%", 56]])
    });

    let mut follower = Process::spawn(&mut tollgate.command("notices --follow"));
    let mut windows = 0;
    eventually("three windows", || {
        windows += gate.passes(&get("/short").key(&secret), 3);
        windows >= 3
    });
    assert_eq!(tollgate.notices("").len(), 2 + windows);
    eventually("they are followed", || {
        follower
            .log()
            .matches("pace at 100% tenant=acme: 1 of 1 used")
            .count()
            == windows
    });
    assert!(follower.is_running());
}

#[test]
fn a_balance_tells_of_each_fall_once() {
    let cost = json!({"response_body": ["tokens"], "reserve": 4});
    let policy = with_directory(
        json!([{"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "notify": [0, 10]}]),
    );
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    let secret = tollgate.create_key("acme", "app");
    let spend = |tokens| {
        let status = gate.send(&call(&secret, tokens)).status;
        eventually("it is paid", || {
            tollgate.json("credit list --tenant acme")["held"] == 0
        });
        status
    };
    assert_eq!(spend(1), 402);
    tollgate.run("credit add --tenant acme --id a 12").ok();
    assert_eq!([1, 2, 1].map(spend), [200; 3]);
    tollgate.run("credit add --tenant acme --id b 1").ok();
    assert_eq!([6, 1, 1].map(spend), [200, 402, 402]);
    tollgate.run("credit add --tenant acme --id c 100").ok();
    assert_eq!([93, 7, 1, 1].map(spend), [200, 200, 402, 402]);
    assert_eq!(
        told(&tollgate, ["threshold", "balance", "of"]),
        json!([["10", 9, 12], ["10", 10, 113], ["0", 3, 113]])
    );
}

#[test]
fn new_notices_push_out_only_those_that_are_over_a_month_old() {
    let policy = limits(json!([{"limit": 10, "notify": ["10%", "20%", "30%"]}]));
    let gate = Gate::start(Store::Redis, &policy);
    let redis = &gate.nodes[0];
    let days_ago = |days: u64| now() - days * 86_400_000;
    for days in [40, 8] {
        let time = days_ago(days);
        redis.run(&format!("XADD tg1:test:notices:{{3560}} {time}-0 counter tg1:test:{{*}}:gone time {time} figure {days} used 1 of 1"));
    }
    assert_eq!(gate.passes(&get("/").key("k"), 3), 3);
    assert_eq!(
        told(&gate.command(&policy), ["threshold"]),
        json!([["8%"], ["10%"], ["20%"], ["30%"]])
    );
}

#[test]
fn top_shows_each_caller_s_share_of_its_own_limit() {
    let policy = with_directory(json!([
        {"name": "key", "limit": 10},
        {"name": "tenant", "per": ["tenant"], "limit": 20, "plans": {"pro": 1000, "all": "unlimited"}},
    ]));
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    tollgate.run("tenants put globex --plan pro").ok();
    for (tenant, id, calls, change) in [
        ("acme", "app", 8, ""),
        ("acme", "tiny", 2, "cap key 2"),
        ("globex", "bulk", 30, "grant key 90"),
    ] {
        let secret = tollgate.create_key(tenant, id);
        if !change.is_empty() {
            tollgate
                .run(&format!("keys {change} --tenant {tenant} --key {id}"))
                .ok();
        }
        assert_eq!(gate.passes(&get("/").key(&secret), calls), calls);
    }
    let top = |flags: &str| -> Value {
        let rows = tollgate.json(&format!("top {flags}"));
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| json!([row["used"], row["of"], row["share"]]))
            .collect()
    };
    assert_eq!(
        top(""),
        json!([
            [30, 90, 33.3],
            [8, 10, 80.0],
            [2, 2, 100.0],
            [30, 1000, 3.0],
            [10, 20, 50.0]
        ])
    );
    assert_eq!(top("--over 80%"), json!([[2, 2, 100.0], [8, 10, 80.0]]));
    assert_eq!(
        top("--over 50% -n 1"),
        json!([[2, 2, 100.0], [10, 20, 50.0]])
    );
    gate.nodes[0].run("SET tg1:test:tenant:globex broken");
    assert_eq!(
        top("--limit tenant"),
        json!([[30, null, null], [10, 20, 50.0]])
    );
    tollgate.run("top --over 0.8").fails_with("as in 80%");
}

#[test]
fn a_refusal_of_a_large_request_tells_nothing_and_leaves_every_figure_for_real_use() {
    let cost = json!({"by": [{"paths": ["/large"], "cost": 10}], "default": 1});
    let policy = with_directory(json!([
        {"name": "quota", "per": ["tenant"], "limit": 10, "cost": cost, "notify": ["50%", "100%"]},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "notify": [3, 0]},
    ]));
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    let secret = tollgate.create_key("acme", "app");
    tollgate.run("credit add --tenant acme --id a 10").ok();
    let spend = |requests: usize, left: u64| {
        assert_eq!(gate.passes(&get("/").key(&secret), requests), requests);
        eventually("they are paid", || {
            tollgate.json("credit list --tenant acme")["balance"] == left
        });
    };
    spend(1, 9);
    for refusal in gate.repeat(&get("/large").key(&secret), 2) {
        assert_eq!(refusal.status, 402);
    }
    spend(4, 5);
    spend(2, 3);
    spend(3, 0);
    assert_eq!(
        told(&tollgate, ["threshold", "used"]),
        json!([["50%", 5], ["3", 7], ["100%", 10], ["0", 10]])
    );
}

#[test]
fn the_api_finds_a_new_history_and_a_new_notice_with_no_scan_and_no_full_pass() {
    let limit =
        json!({"name": "quota", "per": ["tenant"], "limit": 2, "history": "1d", "notify": ["50%"]});
    let policy = with_directory(json!([limit]));
    for store in [Store::Redis, Store::Cluster] {
        let gate = Gate::start(store, &policy);
        let tollgate = gate.command(&policy);
        let admin = Admin::start(&tollgate, "");
        let count = |path: &str| {
            admin.ok(&format!("GET /v1/{path}"), Value::Null)["items"]
                .as_array()
                .unwrap()
                .len()
        };
        for (earlier, tenant) in Cluster::tenants(1).iter().enumerate() {
            assert_eq!(
                gate.send(&get("/").key(&tollgate.create_key(tenant, "app")))
                    .status,
                200
            );
            eventually("both are listed", || {
                ["export", "notices"].map(count) == [earlier + 1; 2]
            });
            // The export goes on scanning until one of its scans has found a history.
            assert_eq!(count("export"), earlier + 1);
            // From now on a scan fails. The slow pass would need an hour.
            gate.nodes
                .iter()
                .for_each(|node| node.run("ACL SETUSER default -scan"));
        }
    }
}
