//! Blocks, expiry, deletion and `top`, from the command to a running Envoy.

use crate::envoy::updates::reloading;
use crate::support::*;

fn policy(directory: Value) -> Value {
    let mut policy = limits(json!([
        {"name": "key", "limit": 1000, "history": "1d", "match": [{"paths": ["/api"]}]},
        {"name": "tenant", "limit": 5000, "per": ["tenant"], "plans": {"pro": 9000}, "match": [{"paths": ["/api"]}]},
    ]));
    (policy["directory"], policy["exempt"]) = (
        json!({"redis": directory}),
        json!([{"paths": ["/healthz"]}]),
    );
    Gate::patient(&policy)
}

/// Waits until every worker answers so.
#[track_caller]
fn expect(envoy: &Envoy, request: &Request, holds: impl Fn(&Response) -> bool) {
    eventually("the change is felt", || {
        (0..8).all(|_| holds(&envoy.send(request)))
    });
}

#[test]
fn an_attack_is_seen_blocked_and_cleared_away() {
    let policy = policy(json!({"cache": "100ms"}));
    for store in [Store::Redis, Store::Cluster] {
        let gate = Gate::start(store, &policy);
        let tollgate = gate.command(&policy);
        tollgate
            .pipe(
                "tenant,id,secret\nacme,loud,a\nacme,quiet,b\n=globex,k,c",
                "keys import -",
            )
            .ok();
        for (key, count) in [("a", 30), ("b", 2), ("c", 5)] {
            gate.repeat(&get("/api").key(key), count);
        }
        let top = tollgate.json("top --limit key -n 2");
        assert_eq!(
            top,
            json!([
                {"limit": "key", "caller": {"key": "loud", "tenant": "acme"}, "used": 30, "of": 1000, "share": 3.0},
                {"limit": "key", "caller": {"key": "k", "tenant": "=globex"}, "used": 5, "of": 1000, "share": 0.5},
            ])
        );
        let csv = tollgate.run("usage --all --csv").ok();
        assert!(
            csv.starts_with("tenant,key,limit,hour,used,per\n'=globex,k,key,20"),
            "{csv}"
        );

        // On a route that no limit matches, too.
        let (of_loud, of_quiet, from_range) =
            (get("/").key("a"), get("/").key("b"), get("/").from(77));
        for (target, blocked, spared) in [
            ("--tenant acme --key loud", &of_loud, &of_quiet),
            ("--tenant acme", &of_quiet, &get("/").key("c")),
            (
                "--address 127.0.0.64/26",
                &from_range,
                &get("/healthz").from(77),
            ),
        ] {
            tollgate.run(&format!("block {target}")).ok();
            expect(&gate, blocked, |response| response.status == 403);
            gate.send(blocked).refusal(403, "blocked");
            assert_eq!(gate.send(spared).status, 200);
            tollgate.run(&format!("unblock {target}")).ok();
            expect(&gate, blocked, |response| response.status == 200);
        }

        tollgate.run("block --tenant acme --key loud").ok();
        tollgate
            .run("keys delete --tenant acme --key loud --purge")
            .ok();
        gate.send(&get("/api").key("a"))
            .refusal(401, "unauthorized");
        let names = || gate.nodes.iter().flat_map(Redis::names).collect::<Vec<_>>();
        assert!(
            names()
                .iter()
                .all(|name| !name.contains("loud") && !name.contains("blocks"))
        );
        for tenant in ["acme", "=globex"] {
            tollgate
                .run(&format!("tenants delete {tenant} --purge"))
                .ok();
        }
        let is_a_proxy_s_own =
            |name: &String| name.contains(":mark:") || name.contains(":sweeper:");
        assert!(names().iter().all(is_a_proxy_s_own), "{:?}", names());
    }
}

#[test]
fn keys_caps_and_grants_expire_with_nothing_running_for_it() {
    // With so long a cache, only the records themselves can say that their time is up.
    let policy = policy(json!({"cache": "1h"}));
    let gate = Gate::start(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    tollgate
        .pipe("tenant,id,secret\na,k,capped\nb,k,granted", "keys import -")
        .ok();
    tollgate.run("keys cap --tenant a --key k key 800").ok();
    for line in [
        "keys put --tenant c --key k",
        "keys cap --tenant a --key k key 500",
        "keys grant --tenant b --key k key 2000",
    ] {
        tollgate.pipe("trial", &format!("{line} --for 6s")).ok();
    }
    let limits = || {
        ["capped", "granted", "trial"].map(|key| {
            gate.send(&get("/api").key(key))
                .header("x-ratelimit-limit")
                .map(|limit| limit.parse().unwrap())
        })
    };
    assert_eq!(limits(), [Some(500), Some(2000), Some(1000)]);
    eventually("all three have expired", || {
        limits() == [Some(800), Some(1000), None]
    });
}

#[test]
fn tenants_that_the_request_names_have_plans_grants_and_blocks_at_run_time() {
    let mut policy = policy(json!({"cache": "100ms", "only": "tenants"}));
    policy["limits"][0]["if_missing"] = "skip".into();
    policy["identity"] =
        json!({"tenant": [{"header": "x-org", "lowercase": true, "trusted": true}]});
    let gate = Gate::start(Store::Redis, &policy);
    let (tollgate, call) = (gate.command(&policy), get("/api").header("x-org", "acme"));
    assert_eq!(gate.send(&call).standing(), (200, 5000, 4999));
    for (line, limit) in [
        ("--plan pro", 9000),
        ("--grant tenant=7000", 7000),
        ("--cap tenant=6000", 6000),
    ] {
        tollgate.run(&format!("tenants put acme {line}")).ok();
        expect(&gate, &call, |response| {
            response.number("x-ratelimit-limit") == limit
        });
    }
    tollgate
        .run("block --tenant Acme")
        .fails_with("so write `acme`");
    tollgate.run("block --tenant acme --for 3s").ok();
    eventually("the block is felt", || gate.send(&call).status == 403);
    expect(&gate, &call, |response| response.status == 200);
    tollgate
        .pipe("k", "keys put --tenant acme --key app")
        .fails_with("only: tenants");
}

#[test]
fn a_block_outlasts_a_policy_update_during_an_outage() {
    let mut policy = policy(json!({"cache": "100ms"}));
    let (upstream, mut redis) = (Upstream::start(), Redis::start());
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    tollgate.run("block --address 127.0.0.77").ok();
    let (envoy, update) = reloading(&policy, upstream.port, &redis.flag(), Envoy::start);
    assert_eq!(envoy.send(&get("/").from(77)).status, 403);
    redis.process.kill();
    policy["response"] = json!({"messages": {"blocked": "Still blocked."}});
    update(&policy).ok();
    expect(&envoy, &get("/").from(77), |response| {
        response.text().contains("Still blocked.")
    });
}
