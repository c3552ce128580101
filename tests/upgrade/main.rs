//! A rolling upgrade from the last release, under load. `make test-upgrade` builds that release.

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use support::*;

/// Each limit applies to the path of its own name.
const LIMITS: [&str; 4] = ["fixed_window", "sliding_window", "token_bucket", "balance"];
const RESERVED: u64 = 10;
const COST: u64 = 7;
/// The calls that fit in the limit of a tenant that races, one after another.
const FITTING: u64 = 200;
const SMALL: u64 = COST * (FITTING - 1) + RESERVED;
const LARGE: u64 = 10_000_000;

fn policy() -> Value {
    let limit = |algorithm: &str| {
        let mut limit = json!({
            "name": algorithm, "algorithm": algorithm, "per": ["tenant"], "history": "1d",
            "match": [{"paths": [format!("/{algorithm}/**")]}],
            "cost": {"response_body": ["tokens"], "reserve": RESERVED},
        });
        if algorithm != "balance" {
            limit["limit"] = SMALL.into();
            limit["plans"] = json!({"large": LARGE});
            limit["window"] = "366d".into();
        }
        limit
    };
    let slots = json!({"name": "slots", "algorithm": "concurrency", "limit": 100});
    with_directory(LIMITS.map(limit).into_iter().chain([slots]).collect())
}

/// What the last release's build has left at `path`.
fn of_last_release(path: &str) -> PathBuf {
    let built = root().join(".tools/last-release/target").join(path);
    assert!(built.exists(), "run this with `make test-upgrade`");
    built
}

struct Tenant {
    name: &'static str,
    secret: String,
}

impl Tenant {
    fn new(tollgate: &Tollgate, name: &'static str, credit: u64) -> Self {
        let secret = tollgate.create_key(name, "app");
        let payment = format!("credit add --tenant {name} --id first {credit}");
        tollgate.run(&payment).ok();
        Self { name, secret }
    }

    fn call(&self, limit: &str) -> Request {
        post(&format!("/{limit}/{}", self.name))
            .key(&self.secret)
            .header("reply-echo", "")
            .body(json!({"tokens": COST}).to_string())
    }

    /// By the upstream's own count.
    fn calls_run(&self, limit: &str, upstream: &Upstream) -> u64 {
        let path = format!(" /{limit}/{} ", self.name);
        let seen = upstream.seen();
        seen.iter().filter(|seen| seen.line.contains(&path)).count() as u64
    }

    fn billed(&self, limit: &str, tollgate: &Tollgate) -> u64 {
        let rows = tollgate.json(&format!("usage --all --limit {limit}"));
        let rows = rows.as_array().unwrap().iter();
        rows.filter(|row| row["tenant"] == self.name)
            .map(|row| row["used"].as_u64().unwrap())
            .sum()
    }

    /// Sends this many calls for each limit, spread over the proxies.
    fn race(&self, proxies: [&Proxy; 2], calls: u64) {
        let ports = proxies.map(|proxy| proxy.envoy.port);
        let call = |number: usize| self.call(LIMITS[number % LIMITS.len()]);
        for response in race(&ports, calls as usize * LIMITS.len(), call) {
            assert!(matches!(response.status, 200 | 402 | 429), "{response:?}");
        }
    }
}

/// An Envoy with steady traffic, as a load balancer would give it.
struct Proxy {
    envoy: Envoy,
    load: Load,
}

impl Proxy {
    fn start(config: Value, steady: &Tenant) -> Self {
        let envoy = Envoy::alone(config);
        let load = Load::start(envoy.port, LIMITS.map(|limit| steady.call(limit)));
        Self { envoy, load }
    }

    /// Takes the traffic away, and ends the proxy after a drain of a second.
    fn drain(self) {
        for sample in self.load.finish() {
            assert_eq!(sample.response.status, 200, "{sample:?}");
        }
        pause(1000);
    }
}

/// The usage feed, and its receiver.
struct Feed {
    /// By their ids.
    events: Arc<Mutex<BTreeMap<String, Value>>>,
    _running: (Admin, Upstream),
}

impl Feed {
    fn start(tollgate: &Tollgate) -> Self {
        let events = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let taken = events.clone();
        let receiver = Upstream::answering(move |request, stream| {
            let batch: Vec<Value> = serde_json::from_slice(&request.body).unwrap();
            let with_id = |event: Value| (event["id"].to_string(), event);
            taken.lock().unwrap().extend(batch.into_iter().map(with_id));
            write!(stream, "HTTP/1.1 204 No Content\r\n\r\n")
        });
        let address = format!("http://127.0.0.1:{}/", receiver.port);
        let flags = format!("--usage-webhook {address} --usage-every 3s --usage-from 2020-01-01");
        Self {
            events,
            _running: (Admin::start(tollgate, &flags), receiver),
        }
    }

    fn sent(&self, tenant: &Tenant, limit: &str) -> u64 {
        let events = self.events.lock().unwrap();
        let is_its = |it: &&Value| it["subject"] == tenant.name && it["data"]["limit"] == limit;
        let used = |event: &Value| event["data"]["used"].as_u64().unwrap();
        events.values().filter(is_its).map(used).sum()
    }
}

fn roll_over(store: Store) {
    let (upstream, (flags, nodes), policy) = (Upstream::start(), store.start(), policy());
    let tollgate = Tollgate::with_policy(&policy).on(nodes[0].url());
    let old_tollgate = Tollgate {
        program: of_last_release("debug/tollgate"),
        ..Tollgate::with_policy(&policy).on(nodes[0].url())
    };
    let old_config = || {
        old_tollgate.json(&format!(
            "render envoy policy.json --listen 127.0.0.1:{} --upstream 127.0.0.1:{} --wasm {} {flags}",
            free_port(),
            upstream.port,
            of_last_release("wasm32-wasip1/release/tollgate.wasm").display()
        ))
    };
    let new_config = || render(&policy, upstream.port, &flags);
    let steady = Tenant::new(&old_tollgate, "steady", LARGE);
    old_tollgate.run("tenants put steady --plan large").ok();
    let [mixed, lasting] = ["mixed", "lasting"].map(|name| Tenant::new(&old_tollgate, name, SMALL));

    let feed = Feed::start(&tollgate);
    let [first, second] = [(); 2].map(|()| Proxy::start(old_config(), &steady));
    lasting.race([&first, &second], FITTING / 3);
    let third = Proxy::start(new_config(), &steady);
    first.drain();
    lasting.race([&second, &third], FITTING / 3);
    mixed.race([&second, &third], 2 * FITTING);
    let fourth = Proxy::start(new_config(), &steady);
    second.drain();
    lasting.race([&third, &fourth], FITTING);

    for tenant in [&mixed, &lasting] {
        for limit in LIMITS {
            // Reservations that were open in the race can have kept the last few calls out.
            eventually("the limit is used up", || {
                third.envoy.send(&tenant.call(limit));
                tenant.calls_run(limit, &upstream) >= FITTING
            });
            assert_ne!(fourth.envoy.send(&tenant.call(limit)).status, 200);
            assert_eq!(tenant.calls_run(limit, &upstream), FITTING, "{limit}");
        }
    }
    third.drain();
    fourth.drain();
    for (tenant, paid) in [(&steady, LARGE), (&mixed, SMALL), (&lasting, SMALL)] {
        for limit in LIMITS {
            let owed = COST * tenant.calls_run(limit, &upstream);
            assert_eq!(tenant.billed(limit, &tollgate), owed, "{limit}");
            eventually("the feed has sent it", || feed.sent(tenant, limit) == owed);
        }
        let credit = tollgate.json(&format!("credit list --tenant {}", tenant.name));
        let left = paid - COST * tenant.calls_run("balance", &upstream);
        assert_eq!(json!([credit["balance"], credit["held"]]), json!([left, 0]));
        let statement = tollgate.json(&format!("statement --tenant {}", tenant.name));
        assert_eq!(statement["balances"][0]["closing"], left);
    }
    eprintln!("{} calls ran on {store:?}", upstream.hits());
}

#[test]
fn on_one_redis_no_limit_is_passed_and_each_call_is_billed_once() {
    roll_over(Store::Redis);
}

#[test]
fn on_a_cluster_no_limit_is_passed_and_each_call_is_billed_once() {
    roll_over(Store::Cluster);
}
