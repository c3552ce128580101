//! `tollgate serve`, as Schemathesis and the Standard Webhooks library see it.

use std::io::Write;
use std::process::Command;
use std::sync::mpsc::channel;
use std::time::Duration;

use crate::support::*;

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,\
    response_schema_conformance,ignored_auth,unsupported_method";
/// Most calls are about a tenant and a key that exist, or they would all end at a 404.
const SETTINGS: &str = r#"
[dictionaries]
tenants = { values = ["acme", "globex"] }
ids = { values = ["app", "other"] }

[parameters]
"path.tenant" = { dictionary = "tenants", probability = 0.7 }
"path.id" = { dictionary = "ids", probability = 0.7 }
"#;

#[test]
fn schemathesis_finds_no_server_error_and_no_reply_outside_the_document() {
    let (redis, mut policy) = (Redis::start(), shipped_policy("llm-api"));
    policy["directory"]["redis"]["cache"] = "100ms".into();
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    for tenant in ["acme", "globex"] {
        tollgate.create_key(tenant, "app");
        tollgate
            .run(&format!("credit add --tenant {tenant} --id app 9"))
            .ok();
    }
    let time = now();
    redis.run(&format!(
        "HSET tg1:llm:{{acme}}:budget=USD/h {} 1",
        time / 3_600_000
    ));
    redis.run(&format!("XADD tg1:llm:notices:{{3560}} * counter tg1:llm:{{acme}}:credit=USD/c time {time} figure 0 used 2 of 1"));
    let admin = Admin::start(&tollgate, "");
    tollgate.write("schemathesis.toml", SETTINGS);
    let output = Command::new(root().join(".tools/venv/bin/schemathesis"))
        .args([
            "run",
            &format!("http://127.0.0.1:{}/openapi.json", admin.port),
        ])
        .args([
            "--header",
            &format!("Authorization: Bearer {}", Admin::TOKEN),
        ])
        .args([
            "--checks",
            CHECKS,
            "--phases",
            "coverage,fuzzing",
            "--seed",
            "1",
            "--max-examples",
            "40",
        ])
        .current_dir(tollgate.folder.path())
        .env_clear()
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && report.contains("Tested: 26"),
        "{report}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn a_standard_webhooks_library_verifies_a_proxy_s_notice_and_refuses_an_altered_one() {
    const VERIFY: &str = "import json, sys, standardwebhooks as w; print(w.Webhook(sys.argv[1]).verify(sys.argv[2], json.loads(sys.argv[3]))['threshold'])";
    let policy = with_directory(json!([{"limit": 2, "notify": ["50%"]}]));
    let gate = Gate::start(Store::Cluster, &policy);
    let (tollgate, (sender, received)) = (gate.command(&policy), channel());
    let hook = Upstream::answering(move |request, stream| {
        sender.send(request.clone()).unwrap();
        write!(stream, "HTTP/1.1 204 No Content\r\n\r\n")
    });
    let _admin = Admin::start(
        &tollgate,
        &format!("--webhook http://127.0.0.1:{}/", hook.port),
    );
    gate.send(&get("/").key(&tollgate.create_key("Zürich", "app")));
    let delivery = received.recv_timeout(Duration::from_secs(40)).unwrap();
    let (body, headers) = (
        String::from_utf8(delivery.body).unwrap(),
        Value::from_iter(delivery.headers),
    );
    let verify = |body: &str| {
        let mut python = Command::new(root().join(".tools/venv/bin/python"));
        python
            .args([
                "-c",
                VERIFY,
                Admin::WEBHOOK_SECRET,
                body,
                &headers.to_string(),
            ])
            .output()
            .unwrap()
    };
    assert_eq!(verify(&body).stdout, b"50%\n");
    assert!(
        String::from_utf8_lossy(&verify(&body.replace("50%", "60%")).stderr)
            .contains("No matching signature")
    );
}
