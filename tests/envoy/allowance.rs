//! So much included in each period, then credit, some of which expires.

use crate::envoy::ledger::call;
use crate::support::*;

fn plan(window: &str) -> Value {
    let cost = json!({"response_body": ["tokens"], "reserve": 10});
    let mut policy = with_directory(json!([{
        "name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "history": "1d", "lease": "2s",
        "limit": 0, "window": window, "plans": {"pro": 50, "all": "unlimited"},
    }]));
    policy["response"] = json!({"usage_path": "/usage"});
    policy
}

fn credit(tollgate: &Tollgate, tenant: &str) -> Value {
    tollgate.json(&format!("credit list --tenant {tenant}"))
}

#[test]
fn a_plan_s_allowance_and_a_gift_show_in_the_usage_path_and_the_command_and_outlive_a_restore() {
    let policy = plan("year");
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    for line in [
        "tenants put acme --plan pro",
        "tenants put globex --plan all",
        "credit add --tenant acme --id paid 100",
        "credit add --tenant acme --id gift --until 2999-01-01 30",
    ] {
        tollgate.run(line).ok();
    }
    let [secret, unlimited, without] =
        ["acme", "globex", "initech"].map(|tenant| tollgate.create_key(tenant, "app"));
    let statuses = [&secret, &unlimited, &without].map(|key| gate.send(&call(key, 57)).status);
    assert_eq!(statuses, [200, 200, 402]);
    eventually("both are billed", || tollgate.exported("credit") == 114);
    assert_eq!(credit(&tollgate, "globex")["balance"], 0);

    let usage = gate.send(&get("/usage").key(&secret)).json()["limits"][0].take();
    let allowance = &usage["allowance"];
    assert_eq!(
        json!([
            usage["balance"],
            usage["remaining"],
            allowance["limit"],
            allowance["used"],
            usage["expiring"]
        ]),
        json!([123, 123, 50, 50, [{"amount": 23, "expires": 32_472_144_000_u64}]])
    );
    tollgate
        .run("reset --tenant acme --limit credit")
        .fails_with("is a balance");
    tollgate
        .run("tenants put acme --cap credit=1")
        .fails_with("is a balance");
    tollgate.run("tenants put acme --grant credit=60").ok();
    let listing = tollgate.run("credit list --tenant acme").ok();
    for line in [
        "Of that, 23 expires at 2999-01-01T00:00:00Z.",
        "an allowance of 60, of which 10 is left until",
    ] {
        assert!(listing.contains(line), "{listing}");
    }

    let before = credit(&tollgate, "acme");
    tollgate.run("backup saved").ok();
    gate.nodes[0].run("FLUSHALL");
    tollgate.run("restore saved").ok();
    assert_eq!(credit(&tollgate, "acme"), before);

    tollgate
        .run("credit remove --tenant acme --id refund 105")
        .ok();
    assert_eq!(credit(&tollgate, "acme")["expiring"][0]["amount"], 18);
    for (flags, cause) in [
        ("--id late --until 2020-01-01", "in the past"),
        ("--id odd --for soon", "--for"),
        ("--id paid --for 1d", "this id was booked"),
    ] {
        tollgate
            .run(&format!("credit add --tenant acme {flags} 100"))
            .fails_with(cause);
    }
    assert_eq!(credit(&tollgate, "acme")["paid"], 25);
}

#[test]
fn through_a_lost_proxy_a_kill_of_redis_periods_and_an_expiry_the_balance_s_equation_holds() {
    for store in [Store::Redis, Store::Cluster] {
        let (policy, upstream, (flags, mut nodes)) = (plan("1s"), Upstream::start(), store.start());
        nodes[0].make_durable();
        let tollgate = Tollgate::with_policy(&policy).on(nodes[0].url());
        let config = || render(&policy, upstream.port, &flags);
        let (survivor, mut doomed) = (Envoy::start(config()), Envoy::start(config()));
        // On a cluster, the first lies on the node that is killed.
        let tenant = &Cluster::tenants(1)[0];
        let secret = tollgate.create_key(tenant, "app");
        for line in [
            "tenants put TENANT --plan pro",
            "credit add --tenant TENANT --id paid 300",
            "credit add --tenant TENANT --id gift --for 3s 1000000",
        ] {
            tollgate.run(&line.replace("TENANT", tenant)).ok();
        }
        let began_at = now();
        let open = call(&secret, 7).header("reply-hold", "").open(doomed.port);
        eventually("the call is upstream", || upstream.hits() == 1);
        doomed.vanish();
        drop(open);

        let load = Load::start(survivor.port, vec![call(&secret, 7); 2]);
        load.until_all_get(200);
        nodes[0].process.kill();
        load.until_some_get(503);
        nodes[0].revive();
        load.until_some_get(402);
        let is_served = |sample: &&Sample| sample.response.status == 200;
        let ran = 7 * load.finish().iter().filter(is_served).count() as i64;
        eventually("all is settled", || {
            credit(&tollgate, tenant)["held"] == 0 && tollgate.exported("credit") == ran as u64
        });
        let credit = credit(&tollgate, tenant);
        let [balance, paid, used, expired] =
            ["balance", "paid", "used", "expired"].map(|field| credit[field].as_i64().unwrap());
        let periods = (now() - began_at) as i64 / 1000 + 2;
        assert!((0..30).contains(&balance) && paid == 1_000_300, "{credit}");
        assert!(
            expired > 0 && (1..=50 * periods).contains(&(ran - used)),
            "{credit} for {ran}"
        );
    }
}
