//! A module with new bytes takes over, and Envoy destroys the old one's VM as its last stream ends.

use std::io::Write;
use std::net::TcpStream;

use crate::envoy::ledger::{call, hold};
use crate::support::*;

/// It reads bodies, so that the holder is replaced too.
fn policy() -> Value {
    let cost = json!({"response_body": ["tokens"], "reserve": 10});
    let limit =
        json!({"name": "tokens", "per": ["account"], "limit": 9000, "cost": cost, "history": "1d"});
    let mut policy = Gate::patient(&limits(json!([limit])));
    policy["identity"] = json!({"account": [{"body": "account"}]});
    policy
}

/// One worker whose filter and holder come by discovery, and the way to give them a module with other bytes.
fn start(upstream: &Upstream, redis: &Redis) -> (Envoy, impl Fn(&Envoy) + use<>) {
    const TYPE: &str = "envoy.config.core.v3.TypedExtensionConfig";
    let folder = tempfile::tempdir().unwrap();
    let mut config = render(&policy(), upstream.port, &redis.flag());
    let discovered = [0, 1].map(|place| {
        let file = folder.path().join(format!("{place}.json"));
        let filter = filters(&mut config)[place].take();
        publish(&file, TYPE, std::slice::from_ref(&filter));
        let source = json!({"config_source": from_file(&file), "type_urls": [filter["typed_config"]["@type"]]});
        filters(&mut config)[place] = json!({"name": filter["name"], "config_discovery": source});
        (file, filter)
    });
    let roll_out = move |envoy: &Envoy| {
        // A custom section with a name and no content.
        let bytes = [std::fs::read(module()).unwrap(), b"\x00\x02\x01x".into()].concat();
        let other = folder.path().join("other.wasm");
        std::fs::write(&other, bytes).unwrap();
        for (file, filter) in &discovered {
            publish(file, TYPE, &[with_module(filter, &other)]);
        }
        envoy.expect_metric(&["extension_config_discovery", "config_reload"], 4);
    };
    (Envoy::with_workers(config, 1), roll_out)
}

#[test]
fn streams_that_are_open_across_a_new_module_are_billed_once_even_if_redis_is_away_as_they_end() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let (envoy, roll_out) = start(&upstream, &redis);
    let bytes = call("k", 700).header("reply-hold", "").bytes();
    let (most, last) = bytes.split_at(bytes.len() - 1);
    let mut uploading = TcpStream::connect(("127.0.0.1", envoy.port)).unwrap();
    uploading.write_all(most).unwrap();
    hold(&envoy, &upstream, vec![call("k", 700); 2], || {
        roll_out(&envoy);
        uploading.write_all(last).unwrap();
        eventually("the old holder lets it go", || upstream.hits() == 3);
        redis.run("CONFIG SET min-replicas-to-write 1");
    });
    envoy.expect_log("leaves to the next, if there is one, a charge of 700 on tg1:test:");
    let refusals = || redis.ask::<String>("INFO errorstats");
    let before = refusals();
    eventually("the new module has tried in vain", || refusals() != before);
    eventually("so has Envoy's main thread, which has no bridge", || {
        envoy.metric(&["upstream_cx_connect_fail{", "\"tollgate\""]) > 0
    });
    redis.run("CONFIG SET min-replicas-to-write 0");
    let tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    eventually("all three are delivered", || {
        envoy
            .log()
            .matches("delivered for an earlier module a charge of 700")
            .count()
            == 3
    });
    assert_eq!(tollgate.exported("tokens"), 2100);
    assert_eq!(
        envoy.send(&call("k", 0)).standing(),
        (200, 9000, 9000 - 2100 - 10)
    );
    assert_eq!(envoy.metric(&["tollgate_lost_charges_total"]), 0);
    assert_eq!(envoy.metric(&["store_failures_total", "no_bridge"]), 0);
}
