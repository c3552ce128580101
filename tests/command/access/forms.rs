//! Forms that are forged, or are sent twice.

use super::*;

const PAYMENT: [(&str, &str); 2] = [("amount", "5"), ("id", "pay_1")];

#[test]
fn a_forged_form_does_nothing() {
    let shop = Shop::open("");
    let (browser, other) = (shop.console(Admin::TOKEN), shop.console(Admin::TOKEN));
    let pay = |stamp: &str| {
        form(
            "/payment?tenant=acme",
            &[PAYMENT[0], PAYMENT[1], ("_form", stamp)],
        )
    };
    for request in [
        form("/payment?tenant=acme", &PAYMENT),
        pay(&other.stamp()),
        pay(&browser.stamp()).header("sec-fetch-site", "cross-site"),
        pay(&browser.stamp()).header("sec-fetch-site", "same-site"),
        form("/sign-out", &[]),
        form("/sign-in", &[("token", Admin::TOKEN)]).header("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(browser.send(request).status, 403);
    }
    assert_eq!(shop.changes().len(), 1);
    assert_eq!(
        browser
            .send(pay(&browser.stamp()).header("sec-fetch-site", "same-origin"))
            .status,
        303
    );
}

#[test]
fn a_form_that_is_sent_many_times_to_two_instances_acts_once() {
    let shop = Shop::on(crate::command::races::cluster_of_one(), "");
    let (other, browser) = (Admin::start(&shop.tollgate, ""), shop.console(Admin::TOKEN));
    let statuses = |path: &str, fields: &[(&str, &str)]| {
        let request = form(path, &[fields, &[("_form", &browser.stamp())]].concat())
            .header("cookie", &browser.cookie);
        let mut statuses = Vec::from_iter(
            race(&[shop.admin.port, other.port], 4, |_| request.clone())
                .iter()
                .map(|it| it.status),
        );
        statuses.sort();
        statuses
    };
    assert_eq!(
        statuses("/rotate-key?tenant=acme&key=app", &[]),
        [200, 409, 409, 409]
    );
    assert_eq!(
        statuses("/cap?tenant=acme", &[("limit", "tenant"), ("amount", "5")]),
        [303; 4]
    );
    // One that was refused has done nothing, so it is refused again for its own reason.
    assert_eq!(
        statuses(
            "/cap?tenant=acme",
            &[("limit", "tenant"), ("amount", "few")]
        ),
        [400; 4]
    );
    let owner = shop.customer("acme", "owner");
    assert_eq!(owner.post("/revoke-key?key=app", &[]).status, 303);
    let actions = Vec::from_iter(shop.changes().iter().map(|it| it["action"].clone()));
    assert_eq!(
        actions,
        [
            "key.revoke",
            "link.create",
            "tenant.put",
            "key.rotate",
            "key.create"
        ]
    );
}

#[test]
fn a_leaked_key_can_be_revoked_from_the_pages_of_a_full_redis() {
    let shop = Shop::open("");
    shop.redis.run("CONFIG SET maxmemory 1");
    let owner = shop.customer("acme", "owner");
    assert_eq!(owner.post("/revoke-key?key=app", &[]).status, 303);
    assert_eq!(shop.changes()[0]["action"], "key.revoke");
}
