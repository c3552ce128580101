//! What must hold on every page.

use std::collections::BTreeSet;

use super::*;
use crate::support::reading::words;

/// The pages that links lead to, without their queries.
fn kinds(browser: &Browser, start: &str) -> BTreeSet<String> {
    let paths = browser.crawl(start).into_keys();
    paths
        .map(|path| path[1..].split('?').next().unwrap().into())
        .collect()
}

#[test]
fn a_tenant_learns_of_no_hidden_limit_from_any_page_file_or_error() {
    let site = Site::with_keys(&["app"]);
    let settings = json!({"grants": {"covert-key": 800}, "caps": {"covert-key": 10}, "attributes": {"covert": "high"}});
    site.admin.ok("PATCH /v1/tenants/acme/keys/app", settings);
    site.admin.ok(
        "PUT /v1/tenants/acme",
        json!({"grants": {"covert-shadow": 3}, "attributes": {"covert": "low"}}),
    );
    site.admin.ok(
        "PUT /v1/tenants/acme/credits/covert-gift",
        json!({"amount": 5, "limit": "covert-credit"}),
    );
    site.set_used("{acme}:covert-key:app", 10);
    for counter in [
        "covert-key:app",
        "covert-shadow",
        "covert-gone",
        "requests:app",
    ] {
        site.add_history(&format!("{{acme}}:{counter}"), now(), 7);
    }
    let (console, owner) = (site.console(Admin::TOKEN), site.portal("acme", "owner"));
    assert_says(
        &console.read("/tenant?tenant=acme"),
        &[
            "covert-key Hidden 10 of 10",
            "covert: high",
            "covert-shadow Shadow",
        ],
    );
    assert_says(
        &console.read("/statement?tenant=acme"),
        &["covert-gone", "covert-gift"],
    );

    let mut pages = owner.crawl("/");
    pages.extend(owner.crawl("/usage?key=app"));
    assert!(pages.keys().any(|path| path.starts_with("/statement.csv")));
    for (path, page) in pages {
        assert!(!page.contains("covert"), "{path}: {}", words(&page));
    }
    // A guess at a name gets the same answer whether it is right or wrong.
    let answers = |[key, tenant, balance]: [&str; 3]| {
        let cap = |path, limit| owner.post(path, &[("limit", limit), ("amount", "1")]);
        let responses = [
            owner.get(&format!("/usage?show={key}:key")),
            owner.get(&format!("/usage.csv?show={tenant}")),
            owner.get(&format!("/credit?limit={balance}")),
            owner.get(&format!("/payments.csv?limit={balance}")),
            cap("/cap?key=app", key),
            cap("/cap", tenant),
            owner.post("/lift", &[("kind", "ownCaps"), ("limit", tenant)]),
        ];
        responses.map(|response| (response.status, words(&response.text())))
    };
    let right = answers(["covert-key", "covert-shadow", "covert-credit"]);
    assert_eq!(
        right,
        answers(["covert-kez", "covert-shadoz", "covert-crediz"])
    );
    assert!(
        right
            .iter()
            .all(|(status, text)| *status >= 400 && !text.contains("covert")),
        "{right:?}"
    );

    let record = tollgate_core::keyspace::tenant_record("test", "acme");
    site.redis.run(&format!(
        r#"SET {record} {{"v":1,"caps":{{"covert-shadow":"much"}}}}"#
    ));
    assert_says(
        &console.get("/tenant?tenant=acme").text(),
        &["covert-shadow"],
    );
    let response = owner.get("/");
    assert!(response.status == 503 && !response.text().contains("covert"));
}

#[test]
fn any_name_stays_text_and_has_its_pages() {
    const MARKUP: &str = "\"><img src=x onerror=alert(1)>";
    let site = Site::start(&policy());
    let console = site.console(Admin::TOKEN);
    let long = "ü".repeat(100);
    for name in [MARKUP, "..", "a/b?c=d&key=e#f%20+", &long] {
        let team = String::from_iter(name.chars().take(32));
        let (tenant, key) = (
            format!("tenant={}", encoded(name)),
            format!("key={}", encoded(name)),
        );
        assert_says(
            &console.submit("/new-tenant", &[("tenant", name)]),
            &[name, "has been added"],
        );
        let made = console.fill_in(
            &format!("/new-key?{tenant}"),
            &[("id", name), ("attributes.team", &team)],
        );
        assert_says(&words(&made.text()), &[name, "tgsk_"]);
        console.submit(
            &format!("/payment?{tenant}"),
            &[("id", name), ("amount", "5")],
        );
        console.submit(
            &format!("/grant?{tenant}"),
            &[("limit", "teams"), ("value", &team), ("amount", "7")],
        );
        let mut spelt = String::new();
        tollgate_core::keyspace::push_readable(&mut spelt, name.as_bytes());
        site.add_history(&format!("{{{spelt}}}:requests:{spelt}"), now(), 3);
        site.add_history(&format!("{{{spelt}}}:requests:other"), now(), 2);

        assert_says(
            &console.read(&format!("/key?{tenant}&{key}")),
            &[&format!("teams · {team} 0 of 7")],
        );
        assert_says(
            &console.read(&format!("/usage?{tenant}&show=requests:key")),
            &[&format!("{name} 60% 3")],
        );
        if name == MARKUP {
            let mut pages = console.crawl(&format!("/tenant?{tenant}"));
            pages.extend(console.crawl(&format!("/usage?{tenant}&show=requests:key")));
            pages.extend(site.portal(name, "owner").crawl("/"));
            for (path, page) in pages.iter().filter(|(path, _)| !path.contains(".csv")) {
                assert!(!page.contains("<img src=x"), "{path}");
                assert!(
                    !page.contains(" style=") && !page.contains("<script>"),
                    "{path}"
                );
            }
        }
        let left = console.submit(&format!("/delete?{tenant}&{key}"), &[("name", name)]);
        assert_says(&left, &[name, "No keys yet"]);
    }
}

#[test]
fn each_role_is_offered_just_the_forms_that_it_may_use() {
    let site = Site::with_keys(&["app"]);
    let read_only = kinds(&site.console(Admin::VIEWER_TOKEN), "/tenant?tenant=acme");
    let beyond = |browser: Browser, start: &str| {
        let forms = kinds(&browser, start)
            .into_iter()
            .filter(|kind| !read_only.contains(kind));
        Vec::from_iter(forms).join(" ")
    };
    assert_eq!(
        Vec::from_iter(read_only.iter().cloned()).join(" "),
        "calls credit key statement statement.csv tenant terms usage"
    );
    assert_eq!(
        beyond(site.console(Admin::TOKEN), "/tenant?tenant=acme"),
        "block-tenant cap delete edit-key edit-terms end-links grant new-key payment plan portal-link refund reset \
         revoke-key rotate-key"
    );
    assert_eq!(
        beyond(site.console(Admin::SUPPORT_TOKEN), "/tenant?tenant=acme"),
        "block-tenant grant"
    );
    assert_eq!(
        beyond(site.portal("acme", "owner"), "/tenant"),
        "cap new-key revoke-key rotate-key"
    );
    assert_eq!(beyond(site.portal("acme", "viewer"), "/tenant"), "");
}

#[test]
fn every_page_says_what_a_plain_policy_lacks() {
    let plain = json!([{"per": ["tenant"], "limit": 10}]);
    let by_header = json!({"tenant": [{"metadata": ["auth", "tenant"]}]});
    let mut without_directory = with_directory(plain.clone());
    without_directory
        .as_object_mut()
        .unwrap()
        .remove("directory");
    let (mut of_tenants, mut written) = (with_directory(plain.clone()), without_directory.clone());
    (of_tenants["identity"], without_directory["identity"]) = (by_header.clone(), by_header);
    of_tenants["directory"]["redis"]["only"] = "tenants".into();
    written["directory"] =
        json!({"static": {"keys": [{"id": "app", "tenant": "acme", "sha256": sha256("secret")}]}});

    for (policy, keys) in [
        (without_directory, "Keys are not kept here"),
        (of_tenants, "Keys are not kept here"),
        (written, "app Active Never l0 4 of 10"),
    ] {
        let site = Site::start(&policy);
        site.set_used("{acme}:l0", 4);
        let all_words = |browser: Browser, start| {
            Vec::from_iter(browser.crawl(start).values().map(|page| words(page))).join(" ")
        };
        let (console, portal) = (
            all_words(site.console(Admin::TOKEN), "/tenant?tenant=acme"),
            all_words(site.portal("acme", "owner"), "/"),
        );
        assert_says(
            &console,
            &[
                keys,
                "l0 4 of 10",
                "history: 62d",
                "journal: 7d",
                "algorithm: balance",
            ],
        );
        assert_says(
            &portal,
            &[
                keys,
                "No history of use",
                "No calls are kept",
                "no prepaid credit",
                "no statements",
            ],
        );
        assert!(!portal.contains("policy"), "{portal}");
    }
}
