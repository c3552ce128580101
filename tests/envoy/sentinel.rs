//! `--follow-primary`, with three Sentinels.

use crate::envoy::faults::assert_closed;
use crate::support::*;

fn start_sentinel(primary: &Redis, folder: &Tollgate) -> Process {
    let port = free_port();
    let settings = format!(
        "bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 4000\n",
        primary.port
    );
    let file = folder.write(&format!("{port}.conf"), settings);
    let sentinel =
        Process::spawn(program("REDIS_SERVER", "redis-server").args([&file, "--sentinel"]));
    eventually("it has seen both replicas", || {
        sentinel.log().matches("+slave").count() == 2
    });
    sentinel
}

/// Sentinel closes a node's connections as it changes its role, so a question may go unanswered.
fn is_primary(node: &Redis) -> bool {
    node.try_ask::<String>("INFO replication")
        .is_ok_and(|info| info.contains("role:master"))
}

#[test]
fn service_follows_a_promotion_and_a_returning_old_primary_is_never_written_to() {
    let (upstream, mut nodes) = (Upstream::start(), [(); 3].map(|()| Redis::start()));
    nodes.iter().for_each(Redis::add_shipped_users);
    for replica in &nodes[1..] {
        replica.follow(&nodes[0]);
    }
    let mut policy = limits(json!([{"limit": 1_000_000}]));
    (policy["store"], policy["directory"]) =
        (json!({"redis": {"timeout": "500ms"}}), json!({"redis": {}}));
    let addresses = nodes
        .iter()
        .rev()
        .map(|node| format!("127.0.0.1:{}", node.port))
        .collect::<Vec<_>>()
        .join(",");
    let tollgate = Tollgate::with_policy(&policy).on(format!(
        "redis://tollgate-operator:OPERATOR_PASSWORD@{addresses}"
    ));
    eventually("the command finds the primary", || {
        tollgate
            .pipe("k", "keys put --tenant a --key app --follow-primary")
            .succeeded
    });
    let sentinels = [(); 3].map(|()| start_sentinel(&nodes[0], &tollgate));
    eventually("they know each other", || {
        sentinels
            .iter()
            .all(|sentinel| sentinel.log().matches("+sentinel ").count() == 2)
    });
    let flags = format!(
        "--redis redis://tollgate@{addresses} --follow-primary --redis-password-env TEST_REDIS_PASSWORD"
    );
    let envoy = Envoy::start(render(&policy, upstream.port, &flags));
    let load = Load::start(envoy.port, (0..4).map(|_| post("/").key("k")));

    nodes[0].process.kill();
    eventually("a replica is promoted", || {
        nodes[1..].iter().any(is_primary)
    });
    let promoted_at = now();
    load.until_all_get(200);
    eprintln!(
        "service returned {} ms after the promotion",
        now() - promoted_at
    );

    // With the Sentinels gone, nothing tells it that it is no longer the primary.
    drop(sentinels);
    nodes[0].restart_empty();
    nodes[0].add_shipped_users();
    eventually("Envoy has checked it many times", || {
        nodes[0].statistic("cmdstat_role:calls=") > 8
    });
    tollgate.run("tenants put a --follow-primary").ok();
    assert_closed(load, &upstream);
    assert!(is_primary(&nodes[0]) && nodes[0].names().is_empty());
}
