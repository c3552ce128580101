//! Redis behind a password, an ACL user and TLS, as `tollgate render` configures them.

use crate::envoy::faults::assert_closed;
use crate::support::*;

#[test]
fn a_wrong_password_fails_closed_until_it_is_right() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let mut admin = redis.connect();
    let mut configure = |words: &[&str]| redis::Cmd::new().arg(words).exec(&mut admin).unwrap();
    configure(&["CONFIG", "SET", "requirepass", "right"]);
    let mut policy = limits(json!([{"limit": 1_000_000}]));
    policy["store"] = json!({"redis": {"timeout": "300ms"}});
    let tollgate = Tollgate::with_policy(&policy);
    let flags = format!(
        "{} --redis-password-file {}",
        redis.flag(),
        tollgate.write("password", "right")
    );
    let envoy = Envoy::start(render(&policy, upstream.port, &flags));
    let load = Load::start(envoy.port, (0..4).map(|_| post("/").key("k")));
    configure(&["CONFIG", "SET", "requirepass", "another"]);
    configure(&["CLIENT", "KILL", "TYPE", "normal"]);
    load.until_all_get(503);
    envoy.expect_log("check the user, the password and the ACL");
    configure(&["CONFIG", "SET", "requirepass", "right"]);
    assert_closed(load, &upstream);

    let usage = |password: &str| {
        tollgate.run(&format!(
            "usage --sha256 {} --redis redis://:{password}@127.0.0.1:{}",
            sha256("k"),
            redis.port
        ))
    };
    assert!(usage("right").ok().contains("1000000/month"));
    assert!(
        !usage("hunter2")
            .fails_with("cannot use Redis")
            .contains("hunter2")
    );
}

#[test]
fn a_line_end_in_the_password_s_variable_is_named() {
    let redis = Redis::start();
    redis.run("CONFIG SET requirepass right");
    let flags = format!("{} --redis-password-env TEST_PASSWORD_LINE", redis.flag());
    // Envoy 1.36 tells VMs apart by their ids and not by their variables, so it would take the pool's, which has none.
    let config = render(&limits(json!([{"limit": 5}])), 1, &flags)
        .to_string()
        .replace(r#""vm_id":"tollgate-bridge""#, r#""vm_id":"with-password""#);
    let envoy = Envoy::start(serde_json::from_str(&config).unwrap());
    envoy
        .send(&get("/").key("k"))
        .refusal(503, "rate_limit_unavailable");
    envoy.expect_log("TEST_PASSWORD_LINE: it ends with a line end");
}

#[test]
fn the_shipped_acl_is_enough_over_tls_on_one_primary_and_on_a_cluster() {
    let (certificates, upstream) = (Certificates::new(), Upstream::start());
    let single = vec![Redis::with(&[], Some(&certificates))];
    for (nodes, sharded) in [
        (single, ""),
        (
            Cluster::with(3, 15_000, Some(&certificates)).nodes,
            "--sharded",
        ),
    ] {
        nodes.iter().for_each(Redis::add_shipped_users);
        let mut inspectors: Vec<_> = nodes.iter().map(Redis::connect).collect();
        nodes
            .iter()
            .for_each(|node| node.run("ACL SETUSER default resetpass >unused"));
        let url = |user: &str| format!("rediss://{user}@127.0.0.1:{}", nodes[0].tls_port);
        let policy = Gate::patient(&shipped_policy("runtime-keys"));
        let mut tollgate =
            Tollgate::with_policy(&policy).on(url("tollgate-operator:OPERATOR_PASSWORD"));
        tollgate.run("keys list").fails_with("cannot use Redis");
        tollgate
            .environment
            .push(("TOLLGATE_REDIS_CA", certificates.path("ca-cert")));
        tollgate.run("tenants put acme --plan pro").ok();
        tollgate
            .pipe("secret", "keys put --tenant acme --key k")
            .ok();

        let flags = |ca: String| {
            format!(
                "{sharded} --redis {} --redis-password-env TEST_REDIS_PASSWORD --redis-ca {ca}",
                url("tollgate")
            )
        };
        let envoy = Envoy::start(render(
            &policy,
            upstream.port,
            &flags(certificates.path("ca-cert")),
        ));
        with_seconds_to_spare(3);
        assert_eq!(
            envoy.send(&get("/").key("secret")).standing(),
            (200, 600, 599)
        );
        assert_eq!(
            envoy.send(&get("/").key("unknown")).standing(),
            (401, 30, 29)
        );
        assert_eq!(
            tollgate.json("usage --tenant acme")["limits"][1]["history"][0]["used"],
            1
        );
        tollgate.run("reset --tenant acme").ok();
        for inspector in &mut inspectors {
            let denied: Vec<redis::Value> = redis::cmd("ACL").arg("LOG").query(inspector).unwrap();
            // The command's Redis client announces its name where the server knows how, and minds no refusal.
            assert!(
                denied
                    .iter()
                    .all(|entry| format!("{entry:?}").contains("client|setinfo")),
                "{denied:?}"
            );
        }
        drop(envoy);
        let strangers = Certificates::new();
        Envoy::start(render(
            &policy,
            upstream.port,
            &flags(strangers.path("ca-cert")),
        ))
        .send(&get("/").key("secret"))
        .refusal(503, "rate_limit_unavailable");
    }
}
