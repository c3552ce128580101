use serde_json::{Value, json};

use super::*;
use crate::journal::RequestId;
use crate::testing::{START, bill, policy, table, test};

/// The second of two requests, 200 ms before a minute ends.
fn second_request(response: Value) -> LocalReply {
    let limit = |name: &str, limit: u64, window: &str| json!({"name": name, "per": [], "limit": limit, "window": window});
    let mut hourly = limit("hour", 1, "1h");
    hourly["message"] = "«{limit}» \"pro\" {window}\n{retry_after} 秒".into();
    let policy = policy(
        json!({"limits": [limit("minute", 1, "1m"), hourly, limit("day", 9, "1d")], "response": response}),
    );
    let (mut table, memory) = table(10);
    memory.now.set(START + 59_800);
    let charges = bill(&policy, "GET /", &[]).unwrap().upfront;
    assert_eq!(refusal_code(&table.charge(&charges).standings), None);
    let standings = &table.charge(&charges).standings;
    let code = refusal_code(standings).unwrap();
    Refusal {
        reason: "",
        policy: &policy,
        code,
        standings,
        id: RequestId::default(),
    }
    .reply(&Client::default())
}

fn header<'a>(refusal: &'a LocalReply, name: &str) -> Option<&'a str> {
    refusal
        .headers
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, value)| value.as_str())
}

#[test]
fn a_refusal_describes_the_longest_wait_rounded_up() {
    let refusal = second_request(json!({}));
    assert_eq!(header(&refusal, "retry-after"), Some("3541"));
    assert_eq!(header(&refusal, "x-ratelimit-reset"), Some("1800003600"));
    let Content::Http { body, .. } = &refusal.content else {
        panic!("{refusal:?}")
    };
    let body: Value = serde_json::from_slice(body).unwrap();
    let expected = json!({
        "error": "rate_limited", "message": "«1» \"pro\" 1h\n3541 秒", "retryAfterSeconds": 3541,
        "scope": "hour", "limit": 1,
        "requestId": body["requestId"],
    });
    assert_eq!(body, expected);
}

#[test]
fn ietf_headers_list_every_limit_as_the_refusal_left_it() {
    let refusal = second_request(json!({"headers": ["ietf"]}));
    assert_eq!(
        header(&refusal, "ratelimit-policy"),
        Some(r#""minute";q=1;w=60, "hour";q=1;w=3600, "day";q=9;w=86400"#)
    );
    assert_eq!(
        header(&refusal, "ratelimit"),
        Some(r#""minute";r=0;t=1, "hour";r=0;t=3541, "day";r=8;t=57541"#)
    );
    assert_eq!(header(&refusal, "x-ratelimit-limit"), None);
}

#[test]
fn the_headers_take_a_prefix_and_a_reset_in_seconds() {
    let refusal = second_request(json!({"header_prefix": "RateLimit-", "reset": "seconds"}));
    assert_eq!(header(&refusal, "ratelimit-reset"), Some("3541"));
    assert_eq!(header(&refusal, "x-ratelimit-reset"), None);
}
