//! The bill is what ran, whatever happens to Redis, to the proxy or to the client.

use tollgate_core::keyspace::{hash_slot, histories};

use crate::envoy::updates::reloading;
use crate::support::*;

fn tokens(limit: u64, reserve: u64) -> Value {
    let cost = json!({"response_body": ["tokens"], "reserve": reserve});
    json!({"name": "tokens", "limit": limit, "cost": cost, "history": "1d"})
}

pub fn requests() -> Value {
    json!({"name": "requests", "limit": 1_000_000, "history": "1d"})
}

/// The upstream echoes its body, and so says that it cost this.
pub fn call(key: &str, tokens: u64) -> Request {
    post("/")
        .key(key)
        .header("reply-echo", "")
        .body(json!({"tokens": tokens}).to_string())
}

/// Does `meanwhile` when these calls have reached the upstream, and then lets them end.
pub fn hold(envoy: &Envoy, upstream: &Upstream, calls: Vec<Request>, meanwhile: impl FnOnce()) {
    let (port, hits) = (envoy.port, upstream.hits() + calls.len());
    std::thread::scope(|scope| {
        for call in calls {
            let call = call.header("reply-hold", "");
            scope.spawn(move || assert_eq!(Client::new(port).send(&call).status, 200));
        }
        eventually("the calls are upstream", || upstream.hits() == hits);
        meanwhile();
        upstream.release();
    });
}

#[track_caller]
pub fn expect_export(tollgate: &Tollgate, limit: &str, total: u64) {
    eventually(&format!("{limit} is billed"), || {
        let exported = tollgate.exported(limit);
        assert!(exported <= total, "{exported} of {total}");
        exported == total
    });
}

#[test]
fn a_cost_that_is_learnt_while_redis_is_away_is_charged_once_even_after_a_policy_update() {
    for (mut redis, is_updated) in [(Redis::durable(), true), (Redis::start(), false)] {
        let (upstream, policy) = (
            Upstream::start(),
            Gate::patient(&limits(json!([tokens(1_000_000, 1000)]))),
        );
        let (envoy, update) = reloading(&policy, upstream.port, &redis.flag(), Envoy::start);
        hold(&envoy, &upstream, vec![call("k", 200_050)], || {
            redis.process.kill()
        });
        envoy.expect_log(" cost.tokens=200050");
        envoy.expect_log("store failure");
        if is_updated {
            let mut next = policy.clone();
            next["response"] = json!({"usage_path": "/new"});
            next["exempt"] = json!([{"paths": ["/probe"]}]);
            update(&next).ok();
            eventually("the update", || {
                envoy.send(&get("/probe").key("k")).status == 200
            });
        }
        redis.revive();
        eventually("Redis has loaded", || {
            redis.try_ask::<u64>("DBSIZE").is_ok()
        });
        expect_export(
            &Tollgate::with_policy(&policy).on(redis.url()),
            "tokens",
            200_050,
        );
        assert_eq!(redis.charged(), 200_050);
    }
}

#[test]
fn reservations_that_end_while_redis_refuses_writes_come_back_and_are_not_billed() {
    let faults = [
        ["CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"],
        [
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
        ],
    ];
    for [begin, end] in faults {
        let policy = limits(json!([tokens(40_000, 4000)]));
        let gate = Gate::start(Store::Redis, &policy);
        let redis = &gate.nodes[0];
        hold(&gate, &gate.upstream, vec![call("k", 100); 10], || {
            redis.run(begin)
        });
        gate.expect_log("store failure");
        redis.run(end);
        expect_export(&gate.command(&policy), "tokens", 1000);
        assert_eq!(gate.send(&call("k", 0)).standing(), (200, 40_000, 35_000));
    }
}

#[test]
fn reservations_that_are_open_across_a_reset_or_an_eviction_erase_no_later_use() {
    for (algorithm, is_reset) in [
        ("fixed_window", true),
        ("sliding_window", false),
        ("token_bucket", true),
    ] {
        let mut limit = tokens(10_000, 1000);
        (limit["algorithm"], limit["window"]) = (algorithm.into(), "366d".into());
        let policy = limits(json!([limit]));
        let gate = Gate::start(Store::Redis, &policy);
        let (tollgate, redis) = (gate.command(&policy), &gate.nodes[0]);
        hold(&gate, &gate.upstream, vec![call("k", 0); 9], || {
            if is_reset {
                tollgate
                    .run(&format!("reset --sha256 {}", sha256("k")))
                    .ok();
            } else {
                let counter = redis
                    .names()
                    .into_iter()
                    .find(|name| name.ends_with(":tokens"));
                redis.run(&format!("DEL {}", counter.unwrap()));
            }
            assert_eq!(gate.passes(&call("k", 1000), 5), 5);
        });
        assert_eq!(gate.passes(&call("k", 1000), 15), 5, "{algorithm}");
        expect_export(&tollgate, "tokens", 10_000);
    }
}

#[test]
fn a_late_verdict_s_hand_back_erases_nothing_after_a_reset() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let (relay, mut policy) = (Relay::to(redis.port), limits(json!([{"limit": 3}])));
    let direct = Envoy::start(render(
        &Gate::patient(&policy),
        upstream.port,
        &redis.flag(),
    ));
    policy["store"] = json!({"redis": {"timeout": "300ms"}});
    let mut config = render(&policy, upstream.port, &relay.flag());
    config["static_resources"]["listeners"][1]["filter_chains"][0]["filters"][1]["typed_config"]
        ["settings"]["op_timeout"] = "30s".into();
    let delayed = Envoy::with_workers(config, 1);
    assert_eq!(delayed.send(&get("/").key("warm")).status, 200);
    relay.set(Fault::Hold);
    assert_eq!(delayed.send(&get("/").key("k")).status, 503);
    Tollgate::with_policy(&policy)
        .on(redis.url())
        .run(&format!("reset --sha256 {}", sha256("k")))
        .ok();
    assert_eq!(direct.passes(&get("/").key("k"), 3), 3);
    relay.set(Fault::None);
    eventually("the hand-back has run", || {
        redis.names().iter().any(|name| name.contains(":mark:"))
    });
    assert_eq!(direct.passes(&get("/").key("k"), 1), 0);
}

#[test]
fn clients_that_leave_before_their_verdict_pay_nothing() {
    let policy = limits(json!([requests(), tokens(100_000, 1000)]));
    let gate = Gate::start(Store::Redis, &policy);
    let open = ["downstream_rq_active", "\"api\""];
    gate.nodes[0].process.signal("STOP");
    let clients: Vec<_> = (0..20).map(|_| get("/").key("k").open(gate.port)).collect();
    gate.expect_metric(&open, 20);
    drop(clients);
    gate.expect_metric(&open, 0);
    gate.nodes[0].process.signal("CONT");
    assert_eq!(gate.send(&call("k", 7)).status, 200);
    eventually("only that one is charged", || {
        gate.nodes[0].charged() == 1 + 7
    });
    expect_export(&gate.command(&policy), "requests", 1);
    expect_export(&gate.command(&policy), "tokens", 7);
    assert_eq!(gate.upstream.hits(), 1);
}

#[test]
fn history_outlives_eviction_which_shows_in_a_metric() {
    let policy = limits(json!([requests()]));
    let gate = Gate::start(Store::Redis, &policy);
    let (tollgate, redis) = (gate.command(&policy), &gate.nodes[0]);
    race(&[gate.port], 1000, |number| {
        get("/").key(&format!("k{}", number % 100))
    });
    expect_export(&tollgate, "requests", 1000);
    eventually("the first visit", || {
        redis.names().iter().any(|name| name.contains(":sweeper:"))
    });
    redis.run("CONFIG SET maxmemory-policy volatile-lru maxmemory 1");
    eventually("the counters are gone", || redis.charged() == 0);
    assert_eq!(tollgate.exported("requests"), 1000);
    gate.expect_metric(&["tollgate_store_evictions_total"], 100);
}

#[test]
fn an_unlimited_plan_is_billed_and_neither_refused_nor_shown() {
    let mut policy = limits(json!([requests(), tokens(5, 5)]));
    for limit in policy["limits"].as_array_mut().unwrap() {
        limit["plans"] = json!({"top": "unlimited"});
    }
    let key = json!({"sha256": sha256("k"), "id": "app", "tenant": "acme"});
    policy["directory"] = json!({"static": {"tenants": {"acme": {"plan": "top"}}, "keys": [key]}});
    let gate = Gate::start(Store::Redis, &policy);
    for response in gate.repeat(&call("k", 30), 7) {
        assert_eq!(
            (response.status, response.has_limit_headers()),
            (200, false)
        );
    }
    let tollgate = gate.command(&policy);
    expect_export(&tollgate, "requests", 7);
    expect_export(&tollgate, "tokens", 210);
    assert!(
        tollgate
            .run("usage --tenant acme")
            .ok()
            .contains("210 in all")
    );
    gate.expect_log("verdict=allowed tenant=acme key=app cost.tokens=30");
}

#[test]
fn the_log_has_the_cost_of_a_call_whose_client_has_left() {
    let gate = Gate::start(Store::Local, &limits(json!([tokens(5000, 1000)])));
    let client = call("k", 5).header("reply-hold", "").open(gate.port);
    eventually("it is upstream", || gate.upstream.hits() == 1);
    drop(client);
    gate.expect_log(" cost.tokens=1000");
}

#[test]
fn the_sweep_removes_what_has_aged_out_on_every_shard_and_nothing_else() {
    let mut policy = limits(json!([requests()]));
    policy["limits"][0]["per"] = json!(["tenant"]);
    policy["identity"] = json!({"tenant": [{"header": "x-tenant", "trusted": true}]});
    let gate = Gate::start(Store::Cluster, &policy);
    let hour = now() / 3_600_000;
    for (node, tenant) in gate.nodes.iter().zip(Cluster::tenants(1)) {
        for (name, age) in [
            ("requests:old", 26),
            ("requests:new", 23),
            ("gone:old", 91 * 24),
            ("gone:new", 89 * 24),
        ] {
            node.run(&format!(
                "HSET tg1:test:{{{tenant}}}:{name}/h {} 5",
                hour - age
            ));
        }
        let index = histories("test", hash_slot(&tenant));
        for age in ["old", "new"] {
            node.run(&format!(
                "ZADD {index} 0 tg1:test:{{{tenant}}}:requests:{age}/h"
            ));
        }
        node.run(&format!("SET tg1:test:mark:{{{tenant}}}:old \0\0\0\0\0\0"));
        node.run(&format!("SET tg1:test:tenant:{{{tenant}}}:new/h {{}}"));
    }
    gate.send(&get("/").header("x-tenant", "t"));
    let count = |word: &str| {
        gate.nodes
            .iter()
            .flat_map(Redis::names)
            .filter(|name| name.contains(word))
            .count()
    };
    eventually("the old are gone", || count(":old") == 0);
    assert_eq!(count(":new"), 9);
    for (node, tenant) in gate.nodes.iter().zip(Cluster::tenants(1)) {
        let listing = format!("ZRANGE {} 0 -1", histories("test", hash_slot(&tenant)));
        eventually("the index has only the new", || {
            node.ask::<Vec<String>>(&listing) == [format!("tg1:test:{{{tenant}}}:requests:new/h")]
        });
    }
}

/// Runs `faults` under load, and then holds the export to what the upstream saw.
fn bills_what_ran(flags: &str, url: String, faults: impl FnOnce(&Load)) {
    let mut policy = limits(json!([requests(), tokens(1_000_000_000, 50)]));
    policy["store"] = json!({"redis": {"timeout": "300ms"}});
    let upstream = Upstream::start();
    let envoy = Envoy::start(render(&policy, upstream.port, flags));
    let cost = |client: usize| 20 * client as u64;
    let calls =
        (0..9).map(|client| call(&format!("k{client}"), cost(client)).header("reply-after", "30"));
    let load = Load::start(envoy.port, calls);
    faults(&load);
    load.until_all_get(200);
    let samples = load.finish();
    let served: Vec<_> = samples
        .iter()
        .filter(|sample| sample.response.status == 200)
        .collect();
    assert_eq!(served.len(), upstream.hits());
    let tollgate = Tollgate::with_policy(&policy).on(url);
    expect_export(&tollgate, "requests", served.len() as u64);
    expect_export(
        &tollgate,
        "tokens",
        served.iter().map(|sample| cost(sample.client)).sum(),
    );
}

fn restart_and_fill(redis: &mut Redis, load: &Load) {
    redis.process.kill();
    load.until_some_get(503);
    redis.revive();
    load.until_all_get(200);
    redis.run("CONFIG SET maxmemory 1");
    load.until_some_get(503);
    redis.run("CONFIG SET maxmemory 0");
    load.until_all_get(200);
}

#[test]
fn on_one_redis_the_export_is_what_ran_through_a_restart_a_full_memory_and_a_failover() {
    let (mut primary, replica) = (Redis::durable(), Redis::start());
    let relay = Relay::to(primary.port);
    bills_what_ran(&relay.flag(), replica.url(), |load| {
        restart_and_fill(&mut primary, load);
        replica.follow(&primary);
        primary.run("FAILOVER");
        eventually("the promotion", || {
            replica
                .ask::<String>("INFO replication")
                .contains("role:master")
        });
        relay.point_at(replica.port);
        primary.process.kill();
    });
}

#[test]
fn on_a_cluster_the_export_is_what_ran_through_a_restart_a_full_memory_and_a_failover() {
    let mut cluster = Cluster::with(6, 15_000, None);
    cluster.nodes[0].make_durable();
    let (flags, url) = (cluster.flags(), cluster.nodes[2].url());
    bills_what_ran(&flags, url, |load| {
        restart_and_fill(&mut cluster.nodes[0], load);
        let replica = &cluster.nodes[4];
        replica.run("CLUSTER FAILOVER");
        eventually("the promotion", || {
            replica
                .ask::<String>("INFO replication")
                .contains("role:master")
        });
    });
}

#[test]
fn history_is_kept_by_the_hours_of_its_time_zone() {
    let policy =
        limits(json!([{"per": [], "limit": 9, "history": "90d", "time_zone": "Asia/Kolkata"}]));
    let gate = Gate::start(Store::Redis, &policy);
    gate.send(&get("/"));
    eventually("an hour begins at half past in UTC", || {
        let rows = gate.command(&policy).json("usage --all");
        rows[0]["hour"]
            .as_str()
            .is_some_and(|hour| hour.ends_with(":30:00Z"))
    });
}
