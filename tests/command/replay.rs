//! `replay`. `tests/envoy/observability.rs` replays the shipped JSON log.

use std::io::Write;

use crate::command::as_saved_elsewhere;
use crate::support::*;

fn text_line(second: u32, address: &str, status: u16) -> String {
    let time = format!("2026-03-01T10:{:02}:{:02}.500Z", second / 60, second % 60);
    format!(
        "[{time}] \"GET /a?b=c HTTP/1.1\" {status} - 0 5 1 1 \"6.6.6.6, {address}\" \"curl/8\" \"id\" \"api.test\" \"10.0.0.1:80\"\n"
    )
}

fn policy() -> Value {
    limits(json!([
        {"name": "address", "per": ["address"], "limit": 20, "window": "1m", "match": [{"hosts": ["api.test"]}]},
        {"name": "key", "limit": 5},
        {"name": "failures", "per": [], "counts": {"status": [401]}, "limit": 1, "mode": "shadow"},
    ]))
}

#[test]
fn a_text_log_is_replayed_on_its_own_clock_however_it_was_saved() {
    // Two minutes of a request a second, written newest first, and one quiet caller.
    let mut log: String = (0..120)
        .rev()
        .map(|second| text_line(second, "192.0.2.1", 200))
        .collect();
    log += "[2026-03-01 10:00:00.000][1][info][main] starting\n";
    log.extend((0..3).map(|second| text_line(second, "192.0.2.2", 401)));
    let tollgate = Tollgate::with_policy(&policy());
    for bytes in as_saved_elsewhere(&log) {
        tollgate.write("log", bytes);
        let report = tollgate.json("replay policy.json log");
        assert_eq!(
            (
                &report["requests"],
                &report["refused"],
                &report["unreadableLines"]
            ),
            (&json!(123), &json!(80), &json!(1))
        );
        assert_eq!(
            report["limits"][0]["callers"],
            json!([{"caller": "address=192.0.2.1", "refused": 80, "first": "2026-03-01T10:00:20Z"}])
        );
        assert_eq!(
            (
                &report["limits"][1]["lacked"],
                &report["limits"][2]["refused"]
            ),
            (&json!({"key": 123}), &json!(2))
        );
    }
    let words = tollgate.pipe(&log, "replay policy.json -").ok();
    assert!(
        words.contains("key: the log lacked `key` for 123 requests.")
            && words.contains("the first is line 121"),
        "{words}"
    );
    tollgate
        .pipe("not a log\n", "replay policy.json -")
        .fails_with("line 1: it is not in Envoy's text format");
}

#[test]
fn a_json_log_supplies_attributes_and_its_keys_are_not_shown() {
    let mut policy = limits(json!([
        {"limit": 2, "plans": {"pro": 4}},
        {"per": ["tenant"], "limit": 100, "cost": {"response_header": "x-tokens"}},
    ]));
    policy["identity"] = json!({"key": [{"header": "x-api-key"}], "tenant": [{"metadata": ["a", "b"]}], "plan": [{"header": "x-plan", "trusted": true}]});
    let line = |key: &str, plan: &str, tokens: u64| {
        let fields = json!({
            "start_time": "2026-03-01T11:00:00+01:00",
            "method": "GET",
            "path": "/",
            "response_code": "200",
            "X-Api-Key": key,
            "plan": plan,
            "tenant": plan,
            "x_tokens": tokens,
        });
        format!("{fields}\n").repeat(5)
    };
    let tollgate = Tollgate::with_policy(&policy);
    tollgate.write(
        "log",
        line("sk_free", "free", 1) + &line("sk_pro", "pro", 40),
    );
    let report = tollgate.json("replay policy.json log");
    assert_eq!(
        report["limits"][0]["callers"][0]["caller"],
        format!("key=sha256:{}", &sha256("sk_free")[..16])
    );
    assert_eq!(
        (
            &report["limits"][0]["refused"],
            &report["limits"][1]["callers"][0]["caller"]
        ),
        (&json!(3), &json!("tenant=pro"))
    );
    assert!(report["refused"] == 5 && !report.to_string().contains("sk_"));
}

/// How many requests were read, refused and unreadable under a limit of 2 a minute for each address.
fn summary(log: impl AsRef<[u8]>) -> [u64; 3] {
    let tollgate = Tollgate::with_policy(&limits(
        json!([{"per": ["address"], "limit": 2, "window": "1m"}]),
    ));
    tollgate.write("log", log);
    let report = tollgate.json("replay policy.json log");
    ["requests", "refused", "unreadableLines"].map(|field| report[field].as_u64().unwrap())
}

#[test]
fn logs_of_several_pods_can_be_joined_in_any_order() {
    let of_pod = |pod: u32| {
        (0..12_000)
            .map(move |line| text_line(line * 3 / 10, &format!("10.{pod}.{}.1", line % 200), 200))
    };
    assert_eq!(
        summary(
            of_pod(1)
                .chain(of_pod(2))
                .chain(of_pod(1))
                .collect::<String>()
        ),
        [36_000, 0, 0]
    );
}

#[test]
fn istio_s_text_log_gives_the_downstream_address_and_only_inbound_requests() {
    let line = |cluster: &str, host: u8| {
        format!(
            "[2026-03-01T10:00:00.500Z] \"GET /a HTTP/1.1\" 200 - via_upstream - \"-\" 0 5 1 1 \"-\" \"curl/8\" \"id\" \"api\" \"10.0.0.1:80\" \
            {cluster} 127.0.0.6:4 10.0.0.1:80 10.0.0.{host}:5 outbound_.80_._.api.shop.svc.cluster.local default\n"
        )
    };
    let log = line("inbound|80||", 2).repeat(3)
        + &line("inbound|80||", 3)
        + &line("outbound|80||db", 2).repeat(9);
    assert_eq!(summary(log), [4, 1, 0]);
}

#[test]
fn nginx_s_format_gzip_and_collectors_prefixes_are_read_and_a_shifted_line_is_not() {
    let envoy = text_line(0, "192.0.2.1", 200);
    let nginx =
        "192.0.2.1 - ann [01/Mar/2026:11:00:00 +0100] \"GET /a HTTP/1.1\" 200 5 \"-\" \"curl/8\"\n";
    let json =
        r#"{"start_time":"2026-03-01T10:00:00Z","method":"GET","path":"/","address":"192.0.2.1"}"#;
    let log = [
        nginx.into(),
        format!("2026-03-01T10:00:01.5Z stdout F {envoy}"),
        format!("[pod/api-1/istio-proxy] {envoy}"),
        format!("api-1  | {json}\n"),
        format!("{}\n", json!({"log": envoy, "stream": "stdout"})),
        envoy.replace('\n', " \"tenant\"\n"),
        envoy.replace("\"6.6.6.6", "\"tenant\" \"6.6.6.6"),
    ]
    .concat();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(log.as_bytes()).unwrap();
    assert_eq!(
        [summary(&log), summary(gzip.finish().unwrap().repeat(2))],
        [[5, 3, 2], [10, 8, 4]]
    );
}

#[test]
fn other_collectors_are_read_and_a_line_that_could_be_misread_is_counted() {
    let request = json!({"start_time": "2026-03-01T10:00:00Z", "method": "GET", "path": "/", "address": "192.0.2.1"});
    let nginx = r#"[01/Mar/2026:11:00:00 +0100] "GET /a HTTP/1.1" 200 5 "-" "curl/8""#;
    let envoy = text_line(0, "192.0.2.1", 200);
    let log = [
        json!({"jsonPayload": request, "severity": "INFO"}).to_string(),
        json!({"line": request.to_string()}).to_string(),
        format!(r#"2026-03-01T10:00:00Z {{app="api"}} {request}"#),
        format!("203.0.113.1 10.0.0.1 - - {nginx}"),
        format!("203.0.113.1 - John Doe {nginx}"),
        format!("{} {envoy}", envoy.trim()),
    ]
    .join("\n");
    assert_eq!(summary(&log), [3, 1, 3]);
    let ran = Tollgate::with_policy(&policy()).pipe(&log, "replay policy.json - --verdicts");
    assert!(ran.stderr.contains("3 unreadable lines"), "{ran:?}");
}

#[test]
fn redis_supplies_the_plan_of_a_logged_secret_or_tenant_unless_the_log_has_one() {
    let redis = Redis::start();
    let mut policy =
        with_directory(json!([{"per": ["tenant"], "limit": 1, "plans": {"pro": 3, "old": 2}}]));
    let of_keys = Tollgate::with_policy(&policy).on(redis.url());
    let secret = of_keys.create_key("acme", "app");
    of_keys.run("tenants put acme --plan pro").ok();
    policy["directory"]["redis"]["only"] = "tenants".into();
    policy["identity"] = json!({"tenant": [{"metadata": ["jwt", "org"]}]});
    let of_tenants = Tollgate::with_policy(&policy).on(redis.url());
    let replay = |tollgate: &Tollgate, mut line: Value| {
        line["start_time"] = "2026-03-01T10:00:00Z".into();
        (line["method"], line["path"], line["response_code"]) =
            ("GET".into(), "/".into(), 200.into());
        tollgate.pipe(
            &format!("{line}\n").repeat(5),
            "replay policy.json - --json",
        )
    };
    for (tollgate, line, refused) in [
        (
            &of_keys,
            json!({"authorization": format!("Bearer {secret}")}),
            2,
        ),
        (
            &of_keys,
            json!({"tenant": "acme", "key": "app", "plan": "old"}),
            3,
        ),
        (&of_tenants, json!({"tenant": "acme"}), 2),
        (&of_tenants, json!({"tenant": "globex"}), 4),
    ] {
        let report: Value = serde_json::from_str(&replay(tollgate, line.clone()).ok()).unwrap();
        assert_eq!(report["refused"], refused, "{line}");
    }
    redis.run("SET tg1:test:tenant:acme junk");
    replay(&of_tenants, json!({"tenant": "acme"})).fails_with("tenant:acme");
}
