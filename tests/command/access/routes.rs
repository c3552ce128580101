//! Every route, with every role, and with another tenant's names and ids. A route that is not listed here fails.

use std::collections::BTreeSet;
use std::path::Path;

use super::*;

/// The initials of the roles that may: admin, support, viewer, owner, and `t` for a tenant's viewer.
type Roles = &'static str;

const OPERATORS: Roles = "asv";
const EVERYONE: Roles = "asvot";
const NO_ONE: Roles = "";
const TOKENS: [(char, &str); 3] = [
    ('v', Admin::VIEWER_TOKEN),
    ('s', Admin::SUPPORT_TOKEN),
    ('a', Admin::TOKEN),
];

/// A method and a route with any query, a body that works, and who may. Those that remove come last.
const CALLS: &[(&str, &str, Roles)] = &[
    ("GET /v1/tenants", "", OPERATORS),
    ("GET /v1/tenants/{tenant}", "", OPERATORS),
    ("GET /v1/tenants/{tenant}/keys", "", OPERATORS),
    ("GET /v1/tenants/{tenant}/keys/{id}", "", OPERATORS),
    ("GET /v1/tenants/{tenant}/credits", "", OPERATORS),
    ("GET /v1/tenants/{tenant}/usage", "", OPERATORS),
    ("GET /v1/tenants/{tenant}/calls", "", OPERATORS),
    ("GET /v1/tenants/{tenant}/statements/{month}", "", OPERATORS),
    ("GET /v1/usage-feed", "", OPERATORS),
    ("GET /v1/export", "", OPERATORS),
    ("GET /v1/notices", "", OPERATORS),
    ("GET /v1/blocks", "", OPERATORS),
    ("GET /v1/changes", "", OPERATORS),
    (
        "PUT /v1/tenants/{tenant}",
        r#"{"grants": {"tenant": 300}, "until": "SOON"}"#,
        "as",
    ),
    (
        "PATCH /v1/tenants/{tenant}/keys/{id}",
        r#"{"grants": {"key": 300}, "until": "SOON"}"#,
        "as",
    ),
    (
        "POST /v1/blocks",
        r#"{"tenant": "acme", "until": "SOON"}"#,
        "as",
    ),
    ("DELETE /v1/blocks?tenant=acme", "", "as"),
    ("POST /v1/tenants/{tenant}/keys", r#"{"id": "new"}"#, "a"),
    ("POST /v1/tenants/{tenant}/keys/{id}/rotate", "", "a"),
    (
        "PUT /v1/tenants/{tenant}/credits/{id}",
        r#"{"amount": 5}"#,
        "a",
    ),
    (
        "PUT /v1/tenants/{tenant}/refunds/{id}",
        r#"{"amount": 1}"#,
        "a",
    ),
    ("POST /v1/tenants/{tenant}/portal-links", "", "a"),
    ("DELETE /v1/tenants/{tenant}/portal-links", "", "a"),
    ("POST /v1/tenants/{tenant}/keys/{id}/revoke", "", "a"),
    ("DELETE /v1/tenants/{tenant}/keys/{id}", "", "a"),
    ("DELETE /v1/tenants/{tenant}", "", "a"),
];

/// A page with any query, who may get it, and who may send it these fields. Those that remove come last.
const PAGES: &[(&str, Roles, Roles, &str)] = &[
    ("/", EVERYONE, NO_ONE, ""),
    ("/tenants", OPERATORS, NO_ONE, ""),
    ("/blocks", OPERATORS, NO_ONE, ""),
    ("/policy", OPERATORS, NO_ONE, ""),
    ("/changes", OPERATORS, NO_ONE, ""),
    ("/tenant", EVERYONE, NO_ONE, ""),
    ("/key?key=app", EVERYONE, NO_ONE, ""),
    ("/usage", EVERYONE, NO_ONE, ""),
    ("/usage.csv", EVERYONE, NO_ONE, ""),
    ("/calls", EVERYONE, NO_ONE, ""),
    ("/calls.csv", EVERYONE, NO_ONE, ""),
    (
        "/call?id=req_000000000000000000000000",
        EVERYONE,
        NO_ONE,
        "",
    ),
    ("/credit", EVERYONE, NO_ONE, ""),
    ("/payments.csv", EVERYONE, NO_ONE, ""),
    ("/statement", EVERYONE, NO_ONE, ""),
    ("/statement.csv", EVERYONE, NO_ONE, ""),
    ("/terms", EVERYONE, NO_ONE, ""),
    ("/new-tenant", "a", "a", "tenant=new"),
    ("/plan", "a", "a", "plan=pro"),
    ("/edit-terms", "a", "a", "billingDay=3"),
    ("/edit-key?key=app", "a", "a", "allow.method=read"),
    ("/grant", "as", "as", "limit=tenant&amount=300&until=1h"),
    ("/cap?key=app", "ao", "ao", "limit=key&amount=5"),
    ("/lift?key=app", NO_ONE, "as", "kind=grants&limit=key"),
    ("/lift?key=app", NO_ONE, "ao", "kind=ownCaps&limit=key"),
    ("/lift?key=app", NO_ONE, "a", "kind=caps&limit=key"),
    ("/payment", "a", "a", "amount=5&id=p1"),
    ("/refund", "a", "a", "amount=1&id=r1"),
    ("/reset", "a", "a", ""),
    ("/block", "as", "as", "address=192.0.2.1&until=1h"),
    ("/lift-block", NO_ONE, "as", "address=192.0.2.1"),
    ("/block-tenant", "as", "as", "until=1h"),
    ("/unblock-tenant", NO_ONE, "as", ""),
    ("/portal-link", "a", "a", "role=owner&for=1h"),
    ("/end-links", "a", "a", ""),
    ("/new-key", "ao", "ao", "id=ROLE&like=app"),
    ("/rotate-key?key=app", "ao", "ao", ""),
    ("/revoke-key?key=spare", "ao", "ao", ""),
    ("/delete", "a", "a", "name=acme"),
];

/// These need no session, or only begin and end one. The other tests are about them.
const OPEN: [&str; 7] = [
    "/style.css",
    "/script.js",
    "/icon.svg",
    "/sign-in",
    "/sign-out",
    "/enter",
    "/openapi.json",
];

fn route_of(line: &str) -> &str {
    line.split('?').next().unwrap()
}

/// The paths that the server's sources give to `route`.
fn routes_in(folder: &Path) -> BTreeSet<String> {
    let mut routes = BTreeSet::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            routes.extend(routes_in(&path));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let source = std::fs::read_to_string(&path).unwrap();
            for other_way in [
                ".nest(",
                ".nest_service(",
                ".route_service(",
                ".fallback_service(",
            ] {
                assert!(
                    !source.contains(other_way),
                    "{path:?} has routes that this test cannot find"
                );
            }
            for call in source.split(".route(").skip(1) {
                let literal = call
                    .trim_start()
                    .strip_prefix('"')
                    .expect("a route's path is written out");
                routes.insert(literal.split('"').next().unwrap().into());
            }
        }
    }
    routes
}

/// All records, blocks and payments, and the size of the log of changes.
fn state(shop: &Shop) -> Vec<String> {
    let script = "local all = {} for _, name in ipairs(redis.call('KEYS', '*')) do \
        if name:find('^tg1:test:key:') or name:find('^tg1:test:tenant:') or name:find(':blocks:') then all[#all + 1] = name .. redis.call('GET', name) \
        elseif name:find('/e$') or name:find(':changes:{3560}$') then all[#all + 1] = name .. redis.call('HLEN', name) end end \
        table.sort(all) return all";
    redis::cmd("EVAL")
        .arg((script, 0))
        .query(&mut shop.redis.connect())
        .unwrap()
}

fn post(browser: &Browser, stamp: &str, path: &str, fields: &str) -> Response {
    let kind = "application/x-www-form-urlencoded";
    browser.send(
        request("POST", path)
            .header("content-type", kind)
            .body(format!("{fields}&_form={stamp}")),
    )
}

fn with_query(path: &str, query: &str) -> String {
    format!(
        "{path}{}{query}",
        if path.contains('?') { '&' } else { '?' }
    )
}

#[test]
fn each_call_of_the_api_takes_just_its_roles_and_refuses_the_others_before_their_input() {
    let shop = Shop::open("");
    let document = shop
        .call(Admin::VIEWER_TOKEN, "GET /openapi.json", NONE)
        .json();
    let described = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, methods)| {
            let methods = methods.as_object().unwrap().keys();
            methods.map(move |method| format!("{} {path}", method.to_uppercase()))
        });
    let listed = CALLS.iter().map(|(line, ..)| route_of(line).to_string());
    assert_eq!(BTreeSet::from_iter(described), BTreeSet::from_iter(listed));

    let filled = |line: &str| {
        let id = if line.contains("/refunds/") {
            "back"
        } else {
            "app"
        };
        line.replace("{tenant}", "acme")
            .replace("{id}", id)
            .replace("{month}", &in_hours(0)[..7])
    };
    let (console, owner) = (shop.console(Admin::TOKEN), shop.customer("acme", "owner"));
    let cookies = format!("{}; {}", console.cookie, owner.cookie);
    for (line, ..) in CALLS {
        let line = filled(line);
        let (method, path) = line.split_once(' ').unwrap();
        let call = request(method, path).header("cookie", &cookies);
        assert_eq!(
            Client::new(shop.admin.port).send(&call).status,
            401,
            "{line}"
        );
        assert_eq!(
            Client::new(shop.portal)
                .send(&call.key(Admin::TOKEN))
                .status,
            404,
            "{line}"
        );
    }
    for (role, token) in TOKENS {
        for (line, body, roles) in CALLS {
            let (line, before) = (filled(line), state(&shop));
            let body =
                serde_json::from_str(&body.replace("SOON", &in_hours(1))).unwrap_or_default();
            let response = shop.call(token, &line, body);
            if roles.contains(role) {
                // No feed has run, but it has been looked for.
                let status = if line.ends_with("feed") {
                    404..405
                } else {
                    200..300
                };
                assert!(
                    status.contains(&response.status),
                    "{role} {line}: {response:?}"
                );
            } else {
                let garbled = shop.call(token, &with_query(&line, "odd=1"), json!("no object"));
                assert_eq!([response.status, garbled.status], [403; 2], "{role} {line}");
            }
            let changes = roles.contains(role) && !line.starts_with("GET");
            assert_eq!(state(&shop) != before, changes, "{role} {line}");
        }
    }
}

#[test]
fn each_page_takes_just_its_roles() {
    let listed = PAGES.iter().map(|(path, ..)| route_of(path)).chain(OPEN);
    assert_eq!(
        routes_in(&root().join("src/server")),
        BTreeSet::from_iter(listed.map(String::from))
    );

    let shop = Shop::open("--portal-keys 9");
    shop.admin
        .ok("POST /v1/tenants/acme/keys", json!({"id": "spare"}));
    let mut browsers = vec![
        ('t', shop.customer("acme", "viewer")),
        ('o', shop.customer("acme", "owner")),
    ];
    browsers.extend(TOKENS.map(|(role, token)| (role, shop.console(token))));
    for (path, getters, senders, _) in PAGES {
        // A method that is not listed would go untested.
        let methods = browsers[4].1.send(request("OPTIONS", path));
        let methods = methods.header("allow").unwrap();
        assert_eq!(
            [methods.contains("GET"), methods.contains("POST")],
            [getters, senders].map(|it| !it.is_empty()),
            "{path}"
        );
        assert!(
            methods
                .split(',')
                .all(|method| ["GET", "HEAD", "POST"].contains(&method.trim()))
        );
        for method in ["GET", "POST"] {
            // A token is no session, and nor is the other site's cookie.
            let call = |cookie: &str| {
                request(method, with_query(path, "tenant=acme"))
                    .key(Admin::TOKEN)
                    .header("cookie", cookie)
            };
            let in_console = Client::new(shop.admin.port)
                .send(&call(&browsers[1].1.cookie.replace("portal", "console")).from(2));
            assert!(
                in_console.status == 429
                    || in_console
                        .header("location")
                        .unwrap()
                        .starts_with("sign-in"),
                "{path}"
            );
            let in_portal = Client::new(shop.portal)
                .send(&call(&browsers[4].1.cookie.replace("console", "portal")));
            assert!([401, 404].contains(&in_portal.status), "{path}");
        }
    }
    for (role, browser) in &browsers {
        let stamp = browser.stamp();
        for (path, getters, senders, fields) in PAGES {
            let (path, before) = (with_query(path, "tenant=acme"), state(&shop));
            let got = browser.get(&path);
            let is_refused = |response: &Response| [403, 404, 405].contains(&response.status);
            let is_shown = match route_of(&path) {
                // There is no such call, but it has been looked for.
                "/call" => [200, 404].contains(&got.status),
                "/tenants" => got.header("location") == Some("tenant?tenant=acme"),
                _ => got.status == 200,
            };
            assert!(
                if getters.contains(*role) {
                    is_shown
                } else {
                    is_refused(&got)
                },
                "{role} GET {path}: {got:?}"
            );
            assert_eq!(state(&shop), before, "{role} GET {path}");
            if !senders.is_empty() {
                let sent = post(
                    browser,
                    &stamp,
                    &path,
                    &fields.replace("ROLE", &role.to_string()),
                );
                let may = senders.contains(*role);
                assert!(
                    if may {
                        sent.status < 400
                    } else {
                        is_refused(&sent)
                    },
                    "{role} POST {path}: {sent:?}"
                );
                assert_eq!(state(&shop) != before, may, "{role} POST {path}");
            }
        }
    }
}

#[test]
fn no_page_of_the_portal_shows_or_changes_what_is_another_tenant_s() {
    let shop = Shop::open("--portal-keys 9");
    for (line, body) in [
        (
            "POST /v1/tenants/globex/keys",
            json!({"id": "app", "attributes": {"team": "confidential"}}),
        ),
        (
            "POST /v1/tenants/globex/keys",
            json!({"id": "theirs", "allow": {"path": ["/confidential"]}}),
        ),
        (
            "POST /v1/tenants/globex/keys",
            json!({"id": "confidential"}),
        ),
        ("PUT /v1/tenants/globex", json!({"ownCaps": {"tenant": 3}})),
        (
            "PUT /v1/tenants/globex/credits/confidential",
            json!({"amount": 5}),
        ),
    ] {
        shop.admin.ok(line, body);
    }
    shop.redis.run(&format!(
        "HSET tg1:test:{{globex}}:key:confidential/h {} 7",
        now() / 3_600_000
    ));
    let of_globex = || Vec::from_iter(state(&shop).into_iter().filter(|it| it.contains("globex")));
    let before = of_globex();
    // Each has a server of its own, which keeps it within the portal's bounds.
    for (query, extra_fields, is_found) in [
        ("tenant=globex&key=theirs", "", false),
        ("tenant=&tenant=globex&key=theirs", "like=theirs&", true),
        (
            "tenant=acme&tenant=globex&q=conf",
            "tenant=globex&key=theirs&",
            true,
        ),
    ] {
        let (admin, port) = Admin::with_portal(&shop.tollgate, "--portal-keys 9");
        let owner = Browser::enter(port, &admin.link("acme", "owner"));
        let stamp = owner.stamp();
        for (path, getters, senders, fields) in PAGES {
            let path = with_query(
                &format!("{}?{query}", route_of(path)),
                path.split_once('?').unwrap_or_default().1,
            );
            let got = getters.contains('o').then(|| owner.get(&path));
            let sent = senders
                .contains('o')
                .then(|| post(&owner, &stamp, &path, &format!("{extra_fields}{fields}")));
            for response in got.into_iter().chain(sent) {
                assert!(
                    !response.text().contains("confidential") && response.status != 429,
                    "{path}: {response:?}"
                );
                assert!(is_found || response.status == 404, "{path}: {response:?}");
            }
        }
    }
    assert_eq!(of_globex(), before);
    assert!(
        !shop
            .admin
            .ok("GET /v1/tenants/acme/keys", NONE)
            .to_string()
            .contains("confidential")
    );
}
