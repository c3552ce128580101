//! `backup` and `restore`.

use crate::envoy::doctor::complaints;
use crate::envoy::ledger::{call, hold};
use crate::envoy::updates::reloading;
use crate::support::*;

fn policy() -> Value {
    let cost = json!({"response_body": ["tokens"], "reserve": 5});
    with_directory(json!([
        {"name": "pace", "limit": 1000, "window": "1h", "match": [{"paths": ["/paced"]}]},
        {"name": "daily", "limit": 10, "window": "year", "time_zone": "Asia/Kolkata", "history": "9d", "notify": ["20%"], "plans": {"pro": 15}},
        {"name": "tokens", "per": ["tenant"], "algorithm": "token_bucket", "limit": 100, "window": "366d", "cost": cost},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "history": "9d", "notify": [10]},
    ]))
}

/// What every command that reads prints.
fn printed(tollgate: &Tollgate, tenants: &[String]) -> Vec<String> {
    let of_tenants = tenants.iter().flat_map(|tenant| {
        let of_limits = ["daily", "tokens", "credit"]
            .map(|limit| format!("usage --tenant {tenant} --limit {limit}"));
        of_limits
            .into_iter()
            .chain([format!("credit list --tenant {tenant}")])
    });
    let of_all = [
        "keys list",
        "tenants list",
        "block --list",
        "usage --all",
        "top --limit daily",
        "top --limit tokens",
        "notices",
    ];
    let lines = of_all.map(String::from).into_iter().chain(of_tenants);
    lines
        .map(|line| tollgate.run(&format!("{line} --json")).ok())
        .collect()
}

#[test]
fn a_backup_of_one_redis_restores_into_a_cluster_and_back_and_every_command_prints_the_same() {
    let (policy, mut tenants) = (policy(), Cluster::tenants(1));
    tenants.push(format!("{{Zürich}}:{}", "x".repeat(70)));
    let gate = Gate::start(Store::Redis, &policy);
    let (source, mut secrets) = (gate.command(&policy), Vec::new());
    for tenant in &tenants {
        let secret = source.create_key(tenant, "app");
        for line in [
            "tenants put T --plan pro",
            "keys create --tenant T --key trial --for 3d",
            "keys cap --tenant T --key trial daily 4 --for 1d",
            "keys rotate --tenant T --key app",
            "credit add --tenant T --id first 40",
            "credit remove --tenant T --id back 10",
            "block --tenant T --key trial",
        ] {
            source.run(&line.replace(" T", &format!(" {tenant}"))).ok();
        }
        assert_eq!(gate.passes(&call(&secret, 7), 3), 3);
        secrets.push(secret);
    }
    eventually("all is billed", || {
        [source.exported("credit"), source.exported("daily")] == [84, 12]
    });
    assert_eq!(source.notices("").len(), 8);
    let expected = printed(&source, &tenants);
    let [first, second] = ["first.jsonl", "second.jsonl.gz"]
        .map(|name| source.folder.path().join(name).display().to_string());
    source.run(&format!("backup {first}")).ok();
    assert!(
        !std::fs::read_to_string(&first)
            .unwrap()
            .contains(&secrets[0])
    );

    let on_cluster = Gate::start(Store::Cluster, &policy);
    let middle = on_cluster.command(&policy);
    middle.run(&format!("restore {first}")).ok();
    assert_eq!(printed(&middle, &tenants), expected);
    assert_eq!(
        middle.json(&format!("credit add --tenant {} --id first 40", tenants[0]))["repeated"],
        true
    );
    assert_eq!(
        on_cluster.send(&call(&secrets[0], 6)).standing(),
        (200, 15, 11)
    );
    assert_eq!(on_cluster.send(&call(&secrets[1], 0)).status, 200);
    eventually("the credit is used up", || {
        on_cluster.send(&call(&secrets[0], 6)).status == 402
    });
    eventually("all is billed", || {
        [middle.exported("credit"), middle.exported("daily")] == [90, 14]
    });
    assert_eq!(middle.notices("").len(), 8);
    middle
        .run(&format!("restore {first}"))
        .fails_with("already holds the policy `test`");

    middle.run(&format!("backup {second}")).ok();
    let redis = Redis::start();
    let last = Tollgate::with_policy(&policy).on(redis.url());
    last.run(&format!("restore {second}")).ok();
    assert_eq!(printed(&last, &tenants), printed(&middle, &tenants));
}

#[test]
fn only_a_whole_file_of_this_policy_is_restored_and_an_interrupted_restore_can_go_on() {
    let redis = Redis::start();
    let tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    tollgate.create_key("acme", "app");
    tollgate.run("credit add --tenant acme --id first 40").ok();
    tollgate.run("backup whole").ok();
    tollgate.run("backup whole.gz").ok();
    let [text, zipped] =
        ["whole", "whole.gz"].map(|name| std::fs::read(tollgate.folder.path().join(name)).unwrap());
    let text = String::from_utf8(text).unwrap();
    redis.run("FLUSHALL");
    let without_last_line = &text[..text.trim_end().rfind('\n').unwrap() + 1];
    for (content, cause) in [
        (without_last_line.as_bytes(), "cut short"),
        (&text.as_bytes()[..text.len() - 9], "cut short"),
        (&zipped[..zipped.len() / 2], "cut short"),
        (text.replace("\"40 ", "\"90 ").as_bytes(), "checksum"),
        (
            text.replace("\"test\"", "\"other\"").as_bytes(),
            "of the policy `other`",
        ),
        (text.repeat(2).as_bytes(), "goes on after its end"),
        (b"tenant,key\n", "no backup"),
    ] {
        tollgate.write("broken", content);
        tollgate.run("restore broken").fails_with(cause);
        assert_eq!(redis.names(), [""; 0]);
    }

    tollgate.write(
        "edited",
        format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")),
    );
    redis.run("ACL SETUSER default -sadd");
    tollgate.run("restore edited").fails_with("run it again");
    redis.run("ACL SETUSER default +sadd");
    tollgate.run("restore whole").ok();
    assert_eq!(tollgate.json("credit list --tenant acme")["balance"], 40);
    assert_eq!(tollgate.json("keys list")[0]["id"], "app");
}

/// Each step is that of `docs/monitoring.md`.
#[test]
fn the_runbook_for_a_redis_that_is_down_brings_back_keys_credit_and_the_bill() {
    let cost = json!({"response_body": ["tokens"], "reserve": 5});
    let mut policy = with_directory(json!([
        {"name": "quota", "limit": 1000, "window": "366d", "cost": cost, "history": "9d"},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost},
    ]));
    policy["directory"]["redis"]["stale"] = "1h".into();
    let (mut redis, upstream) = (Redis::start(), Upstream::start());
    let (envoy, apply) = reloading(&policy, upstream.port, &redis.flag(), Envoy::start);
    let other = Envoy::start(render(&policy, upstream.port, &redis.flag()));
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    let secret = tollgate.create_key("acme", "app");
    let status = |tokens| envoy.send(&call(&secret, tokens)).status;
    let expect_bill = |total: u64| eventually("the bill", || tollgate.exported("quota") == total);
    tollgate.run("credit add --tenant acme --id saved 500").ok();
    assert_eq!(status(100), 200);
    expect_bill(100);
    let (leaked, revoke) = (
        tollgate.create_key("acme", "leaked"),
        "keys revoke --tenant acme --key leaked",
    );
    tollgate.run("backup nightly.jsonl.gz").ok();
    tollgate.run(revoke).ok();
    tollgate.run("credit add --tenant acme --id later 50").ok();

    hold(&other, &upstream, vec![call(&secret, 20)], || {
        redis.process.kill()
    });
    envoy
        .send(&call(&secret, 0))
        .refusal(503, "rate_limit_unavailable");
    // 1. Run doctor.
    assert_eq!(complaints(&tollgate, ""), ["problem redis"]);
    // 3. It takes long, so requests may pass meanwhile.
    let mut allowing = policy.clone();
    allowing["on_store_failure"] = "allow".into();
    apply(&allowing).ok();
    eventually("a call passes", || status(3) == 200);
    // 2. Redis is mended, but empty. Both proxies deliver their debts.
    redis.revive();
    expect_bill(23);
    eventually("the key is unknown", || status(0) == 401);
    // 4. Restore, and repeat the revocations and payments since. To be sure, the payment before as well.
    tollgate.run("restore nightly.jsonl.gz").ok();
    tollgate.run(revoke).ok();
    for payment in ["saved 500", "later 50"] {
        tollgate
            .run(&format!("credit add --tenant acme --id {payment}"))
            .ok();
    }
    // 5. Undo step 3.
    apply(&policy).ok();

    eventually("the key works", || status(4) == 200);
    assert_eq!(envoy.send(&call(&leaked, 1)).status, 401);
    expect_bill(127);
    eventually("the quota and the credit agree with it", || {
        let limits = tollgate.json("usage --tenant acme")["limits"].take();
        limits[0]["balance"] == 550 - 127 && limits[1]["used"] == 127
    });
}
