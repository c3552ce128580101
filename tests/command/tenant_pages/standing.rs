//! A tenant's meters and keys.

use super::*;

#[test]
fn each_key_is_shown_the_limit_that_is_nearest_to_refusing_it() {
    let site = Site::with_keys(&["busy", "gone", "idle", "in-team", "small-only", "stopped"]);
    let (admin, owner) = (&site.admin, site.portal("acme", "owner"));
    admin.ok(
        "PATCH /v1/tenants/acme/keys/in-team",
        json!({"attributes": {"team": "search"}}),
    );
    admin.ok(
        "PATCH /v1/tenants/acme/keys/small-only",
        json!({"allow": {"model": ["small"]}}),
    );
    admin.ok("POST /v1/tenants/acme/keys/gone/revoke", NONE);
    admin.ok(
        "POST /v1/blocks",
        json!({"tenant": "acme", "key": "stopped"}),
    );
    assert_says(
        &owner.read("/"),
        &["idle Active Never credit Used up", "Balance 0.00 USD"],
    );

    admin.ok(
        "PUT /v1/tenants/acme/credits/1",
        json!({"amount": 500, "limit": "credit"}),
    );
    for (counter, used) in [
        ("requests:busy", 900),
        ("shared", 400),
        ("teams:search", 400),
        ("tokens:large", 4_500_000),
    ] {
        site.set_used(&format!("{{acme}}:{counter}"), used);
    }
    // It would be the nearest, if it were for this plan.
    site.set_used("{acme}:trial", 1);
    let page = owner.read("/");
    assert_says(
        &page,
        &[
            "Fullest limit 80% teams · search",
            "busy Active Never requests 900 of 1,000 This key's own",
            "gone Revoked Never idle",
            "idle Active Never tokens · large 4,500,000 of 9,000,000 Shared by all keys",
            "Active Never teams · search 400 of 500 Shared by team search",
            "small-only Active Never shared 400 of 2,000",
            "stopped Blocked Never",
        ],
    );
    assert!(!page.contains("trial"), "{page}");

    // The credit runs out long before the budget would.
    admin.ok(
        "PUT /v1/tenants/acme/refunds/2",
        json!({"amount": 498, "limit": "credit"}),
    );
    assert_says(
        &owner.read("/"),
        &["busy Active Never credit 2.00 USD left"],
    );
    admin.ok("PUT /v1/tenants/acme", json!({"plan": "trial"}));
    assert_says(
        &owner.read("/key?key=busy"),
        &["Nearest: trial", "trial 1 of 1"],
    );
}

#[test]
fn keys_are_paged_and_found_without_reading_them_all() {
    let site = Site::with_keys(&[]);
    let rows =
        (0..3000).map(|number| format!("acme,key-{number:04},{}\n", sha256(&number.to_string())));
    let sheet = site.tollgate.write(
        "keys.csv",
        format!("tenant,id,sha256\n{}", String::from_iter(rows)),
    );
    site.tollgate.run(&format!("keys import {sheet}")).ok();
    site.add_history("{acme}:requests:key-0001", now(), 1);
    let viewer = site.portal("acme", "viewer");
    let listed = |path: &str| {
        let page = viewer.read(path);
        let ids = Vec::from_iter(page.split(' ').filter(|word| word.starts_with("key-")));
        (ids.len(), ids[0].to_string(), page.contains("Next page"))
    };

    site.redis.run("CONFIG RESETSTAT");
    assert_eq!(listed("/"), (25, "key-0000".into(), true));
    assert!(viewer.page("/").contains("tenant?from=key-0025"));
    assert_eq!(
        listed("/tenant?from=key-2990"),
        (10, "key-2990".into(), false)
    );
    assert_eq!(
        listed("/tenant?q=key-12&from=key-1275"),
        (25, "key-1275".into(), false)
    );
    assert_says(
        &viewer.read("/tenant?q=other"),
        &["No key's name begins with that"],
    );
    for page in [
        "key?key=key-2999",
        "usage?show=requests:key",
        "calls",
        "credit",
        "statement",
        "terms",
    ] {
        viewer.page(&format!("/{page}"));
    }
    let statistics: String = site.redis.ask("INFO commandstats");
    assert!(
        !statistics.contains("cmdstat_scan") && !statistics.contains("cmdstat_sscan"),
        "{statistics}"
    );
    assert!(
        site.redis.statistic("cmdstat_get:calls=") < 3000,
        "{statistics}"
    );
}

#[test]
fn a_deleted_tenant_has_pages_for_the_operator_until_it_is_purged() {
    let site = Site::with_keys(&["app"]);
    site.add_history("{acme}:budget=USD", now(), 1_500_000);
    let console = site.console(Admin::TOKEN);
    let (action, fields) = reading::last_form(&console.page("/plan?tenant=acme"));
    assert_eq!(
        console
            .fill_in("/delete?tenant=acme", &[("name", "acme")])
            .status,
        303
    );
    assert_says(
        &console.read("/usage?tenant=acme"),
        &["has been deleted", "In all 1.50 USD"],
    );

    // A form that was open all the while does not bring it back.
    let late = console.send(form(
        &format!("/{action}"),
        &[("_form", &fields["_form"]), ("plan", "pro")],
    ));
    assert_eq!(
        (
            late.status,
            site.admin.send("GET /v1/tenants/acme", NONE).status
        ),
        (409, 404)
    );
    assert_eq!(
        console
            .fill_in("/delete?tenant=acme", &[("name", "acme"), ("purge", "on")])
            .status,
        303
    );
    assert_eq!(console.get("/usage?tenant=acme").status, 404);
}
