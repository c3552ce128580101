//! `render`. What it writes also runs in every test of `tests/envoy/`.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use crate::support::*;

#[test]
fn envoy_accepts_the_example_for_a_cluster_with_tls() {
    let (tollgate, authority) = (Tollgate::with_policy(&json!({})), Certificates::new());
    let config = read("envoy/examples/redis-cluster-tls.yaml")
        .replace("/etc/envoy/tollgate.wasm", &module())
        .replace(
            "/etc/ssl/certs/ca-certificates.crt",
            &authority.path("ca-cert"),
        );
    let output = program("ENVOY", "envoy")
        .args([
            "--mode",
            "validate",
            "-c",
            &tollgate.write("envoy.yaml", config),
        ])
        .env("REDIS_PASSWORD", "x")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A rendered file's first line is its command. `make examples` writes them again.
#[test]
fn the_shipped_configurations_are_what_render_writes_today() {
    for path in [
        "examples/redis",
        "examples/redis-cluster-tls",
        "istio/sidecar",
        "istio/gateway",
        "istio/workload-patch",
        "envoy-gateway/gateway",
    ]
    .map(|name| format!("envoy/{name}.yaml"))
    {
        let shipped = read(&path);
        let heading = shipped.lines().next().unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_tollgate"))
            .args(heading.split(' ').skip(2))
            .current_dir(root())
            .env_clear()
            .output()
            .unwrap();
        assert!(
            shipped == format!("{heading}\n{}", String::from_utf8_lossy(&output.stdout)),
            "{path} is stale; run `make examples`"
        );
    }
}

#[test]
fn users_text_stays_text_and_a_password_stays_out() {
    let message = "no: \"yes\" # %REQ(x)% \u{85}\u{2028}\u{7f} 'ü'\n---\n\t- y";
    let mut policy = limits(
        json!([{"limit": 1, "message": message, "scope": "007", "plans": {"no": 2, "1e3": 3}}]),
    );
    policy["identity"] = json!({"plan": [{"metadata": ["on", "null"]}]});
    let tollgate = Tollgate::with_policy(&json!({}));
    tollgate.write(
        "policy.json",
        policy
            .to_string()
            .replace('\u{85}', "\\u0085")
            .replace('\u{7f}', "\\u007f"),
    );
    let istio = tollgate
        .run("render istio policy.json --image oci://registry.example.com/t --selector app=no")
        .ok();
    let plugin = yaml(istio.split_once("\n---\n").unwrap().1);
    assert_eq!(
        (
            &plugin["spec"]["pluginConfig"],
            &plugin["spec"]["selector"]["matchLabels"]["app"]
        ),
        (&policy, &json!("no"))
    );

    let (upstream, port) = (Upstream::start(), free_port());
    let rendered = tollgate
        .run(&format!(
            "render envoy policy.json --listen 127.0.0.1:{port} --upstream 127.0.0.1:{}",
            upstream.port
        ))
        .ok();
    let file = tollgate.write(
        "envoy.yaml",
        rendered.replace("/etc/envoy/tollgate.wasm", &module()),
    );
    let mut envoy = Process::spawn(program("ENVOY", "envoy").args([
        "-c",
        &file,
        "--concurrency",
        "1",
        "--disable-hot-restart",
    ]));
    envoy.wait_for_port(port);
    assert_eq!(
        [(); 2].map(|()| Client::new(port).send(&get("/").key("k")))[1].json()["message"],
        message
    );

    let with_password = "render envoy policy.json --redis redis://user:hunter2@redis.test";
    assert!(
        !tollgate
            .run(with_password)
            .fails_with("--redis-password-file")
            .contains("hunter2")
    );
    assert!(
        !tollgate
            .run(&format!("{with_password} --redis-password-env P"))
            .ok()
            .contains("hunter2")
    );
    tollgate
        .run("render envoy policy.json --redis redis://redis.test/3")
        .fails_with("only database 0");
    tollgate
        .run("render envoy policy.json --sharded")
        .fails_with("need --redis");
    Tollgate::with_policy(&shipped_policy("runtime-keys"))
        .run("render envoy policy.json")
        .fails_with("give --redis URL");
}

#[test]
fn a_reload_cannot_change_the_store_unnoticed() {
    let tollgate = Tollgate::with_policy(&limits(json!([{"limit": 5}])));
    let render = |flags: &str| {
        tollgate.run(&format!(
            "render envoy policy.json --reload-dir live {flags}"
        ))
    };
    let warns_of_restart = |port: u16| {
        render(&format!("--redis redis://127.0.0.1:{port}"))
            .stderr
            .contains("restart")
    };
    assert_eq!([1, 1, 2].map(warns_of_restart), [false, false, true]);
    let published = || std::fs::read(tollgate.folder.path().join("live/tollgate.json")).unwrap();
    let before = published();
    render("").fails_with("the store has changed");
    assert_eq!(published(), before);
}

#[test]
fn output_replaces_a_file_in_one_step_and_only_on_success() {
    let tollgate = Tollgate::with_policy(&limits(json!([{"limit": 5}])));
    let path = |name: &str| tollgate.folder.path().join(name);
    let text = |name: &str| std::fs::read_to_string(path(name)).unwrap();
    for platform in [
        "istio policy.json --image oci://registry.example.com/t --selector a=b",
        "envoy-gateway policy.json --image oci://registry.example.com/t --gateway g --json",
        "envoy policy.json",
    ] {
        let line = format!("render {platform}");
        assert_eq!(tollgate.run(&format!("{line} --output out")).ok(), "");
        assert_eq!(text("out"), tollgate.run(&line).ok());
    }
    let first = text("out");
    tollgate.write("typo.yaml", "limitz: []");
    tollgate
        .run("render envoy typo.yaml --output out")
        .fails_with("limitz");
    tollgate
        .run("render envoy policy.json --reload-dir live --output nowhere/out")
        .fails_with("cannot write nowhere/out");
    tollgate
        .run("render envoy policy.json --output .")
        .fails_with("not a regular file");
    assert_eq!(text("out"), first);
    assert_eq!(std::fs::read_dir(path("")).unwrap().count(), 3);

    // A link stays a link, the mode stays, and a reader of the old file reads all of that.
    std::os::unix::fs::symlink("out", path("link")).unwrap();
    std::fs::set_permissions(path("out"), Permissions::from_mode(0o640)).unwrap();
    let reader = std::fs::File::open(path("out")).unwrap();
    tollgate
        .run("render envoy policy.json --pieces -o link")
        .ok();
    assert!(path("link").is_symlink() && text("out").starts_with("# Pieces"));
    assert_eq!(path("out").metadata().unwrap().mode() & 0o777, 0o640);
    assert_eq!(std::io::read_to_string(reader).unwrap(), first);
}

#[test]
fn every_shipped_route_gives_a_silent_call_an_hour_and_on_envoy_gateway_the_user_is_told_to() {
    for name in [
        "envoy",
        "examples/jwt",
        "examples/ext-authz",
        "examples/redis",
    ] {
        let mut config = yaml(&read(&format!("envoy/{name}.yaml")));
        let route = &routes(&mut config)[0]["route"];
        assert!(
            route["timeout"] == "0s" && route["idle_timeout"] == "3600s",
            "{name}"
        );
    }
    let is_told = |cost: Value| {
        let tollgate = Tollgate::with_policy(&limits(json!([{"limit": 5, "cost": cost}])));
        let line =
            "render envoy-gateway policy.json --image oci://registry.example.com/t --gateway g";
        tollgate
            .run(line)
            .stderr
            .contains("timeouts: {request: 1h}")
    };
    assert!(is_told("tokens".into()) && !is_told(1.into()));
}
