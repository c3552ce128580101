//! What earlier releases stored, and the oldest Redis.

use tollgate_core::limit::HOUR;

use crate::envoy::ledger::call;
use crate::support::*;

/// A stored counter, written out here so that no change to the module's own writer can move it.
fn counter(algorithm: u8, at: u64, used: u64, carry: u64) -> Vec<u8> {
    let numbers = [at, used, carry]
        .into_iter()
        .flat_map(|number| number.to_le_bytes().into_iter().take(6));
    [algorithm].into_iter().chain(numbers).collect()
}

#[test]
fn all_that_was_stored_in_the_formats_of_version_1_and_version_2_opens_whole() {
    const YEAR: u64 = 366 * 86_400_000;
    let limit = |name: &str, algorithm: &str| json!({"name": name, "algorithm": algorithm, "limit": 100, "window": "366d", "header_suffix": name});
    let mut policy = limits(
        json!([limit("fixed", "fixed_window"), limit("bucket", "token_bucket"), limit("sliding", "sliding_window"), {"name": "open", "algorithm": "concurrency", "limit": 2}]),
    );
    policy["limits"][0]["history"] = "2d".into();
    (policy["store"], policy["directory"]) = (json!({"redis": {}}), json!({"redis": {}}));
    let gate = Gate::start(Store::Redis, &policy);
    let (tollgate, redis, now) = (gate.command(&policy), &gate.nodes[0], now());
    let (end, hour, later) = (now - now % YEAR + YEAR, now / 3_600_000, now / 1000 + 600);
    for (version, fixed_carry) in [(1, 0), (2, end / 1000)] {
        let (tenant, digest) = (format!("t{version}"), sha256(&format!("k{version}")));
        let mut record =
            json!({"v": version, "id": "app", "tenant": tenant, "caps": {"sliding": 50}});
        if version == 2 {
            record["expires"] = later.into();
        }
        redis.run(&format!("SET tg1:test:key:{digest} {record}"));
        redis.run(&format!("SADD tg1:test:keys:{tenant} {digest}"));
        let name = |limit: &str| format!("tg1:test:{{{tenant}}}:{limit}:app");
        let counters = [
            ("fixed", counter(1, now, 10, fixed_carry)),
            ("bucket", counter(2, now, 20, 0)),
            ("sliding", counter(3, now, 30, 0)),
        ];
        for (limit, value) in counters {
            let mut set = redis::cmd("SET");
            set.arg((
                name(limit),
                value,
                "PXAT",
                if limit == "bucket" {
                    now + YEAR / 5
                } else {
                    end
                },
            ))
            .exec(&mut redis.connect())
            .unwrap();
        }
        // A hand-back could leave an hour below zero.
        redis.run(&format!(
            "HSET {}/h {} -3 {} 4 {hour} 6",
            name("fixed"),
            hour - 2,
            hour - 1
        ));
        redis.run(&format!("PEXPIRE {}/h 9999999", name("fixed")));
    }
    redis.run(&format!(
        "ZADD tg1:test:{{t2}}:open:app/s {} 12345678",
        1000 * later
    ));
    redis.run(r#"SET tg1:test:blocks:{test} {"v":2,"blocks":[{"address":"127.0.0.9/32"}]}"#);
    redis.run("SET tg1:test:blocks:{test}:version 1");
    assert_eq!(tollgate.exported("fixed"), 20);
    assert_eq!(
        tollgate.json("usage --tenant t2 --limit open")["limits"][0]["used"],
        1
    );
    for key in ["k1", "k2"] {
        let response = gate.send(&get("/").key(key));
        let remaining = |limit| response.number(&format!("x-ratelimit-remaining-{limit}"));
        assert_eq!(
            ["fixed", "bucket", "sliding"].map(remaining),
            [89, 79, 19],
            "{key}"
        );
    }
    assert_eq!(gate.send(&get("/").key("k1").from(9)).status, 403);
    eventually("the history goes on, and has lost its expiry", || {
        let has_no_expiry =
            |tenant| redis.ask::<i64>(&format!("PTTL tg1:test:{{{tenant}}}:fixed:app/h")) == -1;
        tollgate.exported("fixed") == 22 && ["t1", "t2"].into_iter().all(has_no_expiry)
    });
}

#[test]
fn redis_6_runs_every_kind_of_limit_the_directory_and_the_command() {
    let (upstream, redis) = (Upstream::start(), Redis::version_6());
    let mut policy = Gate::patient(&limits(json!([
        {"limit": 100, "history": "1d"},
        {"limit": 1000, "algorithm": "token_bucket", "window": "366d", "prepay": "100ms"},
        {"limit": 1000, "algorithm": "concurrency"},
    ])));
    policy["directory"] = json!({"redis": {"cache": "100ms"}});
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    tollgate.pipe("k", "keys put --tenant acme --key app").ok();
    let envoy = Envoy::start(render(&policy, upstream.port, &redis.flag()));
    assert!(
        race(&[envoy.port], 300, |_| get("/").key("k"))
            .iter()
            .all(|response| matches!(response.status, 200 | 429))
    );
    assert_eq!(
        (upstream.hits(), &tollgate.json("top")[0]["used"]),
        (100, &json!(100))
    );
    eventually("the history", || tollgate.exported("l0") == 100);
    assert!(tollgate.run("doctor").ok().contains("Redis 6."));
    tollgate.run("reset --tenant acme").ok();
    redis.run("CONFIG SET maxmemory 1");
    eventually("it fails closed", || {
        envoy.send(&get("/").key("k")).status == 503
    });
}

#[test]
fn a_balance_a_reservation_and_a_notice_of_version_3_open_whole() {
    const YEAR: u64 = 366 * 86_400_000;
    let cost = json!({"response_body": ["tokens"], "reserve": 10});
    let policy = with_directory(json!([
        {"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "notify": [50], "header_suffix": "credit"},
        {"name": "tokens", "per": ["tenant"], "limit": 100, "window": "366d", "cost": cost, "notify": ["50%"]},
    ]));
    let gate = Gate::start(Store::Redis, &policy);
    let (tollgate, redis, now) = (gate.command(&policy), &mut gate.nodes[0].connect(), now());
    let secret = tollgate.create_key("acme", "app");
    let (name, end) = (
        |rest: &str| format!("tg1:test:{{acme}}:{rest}"),
        now - now % YEAR + YEAR,
    );
    let pair = |one, other| counter(0, one, other, 0)[1..13].to_vec();
    let told = [&pair(end, 0)[..6], &[50, 0]].concat();
    redis::pipe()
        .cmd("HSET")
        .arg((
            name("credit/c"),
            "paid",
            100,
            "used",
            60,
            "held",
            10,
            "lapse",
            now + HOUR,
        ))
        .arg(("low", 50, "refused", 0, ":123456", pair(10, now + HOUR)))
        .cmd("HSET")
        .arg((name("credit/e"), "first", format!("100 {now}")))
        .cmd("SET")
        .arg((name("tokens"), counter(1, now, 70, end / 1000), "PXAT", end))
        .cmd("SET")
        .arg((name("tokens/l"), pair(now, 10), "PXAT", end))
        .cmd("SET")
        .arg((name("tokens/n"), told, "PXAT", end))
        .exec(redis)
        .unwrap();

    let response = gate.send(&call(&secret, 4));
    assert_eq!(response.standing(), (200, 100, 20));
    assert_eq!(response.number("x-ratelimit-remaining-credit"), 20);
    eventually("the call is settled, and the old hold stays", || {
        let credit = tollgate.json("credit list --tenant acme");
        json!([
            credit["balance"],
            credit["held"],
            credit["entries"][0]["amount"]
        ]) == json!([36, 10, 100])
    });
    assert_eq!(
        (gate.nodes[0].charged(), tollgate.notices("").len()),
        (74, 0)
    );
}
