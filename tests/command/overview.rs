//! The operator's pages over all tenants, and the scan behind the first of them.

use std::io::Write;

use crate::support::*;

/// A `serve` with someone signed in. It has the rights of the shipped ACL's operator.
struct Console {
    redis: Redis,
    admin: Admin,
    browser: Browser,
    _tollgate: Tollgate,
}

impl Console {
    fn start(policy: &Value, flags: &str) -> Self {
        let redis = Redis::start();
        redis.add_shipped_users();
        let url = redis
            .url()
            .replace("//", "//tollgate-operator:OPERATOR_PASSWORD@");
        let tollgate = Tollgate::with_policy(policy).on(url);
        let admin = Admin::start(&tollgate, flags);
        Self {
            browser: Browser::sign_in(admin.port, Admin::TOKEN),
            redis,
            admin,
            _tollgate: tollgate,
        }
    }

    /// A fixed window's counter, named without `tg1:test:`.
    fn count(&self, name: &str, used: u64) {
        let script = "redis.call('SET', KEYS[1], struct.pack('<BI6I6I6', 1, ARGV[1], ARGV[2], 0))";
        let call = (script, 1, format!("tg1:test:{name}"), now(), used);
        redis::cmd("EVAL")
            .arg(call)
            .exec(&mut self.redis.connect())
            .unwrap();
    }

    fn words(&self, path: &str) -> String {
        words(&self.browser.page(path))
    }

    /// The overview, once it has the result of a scan.
    fn overview(&self) -> String {
        let mut page = String::new();
        eventually("a scan has ended", || {
            page = self.words("/");
            page.contains("Scanned on")
        });
        page
    }

    /// The tenants on one page of their list, and the address of the next.
    fn tenants(&self, path: &str) -> (Vec<String>, Option<String>) {
        let page = self.browser.page(path);
        let rows = page.split(r#"<td data-label="Tenant">"#).skip(1);
        let names = rows.map(|row| words(row.split("</a>").next().unwrap()));
        let next = page.split_once(r#"" rel="next""#);
        let next = next.and_then(|(before, _)| before.rsplit('"').next());
        (
            names.collect(),
            next.map(|next| format!("/{}", next.replace("&amp;", "&"))),
        )
    }
}

/// What a reader sees, on one line.
fn words(html: &str) -> String {
    let texts = html
        .split('<')
        .map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    Vec::from_iter(texts.flat_map(str::split_whitespace)).join(" ")
}

#[track_caller]
fn assert_says(page: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(page.contains(phrase), "no `{phrase}` in: {page}");
    }
}

#[test]
fn the_overview_holds_each_caller_to_its_own_limit() {
    let console = Console::start(
        &with_directory(json!([
            {"name": "key", "limit": 100},
            {"name": "tenant", "per": ["tenant"], "limit": 100, "plans": {"pro": 1000, "free": "unlimited"}},
            {"name": "trial", "per": ["tenant"], "limit": 10, "mode": "shadow"},
            {"name": "credit", "per": ["tenant"], "algorithm": "balance", "limit": 0, "window": "month", "plans": {"pro": 50}},
        ])),
        "",
    );
    for (line, body) in [
        ("PUT /v1/tenants/acme", json!({"plan": "pro"})),
        ("POST /v1/tenants/acme/keys", json!({"id": "capped"})),
        (
            "PATCH /v1/tenants/acme/keys/capped",
            json!({"caps": {"key": 10}}),
        ),
        ("PUT /v1/tenants/globex", json!({})),
        (
            "PUT /v1/tenants/globex/credits/first",
            json!({"amount": 100}),
        ),
        ("PUT /v1/tenants/hooli", json!({"plan": "free"})),
        (
            "PUT /v1/tenants/hooli/credits/first",
            json!({"amount": 100}),
        ),
        ("PUT /v1/tenants/initech", json!({})),
        (
            "PUT /v1/tenants/initech/credits/gift",
            json!({"amount": 9, "until": "2999-01-01"}),
        ),
    ] {
        console.admin.ok(line, body);
    }
    for (name, used) in [
        ("{acme}:key:capped", 10),
        ("{acme}:key:calm", 79),
        ("{acme}:tenant", 95),
        ("{globex}:tenant", 95),
        ("{globex}:key:app", 80),
        ("{globex}:trial", 12),
        ("{hooli}:tenant", 5000),
    ] {
        console.count(name, used);
    }
    let redis = &console.redis;
    redis.run("HSET tg1:test:{globex}:credit/c used 85");
    redis.run("HSET tg1:test:{hooli}:credit/c used 79");
    // Half of acme's allowance is left, and initech's gift has expired since its last call.
    for (tenant, field, value) in [
        ("acme", "included", format!("25 {}", now() + 3_600_000)),
        ("initech", "expiring", "1000 9 0123456789ab;".into()),
    ] {
        let call = (format!("tg1:test:{{{tenant}}}:credit/c"), field, value);
        redis::cmd("HSET")
            .arg(call)
            .exec(&mut redis.connect())
            .unwrap();
    }
    (1..=9).for_each(|figure| crate::command::serve::add_notice(redis, figure));

    let page = console.overview();
    assert_says(
        &page,
        &[
            "Tenants 4 Limits reached 1 Nearly reached 3 Short of credit 2",
            "Share acme / capped key 10 of 10 100% Near a limit",
            "Share globex trial Shadow 12 of 10 120% globex tenant 95 of 100 95% globex / app key 80 of 100 80% Short",
            "Left initech Out of credit credit 0 globex credit 15 Latest notices",
            "When acme tenant reached 9%",
            "Redis Healthy",
            "Webhook for notices Not set up",
            "Usage feed Not set up",
        ],
    );
    assert!(page.contains("reached 2%") && !page.contains("reached 1%"));
}

#[test]
fn a_tenant_that_is_gone_or_pays_by_invoice_is_not_short_of_credit() {
    let by_invoice = json!([{"attributes": {"plan": ["invoice"]}}]);
    let credit =
        json!({"name": "credit", "per": ["tenant"], "algorithm": "balance", "except": by_invoice});
    let console = Console::start(&with_directory(json!([credit])), "");
    for tenant in ["arrears", "gone", "short"] {
        let path = format!("PUT /v1/tenants/{tenant}");
        console.admin.ok(&path, json!({}));
        console
            .admin
            .ok(&format!("{path}/credits/first"), json!({"amount": 9}));
        console
            .redis
            .run(&format!("HSET tg1:test:{{{tenant}}}:credit/c used 9"));
    }
    console
        .admin
        .ok("PUT /v1/tenants/arrears", json!({"plan": "invoice"}));
    console.admin.ok("DELETE /v1/tenants/gone", Value::Null);
    assert_says(
        &console.overview(),
        &[
            "Short of credit 1",
            "Left short Out of credit credit 0 Latest",
        ],
    );
}

#[test]
fn only_a_look_at_the_overview_scans_and_its_result_is_bounded() {
    let console = Console::start(
        &with_directory(json!([{"per": ["tenant"], "limit": 100}])),
        "",
    );
    (71..=104).for_each(|used| console.count(&format!("{{t{used}}}:l0"), used.min(99)));
    for path in ["/tenants", "/blocks", "/policy", "/changes"] {
        console.browser.page(path);
    }
    assert_eq!(console.redis.statistic("cmdstat_scan:calls="), 0);

    let page = console.overview();
    assert_says(
        &page,
        &["Nearly reached 25", "t85 l0 85 of 100 85% And 5 more."],
    );
    assert!(console.redis.statistic("cmdstat_scan:calls=") > 0);
    console.redis.run("FLUSHALL");
    eventually("a later look scans again", || {
        console.overview().contains("No one is near a limit")
    });
}

#[test]
fn the_overview_says_what_ails_redis_and_the_webhook() {
    let receiver = Upstream::answering(|_, stream| {
        write!(stream, "HTTP/1.1 500 Oops\r\ncontent-length: 0\r\n\r\n")
    });
    let flag = format!("--webhook http://127.0.0.1:{}/s3cret", receiver.port);
    let mut console = Console::start(
        &with_directory(json!([{"name": "tenant", "per": ["tenant"], "limit": 5}])),
        &flag,
    );
    assert_says(&console.overview(), &["Webhook for notices Healthy"]);

    crate::command::serve::add_notice(&console.redis, 80);
    eventually("the failure shows", || {
        console
            .words("/")
            .contains("Webhook for notices Failing It answered 500")
    });
    console.redis.run("CONFIG SET maxmemory 1gb");
    console
        .redis
        .run("CONFIG SET maxmemory-policy volatile-lru");
    let page = console.words("/");
    assert!(
        page.contains("Redis May evict") && !page.contains("s3cret"),
        "{page}"
    );

    console.redis.run("CONFIG SET maxmemory 1");
    assert_says(&console.words("/"), &["Redis Nearly full"]);

    console.redis.run("CONFIG SET maxmemory 0");
    console.redis.stop_from_saving();
    assert_says(&console.words("/"), &["Redis Cannot save", "Near a limit"]);

    console.redis.process.kill();
    let response = console.browser.get("/");
    assert_eq!(response.status, 503);
    assert_says(&words(&response.text()), &["Redis Failing"]);
}

#[test]
fn tenants_are_paged_and_found_by_their_beginning_in_either_directory() {
    let mut names = Vec::from_iter((0..60).map(|number| format!("shop-{number:02}")));
    names.extend(["Globex", "acme", "acme-eu", "zeta"].map(String::from));
    names.sort();
    let mut policy = with_directory(json!([{"limit": 5}]));
    let in_redis = Console::start(&policy, "");
    for name in &names {
        in_redis.redis.run(&format!("SADD tg1:test:tenants {name}"));
        in_redis
            .redis
            .run(&format!(r#"SET tg1:test:tenant:{name} {{"v":1}}"#));
    }
    let records = serde_json::Map::from_iter(names.iter().map(|name| (name.clone(), json!({}))));
    policy["directory"] = json!({"static": {"keys": [], "tenants": records}});

    for console in [&in_redis, &Console::start(&policy, "")] {
        let all_pages = |first: &str| {
            let (mut found, mut next) = console.tenants(first);
            while let Some(path) = next {
                let page;
                (page, next) = console.tenants(&path);
                found.extend(page);
            }
            found
        };
        assert_eq!(console.tenants("/tenants").0.len(), 50);
        assert_eq!(all_pages("/tenants"), names);
        assert_eq!(all_pages("/tenants?q=SHOP"), names[3..63]);
        assert_eq!(all_pages("/tenants?q=+acme+"), ["acme", "acme-eu"]);
        assert_eq!(all_pages("/tenants?q=glo"), ["Globex"]);
        assert_says(&console.words("/tenants?q=cme"), &["No tenant was found"]);
        let only = console.browser.get("/tenants?q=zeta");
        assert_eq!(only.header("location"), Some("tenant?tenant=zeta"));
        assert_eq!(console.browser.get("/tenants?after=zz").status, 400);
        let pasted = console.browser.get("/tenants?q=tgsk_0123");
        assert!(pasted.status == 400 && !pasted.text().contains("tgsk_"));
    }

    in_redis.redis.run("SET tg1:test:tenant:acme {}");
    in_redis
        .admin
        .ok("POST /v1/blocks", json!({"tenant": "acme-eu"}));
    assert_says(
        &in_redis.words("/tenants?q=a"),
        &["acme Its record is not valid", "acme-eu Blocked"],
    );
}

#[test]
fn blocks_are_added_found_and_lifted() {
    let console = Console::start(&with_directory(json!([{"limit": 5}])), "");
    let addresses = Vec::from_iter((0..55).map(|host| format!("192.0.2.{host}")));
    let listed = format!("{}\r\n203.0.113.0/24", addresses.join(", "));
    let refused = console
        .browser
        .post("/block", &[("address", &format!("{listed} nowhere"))]);
    assert_eq!(refused.status, 400);
    assert_says(
        &words(&refused.text()),
        &[
            "Check Addresses",
            "192.0.2.54 203.0.113.0/24",
            "nowhere : expected an address",
        ],
    );
    assert_says(&console.words("/blocks"), &["No one is blocked"]);

    assert_eq!(
        console
            .browser
            .post("/block", &[("address", &listed), ("until", "2h")])
            .status,
        303
    );
    assert_eq!(console.words("/blocks").matches(" Lift").count(), 50);
    assert_says(
        &console.words("/blocks?q=203.0.113.9"),
        &["Actions 203.0.113.0/24 Addresses"],
    );
    let shorter = console
        .browser
        .post("/block", &[("address", "192.0.2.1"), ("until", "1h")]);
    assert_says(&words(&shorter.text()), &["has a longer block already"]);

    assert_eq!(
        console
            .browser
            .post("/lift-block", &[("address", "203.0.113.0/24")])
            .status,
        303
    );
    assert_says(
        &console.words("/blocks?q=203.0.113.9"),
        &["No block was found"],
    );
    assert_says(
        &console.words("/changes"),
        &["When Lifted a block", "admin through the console"],
    );
}

#[test]
fn a_policy_with_only_a_limit_has_every_page_and_shows_no_secret() {
    let mut policy =
        limits(json!([{"limit": 5, "match": [{"methods": ["read"], "paths": ["/a/**"]}]}]));
    policy["store"] = json!({"redis": {}});
    policy["exempt"] = json!([{"headers": {"x-internal": ["s3cret"]}}, {"attributes": {"key": [sha256("s3cret")]}}]);
    let console = Console::start(&policy, "");
    assert_says(
        &console.overview(),
        &[
            "No one is at a limit",
            "journal: 7d",
            "No limit makes notices",
        ],
    );
    assert_says(
        &console.words("/tenants?q=acme"),
        &["The policy has no directory"],
    );
    assert_says(
        &console.words("/blocks"),
        &["Blocks need a directory in Redis"],
    );
    assert_says(&console.words("/changes"), &["No changes"]);
    let page = console.words("/policy");
    assert_says(
        &page,
        &[
            "l0 Fixed window key 5 per month read /a/**",
            "x-internal: (hidden)",
        ],
    );
    assert!(
        !page.contains("s3cret") && !page.contains(&sha256("s3cret")[..8]),
        "{page}"
    );
}

#[test]
fn every_page_reads_all_shards_of_a_cluster() {
    let (cluster, tenants) = (Cluster::start(), Cluster::tenants(1));
    let mut policy = with_directory(json!([
        {"name": "key", "limit": 5, "history": "9d"},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance"},
    ]));
    policy["journal"] = "7d".into();
    let tollgate = Tollgate::with_policy(&policy).on(cluster.nodes[0].url());
    let admin = Admin::start(&tollgate, "");
    for tenant in &tenants {
        admin.ok(
            &format!("POST /v1/tenants/{tenant}/keys"),
            json!({"id": "app"}),
        );
        admin.ok(
            &format!("PUT /v1/tenants/{tenant}/credits/first"),
            json!({"amount": 10}),
        );
        cluster.nodes[Cluster::shard_of(tenant)]
            .run(&format!("HSET tg1:test:{{{tenant}}}:credit/c used 9"));
    }
    let browser = Browser::sign_in(admin.port, Admin::TOKEN);
    eventually("a scan has found all three", || {
        words(&browser.page("/")).contains("Short of credit 3")
    });
    assert_says(&words(&browser.page("/")), &["Tenants 3", "on 3 primaries"]);
    assert_says(&words(&browser.page("/tenants")), &["3 in all"]);
    for page in [
        "blocks",
        "changes",
        "tenant",
        "key",
        "usage",
        "calls",
        "credit",
        "statement",
        "terms",
    ] {
        browser.page(&format!("/{page}?tenant={}&key=app", tenants[0]));
    }
}
