//! `keys`, `tenants`, `usage` and `reset`. `tests/envoy/directory.rs` shows their effect on traffic.

use crate::command::as_saved_elsewhere;
use crate::support::*;

fn start() -> (Redis, Tollgate) {
    let redis = Redis::start();
    let tollgate = Tollgate::with_policy(&shipped_policy("runtime-keys")).on(redis.url());
    (redis, tollgate)
}

#[test]
fn an_import_is_the_same_however_it_was_saved() {
    let (redis, tollgate) = start();
    let hashed = sha256("b");
    let csv = format!(
        "tenant,id,secret,sha256,revoked,cap:key\n\"Müller, AG\",crm,a,,,100\n007,web,,{hashed},true,\n"
    );
    let spreadsheet = format!(
        ";;\n Tenant ;ID;Secret;SHA256;Revoked;CAP:key;\nMüller, AG; crm ;a;;FALSE;100.0;\n;;;;;;\n\n007;web;;{};TRUE\n",
        hashed.to_uppercase()
    );
    let lines = [
        json!({"tenant": "Müller, AG", "id": "crm", "secret": "a", "caps": {"key": 100}}),
        json!({"tenant": "007", "id": "web", "sha256": hashed, "revoked": true}),
    ];
    let expected = json!([
        {"tenant": "007", "id": "web", "sha256": hashed, "revoked": true, "caps": {}, "grants": {}},
        {
            "tenant": "Müller, AG",
            "id": "crm",
            "sha256": sha256("a"),
            "revoked": false,
            "caps": {"key": 100},
            "grants": {},
        },
    ]);
    for text in [
        csv,
        spreadsheet.replace(';', "\t"),
        spreadsheet,
        format!("{}\n\n{}\n", lines[0], lines[1]),
    ] {
        for bytes in as_saved_elsewhere(&text) {
            redis.run("FLUSHALL");
            tollgate.write("keys", bytes);
            assert_eq!(tollgate.json("keys import keys")["added"], 2);
            assert_eq!(tollgate.json("keys list"), expected);
        }
    }
    // What a row does not mention stays, a revocation above all.
    assert_eq!(
        tollgate
            .pipe("tenant,id,secret\n007,web,b\n", "keys import -")
            .ok(),
        "Imported 1 key: 0 new, 0 updated, 1 unchanged.\n"
    );
    assert_eq!(tollgate.json("keys list"), expected);
}

#[test]
fn one_bad_row_is_named_and_nothing_is_written() {
    let (redis, tollgate) = start();
    let good: String = (0..3000)
        .map(|n| format!("acme,k{n},sk_{n},\r\n"))
        .collect();
    for (row, cause) in [
        ("acme,,sk_x,", "line 3003: id is missing"),
        ("acme,x,sk_7,", "line 3003: the same key as on line 9"),
        (
            "acme,x,sk_x,601",
            "line 3003: caps.key: 601 is above the limit of 600",
        ),
        (
            "acme,x,sk_x,\"1,000\"",
            "line 3003: the cap of key: expected a whole number",
        ),
        ("acme,x,sk_x y,", "line 3003: a secret is one word"),
        ("acme,sk_x,sk_x,", "line 3003: id appears in logs"),
        (
            "acme,x,sk_x,,sk_y",
            "line 3003: a value stands in a column that has no name",
        ),
        (
            "\"a\nb\",x,sk_x,",
            "line 3003: tenant: has a control character",
        ),
    ] {
        let error = tollgate
            .pipe(
                &format!("tenant,id,secret,cap:key\r\n{good}\r\n{row}\r\n"),
                "keys import -",
            )
            .fails_with(cause);
        assert!(!error.contains("sk_"), "{error}");
    }
    assert!(
        !tollgate
            .pipe("sk_1,acme,k\n", "keys import -")
            .fails_with("line 1 must be the header")
            .contains("sk_")
    );
    tollgate
        .pipe("tenant,id,secret,cap:kye\na,b,c,1\n", "keys import -")
        .fails_with("did you mean `key`?");
    tollgate
        .pipe(
            "{\"tenant\":\"a\",\"id\":\"b\",\"secret\":\"c\"}\n{\"tenant\":\n",
            "keys import -",
        )
        .fails_with("line 2: invalid JSON");
    tollgate
        .pipe("tenant,id,secret\n", "keys import -")
        .fails_with("it has no keys");
    assert!(
        tollgate
            .pipe(
                &format!("tenant,id,secret,cap:key\n{good}"),
                "keys import - --dry-run"
            )
            .ok()
            .starts_with("Would import 3000 keys")
    );
    assert_eq!(redis.names().len(), 0);
}

#[test]
fn what_would_have_no_effect_is_refused_with_the_reason() {
    let (redis, tollgate) = start();
    tollgate
        .pipe("s3cret", "keys put --tenant acme --key crm")
        .ok();
    for (line, cause) in [
        (
            "keys cap --tenant acme --key crm tenant 5",
            "`tenant` is not counted per key",
        ),
        (
            "keys grant --tenant acme --key crm kye 5",
            "did you mean `key`?",
        ),
        (
            "keys cap --tenant acme --key other key 5",
            "has no key with that id",
        ),
        (
            "tenants put acme --cap tenant=1201",
            "1201 is above the limit of 1200",
        ),
        ("keys put --tenant acme --key web", "the secret is empty"),
        (
            "keys put --tenant acme --key web --sha256 s3cret",
            "64 hex digits",
        ),
        ("usage --tenant acne", "has no tenant `acne`"),
        ("keys list --tenant acne", "has no tenant `acne`"),
        ("reset", "say whose counters"),
    ] {
        assert!(!tollgate.run(line).fails_with(cause).contains("s3cret"));
    }
    tollgate
        .run("tenants put acme --plan pro --cap tenant=1201")
        .ok();
    tollgate.run("tenants put acme --grant tenant=9000").ok();
    assert_eq!(
        tollgate.json("tenants list"),
        json!([{"tenant": "acme", "plan": "pro", "caps": {"tenant": 1201}, "grants": {"tenant": 9000}}])
    );
    assert_eq!(
        tollgate.json("tenants put acme --cap tenant=none --plan none")[0]["caps"],
        json!({})
    );

    Tollgate::with_policy(&shipped_policy("booking-api"))
        .on(redis.url())
        .run("keys list")
        .fails_with("needs `directory: {redis: {}}`");
    tollgate
        .run(&format!(
            "keys list --redis redis://127.0.0.1:{}",
            free_port()
        ))
        .fails_with("cannot use Redis at 127.0.0.1");
}

#[test]
fn the_secrets_of_one_id_share_their_caps_through_an_import_and_a_bad_record_blocks_none() {
    let (redis, tollgate) = start();
    let caps = || -> Vec<_> {
        tollgate
            .json("keys list")
            .as_array()
            .unwrap()
            .iter()
            .map(|key| key["caps"]["key"].as_u64())
            .collect()
    };
    tollgate
        .pipe(
            "tenant,id,secret,cap:key\nacme,crm,old,100\nacme,web,other,\n",
            "keys import -",
        )
        .ok();
    tollgate
        .pipe("tenant,id,secret\nacme,crm,new\n", "keys import -")
        .ok();
    assert_eq!(caps(), [Some(100), Some(100), None]);
    tollgate
        .pipe(
            "tenant,id,secret,cap:key\nacme,crm,new,50\n",
            "keys import -",
        )
        .ok();
    assert_eq!(caps(), [Some(50), Some(50), None]);

    redis.run(&format!("SET tg1:api:key:{} garbage", sha256("other")));
    assert_eq!(
        tollgate
            .json("keys revoke --tenant acme --key crm")
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_known_secret_is_restored_or_moved_only_when_that_is_asked_for() {
    for command in ["put", "import"] {
        let (_redis, tollgate) = start();
        let add = |tenant: &str, flag: &str| match command {
            "put" => tollgate.pipe(
                "s3cret",
                &format!("keys put --tenant {tenant} --key crm {flag}"),
            ),
            _ => tollgate.pipe(
                &format!("tenant,id,secret,revoked\n{tenant},crm,s3cret,false"),
                &format!("keys import - {flag}"),
            ),
        };
        let key = || {
            ["tenant", "revoked", "grants"].map(|field| tollgate.json("keys list")[0][field].take())
        };
        add("acme", "").ok();
        tollgate
            .run("keys grant --tenant acme --key crm key 9000")
            .ok();
        tollgate.pipe("s3cret", "keys revoke").ok();
        add("acme", "").fails_with("this secret was revoked; --restore");
        assert_eq!(key(), [json!("acme"), json!(true), json!({"key": 9000})]);
        add("acme", "--restore").ok();
        add("globex", "").fails_with("belongs to key `crm` of tenant `acme`; --move");
        assert_eq!(key(), [json!("acme"), json!(false), json!({"key": 9000})]);
        add("globex", "--move").ok();
        assert_eq!(key(), [json!("globex"), json!(false), json!({})]);
    }
}
