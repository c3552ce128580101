//! Links, the sessions that they begin, and the portal's bounds.

use std::io::Read;
use std::net::TcpStream;

use super::*;

const LINKS: &str = "POST /v1/tenants/acme/portal-links";

fn is_inside(browser: &Browser) -> bool {
    browser.get("/sign-out").status != 401
}

#[test]
fn a_link_works_once_on_any_instance_and_a_look_ahead_does_not_use_it_up() {
    let shop = Shop::open("--portal-url https://example.test/usage");
    let (other, other_portal) = Admin::with_portal(&shop.tollgate, "");
    let made = shop
        .admin
        .send(LINKS, json!({"role": "owner", "for": "2h"}));
    let url = made.json()["url"].as_str().unwrap().to_string();
    let path = url.strip_prefix("https://example.test/usage").unwrap();
    let send = |request: Request| Client::new(shop.portal).send(&request);
    for (request, status) in [
        (request("HEAD", path), 200),
        (get(path).header("sec-purpose", "prefetch"), 403),
    ] {
        let looked = send(request);
        assert_eq!(
            (made.status, looked.status, looked.header("set-cookie")),
            (201, status, None)
        );
    }

    let mut answers = race(&[shop.portal, other_portal], 6, |_| entry(&url));
    answers.retain(|answer| answer.status != 401);
    assert_eq!(answers.len(), 1);
    assert!(
        answers[0]
            .header("set-cookie")
            .unwrap()
            .contains("; Max-Age=7200; HttpOnly; SameSite=Lax")
    );

    let cookie = answers[0].header("set-cookie").unwrap().split(';').next();
    let again = send(entry(&url).header("cookie", cookie.unwrap()));
    assert_eq!(
        [answers[0].header("location"), again.header("location")],
        [Some("./"); 2]
    );

    // Only the address that is https has a secure cookie.
    for (admin, port, is_secure) in [
        (&shop.admin, shop.portal, true),
        (&other, other_portal, false),
    ] {
        let entered = Client::new(port).send(&entry(&admin.link("acme", "viewer")));
        assert_eq!(
            entered.header("set-cookie").unwrap().ends_with("; Secure"),
            is_secure
        );
    }
    let signed = url.split_once("?link=").unwrap().1;
    let cookie = format!("tollgate_portal={signed}");
    assert!(!is_inside(&Browser {
        port: shop.portal,
        cookie
    }));

    let logs = [
        shop.admin.process.log(),
        other.process.log(),
        json!(shop.changes()).to_string(),
    ]
    .concat();
    assert!(logs.contains("portal-links") && logs.contains("link.create"));
    for secret in [
        signed.split_once('.').unwrap().1,
        Admin::TOKEN,
        Admin::PORTAL_SECRET,
    ] {
        assert!(!logs.contains(secret));
    }
}

#[test]
fn a_link_lasts_five_minutes_and_a_session_as_long_as_was_asked() {
    let shop = Shop::open("");
    let (url, browser) = (
        shop.admin.link("acme", "owner"),
        shop.customer("acme", "owner"),
    );
    let ends: Vec<(String, u64)> = shop
        .redis
        .ask("ZRANGE tg1:test:portal:acme 0 -1 WITHSCORES");
    let minutes = Vec::from_iter(ends.iter().map(|(_, end)| (end - now()).div_ceil(60_000)));
    assert_eq!(minutes, [5, 60]);
    for (member, _) in ends {
        shop.redis
            .run(&format!("ZADD tg1:test:portal:acme {} {member}", now() - 1));
    }
    assert!(!is_inside(&browser));
    assert_eq!(Client::new(shop.portal).send(&entry(&url)).status, 401);

    for (body, field) in [
        (json!({"role": "admin"}), "role"),
        (json!({"for": "25h"}), "for"),
        (json!({"for": "soon"}), "for"),
        (json!({"user": "a\nb"}), "user"),
    ] {
        assert_eq!(shop.admin.send(LINKS, body).json()["field"], field);
    }
    assert_eq!(
        shop.admin
            .send("POST /v1/tenants/nobody/portal-links", NONE)
            .status,
        404
    );
    assert_eq!(
        Admin::start(&shop.tollgate, "").send(LINKS, NONE).status,
        409
    );
}

#[test]
fn no_session_or_link_outlives_its_tenant_or_the_operator_s_wish() {
    let shop = Shop::open("");
    for line in [
        "DELETE /v1/tenants/acme/portal-links",
        "DELETE /v1/tenants/acme/keys/app",
        "DELETE /v1/tenants/acme",
    ] {
        let (url, browser) = (
            shop.admin.link("acme", "owner"),
            shop.customer("acme", "owner"),
        );
        assert!(is_inside(&browser));
        shop.admin.ok(line, NONE);
        shop.admin
            .send("POST /v1/tenants/acme/keys", json!({"id": "app"}));
        assert!(!is_inside(&browser), "{line}");
        assert_eq!(
            Client::new(shop.portal).send(&entry(&url)).status,
            401,
            "{line}"
        );
    }
    let [leaving, staying] = ["viewer"; 2].map(|role| shop.customer("acme", role));
    assert_eq!(leaving.post("/sign-out", &[]).status, 303);
    assert!(!is_inside(&leaving) && is_inside(&staying));
}

#[test]
fn each_session_and_each_tenant_has_its_bound_and_strangers_never_reach_redis() {
    let shop = Shop::open("");
    shop.admin.ok("PUT /v1/tenants/globex", NONE);
    // How many calls pass before the first is refused. Room comes back meanwhile, so it is not exact.
    let until_refused = |browser: &Browser| {
        let (mut client, call) = (
            Client::new(shop.portal),
            get("/sign-out").header("cookie", &browser.cookie),
        );
        (0..5000)
            .position(|_| client.send(&call).status == 429)
            .unwrap()
    };
    let session = || shop.customer("acme", "viewer");
    let (sessions, spare) = ([(); 6].map(|()| session()), session());
    // Its link took the first of the 120.
    assert!(until_refused(&sessions[0]) >= 119);
    assert_eq!(spare.get("/sign-out").status, 405);
    assert!(sessions[1..].iter().map(until_refused).min().unwrap() < 120);
    assert_eq!(
        shop.customer("globex", "viewer").get("/sign-out").status,
        405
    );

    let commands = || shop.redis.statistic("cmdstat_zscore:calls=");
    let (before, mut client) = (commands(), Client::new(shop.portal));
    for request in [
        get("/sign-out"),
        get("/sign-out").header("cookie", "tollgate_portal=a.b"),
        entry("?link=a.b"),
    ] {
        assert_eq!(client.send(&request).status, 401);
    }
    assert!(before >= 120, "a call with a session looks it up");
    assert_eq!(commands(), before);
}

#[test]
fn a_flood_on_the_portal_holds_up_neither_the_operator_nor_many_connections_to_redis() {
    let mut shop = Shop::open("");
    let tenants = Vec::from_iter((0..12).map(|number| format!("t{number}")));
    let browsers = tenants.iter().map(|tenant| {
        shop.admin.ok(&format!("PUT /v1/tenants/{tenant}"), NONE);
        shop.customer(tenant, "viewer")
    });
    let browsers = Vec::from_iter(browsers);
    let connections = || shop.redis.statistic("connected_clients:");
    let before = connections();
    let answers = race(&[shop.portal], 96, |number| {
        get("/sign-out").header("cookie", &browsers[number % 12].cookie)
    });
    assert!(answers.iter().all(|answer| answer.status == 405) && connections() <= before + 9);

    // More than both listeners have room for. Were the room shared, the backend's idle connection would be closed first.
    let (mut backend, call) = (
        Client::new(shop.admin.port),
        Admin::request("PUT /v1/tenants/acme", &NONE),
    );
    assert_eq!(backend.send(&call).status, 200);
    let mut silent =
        Vec::from_iter((0..800).map(|_| TcpStream::connect(("127.0.0.1", shop.portal)).unwrap()));
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    assert_eq!(backend.send(&call).status, 200);
    drop(silent);

    shop.redis.process.kill();
    let failed = browsers[0].get("/sign-out");
    assert!(
        failed.status == 503
            && !failed.text().contains("Redis")
            && !failed.text().contains("127.0.0.1")
    );
}
