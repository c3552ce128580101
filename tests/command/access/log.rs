//! The log of who changed what.

use tollgate_core::policy::Policy;
use tollgate_operations::change_log::{self, Deed};
use tollgate_operations::editor::Editor;
use tollgate_operations::page::PageRequest;
use tollgate_operations::redis_link::RedisOptions;
use tollgate_operations::rights::{Actor, Role, Via};

use super::*;

fn actions(entries: &[Value]) -> Vec<&str> {
    entries
        .iter()
        .rev()
        .map(|it| it["action"].as_str().unwrap())
        .collect()
}

#[test]
fn every_way_in_is_logged_with_its_person() {
    let mut shop = Shop::open("--user-header X-User");
    let call = Admin::request_with(
        Admin::SUPPORT_TOKEN,
        "POST /v1/blocks",
        &json!({"address": "192.0.2.1", "until": in_hours(1)}),
    );
    Client::new(shop.admin.port).send(&call.header("x-user", "forged").header("x-user", "user-1"));
    let console = shop.console(Admin::TOKEN);
    let rotation = |browser: &Browser| {
        form(
            "/rotate-key?tenant=acme&key=app",
            &[("_form", &browser.stamp())],
        )
        .header("x-user", "user-2")
    };
    console.send(rotation(&console));
    let link = shop.admin.ok(
        "POST /v1/tenants/acme/portal-links",
        json!({"role": "owner", "user": "user-3"}),
    );
    let owner = Browser::enter(shop.portal, link["url"].as_str().unwrap());
    owner.send(rotation(&owner));
    shop.tollgate.environment.push(("USER", "root".into()));
    shop.tollgate.run("tenants put acme --plan pro").ok();

    let who = |it: &Value| {
        ["via", "role", "user", "action"]
            .map(|field| it[field].as_str().unwrap_or("-"))
            .join(" ")
    };
    assert_eq!(
        Vec::from_iter(shop.changes().iter().map(who)),
        [
            "command admin root tenant.put",
            "portal owner user-3 key.rotate",
            "api admin - link.create",
            "console admin user-2 key.rotate",
            "api support user-1 block.set",
            "api admin - key.create",
        ]
    );
    // The header names a person, and lets no one in.
    for (path, status) in [("/v1/changes", 401), ("/changes", 303)] {
        assert_eq!(
            Client::new(shop.admin.port)
                .send(&get(path).header("x-user", "user-2"))
                .status,
            status
        );
    }
}

#[test]
fn each_command_is_logged_without_a_secret_and_the_log_is_paged_restored_and_purged() {
    let shop = Shop::open("");
    let (tollgate, mut secrets) = (
        &shop.tollgate,
        vec!["brought-secret".to_string(), "imported-secret".into()],
    );
    secrets.push(tollgate.create_key("globex", "app"));
    secrets.push(
        tollgate
            .run("keys rotate --tenant globex --key app")
            .ok()
            .trim()
            .into(),
    );
    tollgate
        .pipe(&secrets[0], "keys put --tenant globex --key app")
        .ok();
    tollgate.pipe(&secrets[0], "keys revoke").ok();
    tollgate
        .pipe(
            "tenant,id,secret\nglobex,b,imported-secret",
            "keys import -",
        )
        .ok();
    for line in [
        "keys cap --tenant globex --key app key 5",
        "keys revoke --tenant globex --key app",
        "block --tenant globex",
        "unblock --tenant globex",
        "credit add --tenant globex --id p1 5",
        "credit add --tenant globex --id p1 5",
        "credit remove --tenant globex --id r1 1",
        "reset --tenant globex --attr team=imported-secret",
        "keys delete --tenant globex --key b",
    ] {
        tollgate.run(line).ok();
    }
    assert!(
        !tollgate
            .run("keys revoke --tenant globex --key brought-secret")
            .succeeded
    );
    let all = shop.changes();
    assert_eq!(
        actions(&all).join(" "),
        "key.create key.create key.rotate key.put secret.revoke keys.import key.change key.revoke \
         block.set block.lift credit.add credit.refund counters.reset key.delete"
    );
    assert_eq!(all[7]["details"], json!({"caps": {"key": 5}}));
    assert!(
        secrets
            .iter()
            .all(|secret| !json!(all).to_string().contains(secret))
    );

    let (mut of_globex, mut after) = (Vec::new(), Some(String::new()));
    while let Some(place) = after {
        let page = shop.admin.ok(
            &format!("GET /v1/changes?tenant=globex&size=5&after={place}"),
            NONE,
        );
        of_globex.extend(page["items"].as_array().unwrap().clone());
        after = page["next"].as_str().map(String::from);
    }
    assert!(
        of_globex
            .iter()
            .eq(all.iter().filter(|it| it["tenant"] == "globex"))
    );

    tollgate.run("backup saved.jsonl").ok();
    shop.redis.run("FLUSHALL");
    tollgate.run("tenants put initech").ok();
    tollgate.run("restore saved.jsonl").ok();
    assert_eq!(shop.changes()[2..], all);
    tollgate.run("tenants delete globex --purge").ok();
    assert_eq!(
        actions(&shop.changes()),
        [
            "key.create",
            "keys.import",
            "tenant.put",
            "backup.restore",
            "tenant.delete"
        ]
    );
}

#[test]
fn a_tenant_pushes_out_only_its_own_entries_and_details_are_bounded() {
    let (redis, policy) = (Redis::start(), Policy::from_value(&policy()).unwrap());
    let options = RedisOptions {
        urls: Some(redis.url()),
        ca: None,
        follow_primary: false,
    };
    let mut link = options.connect().unwrap();
    let mut note = |via, tenant, count, details: Value| {
        let actor = Actor {
            role: Role::Admin,
            via,
            user: None,
            tenant: None,
        };
        let mut editor = Editor::new(&policy, &mut link, &actor).unwrap();
        for _ in 0..count {
            editor
                .note(Deed::new("key.change", Some(tenant), None).with(details.clone()))
                .unwrap();
        }
    };
    note(Via::Console, "acme", 1, json!({"allow": "é".repeat(9000)}));
    note(
        Via::Portal,
        "globex",
        1,
        json!({"ownCaps": {"key": 5, "both": null}, "until": null}),
    );
    note(Via::Portal, "acme", 520, json!({}));
    let wanted = PageRequest {
        after: None,
        size: 1000,
    };
    let entries = change_log::page(&policy, &mut link, None, &wanted)
        .unwrap()
        .items;
    assert_eq!(
        (entries.len(), redis.ask("HLEN tg1:test:changes:{3560}")),
        (502, 502)
    );
    assert_eq!(
        redis.ask::<u64>("ZCARD tg1:test:changes:{3560}:lists"),
        3 + 501 * 4
    );
    assert_eq!(
        entries[500].summary(),
        "Changed the key: own caps key=5, both=none"
    );
    assert!(entries[501].details.to_string().len() < 2100);
}
