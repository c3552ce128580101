//! `sharded: true` on a real Redis Cluster.

use tollgate_core::keyspace::hash_slot;

use crate::envoy::faults::assert_closed;
use crate::support::*;

/// A key limit and a tenant limit. Each tenant has one key, whose secret is the tenant's name.
fn start(cluster: &Cluster, tenants: &[String], upstream: &Upstream) -> Envoy {
    let mut policy = limits(json!([{"limit": 1_000_000}, {"limit": 1_000_000, "per": ["tenant"]}]));
    let keys: Vec<_> = tenants
        .iter()
        .map(|tenant| json!({"sha256": sha256(tenant), "id": "k", "tenant": tenant}))
        .collect();
    (policy["directory"], policy["store"]) = (
        json!({"static": {"keys": keys}}),
        json!({"redis": {"timeout": "1s"}}),
    );
    Envoy::start(render(&policy, upstream.port, &cluster.flags()))
}

fn traffic(envoy: &Envoy, tenants: &[String]) -> Load {
    Load::start(
        envoy.port,
        tenants.iter().map(|tenant| get("/").key(tenant)),
    )
}

#[test]
fn tenants_spread_over_the_shards_with_exact_limits_a_directory_and_the_command() {
    let (cluster, upstream, tenants) = (
        Cluster::with_replicas(),
        Upstream::start(),
        Cluster::tenants(2),
    );
    let mut policy = limits(
        json!([{"name": "key", "limit": 30, "history": "1d"}, {"name": "tenant", "limit": 50, "per": ["tenant"]}]),
    );
    (policy["directory"], policy["store"]) = (
        json!({"redis": {}}),
        json!({"redis": {"sharded": true, "timeout": "5s"}}),
    );
    let tollgate = Tollgate::with_policy(&policy).on(cluster.nodes[1].url());
    let rows: String = tenants
        .iter()
        .map(|tenant| format!("{tenant},a,{tenant}-a\n{tenant},b,{tenant}-b\n"))
        .collect();
    tollgate
        .pipe(&format!("tenant,id,secret\n{rows}"), "keys import -")
        .ok();
    assert_eq!(tollgate.json("keys list").as_array().unwrap().len(), 12);

    let envoys = [(); 2].map(|()| Envoy::start(render(&policy, upstream.port, &cluster.flags())));
    let responses = race(&envoys.each_ref().map(|envoy| envoy.port), 1200, |n| {
        get("/").key(&format!("{}-{}", tenants[n % 6], ["a", "b"][n / 6 % 2]))
    });
    assert!(
        responses
            .iter()
            .all(|response| matches!(response.status, 200 | 429))
    );
    assert_eq!(upstream.hits(), 6 * 50);
    for primary in &cluster.nodes[..3] {
        assert_eq!(
            primary
                .names()
                .iter()
                .filter(|name| name.ends_with("}:tenant"))
                .count(),
            2
        );
    }
    for tenant in &tenants {
        let usage = tollgate.json(&format!("usage --tenant {tenant}"));
        let used: Vec<_> = usage["limits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["used"].as_u64().unwrap())
            .collect();
        assert_eq!((used[0], used[1] + used[2]), (50, 50));
    }
    tollgate.run(&format!("reset --tenant {}", tenants[5])).ok();
    eventually("the reset is felt", || {
        envoys[0]
            .send(&get("/").key(&format!("{}-a", tenants[5])))
            .status
            == 200
    });

    let unsharded = Envoy::start(render(
        &Gate::patient(&limits(json!([{"limit": 5}]))),
        upstream.port,
        &cluster.nodes[0].flag(),
    ));
    unsharded
        .send(&get("/").key("k"))
        .refusal(503, "rate_limit_unavailable");
    unsharded.expect_log("render with --sharded");
}

#[test]
fn limits_in_different_slots_hand_back_and_never_over_admit() {
    let (cluster, upstream) = (Cluster::start(), Upstream::start());
    for algorithm in ["fixed_window", "token_bucket", "sliding_window"] {
        let limit = |per: &str, limit: u64| json!({"algorithm": algorithm, "window": "366d", "per": [per], "limit": limit});
        let mut policy = limits(json!([limit("key", 5), limit("tenant", 100)]));
        (policy["name"], policy["identity"]) = (
            algorithm.into(),
            json!({"tenant": [{"header": "t", "trusted": true}]}),
        );
        let envoy = Envoy::start(render(
            &Gate::patient(&policy),
            upstream.port,
            &cluster.flags(),
        ));
        let call = |key: usize| get("/").key(&format!("k{key}")).header("t", "acme");
        let before = upstream.hits();
        race(&[envoy.port], 600, |n| call(n % 10));
        // A limit may have refused early, but every refused charge comes back.
        eventually("ten keys have had five each", || {
            (0..10).for_each(|key| _ = envoy.passes(&call(key), 5));
            upstream.hits() - before >= 50
        });
        race(&[envoy.port], 600, |n| call(n % 30));
        eventually("the tenant has had its hundred", || {
            (10..30).for_each(|key| _ = envoy.passes(&call(key), 5));
            upstream.hits() - before >= 100
        });
        eventually("only what passed is charged", || {
            cluster.nodes.iter().map(Redis::charged).sum::<u64>() == 2 * upstream.hits() as u64
        });
        assert_eq!(upstream.hits() - before, 100);
    }
}

#[test]
fn one_frozen_shard_does_not_fail_the_tenants_of_the_others() {
    let (cluster, upstream, tenants) = (Cluster::start(), Upstream::start(), Cluster::tenants(2));
    let envoy = start(&cluster, &tenants, &upstream);
    let load = traffic(&envoy, &tenants);
    // A worker may ask for the shards before Envoy has found them, and then asks again.
    eventually("every worker has had time to learn the shards", || {
        upstream.hits() > 500
    });
    cluster.nodes[0].process.signal("STOP");
    load.until("only the first shard's tenants fail", |client, sample| {
        sample.response.status == if client < 2 { 503 } else { 200 }
    });
    eventually("its breaker has been open for a while", || {
        envoy.metric(&["store_failures_total", "circuit_open"]) > 200
    });
    cluster.nodes[0].process.signal("CONT");
    let samples = assert_closed(load, &upstream);
    assert!(
        samples
            .iter()
            .all(|sample| sample.client < 2 || sample.response.status == 200)
    );
}

#[test]
fn service_returns_after_a_planned_failover_and_after_a_primary_dies() {
    let (mut cluster, upstream, tenants) = (
        Cluster::with_replicas(),
        Upstream::start(),
        Cluster::tenants(2),
    );
    let envoy = start(&cluster, &tenants, &upstream);
    let load = traffic(&envoy, &tenants);
    let promoted = |node: &Redis| {
        eventually("the replica takes over", || {
            node.ask::<String>("INFO replication")
                .contains("role:master")
        })
    };
    cluster.nodes[4].run("CLUSTER FAILOVER");
    promoted(&cluster.nodes[4]);
    load.until_all_get(200);
    cluster.nodes[0].process.kill();
    promoted(&cluster.nodes[3]);
    let samples = assert_closed(load, &upstream);
    assert!(
        samples
            .iter()
            .any(|sample| sample.client == 0 && sample.response.status == 503)
    );
    // The new primary went on from what its old one had counted.
    let of_moved_tenant: Vec<_> = samples
        .iter()
        .filter(|sample| sample.client == 2 && sample.response.status == 200)
        .collect();
    assert!(
        of_moved_tenant
            .last()
            .unwrap()
            .response
            .number("x-ratelimit-remaining")
            <= 1_000_000 - of_moved_tenant.len() as u64
    );
}

#[test]
fn a_slot_migrates_under_load_with_its_counts() {
    let (cluster, upstream, tenants) = (Cluster::start(), Upstream::start(), Cluster::tenants(1));
    let envoy = start(&cluster, &tenants, &upstream);
    let load = traffic(&envoy, &tenants);
    let (slot, [from, to, other]) = (
        hash_slot(&tenants[0]),
        [0, 1, 2].map(|number| &cluster.nodes[number]),
    );
    let id = |node: &Redis| node.ask::<String>("CLUSTER MYID");
    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    // One at a time, so that for a while the tenant's two counters are on different servers.
    for name in from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 10")) {
        load.until_some_get(200);
        from.run(&format!("MIGRATE 127.0.0.1 {} {name} 0 5000", to.port));
    }
    load.until_all_get(200);
    for node in [to, from, other] {
        node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
    }
    let samples = assert_closed(load, &upstream);
    assert_eq!(
        (
            upstream.hits(),
            from.charged(),
            to.charged() + other.charged()
        ),
        (samples.len(), 0, 2 * samples.len() as u64)
    );
}

#[test]
fn a_key_is_known_while_another_in_its_hash_slot_has_migrated() {
    let (cluster, upstream) = (Cluster::start(), Upstream::start());
    let mut policy = limits(json!([{"limit": 1_000_000}]));
    (policy["name"], policy["directory"], policy["store"]) = (
        json!("shop"),
        json!({"redis": {"cache": "100ms"}}),
        json!({"redis": {"sharded": true, "timeout": "5s"}}),
    );
    let record = |secret: &String| format!("tg1:shop:key:{}", sha256(secret));
    let slot = 100;
    let secrets: Vec<_> = (0..)
        .map(|number| format!("secret-{number}"))
        .filter(|secret| hash_slot(&record(secret)) == slot)
        .take(2)
        .collect();
    let rows = format!(
        "tenant,id,secret\nacme,a,{}\nacme,b,{}\n",
        secrets[0], secrets[1]
    );
    Tollgate::with_policy(&policy)
        .on(cluster.nodes[0].url())
        .pipe(&rows, "keys import -")
        .ok();
    let [from, to] = [0, 1].map(|number| &cluster.nodes[number]);
    let id = |node: &Redis| node.ask::<String>("CLUSTER MYID");
    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    let moved = record(&secrets[0]);
    from.run(&format!("MIGRATE 127.0.0.1 {} {moved} 0 5000", to.port));

    let envoy = Envoy::with_workers(render(&policy, upstream.port, &cluster.flags()), 1);
    // Both records expire in each pause, so that they are often read in one call.
    for _ in 0..20 {
        let responses = race(&[envoy.port], 32, |n| get("/").key(&secrets[n % 2]));
        let statuses: Vec<_> = responses.iter().map(|response| response.status).collect();
        assert_eq!(statuses, [200; 32]);
        pause(110);
    }
}

#[test]
fn a_prepaid_bucket_waits_for_its_hash_slot_to_migrate() {
    let limit = json!({"algorithm": "token_bucket", "limit": 1000, "window": "366d", "per": [], "prepay": "1s"});
    let gate = Gate::start(Store::Cluster, &limits(json!([limit])));
    assert_eq!(gate.send(&get("/")).status, 200);
    let (slot, owner) = (hash_slot("*"), Cluster::shard_of("*"));
    let [from, to] = [owner, (owner + 1) % 3].map(|number| &gate.nodes[number]);
    from.run(&format!(
        "CLUSTER SETSLOT {slot} MIGRATING {}",
        to.ask::<String>("CLUSTER MYID")
    ));
    std::thread::scope(|scope| {
        let port = gate.port;
        let call = scope.spawn(move || Client::new(port).send(&get("/")));
        eventually("Redis has turned it away", || {
            from.statistic("errorstat_TRYAGAIN:count=") > 0
        });
        from.run(&format!("CLUSTER SETSLOT {slot} STABLE"));
        assert_eq!(call.join().unwrap().standing(), (200, 1000, 998));
    });
}
