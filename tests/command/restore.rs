//! `restore` into a Redis that has been written to. `tests/envoy/backup.rs` does so with proxies running.

use tollgate_core::keyspace::hash_slot;
use tollgate_core::limit::{Algorithm, Counter, DAY};

use crate::command::races::cluster_of_one;
use crate::support::*;

fn start(redis: &Redis) -> Tollgate {
    let per_tenant = |name: &str, algorithm: &str| json!({"name": name, "per": ["tenant"], "algorithm": algorithm, "limit": 100, "window": "366d"});
    let mut policy = with_directory(json!([
        per_tenant("calls", "fixed_window"),
        per_tenant("bucket", "token_bucket"),
        per_tenant("sliding", "sliding_window"),
        {"name": "credit", "per": ["tenant"], "algorithm": "balance"},
    ]));
    policy["limits"][0]["history"] = "9d".into();
    Tollgate::with_policy(&policy).on(redis.url())
}

/// As a proxy bills it, in the present hour.
fn bill(redis: &Redis, tenant: &str, amount: u64) {
    redis.run(&format!(
        "HINCRBY tg1:test:{{{tenant}}}:calls/h {} {amount}",
        now() / 3_600_000
    ));
    redis.run(&format!(
        "HINCRBY tg1:test:{{{tenant}}}:credit/c used {amount}"
    ));
}

fn balance(tollgate: &Tollgate, tenant: &str) -> Value {
    tollgate.json(&format!("credit list --tenant {tenant}"))["balance"].take()
}

/// Each secret's id, and whether it is revoked.
fn keys(tollgate: &Tollgate) -> Value {
    let keys = tollgate.json("keys list");
    keys.as_array()
        .unwrap()
        .iter()
        .map(|key| json!([key["id"], key["revoked"]]))
        .collect()
}

#[test]
fn live_records_win_a_revocation_on_either_side_holds_and_all_else_is_united() {
    let redis = Redis::start();
    let tollgate = start(&redis);
    let run = |lines: &[&str]| lines.iter().for_each(|line| drop(tollgate.run(line).ok()));
    let import = |rows: &str| {
        tollgate
            .pipe(
                &format!("tenant,id,secret,revoked\n{rows}"),
                "keys import -",
            )
            .ok()
    };
    let add_notice = |figure| {
        redis.run(&format!("XADD tg1:test:notices:{{3560}} * counter tg1:test:{{acme}}:calls time 1 figure {figure} used 1 of 2"))
    };
    import("acme,lost,s1,\nacme,then,s2,true\nacme,since,s3,\nacme,since,s4,\nacme,moved,s5,");
    run(&[
        "tenants put acme --grant calls=1",
        "credit add --tenant acme --id both 40",
        "credit add --tenant acme --id saved 100",
        "block --address 192.0.2.1,192.0.2.2",
    ]);
    bill(&redis, "acme", 7);
    add_notice(1);
    run(&["backup older"]);
    bill(&redis, "acme", 3);
    run(&["backup saved"]);
    tollgate
        .run("restore saved")
        .fails_with("has not come back empty");

    redis.run("FLUSHALL");
    import("acme,then,s2,\nacme,since,s3,\nacme,renamed,s5,\nacme,new,s6,");
    run(&[
        "keys revoke --tenant acme --key since",
        "tenants put acme --grant calls=2",
        "credit add --tenant acme --id both 40",
        "credit add --tenant acme --id live 1000",
        "block --address 192.0.2.2,192.0.2.3 --for 1h",
    ]);
    bill(&redis, "acme", 20);
    add_notice(2);
    run(&["backup newer", "restore saved"]);
    for (file, cause) in [
        ("saved", "has not come back empty"),
        ("older", "another backup"),
        ("newer", "another backup"),
    ] {
        tollgate.run(&format!("restore {file}")).fails_with(cause);
    }
    let expected = json!([
        ["lost", false],
        ["new", false],
        ["renamed", false],
        ["since", true],
        ["since", true],
        ["then", true]
    ]);
    assert_eq!(keys(&tollgate), expected);
    assert_eq!(tollgate.json("tenants list")[0]["grants"]["calls"], 2);
    assert_eq!(
        (tollgate.exported("calls"), balance(&tollgate, "acme")),
        (30, json!(1110))
    );
    let blocks = tollgate.json("block --list");
    assert_eq!(
        Vec::from_iter(
            blocks
                .as_array()
                .unwrap()
                .iter()
                .map(|block| block["until"].is_null())
        ),
        [true, true, false]
    );
    assert_eq!(
        Vec::from_iter(
            tollgate
                .notices("")
                .iter()
                .map(|notice| notice["threshold"].clone())
        ),
        ["1%", "2%"]
    );
}

#[test]
fn each_kind_of_counter_gets_the_saved_use_on_top_without_leased_reservations() {
    let (redis, time) = (Redis::start(), now());
    let (tollgate, end) = (start(&redis), time + 100 * DAY);
    let name = |limit: &str| format!("tg1:test:{{acme}}:{limit}");
    let set = |limit: &str, algorithm, (at, used, carry), expires: u64| {
        let mut value = Vec::new();
        Counter {
            algorithm,
            at,
            used,
            carry,
        }
        .write(&mut value);
        redis::cmd("SET")
            .arg((name(limit), value, "PXAT", expires))
            .exec(&mut redis.connect())
            .unwrap();
    };
    let get = |limit: &str| {
        Counter::read(&redis.ask::<Vec<u8>>(&format!("GET {}", name(limit))))
            .map(|it| (it.used, it.carry))
    };
    set("calls", Algorithm::FixedWindow, (time, 19, 5), end);
    let reserved = [[9_u8, 0, 0, 0, 0, 0], [1; 6], [1; 6]].concat();
    redis::cmd("SET")
        .arg((name("calls/r"), reserved))
        .exec(&mut redis.connect())
        .unwrap();
    // Half of what this bucket lacked has come back.
    set(
        "bucket",
        Algorithm::TokenBucket,
        (time - 100 * DAY, 40, 0),
        end,
    );
    set("sliding", Algorithm::SlidingWindow, (time, 10, 3), end);
    set("sliding/w5", Algorithm::SlidingWindow, (time, 10, 3), end);
    tollgate.run("backup saved").ok();

    redis.run("FLUSHALL");
    set("calls", Algorithm::FixedWindow, (time, 1, 5), end);
    set(
        "bucket",
        Algorithm::TokenBucket,
        (time, 2, 0),
        time + 10 * DAY,
    );
    set("sliding", Algorithm::SlidingWindow, (time, 1, 0), end);
    set(
        "sliding/w5",
        Algorithm::SlidingWindow,
        (time, 1, 0),
        end + 366 * DAY,
    );
    tollgate.run("restore saved").ok();
    assert_eq!(
        ["calls", "bucket", "sliding", "sliding/w5"].map(get),
        [(11, 5), (22, 0), (11, 3), (1, 10)].map(Some)
    );
    assert_eq!(
        redis
            .ask::<u64>(&format!("PTTL {}", name("bucket")))
            .div_ceil(DAY),
        110
    );
    assert!(!redis.names().contains(&name("calls/r")));
}

#[test]
fn only_the_shard_that_came_back_empty_is_restored_and_its_lists_are_made_again() {
    let (cluster, tenants) = (Cluster::start(), Cluster::tenants(1));
    let tollgate = start(&cluster.nodes[0]);
    let shard_of =
        |name: String| usize::from(hash_slot(&name) > 5460) + usize::from(hash_slot(&name) > 10922);
    let lost = shard_of(format!("tg1:test:keys:{}", tenants[0]));
    let secrets_on = |is_lost: bool| {
        let all = (0..).map(|number| format!("s{number}"));
        Vec::from_iter(
            all.filter(|it| (shard_of(format!("tg1:test:key:{}", sha256(it))) == lost) == is_lost)
                .take(4),
        )
    };
    let (gone, kept) = (secrets_on(true), secrets_on(false));
    let put = |secret: &str, id: &str| {
        tollgate
            .pipe(
                secret,
                &format!("keys put --tenant {} --key {id}", tenants[0]),
            )
            .ok()
    };
    for (secret, id) in [
        (&gone[0], "lost"),
        (&gone[1], "revoked"),
        (&kept[0], "revoked"),
        (&kept[1], "deleted"),
    ] {
        put(secret, id);
    }
    let bill_all = |amount| {
        cluster
            .nodes
            .iter()
            .zip(&tenants)
            .for_each(|(node, tenant)| bill(node, tenant, amount))
    };
    bill_all(100);
    tollgate.run("backup saved").ok();
    bill_all(10);
    put(&kept[2], "new");
    for line in ["keys revoke --key revoked", "keys delete --key deleted"] {
        tollgate
            .run(&format!("{line} --tenant {}", tenants[0]))
            .ok();
    }

    cluster.nodes[lost].run("FLUSHALL");
    bill_all(1);
    tollgate.run("restore saved").ok();
    assert_eq!(tollgate.exported("calls"), 111 + 111 + 101);
    assert_eq!(balance(&tollgate, &tenants[lost]), -101);
    assert_eq!(
        keys(&tollgate),
        json!([
            ["lost", false],
            ["new", false],
            ["revoked", true],
            ["revoked", true]
        ])
    );
    tollgate
        .run("restore saved")
        .fails_with("has not come back empty");
}

#[test]
fn a_restore_that_redis_stops_at_any_command_adds_each_use_once_when_it_is_run_again() {
    let redis = Redis::start();
    let tollgate = start(&redis);
    tollgate.create_key("acme", "app");
    tollgate.run("credit add --tenant acme --id first 40").ok();
    bill(&redis, "acme", 7);
    redis.run(
        "XADD tg1:test:notices:{3560} * counter tg1:test:{acme}:calls time 1 figure 5 used 1 of 2",
    );
    tollgate.run("backup saved").ok();
    for command in [
        "hset", "hsetnx", "hincrby", "zadd", "sadd", "xadd", "rename", "hdel",
    ] {
        redis.run("FLUSHALL");
        bill(&redis, "acme", 1);
        redis.run(&format!("ACL SETUSER default -{command}"));
        tollgate.run("restore saved").fails_with("run it again");
        redis.run("ACL SETUSER default +@all");
        tollgate.run("restore saved").ok();
        let found = (
            tollgate.exported("calls"),
            balance(&tollgate, "acme"),
            keys(&tollgate),
            tollgate.notices("").len(),
        );
        assert_eq!(
            found,
            (8, json!(32), json!([["app", false]]), 1),
            "{command}"
        );
    }
}

#[test]
fn a_redis_that_came_back_from_an_older_snapshot_is_refused() {
    let mut redis = Redis::start();
    let tollgate = start(&redis);
    bill(&redis, "acme", 7);
    tollgate.run("backup first").ok();
    bill(&redis, "globex", 7);
    redis.run("SAVE");
    tollgate.run("backup second").ok();
    redis.process.kill();
    redis.revive();
    eventually("Redis has loaded", || {
        redis.try_ask::<u64>("DBSIZE").is_ok()
    });
    tollgate
        .run("restore second")
        .fails_with("has not come back empty");
}

#[test]
fn a_backup_of_version_0_3_is_restored_only_where_its_data_is_gone() {
    let redis = Redis::start();
    let tollgate = start(&redis);
    // Its scan can meet a name twice.
    let saved = include_str!("backup_of_0_3.jsonl");
    let mut lines: Vec<_> = saved
        .lines()
        .filter(|line| !line.starts_with(r#"{"end""#))
        .collect();
    lines.extend(lines.clone().into_iter().skip(1));
    tollgate.write("saved", saved);
    tollgate.write(
        "twice",
        format!(
            "{}\n{}",
            lines.join("\n"),
            json!({"end": {"sha256": sha256(&lines.concat())}})
        ),
    );
    for file in ["saved", "twice"] {
        redis.run("FLUSHALL");
        bill(&redis, "acme", 20);
        tollgate.run(&format!("restore {file}")).ok();
        assert_eq!(
            (tollgate.exported("calls"), balance(&tollgate, "acme")),
            (27, json!(13))
        );
        assert_eq!(keys(&tollgate), json!([["app", false], ["old", true]]));
        assert_eq!(tollgate.json("tenants list")[0]["grants"]["calls"], 500);
        assert_eq!(
            (tollgate.notices("").len(), tollgate.json("block --list")),
            (1, json!([{"address": "192.0.2.1/32"}]))
        );
    }
    // This leaves what the backup's own Redis would hold, had it lost nothing.
    tollgate.run("keys delete --tenant acme --key app").ok();
    for name in redis
        .names()
        .iter()
        .filter(|name| name.contains(":witness:") || name.ends_with(":restored"))
    {
        redis.run(&format!("DEL {name}"));
    }
    tollgate
        .run("restore saved")
        .fails_with("has not come back empty");
}

#[test]
fn the_shipped_operator_may_do_all_that_records_indexes_and_backups_need() {
    let redis = cluster_of_one();
    redis.add_shipped_users();
    let tollgate = start(&redis).on(redis
        .url()
        .replace("//", "//tollgate-operator:OPERATOR_PASSWORD@"));
    let admin = Admin::start(&tollgate, "");
    let run = |line: &str| assert!(!tollgate.run(line).ok().is_empty());
    tollgate.create_key("acme", "app");
    bill(&redis, "acme", 7);
    let stream = tollgate_core::keyspace::notices("test", hash_slot("acme"));
    redis.run(&format!(
        "XADD {stream} * counter tg1:test:{{acme}}:calls time 1 figure 5 used 1 of 2"
    ));
    for line in [
        "keys rotate --tenant acme --key app",
        "credit add --tenant acme --id a 9",
        "block --tenant acme",
        "backup saved",
    ] {
        run(line);
    }
    redis.run("FLUSHALL");
    bill(&redis, "acme", 1);
    redis.run("SADD tg1:test:notices:{3560}:pending 1");
    run("restore saved");
    for path in ["tenants", "tenants/acme/keys", "export", "notices"] {
        assert_ne!(
            admin.ok(&format!("GET /v1/{path}"), Value::Null)["items"],
            json!([]),
            "{path}"
        );
    }
    run("tenants delete acme --purge");
    let denied: Vec<redis::Value> = redis.ask("ACL LOG");
    assert!(
        denied
            .iter()
            .all(|entry| format!("{entry:?}").contains("client|setinfo")),
        "{denied:?}"
    );
}

#[test]
fn credit_that_expires_comes_back_less_what_was_used_since_and_only_once() {
    let redis = Redis::start();
    let tollgate = start(&redis);
    let book = |line: &str| {
        tollgate
            .run(&format!("credit add --tenant acme {line}"))
            .ok()
    };
    tollgate.run("tenants put acme --grant calls=1").ok();
    book("--id lasting 100");
    book("--id gift --for 1d 100");
    book("--id later --for 2d 20");
    tollgate.run("backup saved").ok();

    redis.run("FLUSHALL");
    bill(&redis, "acme", 40);
    tollgate.run("tenants put acme --grant calls=1").ok();
    book("--id later --for 2d 20");
    book("--id new --for 3d 50");
    tollgate.run("restore saved").ok();
    let credit = tollgate.json("credit list --tenant acme");
    let lots = credit["expiring"].as_array().unwrap().iter();
    // The new payment has covered what was still owed when it was booked.
    assert_eq!(
        json!([
            credit["balance"],
            Vec::from_iter(lots.map(|lot| &lot["amount"]))
        ]),
        json!([230, [60, 20, 30]])
    );
}
