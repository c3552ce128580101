//! Requests that wait for room, and each way in which a wait can end.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::net::TcpStream;

use crate::envoy::updates::reloading;
use crate::support::*;

/// One slot for all callers together.
fn one_slot() -> Value {
    json!({"name": "slot", "per": [], "algorithm": "concurrency", "limit": 1, "wait": "1m"})
}

/// Takes the slot, until the upstream is released.
fn occupy(envoy: &Envoy, upstream: &Upstream, key: &str) -> TcpStream {
    let stream = get("/").key(key).header("reply-hold", "1").open(envoy.port);
    eventually("the slot is taken", || upstream.hits() == 1);
    stream
}

#[track_caller]
fn expect_open(envoy: &Envoy, streams: u64) {
    envoy.expect_metric(&["downstream_rq_active", "api"], streams);
}

/// Returns once Redis has turned a waiter away again and again, so that it has surely begun to wait.
fn expect_tries(redis: &Redis) {
    let asked = redis.scripts_run();
    eventually("they have asked again", || redis.scripts_run() > asked + 5);
}

/// The status, and whether the request has waited.
fn answer(stream: TcpStream) -> (u16, bool) {
    let (line, headers) = read_head(&mut BufReader::new(stream)).unwrap();
    let status = line.split(' ').nth(1).unwrap().parse().unwrap();
    (status, header(&headers, "x-ratelimit-waited").is_some())
}

#[test]
fn racing_proxies_hold_a_burst_and_fill_each_window_exactly() {
    let policy = limits(json!([{"limit": 20, "window": "1s", "wait": "20s"}]));
    let race_on = |store| {
        let gate = Gate::start(store, &policy);
        let second = (store != Store::Local).then(|| {
            Envoy::start(render(
                &Gate::patient(&policy),
                gate.upstream.port,
                &gate.flags,
            ))
        });
        let ports = [gate.port, second.as_ref().unwrap_or(&gate.envoy).port];
        let responses = race(&ports, 70, |_| get("/").key("k"));
        let mut by_window = BTreeMap::<u64, u64>::new();
        for response in &responses {
            assert_eq!(response.status, 200);
            *by_window
                .entry(response.number("x-ratelimit-reset"))
                .or_default() += 1;
        }
        let counts = Vec::from_iter(by_window.into_values());
        assert!(counts.iter().all(|count| *count <= 20), "{counts:?}");
        assert!(
            counts[1..counts.len() - 1].iter().all(|count| *count >= 19),
            "{counts:?}"
        );
        let waits = responses
            .iter()
            .filter_map(|it| it.header("x-ratelimit-waited"));
        let waits = Vec::from_iter(waits);
        assert!(waits.len() >= 20 && waits.iter().all(|it| it.parse::<u64>().unwrap() < 20_000));
        assert_eq!(gate.metric(&["tollgate_decisions_total", "\"refused\""]), 0);
        gate.expect_log(" waited=");
        eventually("the histogram fills", || {
            gate.metric(&["tollgate_wait_milliseconds_count", "limit=\"l0\""]) > 0
        });
    };
    std::thread::scope(|scope| {
        scope.spawn(|| race_on(Store::Local));
        race_on(Store::Redis);
    });
}

#[test]
fn a_client_that_leaves_a_revoked_key_and_a_block_end_a_wait_which_has_cost_nothing() {
    let policy = with_directory(json!([one_slot(), {"name": "all", "per": [], "limit": 100}]));
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    let [good, revoked, blocked] =
        ["good", "revoked", "blocked"].map(|it| tollgate.create_key(it, "app"));
    let holder = occupy(&gate, &gate.upstream, &good);
    let [leaver, of_revoked, of_blocked, patient] =
        [&good, &revoked, &blocked, &good].map(|key| get("/").key(key).open(gate.port));
    expect_open(&gate, 5);
    expect_tries(&gate.nodes[0]);
    drop(leaver);
    tollgate.pipe(&revoked, "keys revoke").ok();
    tollgate.run("block --tenant blocked").ok();
    assert_eq!(
        [of_revoked, of_blocked].map(answer),
        [(401, true), (403, true)]
    );
    gate.upstream.release();
    assert_eq!([holder, patient].map(answer), [(200, false), (200, true)]);
    assert_eq!(gate.send(&get("/").key(&good)).standing(), (200, 100, 97));
    assert_eq!(gate.upstream.hits(), 3);
}

#[test]
fn a_wait_outlasts_a_policy_update_and_ends_when_the_store_fails() {
    let (upstream, mut redis) = (Upstream::start(), Redis::start());
    let policy = |limit: u64| Gate::patient(&limits(json!([one_slot(), {"limit": limit}])));
    let (envoy, update) = reloading(&policy(50), upstream.port, &redis.flag(), Envoy::start);
    let holder = occupy(&envoy, &upstream, "k");
    let waiter = get("/").key("k").open(envoy.port);
    expect_open(&envoy, 2);
    let digest = envoy.metric(&["tollgate_policy_digest"]);
    update(&policy(60)).ok();
    eventually("the new policy is in force", || {
        envoy.metric(&["tollgate_policy_digest"]) != digest
    });
    let newcomer = get("/").key("k").open(envoy.port);
    expect_open(&envoy, 3);
    upstream.release();
    assert_eq!([holder, waiter, newcomer].map(|it| answer(it).0), [200; 3]);

    expect_open(&envoy, 0);
    let _holder = get("/")
        .key("k")
        .header("reply-after", "30000")
        .open(envoy.port);
    eventually("the slot is taken again", || upstream.hits() == 4);
    let waiters = [(); 3].map(|()| get("/").key("k").open(envoy.port));
    expect_open(&envoy, 4);
    expect_tries(&redis);
    redis.process.kill();
    assert_eq!(waiters.map(answer), [(503, true); 3]);
}

#[test]
fn the_route_s_timeout_leaves_a_wait_out_and_the_timeouts_of_the_stream_do_not() {
    let gate = Gate::edited(Store::Local, &limits(json!([one_slot()])), |config| {
        let settings = [
            ("/idle", json!({"idle_timeout": "1s"})),
            (
                "/whole",
                json!({"max_stream_duration": {"max_stream_duration": "1s"}}),
            ),
            ("/route", json!({"timeout": "0.9s"})),
        ];
        for (path, mut route) in settings {
            route["cluster"] = "upstream".into();
            routes(config).insert(0, json!({"match": {"path": path}, "route": route}));
        }
    });
    let holder = occupy(&gate, &gate.upstream, "k");
    let [route, idle, whole] = ["/route", "/idle", "/whole"].map(|path| get(path).open(gate.port));
    assert_eq!([idle, whole].map(|it| answer(it).0), [504, 504]);
    gate.upstream.release();
    assert_eq!([holder, route].map(answer), [(200, false), (200, true)]);
    assert_eq!(gate.upstream.hits(), 2);
    drop(gate);

    let gate = Gate::edited(Store::Local, &limits(json!([one_slot()])), |config| {
        manager(config)["request_timeout"] = "1s".into();
    });
    let _holder = occupy(&gate, &gate.upstream, "k");
    assert_eq!(gate.send(&get("/")).status, 504);
}

#[test]
fn a_call_to_a_model_waits_with_its_body_and_is_lowered_to_what_is_left_by_then() {
    let tokens = json!({"name": "tokens", "limit": 10_000, "cost": "tokens", "wait": "1m"});
    let mut policy = limits(json!([one_slot(), tokens]));
    policy["llm"] = json!({"models": {"m": {}}});
    for store in [Store::Local, Store::Redis] {
        let one_worker = |config| Envoy::with_workers(config, 1);
        let gate = Gate::on(one_worker, language_model(), store, &policy, |_| {});
        let call = |most: u64| {
            let body = json!({"model": "m", "max_tokens": most});
            post("/v1/chat/completions").key("k").body(body.to_string())
        };
        let holder = call(4000).header("reply-hold", "1").open(gate.port);
        eventually("the slot is taken", || gate.upstream.hits() == 1);
        let response = std::thread::scope(|scope| {
            let waiter = scope.spawn(|| gate.send(&call(9000)));
            expect_open(&gate, 2);
            // The worker answers this only after it has asked the store about the waiter.
            let unknown_model = call(1).body(json!({"model": "other"}).to_string());
            assert_eq!(gate.send(&unknown_model).status, 403);
            gate.nodes.iter().for_each(expect_tries);
            gate.upstream.release();
            waiter.join().unwrap()
        });
        assert_eq!(answer(holder).0, 200);
        // The first has used 3,000.
        let lowered = response.number("x-ratelimit-max-tokens");
        assert!((6900..7000).contains(&lowered) && response.number("x-ratelimit-waited") > 0);
        assert_eq!(response.json()["usage"]["completion_tokens"], lowered / 2);
    }
}
