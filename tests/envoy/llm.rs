//! Tokens and money, under the shipped policy.

use std::io::{BufRead, BufReader};

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";

/// With a bucket that does not refill while a test runs, and without what only Redis can hold.
fn policy() -> Value {
    let mut policy = shipped_policy("llm-api");
    policy["limits"][1]["window"] = "366d".into();
    policy["limits"][1]["plans"]["pro"] = 20_000.into();
    let key = json!({"sha256": sha256("demo_acme_1"), "id": "app", "tenant": "acme"});
    policy["directory"] = json!({"static": {"keys": [key], "tenants": {"acme": {"plan": "pro"}}}});
    policy["limits"].as_array_mut().unwrap().remove(3);
    for field in ["store", "journal"] {
        policy.as_object_mut().unwrap().remove(field);
    }
    policy
}

fn call(path: &str, body: Value) -> Request {
    post(path).key("demo_acme_1").body(body.to_string())
}

/// The tokens of the two models, and then the budget.
#[track_caller]
fn expect_used(envoy: &Envoy, used: Value) {
    eventually(&format!("{used} is used"), || {
        let usage = envoy
            .send(&get("/v1/rate-limits").key("demo_acme_1"))
            .json();
        Value::from_iter((1..4).map(|row| usage["limits"][row]["used"].clone())) == used
    });
}

#[test]
fn whole_and_streamed_calls_cost_their_usage_and_each_client_sees_the_stream_that_it_asked_for() {
    for store in Store::ALL {
        let gate = Gate::before(language_model(), store, &policy(), |_| {});
        let whole = gate.send(&call(CHAT, json!({"model": "big-1", "max_tokens": 1998})));
        let reserved = ["tokens", "budget"]
            .map(|suffix| whole.header(&format!("x-ratelimit-remaining-{suffix}")));
        assert_eq!(reserved, [Some("18000"), Some("499.970024")]);
        let mut streamed = json!({"model": "big-1-2027", "max_tokens": 200, "stream": true});
        let unasked = gate.send(&call(CHAT, streamed.clone())).text();
        assert!(
            !unasked.contains("usage") && unasked.ends_with("}]}\n\ndata: [DONE]\n\n"),
            "{unasked}"
        );
        streamed["stream_options"] = json!({"include_usage": true});
        assert!(
            gate.send(&call(CHAT, streamed))
                .text()
                .contains("prompt_tokens")
        );
        gate.send(&call(
            "/v1/messages",
            json!({"model": "small", "max_tokens": 200, "stream": true}),
        ));
        // Three times 600 at 3 and 400 at 0.30, and 1,199 at 15. Then 1,000 at 0.10 and 100 at 0.40.
        expect_used(&gate, json!([4199, 1100, 0.023885]));
        gate.expect_log("model=small input_tokens=600 cached_tokens=400 cache_write_tokens=0 output_tokens=100 cost.tokens=1100 cost.budget=0.00014");
        let usage = gate.send(&get("/v1/rate-limits").key("demo_acme_1")).json();
        assert_eq!(
            (
                &usage["limits"][2]["model"],
                &usage["limits"][3]["currency"]
            ),
            (&json!("small"), &json!("USD"))
        );
        let seen = gate.upstream.seen().remove(0);
        let told = ["accept-encoding", "x-tenant-id", "x-key-id", "x-plan"]
            .map(|name| seen.header(name).unwrap());
        assert_eq!(told, ["identity", "acme", "app", "pro"]);
    }
}

#[test]
fn a_client_that_hangs_up_pays_an_estimate_and_what_cannot_be_metered_is_refused() {
    let gate = Gate::before(language_model(), Store::Redis, &policy(), |_| {});
    let body =
        json!({"model": "large", "stream": true, "messages": [{"content": "word".repeat(5000)}]});
    for path in [CHAT, "/v1/messages"] {
        let stream = call(path, body.clone())
            .header("reply-stall", "1")
            .open(gate.port);
        BufReader::new(stream)
            .read_until(b'!', &mut Vec::new())
            .unwrap();
    }
    // The first has the size of its text, and the second what its stream opened with.
    expect_used(&gate, json!([5002 + 3 + 1000 + 4, 0, 0.017031]));
    gate.expect_log("output_tokens=3 usage=estimated cost.tokens=5005");

    let socket = get("/v1/realtime?model=large")
        .key("demo_acme_1")
        .header("connection", "upgrade")
        .header("upgrade", "websocket");
    for (request, status, code) in [
        (socket, 426, "unmetered"),
        (
            call("/v1/batches", json!({"endpoint": CHAT})),
            403,
            "unmetered",
        ),
        (
            call(
                "/v1/responses",
                json!({"model": "large", "background": true}),
            ),
            403,
            "unmetered",
        ),
        (call(CHAT, json!({"model": "big-2"})), 403, "unknown_model"),
        (
            call(CHAT, json!({"model": "small", "Model": "large"})),
            400,
            "ambiguous_attribute",
        ),
    ] {
        let response = gate.send(&request);
        assert_eq!(
            (
                response.status,
                &response.json()["error"]["code"],
                response.header("x-should-retry")
            ),
            (status, &json!(code), Some("false"))
        );
    }
    assert_eq!(gate.upstream.hits(), 2);
    assert_eq!(gate.send(&get("/v1/models").key("demo_acme_1")).status, 200);
    expect_used(&gate, json!([6009, 0, 0.017031]));
}

#[test]
fn of_200_parallel_calls_on_two_proxies_the_ten_run_that_the_budget_fits_and_the_export_is_their_cost()
 {
    let mut policy = limits(json!([
        {"name": "budget", "per": ["key"], "cost": "money", "limit": "0.31 EUR", "history": "1d", "status": 402, "code": "spent"},
        {"name": "tokens", "per": ["key", "model"], "cost": "output_tokens", "limit": "unlimited", "history": "1d"},
    ]));
    policy["llm"] = json!({"models": {"a": {"input": "0.333333 EUR", "output": "15 EUR"}, "b c": {"input": "0.333333 EUR", "output": "15 EUR"}}});
    for store in [Store::Redis, Store::Cluster] {
        let gate = Gate::before(language_model(), store, &policy, |_| {});
        let other = Envoy::start(render(
            &Gate::patient(&policy),
            gate.upstream.port,
            &gate.flags,
        ));
        let body = |model| json!({"model": model, "max_tokens": 2000, "stream": true});
        let calls: Vec<_> = (0..200)
            .map(|n| {
                call(CHAT, body("a"))
                    .header("reply-hold", "1")
                    .open([gate.port, other.port][n % 2])
            })
            .collect();
        let refused = |envoy: &Envoy| envoy.metric(&["replies_total", "rate_limited"]);
        eventually("each has its verdict", || {
            (refused(&gate) + refused(&other), gate.upstream.hits()) == (190, 10)
        });
        let refusal = gate.send(&call(CHAT, body("a")));
        assert_eq!(
            (
                refusal.status,
                &refusal.json()["error"],
                &refusal.json()["limit"]
            ),
            (402, &json!("spent"), &json!(0.31))
        );
        assert_eq!(
            refusal.json()["message"],
            "This call may cost 0.030001 EUR, and 0.00999 EUR is left of the budget of 0.31 EUR per month."
        );

        gate.upstream.release();
        let tollgate = gate.command(&policy);
        let total = |limit: &str, per: &str| -> f64 {
            let rows = tollgate.json(&format!("usage --all --limit {limit}"));
            let rows = rows
                .as_array()
                .unwrap()
                .iter()
                .filter(|row| row["per"] == per);
            rows.map(|row| (row["used"].as_f64().unwrap() * 1e6).round())
                .sum::<f64>()
                / 1e6
        };
        // Each has read 1,000 tokens, for 333.333 millionths, and written 1,000.
        eventually("the export has their cost", || {
            total("budget", "") == 0.15334
        });
        drop(calls);
        eventually("the surplus is back", || {
            gate.send(&call(CHAT, body("b c"))).status == 200
        });
        eventually("each model has its row", || {
            [total("tokens", "model=a"), total("tokens", "model=b c")] == [10_000.0, 1000.0]
        });
        assert_eq!(tollgate.json("top --limit budget")[0]["used"], 0.168674);
    }
}
