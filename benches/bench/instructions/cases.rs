//! The set-ups whose instructions are counted.

use crate::setups::{self, secret};
use crate::support::*;

pub const KEYS: u64 = 1000;
const TENANTS: u64 = 100;

pub struct Case {
    /// Its row in `docs/performance.md`.
    pub name: &'static str,
    pub policy: Value,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Get,
    Chat,
    /// Chat calls whose answers are streams. It is counted by the event.
    Stream,
}

pub fn all() -> Vec<Case> {
    let case = |name, policy, traffic| Case {
        name,
        policy,
        traffic,
    };
    let leasing = setups::with_slot(setups::with_reservation(setups::policy()));
    let mut llm = on_redis(shipped_policy("llm-api"), "llm");
    // Records would otherwise expire between a key's turns, since everything is slower here.
    llm["directory"]["redis"]["cache"] = "1h".into();
    let with_journal = llm.clone();
    llm.as_object_mut().unwrap().remove("journal");
    vec![
        case(
            "Two fixed windows on Redis",
            on_redis(setups::policy(), "fixed"),
            Traffic::Get,
        ),
        case(
            "Two fixed windows on the local store",
            setups::policy(),
            Traffic::Get,
        ),
        case(
            "A slot and a reserved cost",
            on_redis(leasing, "lease"),
            Traffic::Get,
        ),
        case("A chat call of 1 KB", llm.clone(), Traffic::Chat),
        case("A chat call with a journal", with_journal, Traffic::Chat),
        case("An event of a metered stream", llm, Traffic::Stream),
    ]
}

fn on_redis(mut policy: Value, name: &str) -> Value {
    policy["name"] = name.into();
    policy["store"] = json!({"redis": {"timeout": "60s"}});
    policy
}

impl Case {
    pub fn uses_redis(&self) -> bool {
        self.policy["store"]["redis"].is_object()
    }

    /// Gives Redis the keys, plans and credit that the policy needs.
    pub fn prepare(&self, redis: &Redis) {
        if self.traffic != Traffic::Get {
            setups::open_llm_accounts(redis, KEYS, TENANTS);
        }
    }
}

impl Traffic {
    /// The requests go round the keys.
    pub fn request(self, number: u64) -> Request {
        let key = number % KEYS;
        let chat = |mut body: Value| {
            body["messages"] = json!([{"role": "user", "content": "word ".repeat(200)}]);
            post("/v1/chat/completions")
                .header("content-type", "application/json")
                .body(body.to_string())
        };
        let request = match self {
            Self::Get => get("/api/v1/things/7"),
            Self::Chat => chat(json!({"model": "small", "max_tokens": 100})),
            Self::Stream => chat(json!({"model": "large", "stream": true})),
        };
        request
            .key(&secret(key))
            .header("x-tenant", format!("tenant-{}", key % TENANTS))
    }
}
