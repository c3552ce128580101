//! The forms that change a tenant.

use super::*;
use crate::support::reading::{attribute, last_form, tags, words};

fn secret_on(response: &Response) -> String {
    let text = words(&response.text());
    text.split(' ')
        .find(|word| word.starts_with("tgsk_"))
        .expect(&text)
        .into()
}

#[test]
fn an_admin_changes_all_that_the_api_can() {
    let site = Site::with_keys(&[]);
    let console = site.console(Admin::TOKEN);
    let send = |page: &str, fields: &[(&str, &str)]| {
        console.submit(&format!("/{page}tenant=acme"), fields)
    };
    let stored = |path: &str| site.admin.ok(&format!("GET /v1/tenants/acme{path}"), NONE);

    send("plan?", &[("plan", "pro")]);
    assert_says(
        &send("plan?", &[("plan", "trial"), ("until", "2h")]),
        &["Plan trial until", "then pro"],
    );
    send(
        "edit-terms?",
        &[
            ("billingDay", "17"),
            ("discount", "20%"),
            ("attributes.team", "all"),
        ],
    );
    send("cap?", &[("limit", "budget"), ("amount", "20.50")]);
    let page = send(
        "grant?",
        &[("limit", "teams"), ("value", "search"), ("amount", "900")],
    );
    assert_says(
        &page,
        &[
            "budget Cap 20.50 USD per month Lift",
            "teams · search Grant 900 per month",
        ],
    );
    let mut tenant = stored("");
    assert_eq!(
        tenant.as_object_mut().unwrap().remove("temporary").unwrap()[0]["plan"],
        "trial"
    );
    let expected = json!({
        "tenant": "acme", "plan": "pro", "caps": {"budget": 20.5}, "grants": {"teams:search": 900},
        "billingDay": 17, "discount": "20%", "attributes": {"team": "all"},
    });
    assert_eq!(tenant, expected);
    send("terms?", &[]);
    assert_eq!(stored("")["grants"], json!({}));

    let fields = [
        ("id", "app"),
        ("until", "2099-01-31"),
        ("allow.path", "/a/**\r\n\r\n /b "),
        ("allow.model", "small"),
    ];
    let first = secret_on(&console.fill_in("/new-key?tenant=acme", &fields));
    send(
        "edit-key?key=app&",
        &[("allow.model", ""), ("attributes.team", "search")],
    );
    let key = &stored("/keys/app")[0];
    assert_eq!(
        (
            &key["sha256"],
            &key["expires"],
            &key["allow"],
            &key["attributes"]
        ),
        (
            &json!(sha256(&first)),
            &json!(4_073_500_800_u64),
            &json!({"path": ["/a/**", "/b"]}),
            &json!({"team": "search"})
        )
    );
    assert_says(&send("revoke-key?key=app&", &[]), &["Key Revoked"]);
    let second =
        secret_on(&console.fill_in("/rotate-key?tenant=acme&key=app", &[("restore", "on")]));
    let page = console.read("/key?tenant=acme&key=app");
    assert_says(
        &page,
        &["Key Active", &format!("{} Active", &sha256(&second)[..16])],
    );
    assert!(!page.contains("tgsk_"));

    site.set_used("{acme}:requests:app", 5);
    site.set_used("{acme}:shared", 6);
    assert_says(
        &send("reset?key=app&", &[]),
        &["requests 0 of", "shared 6 of"],
    );
    assert_says(
        &send("block-tenant?key=app&", &[("until", "1h")]),
        &["Key Blocked", "Lift the block"],
    );
    assert_says(
        &send("key?key=app&", &[]),
        &["has been lifted", "Key Active"],
    );

    let link = words(
        &console
            .fill_in("/portal-link?tenant=acme", &[("role", "owner")])
            .text(),
    );
    let owner = Browser::enter(
        site.portal,
        link.split(' ')
            .find(|word| word.contains("?link="))
            .unwrap(),
    );
    assert_says(&owner.read("/"), &["New key"]);
    send("end-links?", &[]);
    assert_eq!(owner.get("/").status, 401);
}

#[test]
fn a_refused_form_keeps_what_was_typed_names_the_field_and_changes_nothing() {
    let site = Site::with_keys(&["app"]);
    let console = site.console(Admin::TOKEN);
    let state = || {
        ["", "/keys", "/credits?limit=credit"]
            .map(|it| site.admin.ok(&format!("GET /v1/tenants/acme{it}"), NONE))
    };
    let before = state();
    // The first field is the one at fault.
    let cases: [(_, &[_], _); 13] = [
        (
            "new-tenant?",
            &[("tenant", "acme"), ("plan", "pro")],
            "already",
        ),
        (
            "plan?",
            &[("until", "2001-01-01"), ("plan", "pro")],
            "in the past",
        ),
        (
            "edit-terms?",
            &[("billingDay", "32"), ("discount", "5%")],
            "from 1 to 31",
        ),
        (
            "edit-terms?",
            &[("discount", "\"<much>"), ("billingDay", "3")],
            "%",
        ),
        (
            "cap?",
            &[("amount", "101"), ("limit", "budget"), ("until", "2h")],
            "above the limit",
        ),
        (
            "grant?",
            &[("value", "huge"), ("limit", "tokens"), ("amount", "5")],
            "large, small",
        ),
        ("grant?key=app&", &[("amount", "1,000")], "plain digits"),
        (
            "new-key?",
            &[("allow.address", "10.0.0.0/8\r\nhome"), ("id", "new")],
            "address",
        ),
        (
            "new-key?",
            &[("id", "app"), ("allow.path", "/a")],
            "has a key",
        ),
        (
            "rotate-key?key=app&",
            &[("until", "soon"), ("grace", "0s")],
            "a duration",
        ),
        (
            "payment?",
            &[("amount", "10.000"), ("id", "one")],
            "thousands",
        ),
        ("block-tenant?", &[("until", "03/04/2099")], "could be"),
        ("delete?", &[("name", "acne")], "not its name"),
    ];
    for (path, typed, cause) in cases {
        let response = console.fill_in(&format!("/{path}tenant=acme"), typed);
        let page = response.text();
        let inputs = ["input", "textarea"]
            .into_iter()
            .flat_map(|name| tags(&page, name));
        let marked = Vec::from_iter(
            inputs
                .filter(|tag| tag.contains("aria-invalid"))
                .filter_map(|tag| attribute(tag, "name")),
        );
        assert_eq!(
            (response.status / 100, marked),
            (4, vec![typed[0].0.to_string()]),
            "{path}: {}",
            words(&page)
        );
        assert_says(&words(&page), &[cause]);
        let (_, kept) = last_form(&page);
        assert!(
            typed.iter().all(|(name, value)| kept[*name] == *value),
            "{path}: {kept:?}"
        );
    }
    assert_eq!(state(), before);
}

#[test]
fn a_form_that_was_open_for_long_undoes_no_other_change() {
    let site = Site::with_keys(&["app"]);
    let console = site.console(Admin::TOKEN);
    let (action, mut fields) = last_form(&console.page("/edit-key?tenant=acme&key=app"));
    site.admin.ok(
        "PATCH /v1/tenants/acme/keys/app",
        json!({"allow": {"method": ["read"]}}),
    );
    fields.insert("attributes.team".into(), "search".into());
    let fields = Vec::from_iter(fields.iter().map(|(name, value)| (&**name, &**value)));
    assert_eq!(
        console.send(form(&format!("/{action}"), &fields)).status,
        303
    );
    let key = &site.admin.ok("GET /v1/tenants/acme/keys/app", NONE)[0];
    assert_eq!(
        (&key["allow"], &key["attributes"]),
        (&json!({"method": ["read"]}), &json!({"team": "search"}))
    );
}

#[test]
fn an_owner_and_support_can_lift_only_what_they_have_set() {
    let site = Site::with_keys(&["app"]);
    site.admin.ok(
        "PATCH /v1/tenants/acme/keys/app",
        json!({"caps": {"requests": 600}, "allow": {"method": ["read"]}}),
    );
    let (owner, support) = (
        site.portal("acme", "owner"),
        site.console(Admin::SUPPORT_TOKEN),
    );
    let capped = owner.submit("/cap?key=app", &[("amount", "50")]);
    assert_says(
        &capped,
        &[
            "requests 0 of 50",
            "Cap set by Tollgate 600 per month requests Your cap 50 per month Lift",
        ],
    );
    let lifted = owner.submit("/key?key=app", &[]);
    assert!(
        lifted.contains("requests 0 of 600") && !lifted.contains("Lift"),
        "{lifted}"
    );

    secret_on(&owner.fill_in("/new-key", &[("id", "second")]));
    assert_says(
        &owner.read("/key?key=second"),
        &["Methods read", "requests 0 of 600"],
    );
    assert_says(
        &words(
            &owner
                .fill_in("/rotate-key?key=app", &[("grace", "0s")])
                .text(),
        ),
        &["tgsk_", "no longer works"],
    );
    assert!(!owner.submit("/revoke-key?key=app", &[]).contains("Rotate"));

    site.admin
        .ok("PUT /v1/tenants/acme", json!({"grants": {"tokens": 5}}));
    assert!(!support.read("/grant?tenant=acme").contains("budget"));
    let granted = support.submit(
        "/grant?tenant=acme",
        &[("limit", "shared"), ("amount", "3000")],
    );
    assert_says(
        &granted,
        &[
            "shared Grant 3,000 per month until",
            "Lift tokens Grant 5 per month Manage",
        ],
    );
    site.admin.ok("POST /v1/blocks", json!({"tenant": "acme"}));
    assert!(
        !support
            .read("/terms?tenant=acme")
            .contains("Lift the block")
    );
}
