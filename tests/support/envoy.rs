//! A running Envoy. Dropping it fails the test if the module has trapped.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::pool::{Member, can_share};
use super::process::program;
use super::reaper::{reaped, scratch};
use super::{
    Client, Process, Request, Response, Tollgate, eventually, free_port, get, module, post, within,
};

/// It compiles the module first, for which a busy machine has taken over a minute.
const LONGEST_START: Duration = Duration::from_secs(180);
/// Every Envoy has these variables.
const PASSWORDS: [(&str, &str); 2] = [
    ("TEST_REDIS_PASSWORD", "PROXY_PASSWORD"),
    ("TEST_PASSWORD_LINE", "right\n"),
];

pub struct Envoy {
    pub port: u16,
    pub admin: u16,
    pub process: Process,
    source: Source,
    has_vanished: bool,
}

enum Source {
    /// The file that it was started with.
    Own(tempfile::NamedTempFile),
    Pool(Option<Box<Member>>),
}

/// What `tollgate render envoy` writes for this policy, listening on a free port.
pub fn render(policy: &Value, upstream: u16, flags: &str) -> Value {
    let (port, module) = (free_port(), module());
    let tollgate = Tollgate::with_policy(policy);
    let line = format!(
        "render envoy policy.json --listen 127.0.0.1:{port} --upstream 127.0.0.1:{upstream} --wasm MODULE {flags}"
    );
    serde_json::from_str(&tollgate.json(&line).to_string().replace("MODULE", &module)).unwrap()
}

/// The same configuration, with another build of the module.
pub fn with_module(config: &Value, other: &Path) -> Value {
    let other = other.canonicalize().expect("the other module is missing");
    let text = config.to_string();
    serde_json::from_str(&text.replace(&module(), other.to_str().unwrap())).unwrap()
}

pub fn manager(config: &mut Value) -> &mut Value {
    &mut config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
}

pub fn filters(config: &mut Value) -> &mut Vec<Value> {
    manager(config)["http_filters"].as_array_mut().unwrap()
}

pub fn routes(config: &mut Value) -> &mut Vec<Value> {
    manager(config)["route_config"]["virtual_hosts"][0]["routes"]
        .as_array_mut()
        .unwrap()
}

/// An extension of Envoy's. `type_name` is what follows `envoy.extensions.`.
pub fn typed(type_name: &str, mut settings: Value) -> Value {
    settings["@type"] = format!("type.googleapis.com/envoy.extensions.{type_name}").into();
    json!({"name": type_name, "typed_config": settings})
}

pub fn port_of(config: &Value) -> u16 {
    let address = &config["static_resources"]["listeners"][0]["address"]["socket_address"];
    address["port_value"].as_u64().unwrap() as u16
}

impl Envoy {
    pub fn start(config: Value) -> Self {
        Self::with_workers(config, 2)
    }

    /// Tests take such Envoys in turn, where the configuration allows that.
    pub fn with_workers(config: Value, workers: u32) -> Self {
        if !can_share(&config) {
            return Self::alone_with(config, workers);
        }
        let member = Member::take(&config, workers);
        let Self { admin, process, .. } = &member.envoy;
        let (admin, process) = (*admin, process.view_of(|| member.serve(&config)));
        Self {
            port: port_of(&config),
            admin,
            process,
            source: Source::Pool(Some(member.into())),
            has_vanished: false,
        }
        .ready()
    }

    /// With one worker, and a log line for each call between Envoy and the module.
    pub fn tracing(config: Value) -> Self {
        let envoy = Self::with_workers(config, 1);
        Client::new(envoy.admin).send(&post("/logging?wasm=trace"));
        envoy
    }

    /// One that no other test gets afterwards, so that this one can drain it or end it.
    pub fn to_use_up(config: Value) -> Self {
        if !can_share(&config) {
            return Self::alone(config);
        }
        let member = Member::take(&config, 2);
        member.serve(&config);
        let mut envoy = member.envoy;
        envoy.port = port_of(&config);
        envoy.ready()
    }

    /// A new process with just this configuration, which takes seconds to start.
    pub fn alone(config: Value) -> Self {
        Self::alone_with(config, 2)
    }

    pub fn alone_with(config: Value, workers: u32) -> Self {
        let (port, workers) = (port_of(&config), workers.to_string());
        let arguments = ["--disable-hot-restart", "--concurrency", &workers];
        Self::spawn(config, port, &arguments).ready()
    }

    pub fn spawn(config: Value, port: u16, arguments: &[&str]) -> Self {
        Self::spawn_with(config, port, arguments, &[])
    }

    pub fn spawn_with(
        mut config: Value,
        port: u16,
        arguments: &[&str],
        environment: &[(String, String)],
    ) -> Self {
        let admin = config["admin"]["address"]["socket_address"]["port_value"]
            .as_u64()
            .map_or_else(free_port, |port| port as u16);
        config["admin"] =
            json!({"address": {"socket_address": {"address": "127.0.0.1", "port_value": admin}}});
        config["node"] = json!({"id": "test", "cluster": "test"});
        let file = tempfile::NamedTempFile::with_suffix_in(".json", scratch()).unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        let mut command = program("ENVOY", "envoy");
        command
            .arg("--config-path")
            .arg(file.path())
            .args(["--file-flush-interval-msec", "20"])
            .args(arguments)
            .envs(environment.to_vec());
        Self {
            port,
            admin,
            process: Process::spawn(reaped(&mut command).envs(PASSWORDS)),
            source: Source::Own(file),
            has_vanished: false,
        }
    }

    /// Starts one of the shipped files, with its paths and ports replaced.
    pub fn from_file(text: &str, upstream: u16) -> Self {
        let text = text
            .replace("/etc/envoy/tollgate.wasm", &module())
            .replace("port_value: 8080", &format!("port_value: {upstream}"));
        Self::start(super::yaml(&text.replace(
            "port_value: 10000",
            &format!("port_value: {}", free_port()),
        )))
    }

    pub fn ready(mut self) -> Self {
        self = self.initialised();
        self.process.wait_for_port(self.port);
        self
    }

    pub(super) fn initialised(mut self) -> Self {
        self.process.wait_for_port(self.admin);
        within(LONGEST_START, "Envoy is ready", || {
            assert!(self.process.is_running(), "Envoy ended:\n{}", self.log());
            Client::new(self.admin)
                .try_send(&get("/ready"))
                .is_ok_and(|response| response.status == 200)
        });
        self
    }

    /// It does nothing more while the test runs, as if its machine were lost. Unlike a kill, that spares the next
    /// test a start.
    pub fn vanish(&mut self) {
        self.process.signal("STOP");
        self.has_vanished = true;
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    #[track_caller]
    pub fn expect_log(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    pub fn send(&self, request: &Request) -> Response {
        Client::new(self.port).send(request)
    }

    /// Sends the request `count` times, one after another.
    pub fn repeat(&self, request: &Request, count: usize) -> Vec<Response> {
        let mut client = Client::new(self.port);
        (0..count).map(|_| client.send(request)).collect()
    }

    /// How many of `count` tries got 200. All others must get 429.
    #[track_caller]
    pub fn passes(&self, request: &Request, count: usize) -> usize {
        let responses = self.repeat(request, count);
        responses
            .iter()
            .for_each(|response| assert!(matches!(response.status, 200 | 429), "{response:?}"));
        responses
            .iter()
            .filter(|response| response.status == 200)
            .count()
    }

    pub fn ask_admin(&self, request: &Request) -> String {
        assert!(
            matches!(self.source, Source::Own(_)) || request.bytes().starts_with(b"GET"),
            "this would change a shared Envoy for later tests; start it with `Envoy::to_use_up`"
        );
        Client::new(self.admin).send(request).text()
    }

    /// The sum of the Prometheus series whose name and labels hold all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> u64 {
        let text = self.ask_admin(&get("/stats/prometheus?usedonly"));
        let series = text
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64)
            .sum()
    }

    #[track_caller]
    pub fn expect_metric(&self, parts: &[&str], value: u64) {
        eventually(&format!("{parts:?} is {value}"), || {
            self.metric(parts) == value
        });
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        let log = self.log();
        let notable: Vec<_> = log
            .lines()
            .filter(|line| {
                !line.starts_with(['{', ' '])
                    && !line.contains("][info][")
                    && !line.contains("][trace][")
            })
            .take(40)
            .collect();
        if std::thread::panicking() {
            return eprintln!("Envoy's log:\n{}", notable.join("\n"));
        }
        for sign in [
            "panicked",
            "Function: proxy_",
            "wasm_fail_stream",
            "Caught ",
        ] {
            assert!(
                !log.contains(sign),
                "the module trapped:\n{}",
                notable.join("\n")
            );
        }
        if self.has_vanished {
            self.process.signal("CONT");
        }
        if let Source::Pool(member) = &mut self.source {
            member.take().unwrap().give_back();
        }
    }
}
