//! Real Envoy and real Redis on loopback, for the tests and the benchmark. A missing program fails
//! a test; it never skips one.

// Each test target uses a part of this.
#![allow(dead_code, unused_imports)]

mod admin;
mod browser;
mod cluster;
mod command;
mod envoy;
mod flood;
mod gate;
mod http;
mod latency;
mod load;
mod model;
mod pool;
mod process;
pub mod reading;
mod reaper;
mod redis;
mod relay;
mod upstream;

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

pub use admin::Admin;
pub use browser::{Browser, entry, form};
pub use cluster::Cluster;
pub use command::{Ran, Tollgate};
pub use envoy::{Envoy, filters, manager, port_of, render, routes, typed, with_module};
pub use flood::{allow_floods, flood};
pub use gate::{Gate, Store, on_all_stores, on_both_stores};
pub use http::{Client, Request, Response, get, header, post, read_body, read_head, request};
pub use latency::at_distance;
pub use load::{Load, Sample, race};
pub use model::language_model;
pub use pool::{from_file, publish};
pub use process::{Process, free_port, program};
pub use redis::{Certificates, Redis};
pub use relay::{Fault, Relay};
pub use serde_json::{Value, json};
pub use upstream::{Seen, Server, Upstream};

pub fn root() -> PathBuf {
    env!("CARGO_MANIFEST_DIR").into()
}

pub fn module() -> String {
    let module = root().join("target/wasm32-wasip1/release/tollgate.wasm");
    assert!(
        module.exists(),
        "the module is not built; run the tests through make"
    );
    module.display().to_string()
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

pub fn shipped_policy(name: &str) -> Value {
    yaml(&read(&format!("envoy/policies/{name}.yaml")))
}

/// A policy of limits alone. Each is per key with a calendar month as its window, unless it says otherwise.
pub fn limits(limits: Value) -> Value {
    let mut policy = json!({"name": "test", "limits": limits});
    for (position, limit) in policy["limits"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .enumerate()
    {
        for (field, default) in [
            ("name", json!(format!("l{position}"))),
            ("per", json!(["key"])),
            ("window", json!("month")),
        ] {
            let has_window = limit["algorithm"] != "concurrency" && limit["algorithm"] != "balance";
            if field != "window" || has_window {
                limit
                    .as_object_mut()
                    .unwrap()
                    .entry(field)
                    .or_insert(default);
            }
        }
    }
    policy
}

/// The same, with a Redis directory that proxies read again at once.
pub fn with_directory(of_limits: Value) -> Value {
    let mut policy = limits(of_limits);
    policy["store"] = json!({"redis": {"timeout": "5s"}});
    policy["directory"] = json!({"redis": {"cache": "100ms"}});
    policy
}

pub fn sha256(secret: &str) -> String {
    hex::encode(tollgate_core::classify::digest(secret.as_bytes()))
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(Duration::from_secs(40), what, holds);
}

#[track_caller]
fn within(longest: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    let mut asked_at = start;
    while !holds() {
        assert!(start.elapsed() < longest, "this never happened: {what}");
        // A question that runs a program must leave most of the time to what it waits for.
        let rest =
            (3 * asked_at.elapsed()).clamp(Duration::from_millis(20), Duration::from_millis(200));
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), rest));
        asked_at = Instant::now();
    }
}

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Waits, if need be, until this many seconds are left of the clock's minute.
pub fn with_seconds_to_spare(seconds: u64) {
    eventually("a new minute", || now() % 60_000 < 60_000 - 1000 * seconds);
}
