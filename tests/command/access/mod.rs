//! Who may do what in the API, the console and the portal.

mod forms;
mod log;
mod own;
mod portal;
mod roles;
mod routes;
mod sessions;

use crate::support::*;

const NONE: Value = Value::Null;

/// A server with a portal, whose Redis user has only the shipped operator's rights.
struct Shop {
    admin: Admin,
    portal: u16,
    tollgate: Tollgate,
    redis: Redis,
}

fn policy() -> Value {
    let mut policy = with_directory(json!([
        {"name": "key", "limit": 100, "history": "9d"},
        {"name": "tenant", "per": ["tenant"], "limit": 200, "plans": {"pro": 2000}},
        {"name": "both", "per": ["tenant", "key"], "limit": 100},
        {"name": "team", "per": ["tenant", "team"], "limit": 100, "if_missing": "skip"},
        {"name": "bulk", "per": ["tenant"], "limit": 0, "plans": {"pro": 10}},
        {"name": "abuse", "per": ["tenant"], "limit": 5000, "hidden": true},
        {"name": "budget", "per": ["tenant"], "cost": "money", "limit": "50 USD"},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance", "limit": 5, "window": "month"},
    ]));
    policy["journal"] = "7d".into();
    policy["identity"] = json!({"team": [{"record": "team"}]});
    policy["llm"] = json!({"models": {"small": {"input": "1 USD", "output": "2 USD"}}});
    policy
}

impl Shop {
    /// The tenant `acme` has the key `app`.
    fn open(flags: &str) -> Self {
        Self::on(Redis::start(), flags)
    }

    fn on(redis: Redis, flags: &str) -> Self {
        redis.add_shipped_users();
        let url = format!(
            "redis://tollgate-operator:OPERATOR_PASSWORD@127.0.0.1:{}",
            redis.port
        );
        let tollgate = Tollgate::with_policy(&policy()).on(url);
        let (admin, portal) = Admin::with_portal(&tollgate, flags);
        admin.ok("POST /v1/tenants/acme/keys", json!({"id": "app"}));
        Self {
            admin,
            portal,
            tollgate,
            redis,
        }
    }

    fn call(&self, token: &str, line: &str, body: Value) -> Response {
        Client::new(self.admin.port).send(&Admin::request_with(token, line, &body))
    }

    /// The status of a call of support's.
    fn as_support(&self, line: &str, body: Value) -> u16 {
        self.call(Admin::SUPPORT_TOKEN, line, body).status
    }

    fn console(&self, token: &str) -> Browser {
        Browser::sign_in(self.admin.port, token)
    }

    fn customer(&self, tenant: &str, role: &str) -> Browser {
        Browser::enter(self.portal, &self.admin.link(tenant, role))
    }

    /// The log of changes, newest first.
    fn changes(&self) -> Vec<Value> {
        let mut page = self.admin.ok("GET /v1/changes?size=10000", NONE);
        serde_json::from_value(page["items"].take()).unwrap()
    }

    /// The first secret of one of acme's keys.
    fn key(&self, id: &str) -> Value {
        self.admin
            .ok(&format!("GET /v1/tenants/acme/keys/{id}"), NONE)[0]
            .take()
    }
}

/// The time so many hours from now.
fn in_hours(hours: u64) -> String {
    tollgate_operations::time::utc(now() + hours * 3_600_000)
}
