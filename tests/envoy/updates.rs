//! Policies that are refused, replaced or set side by side, and Envoys that drain and restart.

use crate::support::*;

/// An Envoy that was rendered with `--reload-dir`, and the way to render it again with another policy.
pub fn reloading(
    policy: &Value,
    upstream: u16,
    flags: &str,
    start: fn(Value) -> Envoy,
) -> (Envoy, impl Fn(&Value) -> Ran + use<>) {
    let tollgate = Tollgate::with_policy(policy);
    std::os::unix::fs::symlink(module(), tollgate.folder.path().join("module.wasm")).unwrap();
    let line = format!(
        "render envoy policy.json --json --reload-dir live --listen 127.0.0.1:{} --upstream 127.0.0.1:{upstream} --wasm {}/module.wasm {flags}",
        free_port(),
        tollgate.folder.path().display(),
    );
    let envoy = start(serde_json::from_str(&tollgate.run(&line).ok()).unwrap());
    (envoy, move |policy: &Value| {
        tollgate.write("policy.json", policy.to_string());
        tollgate.run(&line)
    })
}

fn with_limit(limit: u64) -> Value {
    limits(json!([{"limit": limit}]))
}

fn policy_text(config: &mut Value) -> &mut Value {
    &mut filters(config)[0]["typed_config"]["config"]["configuration"]["value"]
}

#[test]
fn an_invalid_policy_stops_envoy_with_its_path_and_without_its_text() {
    let mut config = render(&with_limit(5), 1, "");
    *policy_text(&mut config) =
        limits(json!([{"limit": 5, "scope": "private-word", "windwo": "1m"}]))
            .to_string()
            .into();
    let mut envoy = Envoy::spawn(config, 0, &["--disable-hot-restart"]);
    eventually("Envoy gives up", || !envoy.process.is_running());
    let log = envoy.log();
    let ours = log
        .lines()
        .find(|line| line.contains("tollgate refuses the policy"))
        .unwrap();
    assert!(
        ours.contains("limits[0].windwo: unknown field; did you mean `window`?")
            && !ours.contains("private-word"),
        "{ours}"
    );
}

#[test]
fn an_update_under_load_hangs_no_one_and_keeps_usage_and_an_invalid_one_changes_nothing() {
    for (store, by_listener) in [
        (Store::Local, false),
        (Store::Redis, false),
        (Store::Redis, true),
    ] {
        let (upstream, redis, folder) = (
            Upstream::start(),
            Redis::start(),
            tempfile::tempdir().unwrap(),
        );
        let relay = Relay::to(redis.port);
        // Slow replies keep calls in flight across each update.
        relay.set(Fault::Delay(30));
        let policy = |limit| {
            if store == Store::Redis {
                Gate::patient(&with_limit(limit))
            } else {
                with_limit(limit)
            }
        };
        let whole = render(
            &policy(100_000),
            upstream.port,
            &if store == Store::Redis {
                relay.flag()
            } else {
                String::new()
            },
        );
        let file = folder.path().join("resources.json");
        let update = |policy: Value| {
            let mut next = whole.clone();
            *policy_text(&mut next) = policy.to_string().into();
            if by_listener {
                publish(
                    &file,
                    "envoy.config.listener.v3.Listener",
                    &[next["static_resources"]["listeners"][0].take()],
                )
            } else {
                publish(
                    &file,
                    "envoy.config.core.v3.TypedExtensionConfig",
                    &filters(&mut next)[..1],
                )
            }
        };
        update(policy(100_000));
        let mut config = whole.clone();
        let port =
            config["static_resources"]["listeners"][0]["address"]["socket_address"]["port_value"]
                .as_u64()
                .unwrap() as u16;
        if by_listener {
            config["static_resources"]["listeners"]
                .as_array_mut()
                .unwrap()
                .remove(0);
            config["dynamic_resources"] = json!({"lds_config": from_file(&file)});
        } else {
            let filter = &mut filters(&mut config)[0];
            *filter = json!({
                "name": "tollgate",
                "config_discovery": {"config_source": from_file(&file), "type_urls": [filter["typed_config"]["@type"]]},
            });
        }
        let envoy = if by_listener {
            let flags = "--disable-hot-restart --concurrency 2 --drain-strategy immediate";
            Envoy::spawn(config, port, &Vec::from_iter(flags.split(' '))).ready()
        } else {
            Envoy::start(config)
        };
        let load = Load::start(port, (0..8).map(|_| get("/").key("k")));
        let all_see = |limit: u64| {
            load.until("the limit is in force", |_, sample| {
                sample.response.number("x-ratelimit-limit") == limit
            })
        };
        for limit in [200_000, 300_000] {
            update(policy(limit));
            all_see(limit);
        }
        update(limits(json!([{"limit": "many"}])));
        envoy.expect_log("tollgate refuses the policy: limits[0].limit");
        all_see(300_000);
        update(policy(400_000));
        all_see(400_000);
        let samples = load.finish();
        assert!(samples.iter().all(|sample| sample.response.status == 200));
        assert_eq!(
            envoy.send(&get("/").key("k")).standing(),
            (200, 400_000, 399_999 - samples.len() as u64)
        );
    }
}

#[test]
fn two_policies_in_one_envoy_stay_apart() {
    for store in [Store::Local, Store::Redis] {
        let other_port = free_port();
        let gate = Gate::edited(store, &with_limit(3), |config| {
            let mut other = config.clone();
            let mut policy: Value =
                serde_json::from_str(policy_text(&mut other).as_str().unwrap()).unwrap();
            (policy["name"], policy["limits"][0]["limit"]) = ("other".into(), 7.into());
            *policy_text(&mut other) = policy.to_string().into();
            let mut listener = other["static_resources"]["listeners"][0].take();
            (
                listener["name"],
                listener["address"]["socket_address"]["port_value"],
            ) = ("other".into(), other_port.into());
            config["static_resources"]["listeners"]
                .as_array_mut()
                .unwrap()
                .push(listener);
        });
        race(&[gate.port, other_port], 400, |_| get("/").key("k"));
        gate.expect_metric(&["policy=\"test\"", "\"allowed\""], 3);
        gate.expect_metric(&["policy=\"other\"", "\"allowed\""], 7);
    }
}

#[test]
fn a_hot_restart_under_load_refuses_no_one_and_keeps_usage() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let mut config = render(
        &Gate::patient(&with_limit(100_000)),
        upstream.port,
        &format!("{} --admin 127.0.0.1:{}", redis.flag(), free_port()),
    );
    let port = config["static_resources"]["listeners"][0]["address"]["socket_address"]["port_value"]
        .as_u64()
        .unwrap() as u16;
    // A shared socket hands waiting connections to the new process, where one for each worker would reset some.
    config["static_resources"]["listeners"][0]["enable_reuse_port"] = false.into();
    let base = port.to_string();
    let epoch = |epoch: &str| {
        let times = [
            "--drain-time-s",
            "1",
            "--parent-shutdown-time-s",
            "3",
            "--drain-strategy",
            "immediate",
            "--concurrency",
            "2",
        ];
        Envoy::spawn(
            config.clone(),
            port,
            &[&times[..], &["--base-id", &base, "--restart-epoch", epoch]].concat(),
        )
    };
    let mut old = epoch("0").ready();
    let load = Load::start(port, (0..8).map(|_| get("/").key("k")));
    let new = epoch("1");
    eventually("the old Envoy ends", || !old.process.is_running());
    load.until_all_get(200);
    let samples = load.finish();
    assert!(
        samples.iter().all(|sample| sample.response.status == 200),
        "{}",
        old.log()
    );
    assert_eq!(
        new.send(&get("/").key("k")).standing(),
        (200, 100_000, 99_999 - samples.len() as u64)
    );
    let _ = std::fs::remove_file(format!("/dev/shm/envoy_shared_memory_{base}0"));
}

#[test]
fn rendering_again_changes_the_policy_with_no_restart_and_old_policies_stop_ticking() {
    let upstream = Upstream::start();
    let (envoy, update) = reloading(&with_limit(1000), upstream.port, "", Envoy::tracing);
    let limit_in_force = || envoy.send(&get("/").key("k")).number("x-ratelimit-limit");
    for limit in 1001..1006 {
        update(&with_limit(limit)).ok();
        eventually("the new limit is in force", || limit_in_force() == limit);
    }
    update(&limits(json!([{"limit": "many"}]))).fails_with("limits[0].limit");
    assert_eq!(limit_in_force(), 1005);
    eventually("one root ticks on each of the two threads", || {
        let log = envoy.log();
        let ticks = log
            .lines()
            .rev()
            .filter_map(|line| line.split_once("[host->vm] proxy_on_tick"));
        let roots: std::collections::HashSet<_> = ticks.take(20).map(|(_, root)| root).collect();
        roots.len() <= 2
    });
}
