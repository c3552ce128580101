//! Service goes on when the bridge's VM or the holder's traps.
//!
//! No input makes the module trap. So these tests deny a VM one call to Envoy, at which the SDK panics,
//! and then bring that call about.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

/// Gives a filter a VM of its own, in which each function of the module's interface works but one.
fn deny(filter: &mut Value, function: &str) {
    let module = std::fs::read(module()).unwrap();
    // Its imports and exports come first, and each name follows its length.
    let name_at = |at: usize| str::from_utf8(&module[at + 1..][..module[at].into()]).ok();
    let is_name = |name: &&str| {
        name.len() > 3
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let names: Vec<_> = (0..64 << 10).filter_map(name_at).filter(is_name).collect();
    assert!(names.contains(&function));
    let allowed = names.into_iter().filter(|name| *name != function);
    let allowed = Value::from_iter(allowed.map(|name| (name, json!({}))));
    let plugin = &mut filter["typed_config"]["config"];
    plugin["capability_restriction_config"] = json!({"allowed_capabilities": allowed});
    plugin["vm_config"]["vm_id"] = "trapping".into();
    // Envoy reloads no VM within this time of its last load.
    plugin["reload_config"] = json!({"backoff": {"base_interval": "0.002s"}});
}

/// An Envoy fails its test if its log tells of a trap.
fn forget_trap(envoy: &Envoy) {
    std::fs::write(envoy.process.log_path(), "").unwrap();
}

#[test]
fn a_bridge_that_traps_between_calls_fails_no_request() {
    let (upstream, redis, side_door) = (Upstream::start(), Redis::start(), free_port());
    let policy = Gate::patient(&limits(json!([{"limit": 100}])));
    let mut config = render(&policy, upstream.port, &redis.flag());
    let listeners = config["static_resources"]["listeners"]
        .as_array_mut()
        .unwrap();
    deny(
        &mut listeners[1]["filter_chains"][0]["filters"][0],
        "proxy_close_stream",
    );
    let to_bridge = typed(
        "filters.network.tcp_proxy.v3.TcpProxy",
        json!({"stat_prefix": "side", "cluster": "tollgate"}),
    );
    let address = json!({"socket_address": {"address": "127.0.0.1", "port_value": side_door}});
    listeners.push(
        json!({"name": "side", "address": address, "filter_chains": [{"filters": [to_bridge]}]}),
    );
    let envoy = Envoy::with_workers(config, 1);
    let call = get("/").key("k");
    assert_eq!(envoy.passes(&call, 5), 5);
    // The bridge closes a connection that is not the filter's.
    let mut stranger = TcpStream::connect(("127.0.0.1", side_door)).unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let _ = stranger.read(&mut [0]);
    envoy.expect_log("panicked");
    assert_eq!(envoy.passes(&call, 5), 5);
    assert_eq!(envoy.send(&call).standing(), (200, 100, 89));
    forget_trap(&envoy);
}

#[test]
fn a_request_whose_holder_has_trapped_gets_503_and_the_next_one_passes() {
    let mut policy = limits(json!([{"limit": 100, "per": ["account"]}]));
    policy["identity"] =
        json!({"account": [{"body": "account"}], "fatal": [{"header": "x-fatal"}]});
    policy["forward"] = json!({"fatal": "x-forwarded-fatal"});
    let upstream = Upstream::start();
    let mut config = render(&policy, upstream.port, "");
    deny(
        &mut filters(&mut config)[1],
        "proxy_replace_header_map_value",
    );
    let envoy = Envoy::with_workers(config, 1);
    let held = request("POST", "/").header("content-length", "2");
    let mut held = held.open(envoy.port);
    assert_eq!(envoy.send(&post("/")).status, 200);
    // The holder sets the forwarded header as it lets this one go.
    assert_eq!(envoy.send(&post("/").header("x-fatal", "1")).status, 503);
    envoy.expect_log("panicked");
    assert_eq!(envoy.send(&post("/")).status, 200);
    held.write_all(b"{}").unwrap();
    let mut status = [0; 12];
    held.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 503");
    envoy.expect_log("reason=no_holder");
    assert_eq!(upstream.hits(), 2);
    forget_trap(&envoy);
}
