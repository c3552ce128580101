//! Pages and looks at one key cost the same among many as among few, whoever has written the records.

use crate::support::*;

const NONE: Value = Value::Null;

fn start(url: String) -> (Tollgate, Admin) {
    let policy = with_directory(json!([{"name": "key", "limit": 10, "history": "9d"}]));
    let tollgate = Tollgate::with_policy(&policy).on(url);
    let admin = Admin::start(&tollgate, "");
    (tollgate, admin)
}

/// As the manual says to write them: for each number a tenant, and a key of `acme` with two hours of history.
fn fill(redis: &Redis, numbers: std::ops::Range<u32>) {
    let script = r#"redis.call('SADD', 'tg1:test:tenants', 'acme')
        for number = ARGV[1], ARGV[2] - 1 do
          local id, sha256 = string.format('k%06d', number), string.format('%064d', number)
          redis.call('SADD', 'tg1:test:tenants', 't' .. id)
          redis.call('SADD', 'tg1:test:keys:acme', sha256)
          redis.call('SET', 'tg1:test:key:' .. sha256, '{"v":1,"tenant":"acme","id":"' .. id .. '"}')
          redis.call('HSET', 'tg1:test:{acme}:key:' .. id .. '/h', 499000, 1, 499001, 2)
        end"#;
    redis::cmd("EVAL")
        .arg((script, 0, numbers.start, numbers.end))
        .exec(&mut redis.connect())
        .unwrap();
}

fn write_by_hand(redis: &Redis, secret: &str, id: &str) {
    redis.run(&format!(
        r#"SET tg1:test:key:{} {{"v":1,"id":"{id}","tenant":"acme"}}"#,
        sha256(secret)
    ));
}

/// The items of all pages.
fn all_pages(admin: &Admin, path: &str, field: &str) -> Vec<Value> {
    let (mut items, mut after) = (Vec::new(), Some(String::new()));
    while let Some(query) = after {
        let page = admin.ok(&format!("GET /v1/{path}{query}"), NONE);
        items.extend(page[field].as_array().unwrap().clone());
        after = page["next"].as_str().map(|next| format!("&after={next}"));
    }
    items
}

#[test]
fn a_page_or_a_look_at_one_key_costs_redis_the_same_among_ten_times_as_many() {
    let long = "a".repeat(70);
    let work_among = |count: u32| {
        let redis = Redis::start();
        let (tollgate, admin) = start(redis.url());
        fill(&redis, 0..count);
        admin.ok(
            &format!("POST /v1/tenants/{long}/keys"),
            json!({"id": long}),
        );
        let explained = tollgate.json(&format!(
            "explain policy.json GET / --tenant {long} --key {long}"
        ));
        redis.run(&format!(
            "HSET {}/h 499000 1",
            explained["limits"][0]["counter"].as_str().unwrap()
        ));
        let mut paths = [
            "tenants?",
            "tenants/acme/keys?",
            "tenants/acme/usage?",
            "export?",
            "export?tenant=acme&",
        ]
        .map(|path| format!("{path}size=20"))
        .to_vec();
        for path in paths.clone() {
            let first = admin.ok(&format!("GET /v1/{path}"), NONE);
            paths.push(format!("{path}&after={}", first["next"].as_str().unwrap()));
        }
        let first_row = admin.ok("GET /v1/export", NONE)["items"][0].take();
        assert_eq!([&first_row["tenant"], &first_row["key"]], [&json!(long); 2]);
        paths.extend(
            ["keys/k000500", "keys/none", "usage?key=k000500"]
                .map(|end| format!("tenants/acme/{end}")),
        );
        // The commands that scripts run count too. A new connection costs a few.
        let so_far = || {
            ["total_commands_processed:", "total_net_output_bytes:"].map(|it| redis.statistic(it))
        };
        let work = |path: String| {
            let before = so_far();
            let status = admin.send(&format!("GET /v1/{path}"), NONE).status;
            assert_eq!(status, if path.ends_with("none") { 404 } else { 200 });
            let after = so_far();
            (path, [0, 1].map(|kind| after[kind] - before[kind]))
        };
        let scans =
            redis.statistic("cmdstat_scan:calls=") + redis.statistic("cmdstat_sscan:calls=");
        let work = Vec::from_iter(paths.into_iter().map(work));
        assert_eq!(
            redis.statistic("cmdstat_scan:calls=") + redis.statistic("cmdstat_sscan:calls="),
            scans
        );
        work
    };
    for ((path, among_few), (_, among_many)) in work_among(1000).into_iter().zip(work_among(10_000))
    {
        let ([few_commands, few_bytes], [commands, bytes]) = (among_few, among_many);
        assert!(
            commands <= few_commands + 10 && commands < 400 && bytes < few_bytes * 5 / 4,
            "{path}: {among_few:?} and {among_many:?}"
        );
    }
}

#[test]
fn pages_add_up_to_the_whole_while_others_write_by_hand() {
    let redis = Redis::start();
    let (tollgate, admin) = start(redis.url());
    let check = || {
        let keys = all_pages(&admin, "tenants/acme/keys?size=251", "items");
        assert_eq!(json!(keys), tollgate.json("keys list"));
        assert_eq!(
            json!(all_pages(&admin, "tenants?size=550", "items")),
            tollgate.json("tenants list")
        );
    };
    fill(&redis, 0..600);
    check();
    fill(&redis, 600..610);
    for _ in 0..3 {
        admin.ok("POST /v1/tenants/acme/keys/k000250/rotate", NONE);
    }
    check();
    assert_eq!(
        json!(all_pages(&admin, "tenants/acme/usage?size=97", "limits")),
        tollgate.json("usage --tenant acme")["limits"]
    );
    // One for another leaves the sets' sizes as they were.
    for line in [
        "SREM tg1:test:tenants tk000007",
        "SADD tg1:test:tenants other",
        &format!("SREM tg1:test:keys:acme {:064}", 7),
    ] {
        redis.run(line);
    }
    redis.run(&format!("SADD tg1:test:keys:acme {}", sha256("other")));
    write_by_hand(&redis, "other", "other");
    check();
    // A secret is listed before it has its record.
    redis.run(&format!("SADD tg1:test:keys:acme {}", sha256("late")));
    check();
    write_by_hand(&redis, "late", "late");
    admin.ok("GET /v1/tenants/acme/keys/late", NONE);
}

#[test]
fn what_ends_a_key_misses_no_secret_that_was_given_to_it_by_hand() {
    let redis = Redis::start();
    let (tollgate, admin) = start(redis.url());
    fill(&redis, 0..1000);
    for (number, line) in ["POST .../revoke", "POST .../rotate", "DELETE ..."]
        .into_iter()
        .enumerate()
    {
        let (id, secret) = (format!("k00000{number}"), format!("s{number}"));
        tollgate
            .pipe(&secret, "keys put --tenant acme --key other")
            .ok();
        write_by_hand(&redis, &secret, &id);
        admin.ok(
            &line.replace("...", &format!("/v1/tenants/acme/keys/{id}")),
            NONE,
        );
        let record: Option<String> = redis.ask(&format!("GET tg1:test:key:{}", sha256(&secret)));
        assert!(
            record.is_none_or(|text| text.contains("revoked") || text.contains("expires")),
            "{line}"
        );
    }
    // For anything else, listing the tenant's keys mends the index.
    write_by_hand(&redis, "s0", "renamed");
    tollgate.run("keys list --tenant acme").ok();
    admin.ok("GET /v1/tenants/acme/keys/renamed", NONE);
}

#[test]
fn the_export_has_every_history_on_a_cluster_also_while_a_proxy_of_0_3_writes() {
    let cluster = Cluster::start();
    let (tollgate, admin) = start(cluster.nodes[0].url());
    let add = |tenant: &str, key: usize| {
        cluster.nodes[Cluster::shard_of(tenant)].run(&format!(
            "HSET tg1:test:{{{tenant}}}:key:k{key}/h 499000 1 499001 2 499002 3"
        ))
    };
    let check = |query: &str, flags: &str| {
        let sorted = |rows: &[Value]| {
            std::collections::BTreeSet::from_iter(rows.iter().map(Value::to_string))
        };
        let (paged, whole) = (
            all_pages(&admin, &format!("export?size=7{query}"), "items"),
            tollgate.json(&format!("usage --all {flags}")),
        );
        let whole = whole.as_array().unwrap();
        assert_eq!((paged.len(), sorted(&paged)), (whole.len(), sorted(whole)));
    };
    let tenants = Cluster::tenants(2);
    for (position, tenant) in tenants.iter().enumerate() {
        (0..=2 * position).for_each(|key| add(tenant, key));
    }
    check("", "");
    check(
        &format!("&tenant={}", tenants[5]),
        &format!("--tenant {}", tenants[5]),
    );
    // Such a proxy indexes nothing, and notes its sweep in the last hash slot of each shard.
    add("late", 0);
    let note = tollgate_core::keyspace::in_hash_slot("test", "sweep", 16383);
    redis::cmd("SET")
        .arg((note, format!("{} 0", now())))
        .exec(&mut cluster.nodes[2].connect())
        .unwrap();
    check("", "");
}
