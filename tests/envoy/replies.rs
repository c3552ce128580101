//! What clients see: headers, bodies, messages and CORS.

use crate::support::*;

#[test]
fn our_headers_replace_the_upstream_s_on_every_response_and_request_headers_pass_untouched() {
    on_both_stores(&limits(json!([{"limit": 9}])), |gate| {
        let call = || post("/").key("k").header("idempotency-key", "abc");
        let theirs = [
            "x-ratelimit-limit=1",
            "X-RateLimit-Limit=2",
            "x-ratelimit-remaining=1",
        ];
        assert_eq!(
            gate.send(
                &theirs
                    .iter()
                    .fold(call(), |call, header| call.header("reply-header", header))
            )
            .standing(),
            (200, 9, 8)
        );
        assert_eq!(
            gate.send(&call().header("reply-status", "500")).standing(),
            (500, 9, 7)
        );
        assert_eq!(
            gate.send(&call().header("reply-hang-up", "1")).standing(),
            (503, 9, 6)
        );
        let seen = &gate.upstream.seen()[0];
        assert_eq!(
            (seen.header("idempotency-key"), seen.header("authorization")),
            (Some("abc"), Some("Bearer k"))
        );
    });
}

#[test]
fn ietf_headers_problem_bodies_and_messages_in_any_language() {
    let message = "上限は{window}に{limit}回です。«{retry_after}» \"秒\" 🙂";
    let mut policy = limits(json!([
        {"name": "short", "algorithm": "token_bucket", "limit": 1, "window": "1h"},
        {"name": "long", "scope": "día", "algorithm": "token_bucket", "limit": 1, "window": "1d", "message": message},
    ]));
    policy["response"] = json!({
        "headers": ["ietf"],
        "body": "problem",
        "docs": "https://e.test/{code}",
        "messages": {"ambiguous_credentials": "Zwei Schlüssel"},
    });
    on_both_stores(&policy, |gate| {
        let passed = gate.send(&get("/").key("k").header("reply-header", "ratelimit=theirs"));
        assert_eq!(
            passed.header("ratelimit-policy"),
            Some(r#""short";q=1;w=3600, "long";q=1;w=86400"#)
        );
        assert_eq!(
            passed.header("ratelimit"),
            Some(r#""short";r=0;t=3600, "long";r=0;t=86400"#)
        );
        assert_eq!(passed.header("x-ratelimit-limit"), None);

        let refused = gate.send(&get("/").key("k"));
        let wait = refused.number("retry-after");
        assert!(wait > 86_000 && refused.header("ratelimit").is_some());
        assert_eq!(
            refused.header("content-type"),
            Some("application/problem+json")
        );
        let expected = json!({
            "type": "https://e.test/rate_limited", "title": "Too Many Requests", "status": 429, "code": "rate_limited",
            "detail": format!("上限は1dに1回です。«{wait}» \"秒\" 🙂"),
            "retryAfterSeconds": wait, "scope": "día", "limit": 1, "requestId": refused.json()["requestId"],
        });
        assert_eq!(refused.json(), expected);
        assert_eq!(
            gate.send(&get("/").key("a").key("b")).json()["detail"],
            "Zwei Schlüssel"
        );
    });
}

fn from_browser(request: Request) -> Request {
    request.header("origin", "https://app.test")
}

#[track_caller]
fn assert_readable(response: &Response, status: u16) {
    assert_eq!(
        (
            response.status,
            response.header("access-control-allow-origin")
        ),
        (status, Some("https://app.test")),
        "{response:?}"
    );
    let exposed = response.header("access-control-expose-headers").unwrap();
    assert!(exposed.contains("Retry-After") && exposed.contains("X-RateLimit-Remaining"));
}

fn guarded() -> Value {
    let mut policy = limits(json!([
        {"limit": 1, "match": [{"paths": ["/api"]}]},
        {"per": ["address"], "counts": {"status": [401]}, "limit": 1},
    ]));
    policy["directory"] =
        json!({"static": {"keys": [{"sha256": sha256("k"), "id": "k", "tenant": "t"}]}});
    policy["store"] = json!({"redis": {"timeout": "1s"}});
    policy
}

/// Draws each kind of reply. `late` are requests whose upstream 401 becomes our 429.
fn assert_all_replies_readable(mut gate: Gate, late: &[Request]) {
    let send = |request: Request| gate.send(&from_browser(request));
    for (key, status) in [
        ("k", 200),
        ("k", 429),
        ("unknown", 401),
        ("unknown", 429),
        ("two words", 400),
    ] {
        assert_readable(&send(get("/api").key(key)), status);
    }
    for request in late {
        let refused = send(request.clone().header("reply-status", "401"));
        refused.refusal(429, "rate_limited");
        assert_readable(&refused, 429);
    }
    assert_eq!(
        gate.send(&get("/api").key("k").header("origin", "https://evil.test"))
            .header("access-control-allow-origin"),
        None
    );
    gate.redis().process.kill();
    assert_readable(
        &gate.send(&from_browser(get("/api").key("unknown").from(2))),
        503,
    );
}

#[test]
fn behind_envoy_s_cors_filter_preflights_are_free_and_a_browser_can_read_our_replies() {
    let gate = Gate::edited(Store::Redis, &guarded(), |config| {
        let kind = "type.googleapis.com/envoy.extensions.filters.http.cors.v3";
        filters(config).insert(
            0,
            json!({"name": "cors", "typed_config": {"@type": format!("{kind}.Cors")}}),
        );
        manager(config)["route_config"]["virtual_hosts"][0]["typed_per_filter_config"] = json!({
            "cors": {
                "@type": format!("{kind}.CorsPolicy"),
                "allow_origin_string_match": [{"exact": "https://app.test"}],
            },
        });
    });
    assert_eq!(
        gate.passes(
            &from_browser(request("OPTIONS", "/api"))
                .header("access-control-request-method", "GET"),
            3
        ),
        3
    );
    let upstream_s_own = get("/").header("reply-empty", "1").header(
        "reply-header",
        "access-control-allow-origin=https://app.test",
    );
    assert_all_replies_readable(gate, &[get("/"), upstream_s_own]);
}

#[test]
fn with_response_cors_a_browser_can_read_our_replies_whatever_the_filter_order() {
    let mut policy = guarded();
    policy["response"] = json!({"cors": {"origins": ["https://app.test"], "credentials": true}});
    let gate = Gate::edited(Store::Redis, &policy, |config| {
        let allow = json!({"header": {"key": "reply-header", "value": "access-control-allow-origin=https://app.test"}});
        manager(config)["route_config"]["request_headers_to_add"] = json!([allow]);
    });
    assert_eq!(
        gate.send(&from_browser(get("/api").key("a").key("b")))
            .header("access-control-allow-credentials"),
        Some("true")
    );
    assert_all_replies_readable(gate, &[get("/"), get("/").header("reply-empty", "1")]);
}

#[test]
fn a_refusal_speaks_grpc_web_and_tells_proxies_and_clients_what_to_do() {
    let mut policy = limits(json!([{"limit": 1}]));
    policy["directory"] =
        json!({"static": {"keys": [{"sha256": sha256("k"), "id": "k", "tenant": "t"}]}});
    let gate = Gate::start(Store::Local, &policy);
    let own = get("/")
        .key("k")
        .header("reply-status", "429")
        .header("reply-header", "x-ratelimit-remaining=77");
    let of_upstream = gate.send(&own);
    assert_eq!(
        (
            of_upstream.number("x-ratelimit-remaining"),
            of_upstream.header("x-ratelimit-limit")
        ),
        (77, None)
    );
    assert_eq!(
        gate.send(&get("/").key("k")).header("x-envoy-ratelimited"),
        Some("true")
    );
    for (content_type, first_byte) in [
        ("application/grpc-web+proto", Some(0x80)),
        ("application/grpc-web-text", Some(b'g')),
        ("application/grpc", None),
    ] {
        let refusal = gate.send(&post("/a.B/C").key("k").header("content-type", content_type));
        assert_eq!(
            (
                refusal.status,
                refusal.number("grpc-status"),
                refusal.body.first().copied()
            ),
            (200, 8, first_byte)
        );
        assert!(
            refusal
                .header("content-type")
                .unwrap()
                .starts_with(content_type)
        );
        assert_eq!(
            refusal.number("grpc-retry-pushback-ms").div_ceil(1000),
            refusal.number("retry-after").min(2_147_484)
        );
    }
    let challenges = [get("/"), get("/").key("guess")].map(|request| {
        gate.send(&request)
            .header("www-authenticate")
            .unwrap()
            .to_owned()
    });
    assert_eq!(
        challenges,
        [
            r#"Bearer realm="test""#,
            r#"Bearer realm="test", error="invalid_token""#
        ]
    );
}

#[test]
fn ietf_headers_name_the_unit_of_a_limit_in_tokens() {
    let mut policy = limits(json!([
        {"name": "calls", "limit": 9, "window": "1h"},
        {"name": "output", "cost": "output_tokens", "limit": 9000, "window": "1h"},
    ]));
    policy["response"] = json!({"headers": ["ietf"]});
    let gate = Gate::start(Store::Local, &policy);
    let call = post("/v1/chat/completions").body(r#"{"model": "m", "max_tokens": 10}"#);
    assert_eq!(
        gate.send(&call).header("ratelimit-policy"),
        Some(r#""calls";q=9;w=3600, "output";q=9000;qu="tokens";w=3600"#)
    );
}
