//! A tenant's pages in the console and the portal, over HTTP.

mod everywhere;
mod forms;
mod standing;
mod usage;

use crate::support::reading::{Reader, assert_says};
use crate::support::*;

const HOUR: u64 = 3_600_000;
const NONE: Value = Value::Null;

/// `serve` with its portal, on a Redis of its own.
struct Site {
    admin: Admin,
    portal: u16,
    redis: Redis,
    tollgate: Tollgate,
}

impl Site {
    fn start(policy: &Value) -> Self {
        let redis = Redis::start();
        let tollgate = Tollgate::with_policy(policy).on(redis.url());
        let (admin, portal) = Admin::with_portal(&tollgate, "--portal-keys 5");
        Self {
            admin,
            portal,
            redis,
            tollgate,
        }
    }

    /// With the [`policy`], and the tenant `acme` that has these keys.
    fn with_keys(keys: &[&str]) -> Self {
        let site = Self::start(&policy());
        site.admin.ok("PUT /v1/tenants/acme", NONE);
        for id in keys {
            site.admin
                .ok("POST /v1/tenants/acme/keys", json!({"id": id}));
        }
        site
    }

    fn console(&self, token: &str) -> Browser {
        Browser::sign_in(self.admin.port, token)
    }

    fn portal(&self, tenant: &str, role: &str) -> Browser {
        Browser::enter(self.portal, &self.admin.link(&encoded(tenant), role))
    }

    /// Gives a counter this use. `counter` is the end of its name, as in `{acme}:requests:app`.
    fn set_used(&self, counter: &str, used: u64) {
        let fields = [now(), used, now() + HOUR].map(|number| number.to_le_bytes()[..6].to_vec());
        let value = [vec![1], fields.concat()].concat();
        let mut set = redis::cmd("SET");
        set.arg(format!("tg1:test:{counter}")).arg(value);
        set.exec(&mut self.redis.connect()).unwrap();
    }

    /// Adds use to the hour that `time` lies in, as a proxy does.
    fn add_history(&self, counter: &str, time: u64, used: u64) {
        let name = format!("tg1:test:{counter}/h");
        self.redis
            .run(&format!("HINCRBY {name} {} {used}", time / HOUR));
        self.redis.run(&format!(
            "ZADD {} 0 {name}",
            tollgate_core::keyspace::histories("test", 0)
        ));
    }
}

/// It has everything that a page can show. Each limit that a tenant must not know of has `covert` in its name.
fn policy() -> Value {
    let mut policy = with_directory(json!([
        {"name": "requests", "limit": 1000, "plans": {"pro": 5000}, "history": "62d"},
        {"name": "shared", "per": ["tenant"], "limit": 2000},
        {"name": "budget", "per": ["tenant"], "cost": "money", "limit": "100 USD", "history": "62d"},
        {"name": "teams", "per": ["tenant", "team"], "limit": 500, "if_missing": "skip", "history": "62d"},
        {"name": "tokens", "per": ["tenant", "model"], "cost": "tokens", "limit": 9_000_000, "history": "62d"},
        {"name": "credit", "per": ["tenant"], "cost": "money", "algorithm": "balance"},
        {"name": "trial", "per": ["tenant"], "match": [{"attributes": {"plan": ["trial"]}}], "limit": 1},
        {"name": "covert-risk", "match": [{"attributes": {"covert": ["high"]}}], "limit": 800, "hidden": true},
        {"name": "covert-key", "limit": 700, "hidden": true, "history": "62d"},
        {"name": "covert-shadow", "per": ["tenant"], "limit": 9, "mode": "shadow", "history": "62d"},
        {"name": "covert-credit", "per": ["tenant"], "algorithm": "balance", "hidden": true},
    ]));
    policy["identity"] = json!({"team": [{"record": "team"}], "covert": [{"record": "covert"}]});
    let prices = json!({"input": "1 USD", "output": "2 USD"});
    policy["llm"] = json!({"models": {"large": prices, "small": prices}});
    policy["journal"] = "7d".into();
    policy
}

fn encoded(name: &str) -> String {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC).to_string()
}
