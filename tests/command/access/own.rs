//! What a tenant does for itself, which never gives it more than the operator gave.

use tollgate_core::policy::KeyRecord;

use super::*;

const KEY: &str = "PATCH /v1/tenants/acme/keys/app";

fn copy(owner: &Browser, id: &str, like: &str) -> u16 {
    owner.post("/new-key", &[("id", id), ("like", like)]).status
}

fn cap(owner: &Browser, page: &str, limit: &str, amount: &str) -> u16 {
    owner
        .post(page, &[("limit", limit), ("amount", amount)])
        .status
}

fn stored_name(shop: &Shop) -> String {
    format!(
        "tg1:test:key:{}",
        shop.key("app")["sha256"].as_str().unwrap()
    )
}

#[test]
fn the_lower_cap_holds_and_an_owner_lifts_only_its_own() {
    let shop = Shop::open("");
    let (owner, name) = (shop.customer("acme", "owner"), stored_name(&shop));
    // What a proxy makes of the record, now and in two hours.
    let in_force = || {
        let text: String = shop.redis.ask(&format!("GET {name}"));
        assert_eq!(yaml(&text)["v"], 2, "a proxy of 0.3 would refuse it");
        let overrides = KeyRecord::from_stored(text.as_bytes()).unwrap().overrides;
        [now(), now() + 7_200_000].map(|time| overrides.at(time).0.caps["key"].json())
    };
    let lift = |kind| {
        owner
            .post("/lift?key=app", &[("kind", kind), ("limit", "key")])
            .status
    };

    shop.admin.ok(KEY, json!({"caps": {"key": 50}}));
    assert_eq!(
        ["51", "20"].map(|it| cap(&owner, "/cap?key=app", "key", it)),
        [400, 303]
    );
    shop.admin
        .ok(KEY, json!({"caps": {"key": 80}, "until": in_hours(1)}));
    let key = shop.key("app");
    assert_eq!(
        [&key["caps"], &key["ownCaps"]],
        [&json!({"key": 50}), &json!({"key": 20})]
    );
    assert_eq!(in_force(), [20, 20]);
    assert_eq!(
        [
            lift("caps"),
            lift("grants"),
            lift("ownCaps"),
            lift("ownCaps")
        ],
        [403, 403, 303, 303]
    );
    assert_eq!(in_force(), [80, 50]);

    // A program that knows only `caps` lowers the operator's.
    assert_eq!(cap(&owner, "/cap?key=app", "key", "20"), 303);
    let mut record = yaml(&shop.redis.ask::<String>(&format!("GET {name}")));
    record["caps"]["key"] = 10.into();
    shop.redis.run(&format!("SET {name} {record}"));
    assert_eq!(lift("ownCaps"), 303);
    assert_eq!(in_force(), [80, 10]);

    for limit in ["abuse", "credit", "key", "team:search", "operator/tenant"] {
        assert_eq!(cap(&owner, "/cap", limit, "1"), 400, "{limit}");
    }
}

#[test]
fn own_caps_reach_the_command_the_api_imports_and_backups() {
    let shop = Shop::open("");
    let tollgate = &shop.tollgate;
    let table = tollgate
        .run("tenants put acme --cap team:search=90 --own-cap team=30")
        .ok();
    assert!(table.contains("team:search=90 team=30 (own)"), "{table}");
    // A cap for one value wins over one for the whole limit, so it is lowered too.
    assert_eq!(
        yaml(&shop.redis.ask::<String>("GET tg1:test:tenant:acme"))["caps"]["team:search"],
        30
    );
    tollgate
        .run("keys cap --own --tenant acme --key app key 7")
        .ok();
    tollgate
        .pipe(
            "tenant,id,secret,Own cap:key\nacme,sheet,s1,8",
            "keys import -",
        )
        .ok();
    tollgate
        .pipe(
            r#"{"tenant":"acme","id":"line","secret":"s2","ownCaps":{"key":9}}"#,
            "keys import -",
        )
        .ok();
    tollgate
        .pipe("tenant,id,secret,own_caps\nacme,x,s3,8", "keys import -")
        .fails_with("own-cap:LIMIT");

    tollgate.run("backup saved.jsonl").ok();
    shop.redis.run("FLUSHALL");
    tollgate.run("restore saved.jsonl").ok();
    assert_eq!(
        ["app", "sheet", "line"].map(|id| shop.key(id)["ownCaps"]["key"].take()),
        [7, 8, 9]
    );
    let tenant = shop
        .admin
        .ok("PUT /v1/tenants/acme", json!({"ownCaps": {"team": null}}));
    assert_eq!(
        (&tenant["caps"], tenant.get("ownCaps")),
        (&json!({"team:search": 90}), None)
    );
}

#[test]
fn a_new_key_has_the_terms_of_a_live_one_and_there_are_only_so_many() {
    let shop = Shop::open("--portal-keys 5");
    let owner = shop.customer("acme", "owner");
    let terms = json!({"id": "trial", "until": in_hours(9), "allow": {"path": ["/v1/**"]}, "attributes": {"team": "a"}});
    shop.admin.ok("POST /v1/tenants/acme/keys", terms);
    let amounts =
        json!({"caps": {"key": 60}, "grants": {"key": 900, "both": 5}, "ownCaps": {"key": 3}});
    shop.admin.ok("PATCH /v1/tenants/acme/keys/trial", amounts);
    assert_eq!(copy(&owner, "copy", "trial"), 200);
    let (mut expected, made) = (shop.key("trial"), shop.key("copy"));
    // A grant below the plan's limit holds a key down, so it stays as a cap.
    (expected["caps"], expected["grants"]) = (json!({"key": 60, "both": 5}), json!({}));
    (expected["id"], expected["sha256"]) = (made["id"].clone(), made["sha256"].clone());
    expected.as_object_mut().unwrap().remove("ownCaps");
    assert_eq!(made, expected);

    let rotate = |id: &str, fields| owner.post(&format!("/rotate-key?key={id}"), fields).status;
    assert_eq!(
        [
            rotate("trial", &[("until", "30d")]),
            rotate("trial", &[("restore", "on")])
        ],
        [403; 2]
    );
    assert_eq!(rotate("trial", &[("grace", "30d")]), 200);
    let secrets = shop.admin.ok("GET /v1/tenants/acme/keys/trial", NONE);
    assert_eq!(
        [&secrets[0]["expires"], &secrets[1]["expires"]],
        [&made["expires"]; 2]
    );

    shop.admin
        .ok("POST /v1/tenants/acme/keys/trial/revoke", NONE);
    shop.admin
        .ok("POST /v1/blocks", json!({"tenant": "acme", "key": "copy"}));
    assert_eq!(
        [
            copy(&owner, "x", "trial"),
            rotate("trial", &[]),
            copy(&owner, "trial", "app")
        ],
        [409, 409, 400]
    );
    assert_eq!([copy(&owner, "x", "copy"), rotate("copy", &[])], [403; 2]);

    // It has three keys, one of them revoked.
    let form = |number| {
        let fields = [
            ("id", &*format!("k{number}")),
            ("like", "app"),
            ("_form", &owner.stamp()),
        ];
        form("/new-key", &fields).header("cookie", &owner.cookie)
    };
    let forms = Vec::from_iter((0..6).map(form));
    let answers = race(&[shop.portal], 6, |number| forms[number].clone());
    let count = |status| answers.iter().filter(|it| it.status == status).count();
    assert_eq!((count(200), count(403)), (2, 4));
}

#[test]
fn a_new_key_escapes_nothing_by_its_name_or_through_its_tenant_s_record() {
    let (shop, mut policy) = (Shop::open(""), policy());
    policy["limits"][0]["except"] =
        json!([{"attributes": {"key": ["monitoring", {"regex": "free-.*"}]}}]);
    policy["limits"][1]["match"] = json!([{"attributes": {"key": [{"prefix": "ap"}]}}]);
    shop.tollgate.write("policy.json", policy.to_string());
    let (admin, port) = Admin::with_portal(&shop.tollgate, "--portal-keys 9");
    let owner = Browser::enter(port, &admin.link("acme", "owner"));
    admin.ok("POST /v1/tenants/acme/keys", json!({"id": "web"}));
    admin.ok(
        "PUT /v1/tenants/acme",
        json!({"grants": {"both": 9000, "both:vip": 9999}, "caps": {"both:app": 10}}),
    );
    admin.ok(
        "PATCH /v1/tenants/acme/keys/web",
        json!({"grants": {"both": 500}}),
    );
    for (id, like) in [
        ("monitoring", "web"),
        ("free-1", "web"),
        ("vip", "web"),
        ("other", "app"),
    ] {
        assert_eq!(copy(&owner, id, like), 400, "{id}");
    }
    assert_eq!(
        [copy(&owner, "app2", "app"), copy(&owner, "web2", "web")],
        [200; 2]
    );
    assert_eq!(
        ["app2", "web2"].map(|id| shop.key(id)["caps"]["both"].take()),
        [10, 500]
    );
}

#[test]
fn by_default_the_portal_makes_no_keys() {
    let shop = Shop::open("");
    assert_eq!(copy(&shop.customer("acme", "owner"), "copy", "app"), 403);
}
