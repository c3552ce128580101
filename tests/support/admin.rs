//! A running `tollgate serve`.

use serde_json::{Value, json};

use super::{Client, Process, Request, Response, Tollgate, free_port, request};

pub struct Admin {
    pub port: u16,
    pub process: Process,
}

impl Admin {
    pub const TOKEN: &str = "an-admin-token-for-tests";
    pub const SUPPORT_TOKEN: &str = "a-support-token-for-tests";
    pub const VIEWER_TOKEN: &str = "a-viewer-token-for-tests";
    pub const PORTAL_SECRET: &str = "a-portal-secret-for-tests";
    pub const WEBHOOK_SECRET: &str = "whsec_YSB3ZWJob29rIHNlY3JldCBmb3IgdGVzdHM=";

    pub fn start(tollgate: &Tollgate, flags: &str) -> Self {
        let port = free_port();
        let mut command = tollgate.command(&format!("serve --listen 127.0.0.1:{port} {flags}"));
        command
            .env("TOLLGATE_ADMIN_TOKEN", Self::TOKEN)
            .env("TOLLGATE_SUPPORT_TOKEN", Self::SUPPORT_TOKEN)
            .env("TOLLGATE_VIEWER_TOKEN", Self::VIEWER_TOKEN)
            .env("TOLLGATE_PORTAL_SECRET", Self::PORTAL_SECRET)
            .env("TOLLGATE_WEBHOOK_SECRET", Self::WEBHOOK_SECRET)
            .envs(tollgate.environment.clone());
        let mut process = Process::spawn(&mut command);
        process.wait_for_port(port);
        Self { port, process }
    }

    /// The same with a portal, whose port comes second.
    pub fn with_portal(tollgate: &Tollgate, flags: &str) -> (Self, u16) {
        let port = free_port();
        let flags = format!("--portal 127.0.0.1:{port} {flags}");
        (Self::start(tollgate, &flags), port)
    }

    /// A link to the portal, for the role `owner` or `viewer`. `tenant` is as in a path.
    #[track_caller]
    pub fn link(&self, tenant: &str, role: &str) -> String {
        let line = format!("POST /v1/tenants/{tenant}/portal-links");
        self.ok(&line, json!({"role": role}))["url"]
            .as_str()
            .unwrap()
            .into()
    }

    /// `line` is a method and a path. A `body` that is null is left out.
    pub fn request(line: &str, body: &Value) -> Request {
        Self::request_with(Self::TOKEN, line, body)
    }

    /// The same, with another token.
    pub fn request_with(token: &str, line: &str, body: &Value) -> Request {
        let (method, path) = line.split_once(' ').unwrap();
        request(method, path).key(token).body(if body.is_null() {
            String::new()
        } else {
            body.to_string()
        })
    }

    pub fn send(&self, line: &str, body: Value) -> Response {
        Client::new(self.port).send(&Self::request(line, &body))
    }

    /// The body of a call that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str, body: Value) -> Value {
        let response = self.send(line, body);
        assert!(response.status < 300, "{line}: {}", response.text());
        response.json()
    }
}
