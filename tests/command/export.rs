//! `tollgate usage --all`, on history that the tests write themselves.

use crate::support::*;

fn policy() -> Value {
    let mut policy =
        limits(json!([{"name": "calls", "per": ["tenant"], "limit": 9, "history": "90d"}]));
    policy["identity"] = json!({"tenant": [{"metadata": ["auth", "tenant"]}]});
    policy
}

fn add(redis: &Redis, tenant: &str, limit: &str, hour: f64, used: u64) {
    redis.run(&format!(
        "HSET tg1:test:{{{tenant}}}:{limit}/h {hour} {used}"
    ));
}

fn column(rows: &Value, name: &str) -> Vec<Value> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[name].clone())
        .collect()
}

#[test]
fn a_month_is_exported_by_the_hours_of_its_own_time_zone() {
    let mut policy = policy();
    policy["limits"][0]["time_zone"] = "Asia/Kolkata".into();
    let redis = Redis::start();
    let on_redis = |policy: &Value| Tollgate::with_policy(policy).on(redis.url());
    // 2027-01-01T00:00+05:30
    let start = 499_650.5;
    for (hour, used) in [
        (start - 1.0, 1),
        (start, 2),
        (start + 743.0, 3),
        (start + 744.0, 4),
    ] {
        add(&redis, "acme", "calls", hour, used);
    }
    let period = "usage --all --from 2027-01-01T00:00+05:30 --to 2027-02-01T00:00+05:30";
    let rows = on_redis(&policy).json(period);
    assert_eq!(
        (column(&rows, "used"), &rows[0]["hour"]),
        (vec![json!(2), json!(3)], &json!("2026-12-31T18:30:00Z"))
    );
    on_redis(&self::policy())
        .run(period)
        .fails_with("not the start of one");
}

#[test]
fn a_limit_that_has_left_the_policy_is_exported() {
    let redis = Redis::start();
    add(&redis, "acme", "old:app", 499_000.0, 5);
    let mut policy = policy();
    policy["limits"][0]
        .as_object_mut()
        .unwrap()
        .remove("history");
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    for flags in ["", "--limit old", "--tenant acme"] {
        let row = tollgate.json(&format!("usage --all {flags}"))[0].take();
        assert_eq!(
            [&row["tenant"], &row["key"], &row["limit"], &row["used"]],
            [&json!("acme"), &json!("app"), &json!("old"), &json!(5)]
        );
    }
    tollgate
        .run("usage --all --limit typo")
        .fails_with("no limit is called");
}

#[test]
fn different_tenants_never_share_a_row_and_none_is_a_formula() {
    let redis = Redis::start();
    let digest = "AAAAAAAAAAAAAAAAAAAAAA";
    let spellings = [
        &format!("#{digest}"),
        &format!("%23{digest}"),
        &format!("%2523{digest}"),
        "M%FCller",
        "M%F6ller",
        "M%25FCller",
        "M%C3%BCller",
        "100%25",
        "a%3B%3D1%2B1%3Bb",
    ];
    for tenant in spellings {
        add(&redis, tenant, "calls", 499_000.0, 1);
    }
    let tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    let tenants = column(&tollgate.json("usage --all"), "tenant");
    assert_eq!(tenants.len(), spellings.len());
    assert!(
        ["Müller", "100%", "M%FCller"]
            .iter()
            .all(|name| tenants.contains(&json!(name)))
    );
    assert!(
        tollgate
            .run("usage --all --csv")
            .ok()
            .contains("\na;'=1+1;b,")
    );
}

#[test]
fn history_whose_hash_slot_moves_during_the_export_is_exported_once() {
    let cluster = Cluster::start();
    let tenants = Cluster::tenants(1);
    let (tenant, [to, _, from]) = (&tenants[2], [0, 1, 2].map(|node| &cluster.nodes[node]));
    add(from, tenant, "calls", 499_000.0, 5);
    let tollgate = Tollgate::with_policy(&policy()).on(to.url());
    let (slot, id) = (
        tollgate_core::keyspace::hash_slot(tenant),
        |node: &Redis| node.ask::<String>("CLUSTER MYID"),
    );
    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    // The export goes by port, so it is busy with these after it has scanned `to` and before `from`.
    let filler = format!(
        "for i = 1, 300000 do redis.call('SET', '{{{}}}' .. i, '') end",
        tenants[1]
    );
    redis::cmd("EVAL")
        .arg((filler, 1, &tenants[1]))
        .exec(&mut cluster.nodes[1].connect())
        .unwrap();
    std::thread::scope(|scope| {
        let export = scope.spawn(|| tollgate.exported("calls"));
        let has_begun = || cluster.nodes[1].statistic("cmdstat_scan:calls=") > 0;
        while !has_begun() && !export.is_finished() {}
        from.run(&format!(
            "MIGRATE 127.0.0.1 {} tg1:test:{{{tenant}}}:calls/h 0 5000",
            to.port
        ));
        assert_eq!(export.join().unwrap(), 5);
    });
}

#[test]
fn both_spellings_of_an_accent_name_one_tenant_and_one_key() {
    let (redis, mut policy) = (Redis::start(), policy());
    (policy["directory"], policy["identity"]) = (json!({"redis": {}}), json!({}));
    let tollgate = Tollgate::with_policy(&Gate::patient(&policy)).on(redis.url());
    let (composed, decomposed) = ("M\u{fc}ller", "Mu\u{308}ller");
    tollgate
        .pipe(
            "a",
            &format!("keys put --tenant {decomposed} --key {composed}"),
        )
        .ok();
    tollgate
        .pipe(
            "b",
            &format!("keys put --tenant {composed} --key {decomposed}"),
        )
        .ok();
    tollgate.run(&format!("tenants put {decomposed}")).ok();
    tollgate
        .pipe(
            &format!("tenant,id,secret\n{decomposed},{decomposed},c"),
            "keys import -",
        )
        .ok();
    assert_eq!(column(&tollgate.json("tenants list"), "tenant"), [composed]);
    let revoked = tollgate.json(&format!(
        "keys revoke --tenant {decomposed} --key {decomposed}"
    ));
    assert_eq!(column(&revoked, "id"), [composed; 3]);
}
