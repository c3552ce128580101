//! What `serve` costs Redis while idle, and that no call waits behind another's sleep.

use std::io::{BufReader, Write};
use std::net::TcpStream;

use tollgate_core::keyspace::{self, hash_slot};

use crate::command::races::cluster_of_one;
use crate::support::*;

fn is_unanswered(call: TcpStream) -> bool {
    call.set_nonblocking(true).unwrap();
    read_head(&mut BufReader::new(call)).is_err()
}

#[test]
fn a_payment_is_booked_while_32_deletions_wait_for_the_proxies() {
    let redis = Redis::start();
    let mut policy =
        with_directory(json!([{"name": "credit", "per": ["tenant"], "algorithm": "balance"}]));
    policy["directory"]["redis"]["cache"] = "30s".into();
    let admin = Admin::start(&Tollgate::with_policy(&policy).on(redis.url()), "");
    for number in 0..=32 {
        admin.ok(&format!("PUT /v1/tenants/t{number}"), Value::Null);
    }
    let delete = |number| {
        Admin::request(&format!("DELETE /v1/tenants/t{number}"), &Value::Null).open(admin.port)
    };
    let deletions: Vec<_> = (1..=32).map(delete).collect();
    eventually("all records are gone", || {
        redis.ask::<u64>("SCARD tg1:test:tenants") == 1
    });
    admin.ok("PUT /v1/tenants/t0/credits/first", json!({"amount": 5}));
    assert!(deletions.into_iter().all(is_unanswered));
}

#[test]
fn a_look_is_answered_while_32_changes_wait_for_a_replica_and_while_redis_takes_no_writes() {
    let (primary, replica) = (Redis::start(), Redis::start());
    replica.follow(&primary);
    let tollgate = Tollgate::with_policy(&with_directory(json!([{"limit": 9}]))).on(primary.url());
    let admin = Admin::start(&tollgate, "");
    admin.ok("POST /v1/tenants/acme/keys", json!({"id": "app"}));
    replica.process.signal("STOP");
    let change = |number| {
        Admin::request(&format!("PUT /v1/tenants/t{number}"), &Value::Null).open(admin.port)
    };
    let changes: Vec<_> = (0..32).map(change).collect();
    eventually("they wait", || {
        primary.ask::<u64>("SCARD tg1:test:tenants") > 16
    });
    primary.run("CONFIG SET min-replicas-to-write 2");
    admin.ok("GET /v1/tenants/acme/keys/app", Value::Null);
    assert!(changes.into_iter().all(is_unanswered));
}

#[test]
fn a_webhook_on_an_idle_cluster_asks_only_the_hash_slots_that_are_named_or_due() {
    let (redis, hook) = (
        cluster_of_one(),
        Upstream::answering(|_, stream| {
            write!(stream, "HTTP/1.1 200 X\r\ncontent-length: 0\r\n\r\n")
        }),
    );
    let tollgate = Tollgate::with_policy(&with_directory(
        json!([{"name": "quota", "per": ["tenant"], "limit": 2}]),
    ))
    .on(redis.url());
    let add_notice = |tenant: &str| {
        let stream = keyspace::notices("test", hash_slot(tenant));
        redis.run(&format!(
            "XADD {stream} * counter tg1:test:{{{tenant}}}:quota time {} figure 50 used 1 of 2",
            now()
        ));
        stream.split(['{', '}']).nth(1).unwrap().to_string()
    };
    add_notice("before");
    let _admin = Admin::start(
        &tollgate,
        &format!("--webhook http://127.0.0.1:{}/", hook.port),
    );
    eventually("the first pass finds what is there", || hook.hits() == 1);

    let asked = || redis.statistic("cmdstat_xrange:calls=");
    let (before, rounds) = (asked(), redis.statistic("cmdstat_smembers:calls="));
    eventually("two more rounds", || {
        redis.statistic("cmdstat_smembers:calls=") >= rounds + 2 || asked() > before + 200
    });
    assert!(
        asked() <= before + 200,
        "{} streams were read",
        asked() - before
    );

    redis.run(&format!(
        "SADD {} {}",
        keyspace::pending_notices("test"),
        add_notice("named")
    ));
    eventually("a named hash slot is asked", || hook.hits() == 2);
    // Its proxy has died before it could name the hash slot, and an hour has passed.
    add_notice("unnamed");
    eventually("the slow pass finds it", || {
        redis.run(&format!(
            "SET tg1:test:notices:{{3560}}:passed {}",
            now() - 3_600_000
        ));
        hook.hits() == 3
    });
}
