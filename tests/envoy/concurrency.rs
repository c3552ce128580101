//! Limits on open streams.

use std::io::Read;
use std::net::TcpStream;

use tungstenite::client::IntoClientRequest;

use crate::envoy::updates::reloading;
use crate::support::*;

fn slots(limit: u64, lease: &str) -> Value {
    let mut policy = limits(
        json!([{"algorithm": "concurrency", "limit": limit, "lease": lease}, {"limit": 1000, "per": []}]),
    );
    policy["response"] = json!({"usage_path": "/usage"});
    policy
}

fn held() -> Request {
    get("/").key("k").header("reply-hold", "1")
}

#[track_caller]
fn expect_free_slots(envoy: &Envoy, free: u64) {
    eventually(&format!("{free} slots are free"), || {
        envoy.send(&get("/usage").key("k")).json()["limits"][0]["remaining"] == free
    });
}

#[test]
fn racing_proxies_admit_exactly_the_limit_and_a_refused_stream_costs_nothing() {
    for store in Store::ALL {
        let (policy, gate) = (
            Gate::patient(&slots(5, "1h")),
            Gate::start(store, &slots(5, "1h")),
        );
        let second = (store != Store::Local)
            .then(|| Envoy::start(render(&policy, gate.upstream.port, &gate.flags)));
        let envoys = [&gate.envoy, second.as_ref().unwrap_or(&gate.envoy)];
        let mut streams: Vec<_> = (0..40)
            .map(|number| held().open(envoys[number % 2].port))
            .collect();
        let refused = || {
            gate.metric(&["replies_total"])
                + second
                    .as_ref()
                    .map_or(0, |envoy| envoy.metric(&["replies_total"]))
        };
        eventually("all are decided", || {
            refused() == 35 && gate.upstream.hits() == 5
        });
        let refusal = gate.send(&held());
        assert_eq!(
            (refusal.standing(), refusal.number("retry-after")),
            ((429, 5, 0), 1)
        );
        gate.upstream.release();
        for stream in &mut streams {
            stream.read_exact(&mut [0]).unwrap();
        }
        expect_free_slots(&gate, 5);
        assert_eq!(gate.send(&held()).standing(), (200, 1000, 994));
    }
}

#[test]
fn a_slot_comes_back_after_a_reset_a_hang_up_and_a_timeout() {
    for store in [Store::Local, Store::Redis] {
        let gate = Gate::edited(store, &slots(1, "1h"), |config| {
            let impatient = json!({"match": {"path": "/impatient"}, "route": {"cluster": "upstream", "timeout": "0.1s"}});
            routes(config).insert(0, impatient);
        });
        let leaver = held().open(gate.port);
        expect_free_slots(&gate, 0);
        drop(leaver);
        for (request, status) in [
            (get("/").header("reply-hang-up", "1"), 503),
            (get("/impatient").header("reply-hold", "1"), 504),
            (request("HEAD", "/"), 200),
        ] {
            eventually("it gets a slot", || {
                gate.send(&request.clone().key("k")).status == status
            });
        }
        expect_free_slots(&gate, 1);
    }
}

#[test]
fn a_websocket_holds_its_slot_past_the_lease_and_until_it_closes_or_its_proxy_dies() {
    let echo = Server::start(|stream| {
        let mut socket = tungstenite::accept(stream).unwrap();
        while socket.read().is_ok() {}
        Ok(())
    });
    let redis = Redis::start();
    let config = || render(&Gate::patient(&slots(1, "2s")), echo.port, &redis.flag());
    let (mut first, second) = (Envoy::start(config()), Envoy::start(config()));
    let open = |envoy: &Envoy| {
        let mut request = "ws://api.test/".into_client_request().unwrap();
        request
            .headers_mut()
            .insert("authorization", "Bearer k".parse().unwrap());
        tungstenite::client(
            request,
            TcpStream::connect(("127.0.0.1", envoy.port)).unwrap(),
        )
        .ok()
    };
    let (mut socket, _) = open(&first).unwrap();
    eventually("it has been renewed for longer than one lease", || {
        assert!(open(&second).is_none());
        redis.statistic("cmdstat_zadd:calls=") > 5
    });
    socket.close(None).unwrap();
    while socket.read().is_ok() {}
    expect_free_slots(&second, 1);
    let _orphan = open(&first).unwrap();
    first.vanish();
    eventually("the dead proxy's slot expires", || open(&second).is_some());
}

#[test]
fn a_slot_that_was_taken_under_an_old_policy_still_comes_back() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let (envoy, update) = reloading(
        &Gate::patient(&slots(1, "1h")),
        upstream.port,
        &redis.flag(),
        Envoy::start,
    );
    let stream = held().open(envoy.port);
    expect_free_slots(&envoy, 0);
    update(&Gate::patient(&slots(3, "1h"))).ok();
    expect_free_slots(&envoy, 2);
    drop(stream);
    expect_free_slots(&envoy, 3);
}

#[test]
fn a_slot_comes_back_though_redis_refused_writes_as_its_stream_ended() {
    let gate = Gate::start(Store::Redis, &slots(1, "1h"));
    let stream = held().open(gate.port);
    expect_free_slots(&gate, 0);
    gate.nodes[0].run("CONFIG SET min-replicas-to-write 1");
    drop(stream);
    eventually("Redis has refused it", || {
        gate.metric(&["store_failures_total", "read_only"]) > 0
    });
    gate.nodes[0].run("CONFIG SET min-replicas-to-write 0");
    expect_free_slots(&gate, 1);
}
