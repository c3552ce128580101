//! Real proxies, a Redis that restarts, and the receiver of `examples/usage-receiver/`, which is killed meanwhile.
//! That receiver verifies each batch with a Standard Webhooks library, and parses it with the CloudEvents SDK.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::support::*;

const PAID: u64 = 1_000_000_000;

/// Tokens, by tenant and key.
type Ledger = BTreeMap<(String, String), u64>;

struct Receiver {
    port: u16,
    database: String,
    process: Process,
}

impl Receiver {
    fn start(port: u16, database: String) -> Self {
        let mut python = python();
        python.arg(root().join("examples/usage-receiver/receiver.py"));
        python.env("TOLLGATE_WEBHOOK_SECRET", Admin::WEBHOOK_SECRET);
        let mut process = Process::spawn(python.args([&port.to_string(), &database]));
        process.wait_for_port(port);
        Self {
            port,
            database,
            process,
        }
    }

    fn ledger(&self) -> Ledger {
        const QUERY: &str =
            "import json, sqlite3, sys; print(json.dumps(sqlite3.connect(sys.argv[1]).execute(
            'SELECT tenant, key, sum(used) FROM usage GROUP BY 1, 2').fetchall()))";
        let output = python().args(["-c", QUERY, &self.database]).output();
        let rows: Vec<(String, String, u64)> =
            serde_json::from_slice(&output.unwrap().stdout).unwrap();
        let entry = |(tenant, key, used)| ((tenant, key), used);
        rows.into_iter().map(entry).collect()
    }
}

fn python() -> Command {
    Command::new(root().join(".tools/venv/bin/python"))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

/// An API that answers with the request's body, and keeps a ledger of what that says.
fn upstream() -> (Upstream, Arc<Mutex<Ledger>>) {
    let ledger = Arc::<Mutex<Ledger>>::default();
    let its_ledger = ledger.clone();
    let upstream = Upstream::answering(move |request, stream| {
        let call: Value = serde_json::from_slice(&request.body).unwrap();
        let caller = (text(&call["tenant"]), text(&call["key"]));
        *its_ledger.lock().unwrap().entry(caller).or_default() += call["tokens"].as_u64().unwrap();
        pause(30);
        let body = call.to_string();
        let reply = format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        std::io::Write::write_all(stream, reply.as_bytes())
    });
    (upstream, ledger)
}

/// The statements of these tenants, which must each agree with their balances. A month may end during the test.
fn stated(tollgate: &Tollgate, tenants: &[String]) -> Ledger {
    let mut ledger = Ledger::new();
    for tenant in tenants {
        let running = tollgate.json(&format!("statement --tenant {tenant}"));
        let month: tollgate_operations::statement::Month = text(&running["month"]).parse().unwrap();
        let line = format!("statement --tenant {tenant} --month {}", month.previous());
        let mut total = 0;
        for statement in [&tollgate.json(&line), &running] {
            let shares = statement["usage"][0]["by"][0]["shares"].as_array();
            for share in shares.into_iter().flatten() {
                let caller = (tenant.clone(), text(&share["value"]));
                *ledger.entry(caller).or_default() += share["used"].as_u64().unwrap();
                total += share["used"].as_u64().unwrap();
            }
        }
        assert_eq!(running["balances"][0]["closing"], PAID - total);
    }
    ledger
}

fn journalled(tollgate: &Tollgate, tenants: &[String]) -> Ledger {
    let mut ledger = Ledger::new();
    for tenant in tenants {
        let entries = tollgate
            .run(&format!("calls --tenant {tenant} --json"))
            .ok();
        for line in entries.lines() {
            let entry: Value = serde_json::from_str(line).unwrap();
            if let Some(tokens) = entry["costs"]["tokens"].as_u64() {
                *ledger
                    .entry((tenant.clone(), text(&entry["key"])))
                    .or_default() += tokens;
            }
        }
    }
    ledger
}

fn all_agree_with_the_upstream(flags: &str, redis: &mut Redis) {
    let cost = json!({"response_body": ["tokens"], "reserve": 50});
    let mut policy = with_directory(json!([
        {"name": "tokens", "limit": PAID, "cost": cost, "history": "62d"},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost},
    ]));
    policy["store"]["redis"]["timeout"] = "1s".into();
    policy["journal"] = json!({"keep": "1d", "per_tenant": 100_000});
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    let (tenants, (upstream, ledger)) = (Cluster::tenants(1), upstream());
    let calls = |key: &str| {
        let call = |(number, tenant): (usize, &String)| {
            let payment = format!("credit add --tenant {tenant} --id first {PAID}");
            let secret = tollgate.create_key(tenant, key);
            tollgate.run(&payment).ok();
            let body = json!({"tenant": tenant, "key": key, "tokens": 7 + 40 * number});
            post("/").key(&secret).body(body.to_string())
        };
        Vec::from_iter(tenants.iter().enumerate().map(call))
    };
    let calls = ["app", "Zürich"].map(calls);

    let mut receiver = Receiver::start(free_port(), tollgate.write("usage.db", ""));
    let address = format!("--usage-webhook http://127.0.0.1:{}/", receiver.port);
    let serve = || Admin::start(&tollgate, &format!("{address} --usage-every 1s"));
    let (mut first, second) = (serve(), serve());
    let status = || second.send("GET /v1/usage-feed", Value::Null).json();
    eventually("the feed has begun", || status()["collected"].is_string());
    let proxies = [(); 2].map(|()| Envoy::alone(render(&policy, upstream.port, flags)));
    let loads = (proxies.iter().zip(calls)).map(|(proxy, calls)| Load::start(proxy.port, calls));
    let loads = Vec::from_iter(loads);
    let mut restart_redis = || {
        redis.process.kill();
        loads[0].until_some_get(503);
        redis.revive();
        loads.iter().for_each(|load| load.until_all_get(200));
    };

    eventually("events arrive", || !receiver.ledger().is_empty());
    restart_redis();
    receiver.process.kill();
    eventually("the feed misses its receiver", || {
        let status = status();
        status["isFailing"] == true && status["waiting"] != 0
    });
    restart_redis();
    first.process.kill();
    let receiver = Receiver::start(receiver.port, receiver.database.clone());
    let forged = post("/").header("webhook-id", "1").body("[]");
    assert_eq!(Client::new(receiver.port).send(&forged).status, 401);
    loads.into_iter().for_each(|load| drop(load.finish()));

    let ledger = ledger.lock().unwrap().clone();
    assert_eq!(ledger.len(), 6);
    eventually("the export equals the ledger", || {
        tollgate.exported("tokens") == ledger.values().sum::<u64>()
    });
    eventually("the feed equals the ledger", || {
        let billed = receiver.ledger();
        assert!(billed.iter().all(|(caller, used)| *used <= ledger[caller]));
        billed == ledger
    });
    assert_eq!(stated(&tollgate, &tenants), ledger);
    assert_eq!(journalled(&tollgate, &tenants), ledger);
}

#[test]
fn on_one_redis_the_journal_the_statements_and_the_feed_equal_the_upstream_s_ledger() {
    let mut redis = Redis::durable();
    all_agree_with_the_upstream(&redis.flag(), &mut redis);
}

#[test]
fn on_a_cluster_the_journal_the_statements_and_the_feed_equal_the_upstream_s_ledger() {
    let mut cluster = Cluster::with(3, 15_000, None);
    cluster.nodes[0].make_durable();
    let is_up = |node: &Redis| (node.ask::<String>("CLUSTER INFO")).contains("cluster_state:ok");
    eventually("the cluster is up", || cluster.nodes.iter().all(is_up));
    all_agree_with_the_upstream(&cluster.flags(), &mut cluster.nodes[0]);
}
