//! The journal: what gets an entry, what its id finds, and how it gives way.

use crate::support::*;

const ID: &str = "x-tollgate-id";

/// A call costs 1 of `requests`, and what the upstream's `x-units` says of `units`.
fn policy(most_requests: u64) -> Value {
    let units = json!({"response_header": "x-units", "default": 0});
    let mut policy = with_directory(json!([
        {"name": "requests", "limit": most_requests, "history": "1d", "match": [{"paths": ["/**", "/things/{id}"]}]},
        {"name": "units", "per": ["tenant"], "limit": 1_000_000, "cost": units, "history": "1d"},
    ]));
    policy["journal"] = "1d".into();
    policy["exempt"] = json!([{"paths": ["/healthz"]}]);
    policy
}

fn id_of(response: &Response) -> String {
    response.header(ID).unwrap().into()
}

/// The entries that these flags select, once there are so many. Their ids and times are left out.
#[track_caller]
fn expect_entries(tollgate: &Tollgate, flags: &str, count: usize) -> Vec<Value> {
    eventually(&format!("`{flags}` has {count} entries"), || {
        tollgate.calls(flags).len() == count
    });
    let mut entries = tollgate.calls(flags);
    for entry in &mut entries {
        let fields = entry.as_object_mut().unwrap();
        assert!(fields.remove("id").and(fields.remove("time")).is_some());
    }
    entries
}

fn refusals_counted(tollgate: &Tollgate, flags: &str) -> u64 {
    let entries = tollgate.calls(&format!("{flags} --refused"));
    entries.iter().map(|it| it["count"].as_u64().unwrap()).sum()
}

#[test]
fn a_call_to_a_model_has_its_tokens_and_costs_on_the_record_and_nothing_that_it_said() {
    let mut policy = shipped_policy("price-plan");
    policy["limits"][0]["limit"] = "5 USD".into();
    let gate = Gate::before(language_model(), Store::Cluster, &policy, |_| {});
    let tollgate = gate.command(&policy);
    let created = tollgate.run("keys create --tenant acme --key app --attr team=search");
    let secret = created.ok().trim().to_string();
    let body = json!({"model": "large", "max_tokens": 190, "stream": true, "messages": [{"content": "my prompt"}]});
    let chat = post("/v1/chat/completions?hush=1")
        .key(&secret)
        .body(body.to_string());
    let (before, response) = (
        now(),
        gate.send(&chat.clone().header("origin", "https://app.test")),
    );
    let id = id_of(&response);
    let exposes_it = |(name, value): &(String, String)| {
        name == "access-control-expose-headers" && value.contains(ID)
    };
    assert!(response.headers.iter().any(exposes_it));
    gate.expect_log(&format!("id={id} verdict=allowed"));

    // 600 at 3, 400 at 3 as well, and 95 at 15.
    let expected = json!({
        "key": "app", "method": "POST", "status": 200, "model": "large", "attributes": {"team": "search"},
        "tokens": {"input": 600, "cached_input": 400, "output": 95},
        "costs": {"credit": 0.004425, "team-budget": 0.004425}, "estimated": false,
    });
    assert_eq!(
        expect_entries(&tollgate, &format!("--tenant acme --id {id}"), 1),
        [expected]
    );
    let time = tollgate_operations::time::time(
        tollgate.calls("--tenant acme")[0]["time"].as_str().unwrap(),
    );
    assert!((before - 1000..now()).contains(&time.unwrap()));

    let mut stalled = std::io::BufReader::new(chat.header("reply-stall", "1").open(gate.port));
    std::io::BufRead::read_until(&mut stalled, b'!', &mut Vec::new()).unwrap();
    drop(stalled);
    let entries = expect_entries(&tollgate, "--tenant acme", 2);
    assert_eq!(entries[0]["estimated"], true);
    let millionths = |amount: &Value| (amount.as_f64().unwrap() * 1e6).round() as u64;
    let exported = tollgate.json("usage --all --limit credit");
    assert_eq!(
        entries
            .iter()
            .map(|it| millionths(&it["costs"]["credit"]))
            .sum::<u64>(),
        exported
            .as_array()
            .unwrap()
            .iter()
            .map(|it| millionths(&it["used"]))
            .sum::<u64>()
    );
    let stored: Vec<Vec<u8>> =
        gate.nodes[Cluster::shard_of("acme")].ask("ZRANGE tg1:shop:calls:{acme} 0 -1");
    let stored = String::from_utf8_lossy(&stored.concat()).into_owned();
    assert!(stored.contains("search"));
    for private in [&secret, "prompt", "hush", "chat", "127.0.0.1"] {
        assert!(!stored.contains(private), "{private}");
    }
}

#[test]
fn each_decided_response_has_the_id_of_its_entry_and_refusals_share_theirs() {
    let mut policy = policy(2);
    let failures = json!({"name": "failures", "per": ["tenant"], "counts": {"status": [403]}, "limit": 0, "window": "1d"});
    policy["limits"].as_array_mut().unwrap().push(failures);
    let gate = Gate::edited(Store::Redis, &policy, |config| {
        routes(config)[0]["route"]["internal_redirect_policy"] = json!({});
    });
    let tollgate = gate.command(&policy);
    let [app, old, other] = ["app", "old", "other"].map(|id| tollgate.create_key("acme", id));
    tollgate.run("keys revoke --tenant acme --key old").ok();
    let found = |response: &Response, count| {
        expect_entries(
            &tollgate,
            &format!("--tenant acme --id {}", id_of(response)),
            count,
        )
    };

    let forged = get("/things/7")
        .key(&app)
        .header("reply-header", "x-tollgate-id=forged");
    let served = gate.send(&forged.header("reply-header", "x-units=7"));
    let expected = json!({"key": "app", "method": "GET", "path": "/things/{id}", "status": 200, "costs": {"requests": 1, "units": 7}});
    assert_eq!(found(&served, 1), [expected]);
    assert_eq!(gate.send(&get("/healthz")).header(ID), None);

    // The second run is redirected too, which Envoy then leaves to the client.
    let moved = get("/").key(&app).header("reply-status", "302");
    let moved = gate.send(&moved.header("reply-header", "location=http://api.test/there"));
    assert_eq!(gate.upstream.hits(), 4);
    let moved = found(&moved, 1).remove(0);
    assert_eq!(
        (&moved["costs"], &moved["status"]),
        (&json!({"requests": 1}), &json!(302))
    );

    let refusals = gate.repeat(&get("/").key(&app), 30);
    eventually("all refusals are counted", || {
        refusals_counted(&tollgate, "--tenant acme") == 30
    });
    assert!(tollgate.calls("--tenant acme --refused").len() < 15);
    for refusal in [&refusals[0], &refusals[17], &refusals[29]] {
        assert_eq!(refusal.json()["requestId"], id_of(refusal));
        gate.expect_log(&format!("id={} verdict=rate_limited", id_of(refusal)));
        let entry = found(refusal, 1).remove(0);
        let told = ["status", "refused", "limit"].map(|field| entry[field].to_string());
        assert_eq!(told, ["429", "\"rate_limited\"", "\"requests\""]);
    }

    let revoked = json!({"key": "old", "method": "GET", "path": "/**", "status": 401, "refused": "unauthorized", "reason": "revoked", "count": 1});
    let [revoked_one, unknown, late] = [
        get("/").key(&old),
        get("/").key("no-such-key"),
        get("/").key(&other).header("reply-status", "403"),
    ]
    .map(|request| gate.send(&request));
    assert_eq!(found(&revoked_one, 1), [revoked]);
    let unknown = expect_entries(
        &tollgate,
        &format!("--no-tenant --id {}", id_of(&unknown)),
        1,
    );
    assert_eq!(
        (&unknown[0]["reason"], unknown[0].get("key")),
        (&json!("unknown"), None)
    );
    // The upstream has served it, so it is both billed and refused.
    let both = found(&late, 2);
    assert_eq!(
        (&both[0]["limit"], &both[1]["costs"]),
        (&json!("failures"), &json!({"requests": 1}))
    );
}

#[test]
fn neither_a_flood_of_refusals_nor_a_full_redis_costs_a_call_its_verdict_or_its_bill() {
    let mut policy = policy(1_000_000);
    policy["journal"] = json!({"per_tenant": 100_000});
    let gate = Gate::start(Store::Redis, &policy);
    let (tollgate, redis) = (gate.command(&policy), &gate.nodes[0]);
    let [app, spent] = ["app", "spent"].map(|id| tollgate.create_key("acme", id));
    tollgate
        .run("keys cap --tenant acme --key spent requests 0")
        .ok();
    let served = |total, request: &(dyn Fn(usize) -> Request + Sync)| {
        let responses = race(&[gate.port], total, request);
        assert!(responses.iter().all(|it| it.status != 503));
        responses.iter().filter(|it| it.status == 200).count()
    };
    let expect_billed =
        |calls| eventually("all are billed", || tollgate.exported("requests") == calls);
    let kept = || redis.ask::<u64>("ZCARD tg1:test:calls:{acme}");
    let dropped = || gate.metric(&["journal_dropped_total", "memory"]);

    assert_eq!(
        served(2000, &|n| get("/").key(if n % 4 == 0 {
            &app
        } else {
            &spent
        })),
        500
    );
    expect_billed(500);
    eventually("the refusals are counted", || {
        refusals_counted(&tollgate, "--tenant acme") == 1500
    });
    // A call whose last cost is 0 has no debt left to take its entry along.
    eventually("each call has its entry", || kept() == 500);

    // With 20 MB of others' data, about 90 % of the memory is in use, whatever the connections take.
    redis.ask::<u64>("SETRANGE ballast 20000000 x");
    let most = redis.statistic("used_memory:") * 10 / 9;
    redis.run(&format!("CONFIG SET maxmemory {most}"));
    assert_eq!(served(300, &|_| get("/").key(&app)), 300);
    expect_billed(800);
    eventually("the journal makes room, and each entry is counted", || {
        let refusals: u64 = redis.ask("ZCARD tg1:test:refusals:{acme}");
        kept() + refusals == 0 && dropped() > 800
    });
    assert_eq!(gate.metric(&["store_failures_total", "out_of_memory"]), 0);
}

#[test]
fn a_user_with_the_commands_of_0_3_bills_each_call_and_keeps_no_entry_until_it_has_the_shipped_ones()
 {
    let (policy, upstream, redis) = (policy(100), Upstream::start(), Redis::start());
    redis.add_shipped_users();
    redis.run("ACL SETUSER tollgate -zlexcount -zremrangebyrank");
    let as_user = |user: &str| redis.url().replace("//", &format!("//{user}@"));
    let operator = as_user("tollgate-operator:OPERATOR_PASSWORD");
    let tollgate = Tollgate::with_policy(&policy).on(operator);
    let password = tollgate.write("password", "PROXY_PASSWORD");
    let flags = format!(
        "--redis {} --redis-password-file {password}",
        as_user("tollgate")
    );
    let envoy = Envoy::start(render(&policy, upstream.port, &flags));
    let call = get("/").key(&tollgate.create_key("acme", "app"));

    assert_eq!(envoy.passes(&call, 3), 3);
    envoy.expect_metric(&["journal_dropped_total", "error"], 3);
    envoy.expect_log("the journal drops entries, because Redis refuses them");
    assert_eq!(envoy.metric(&["store_failures_total", "auth"]), 0);
    assert_eq!(
        (
            tollgate.exported("requests"),
            tollgate.calls("--tenant acme").len()
        ),
        (3, 0)
    );
    let doctor = tollgate.run(&format!(
        "doctor --redis {}",
        as_user("tollgate:PROXY_PASSWORD")
    ));
    assert!(
        doctor.stdout.contains("+zlexcount +zremrangebyrank"),
        "{doctor:?}"
    );

    redis.add_shipped_users();
    let id = id_of(&envoy.send(&call));
    expect_entries(&tollgate, &format!("--tenant acme --id {id}"), 1);
    let lasts: u64 = redis.ask("PTTL tg1:test:calls:{acme}");
    assert!((86_400_000..87_300_000).contains(&lasts), "{lasts}");
    tollgate.run("tenants delete acme --purge").ok();
    assert_eq!(redis.ask::<u64>("EXISTS tg1:test:calls:{acme}"), 0);
}
