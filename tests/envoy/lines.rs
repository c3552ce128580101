//! The lines between the filter and the bridge, and each way in which one ends.

use crate::support::*;

const LIMIT: u64 = 100_000;

fn config(redis: &Redis, upstream: &Upstream) -> Value {
    let policy = Gate::patient(&limits(json!([{"limit": LIMIT}])));
    render(&policy, upstream.port, &redis.flag())
}

/// One worker that is counting in this Redis.
fn start(redis: &Redis, upstream: &Upstream, edit: impl FnOnce(&mut Value)) -> Envoy {
    let mut config = config(redis, upstream);
    edit(&mut config["static_resources"]);
    Envoy::with_workers(config, 1)
}

fn of_callouts(envoy: &Envoy, name: &str) -> u64 {
    envoy.metric(&[&format!("cluster_upstream_{name}{{"), "\"tollgate\""])
}

/// Sends this many requests, several at a time, and sees that each is admitted and charged once.
#[track_caller]
fn assert_each_counts_once(envoy: &Envoy, key: &str, count: usize) {
    let responses = race(&[envoy.port], count, |_| get("/").key(key));
    assert!(responses.iter().all(|response| response.status == 200));
    assert_eq!(
        envoy.send(&get("/").key(key)).standing(),
        (200, LIMIT, LIMIT - 1 - count as u64)
    );
}

#[test]
fn calls_share_a_callout_which_ends_with_200() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let envoy = start(&redis, &upstream, |_| {});
    for key in ["first", "second"] {
        assert_eq!(envoy.passes(&get("/").key(key), 300), 300);
        eventually("every line has been given up", || {
            of_callouts(&envoy, "rq_active") == 0
        });
    }
    eventually("each callout has had its answer", || {
        let answered = envoy.metric(&["cluster_upstream_rq{", "\"200\"", "\"tollgate\""]);
        answered == of_callouts(&envoy, "rq_total")
    });
    assert!(of_callouts(&envoy, "rq_total") < 300);
}

#[test]
fn a_call_that_finds_its_line_closed_takes_another() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let envoy = start(&redis, &upstream, |_| {});
    let set_health =
        |health| Client::new(envoy.admin).send(&post(&format!("/healthcheck/{health}")));
    // Now Envoy drains, and `redis_proxy` closes each connection after its reply.
    set_health("fail");
    assert_each_counts_once(&envoy, "k", 2000);
    assert!(envoy.metric(&["envoy_redis", "downstream_cx_drain_close"]) > 0);
    set_health("ok");
}

#[test]
fn a_line_that_closes_under_a_call_fails_it_and_does_not_repeat_it() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let envoy = start(&redis, &upstream, |resources| {
        // Unlike `redis_proxy`, this closes the line when Redis closes its connection.
        resources["listeners"][1]["filter_chains"][0]["filters"][1] = typed(
            "filters.network.tcp_proxy.v3.TcpProxy",
            json!({"stat_prefix": "redis", "cluster": "tollgate-redis"}),
        );
    });
    let call = get("/").key("k");
    assert_eq!(envoy.passes(&call, 3), 3);
    redis.run("CLIENT PAUSE 60000 WRITE");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| envoy.send(&call));
        // What waits in Redis before then is housekeeping.
        envoy.expect_metric(&["downstream_rq_active", "\"api\""], 1);
        eventually("the call waits in Redis", || {
            redis.statistic("blocked_clients:") > 0
        });
        redis.run("CLIENT KILL TYPE normal");
        redis.run("CLIENT UNPAUSE");
        let response = waiting.join().unwrap();
        response.refusal(503, "rate_limit_unavailable");
    });
    envoy.expect_log("[no_bridge]");
    assert_eq!(envoy.send(&call).standing(), (200, LIMIT, LIMIT - 4));
}

/// Istio's agent and Envoy Gateway's shutdown manager wait until no listener has a connection.
#[test]
fn a_proxy_with_no_requests_has_no_connection_to_hold_up_its_drain() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let envoy = start(&redis, &upstream, |_| {});
    assert_each_counts_once(&envoy, "k", 200);
    let connections = || envoy.metric(&["envoy_listener_downstream_cx_active{"]);
    eventually("no listener has a connection", || connections() == 0);
    let probes = of_callouts(&envoy, "rq_total");
    eventually("housekeeping has come and gone", || {
        of_callouts(&envoy, "rq_total") > probes && connections() == 0
    });
}
