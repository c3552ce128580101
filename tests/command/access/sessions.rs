//! The console's sessions.

use super::*;

fn is_signed_in(browser: &Browser) -> bool {
    browser.get("/").status != 303
}

#[test]
fn a_session_holds_on_every_instance_until_it_is_signed_out_or_its_token_changes() {
    let mut shop = Shop::open("");
    shop.tollgate
        .environment
        .push(("TOLLGATE_VIEWER_TOKEN", "another-viewer-token".into()));
    let other = Admin::start(&shop.tollgate, "");
    let there = |browser: &Browser| Browser {
        port: other.port,
        ..browser.clone()
    };
    let [admin, second, viewer] =
        [Admin::TOKEN, Admin::TOKEN, Admin::VIEWER_TOKEN].map(|it| shop.console(it));
    assert!(
        is_signed_in(&there(&admin)) && is_signed_in(&viewer) && !is_signed_in(&there(&viewer))
    );

    let signed_out = there(&admin).post("/sign-out", &[]);
    assert!(
        signed_out
            .header("set-cookie")
            .unwrap()
            .contains("=; Max-Age=0")
    );
    eventually("the other instance has heard", || !is_signed_in(&admin));
    assert!(!is_signed_in(&there(&admin)) && is_signed_in(&second));

    // Another session's words under this one's signature.
    let (words, signature) = (
        second.cookie.split_once('.').unwrap().0,
        viewer.cookie.split_once('.').unwrap().1,
    );
    let cookie = format!("{words}.{signature}");
    assert!(!is_signed_in(&Browser {
        cookie,
        ..second.clone()
    }));

    // The console can still say that Redis has failed, but changes nothing.
    shop.redis.process.kill();
    assert!(is_signed_in(&second) && !is_signed_in(&admin));
    assert_eq!(second.post("/sign-out", &[]).status, 503);
}

#[test]
fn the_cookie_is_safe_and_every_address_is_relative() {
    let shop = Shop::open("");
    let send = |request: Request| Client::new(shop.admin.port).send(&request);
    let sign_in = |next: &str| form("/sign-in", &[("token", Admin::TOKEN), ("next", next)]);
    for (origin, is_secure) in [
        ("https://a.test", true),
        ("null", true),
        ("http://a.test", false),
    ] {
        let response = send(sign_in("").header("origin", origin));
        let (value, attributes) = response
            .header("set-cookie")
            .unwrap()
            .split_once(';')
            .unwrap();
        let secure = if is_secure { "; Secure" } else { "" };
        assert_eq!(
            attributes,
            format!(" Max-Age=43200; HttpOnly; SameSite=Lax{secure}")
        );
        assert!(!value.contains(Admin::TOKEN));
    }
    let asked = send(get("/tenants?q=a%20b"));
    assert_eq!(
        asked.header("location"),
        Some("sign-in?next=tenants%3Fq%3Da%2520b")
    );
    assert!(
        send(get("/sign-in?next=tenant%3Fa%3D%22"))
            .text()
            .contains(r#"value="tenant?a=&quot;""#)
    );
    for (next, location) in [
        ("tenant?tenant=a/b", "./tenant?tenant=a/b"),
        ("//a.test", "./"),
        ("https://a.test", "./"),
        ("..", "./"),
        ("\\a.test", "./"),
        ("a?\r\nb: c", "./"),
    ] {
        assert_eq!(send(sign_in(next)).header("location"), Some(location));
    }

    let wrong = send(form("/sign-in", &[("token", "mistyped-token")]));
    assert!(
        wrong.status == 403
            && wrong.header("set-cookie").is_none()
            && !wrong.text().contains("mistyped")
    );
    let unknown = send(get("/nowhere").header("accept", "text/html"));
    for response in [
        wrong,
        unknown,
        Client::new(shop.portal).send(&get("/nowhere")),
    ] {
        let policy = response.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert!(
            policy.contains("frame-ancestors 'none'") && response.text().starts_with("<!DOCTYPE")
        );
        assert_eq!(response.header("cache-control"), Some("no-store"));
    }
}
