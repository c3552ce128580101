//! The three tokens, and just what support may do.

use super::*;

const TENANT: &str = "PUT /v1/tenants/acme";
const KEY: &str = "PATCH /v1/tenants/acme/keys/app";

fn grant(limit: &str, amount: u64, hours: u64) -> Value {
    json!({"grants": {limit: amount}, "until": in_hours(hours)})
}

fn lift(limit: &str) -> Value {
    json!({"grants": {limit: null}})
}

/// Each temporary grant's amount, and who has set it.
fn temporary(record: &Value) -> Vec<(u64, &str)> {
    let all = record["temporary"].as_array().into_iter().flatten();
    all.map(|it| {
        (
            it["amount"].as_u64().unwrap(),
            it["by"].as_str().unwrap_or("admin"),
        )
    })
    .collect()
}

#[test]
fn support_gives_only_brief_grants_on_what_is_no_money() {
    let shop = Shop::open("");
    let until = in_hours(1);
    for (line, body) in [
        (TENANT, json!({"grants": {"tenant": 300}})),
        (TENANT, grant("tenant", 300, 7 * 24 + 1)),
        (TENANT, grant("budget", 60, 1)),
        (TENANT, grant("credit", 60, 1)),
        (TENANT, grant("bulk", 1, 1)),
        (TENANT, json!({})),
        (TENANT, json!({"plan": "pro", "until": until})),
        (
            TENANT,
            json!({"plan": "pro", "grants": {"tenant": 300}, "until": until}),
        ),
        (TENANT, json!({"caps": {"tenant": null}})),
        (TENANT, json!({"ownCaps": {"tenant": null}})),
        (
            TENANT,
            json!({"discount": "10%", "grants": {"tenant": null}}),
        ),
        (TENANT, json!({"billingDay": 2, "grants": {"tenant": null}})),
        (
            TENANT,
            json!({"attributes": {"team": "a"}, "grants": {"tenant": null}}),
        ),
        (
            KEY,
            json!({"caps": {"key": 1}, "grants": {"key": 300}, "until": until}),
        ),
        (
            KEY,
            json!({"allow": {"path": null}, "grants": {"key": null}}),
        ),
        ("POST /v1/blocks", json!({"tenant": "acme"})),
        (
            "POST /v1/blocks",
            json!({"tenant": "acme", "until": in_hours(7 * 24 + 1)}),
        ),
    ] {
        assert_eq!(shop.as_support(line, body.clone()), 403, "{line} {body}");
    }
    assert_eq!(
        shop.as_support("PUT /v1/tenants/new", grant("tenant", 300, 1)),
        404
    );
    assert_eq!(shop.changes().len(), 1);

    assert_eq!(
        shop.as_support(TENANT, grant("tenant", 300, 7 * 24 - 1)),
        200
    );
    shop.admin
        .ok(TENANT, json!({"plan": "pro", "until": in_hours(2)}));
    assert_eq!(shop.as_support(TENANT, grant("bulk", 20, 3)), 403);
    shop.admin.ok(TENANT, json!({"plan": "pro"}));
    assert_eq!(shop.as_support(TENANT, grant("bulk", 20, 1)), 200);
    let tenant = shop.admin.ok("GET /v1/tenants/acme", NONE);
    assert_eq!(temporary(&tenant), [(300, "support"), (20, "support")]);
}

#[test]
fn support_lifts_its_own_grants_and_leaves_an_admin_s_as_they_are() {
    let shop = Shop::open("");
    for _ in 0..2 {
        assert_eq!(shop.as_support(KEY, grant("key", 300, 5)), 200);
    }
    shop.admin.ok(KEY, grant("key", 400, 2));
    assert_eq!(
        temporary(&shop.key("app")),
        [(300, "support"), (400, "admin")]
    );
    for hours in [1, 9] {
        assert_eq!(shop.as_support(KEY, grant("key", 500, hours)), 403);
    }
    assert_eq!(
        [(); 2].map(|()| shop.as_support(KEY, lift("key"))),
        [200, 403]
    );
    assert_eq!(temporary(&shop.key("app")), [(400, "admin")]);

    // An admin who repeats support's grant has made it an admin's.
    let same = grant("tenant", 300, 5);
    assert_eq!(shop.as_support(TENANT, same.clone()), 200);
    shop.admin.ok(TENANT, same);
    assert_eq!(shop.as_support(TENANT, lift("tenant")), 403);

    shop.admin.ok(TENANT, json!({"grants": {"both:app": 5}}));
    assert_eq!(shop.as_support(KEY, grant("both", 9, 1)), 403);

    // Each of these would be in force in the place of the admin's.
    shop.admin
        .ok(TENANT, json!({"grants": {"both": 5, "team": 5}}));
    assert_eq!(shop.as_support(TENANT, grant("both", 9, 1)), 403);
    assert_eq!(shop.as_support(KEY, grant("both", 9, 1)), 403);
    assert_eq!(shop.as_support(TENANT, grant("team:search", 9, 1)), 403);

    // Who set a grant is kept through a rotation, and cannot be written by its name.
    shop.admin.ok(KEY, lift("key"));
    assert_eq!(shop.as_support(KEY, grant("key", 300, 5)), 200);
    shop.admin.ok("POST /v1/tenants/acme/keys/app/rotate", NONE);
    assert_eq!(shop.as_support(KEY, lift("key")), 200);
    assert_eq!(
        shop.as_support(TENANT, grant("support/tenant", 300, 5)),
        400
    );
    assert_eq!(temporary(&shop.key("app")), []);
}

#[test]
fn support_lifts_its_own_blocks_and_leaves_an_admin_s_as_they_are() {
    let shop = Shop::open("");
    let block = |address: &str, hours| json!({"address": address, "until": in_hours(hours)});
    let lift =
        |address: &str| shop.as_support(&format!("DELETE /v1/blocks?address={address}"), NONE);
    shop.admin.ok("POST /v1/blocks", block("192.0.2.1", 2));
    for hours in [1, 9] {
        assert_eq!(
            shop.as_support("POST /v1/blocks", block("192.0.2.1", hours)),
            403
        );
    }
    for address in ["192.0.2.2", "192.0.2.2", "192.0.2.3"] {
        assert_eq!(shop.as_support("POST /v1/blocks", block(address, 5)), 200);
    }
    // Support's longer block stays, but lifting it would now cut the admin's short.
    shop.admin.ok("POST /v1/blocks", block("192.0.2.3", 1));

    shop.tollgate.run("backup saved.jsonl").ok();
    shop.redis.run("FLUSHALL");
    shop.tollgate.run("restore saved.jsonl").ok();
    let blocks = shop.admin.ok("GET /v1/blocks", NONE)["items"].take();
    let authors = Vec::from_iter(
        blocks
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["by"].as_str()),
    );
    assert_eq!(authors, [None, Some("support"), None]);
    assert_eq!(
        ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(lift),
        [403, 200, 403]
    );
}

#[test]
fn it_does_not_start_with_settings_that_would_be_unsafe() {
    let redis = Redis::start();
    let mut tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    tollgate
        .environment
        .push(("TOLLGATE_ADMIN_TOKEN", Admin::TOKEN.into()));
    for (flags, cause) in [
        ("--portal 127.0.0.1:1", "set TOLLGATE_PORTAL_SECRET"),
        ("--portal 0.0.0.0:1", "--portal-url"),
        ("--portal-url example.com", "as in https://"),
        ("--user-header Authorization", "holds a secret"),
    ] {
        tollgate.run(&format!("serve {flags}")).fails_with(cause);
    }
    tollgate
        .environment
        .push(("TOLLGATE_VIEWER_TOKEN", Admin::TOKEN.into()));
    tollgate
        .run("serve")
        .fails_with("TOLLGATE_VIEWER_TOKEN must differ");
}

#[test]
fn guessing_is_slowed_and_locks_out_neither_other_addresses_nor_a_long_token() {
    let (redis, long) = (Redis::start(), "0123456789abcdef".repeat(2));
    let mut tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    tollgate
        .environment
        .push(("TOLLGATE_ADMIN_TOKEN", long.clone()));
    let admin = Admin::start(&tollgate, "");
    let send = |request: Request, host| Client::new(admin.port).send(&request.from(host));
    let call = |token: &str, host| send(get("/v1/blocks").key(token), host);
    assert!((0..20).all(|_| call("guess", 2).status == 401));
    // A cookie that is signed with a guess is a guess.
    let with_cookie = |cookie: &str| send(get("/blocks").header("cookie", cookie), 4).status;
    let viewer = Browser::sign_in(admin.port, Admin::VIEWER_TOKEN);
    assert_eq!(
        with_cookie(&format!("tollgate_console=a.b; {}", viewer.cookie)),
        303
    );
    eventually("the right cookie tells a guesser nothing", || {
        [
            with_cookie("tollgate_console=a.b"),
            with_cookie(&viewer.cookie),
        ] == [429; 2]
    });
    // The console and the API share the count. One more guess is allowed each second.
    eventually("the right token tells a guesser nothing", || {
        let guess = send(form("/sign-in", &[("token", "guess")]), 2);
        let right = call(Admin::VIEWER_TOKEN, 2);
        [guess, right]
            .iter()
            .all(|it| it.status == 429 && it.number("retry-after") == 1)
    });
    assert_eq!(
        [call(&long, 2).status, call(Admin::VIEWER_TOKEN, 3).status],
        [200; 2]
    );
}
