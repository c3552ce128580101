//! Envoys that tests take in turn. Starting one costs seconds, since it compiles the module, while
//! giving a running one other listeners and clusters costs a tenth of that.
//!
//! A test's VMs end with its listeners, and their shared data and metrics with them. So each test
//! runs its configuration unchanged, on filters that remember nothing. Only the bridge's shared data stays.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, TryLockError, Weak};
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::reaper::scratch;
use super::{Envoy, eventually, get, limits, module, pause, post, program, render, typed};

const CLUSTERS: (&str, &str) = ("cluster_manager.cds", "envoy.config.cluster.v3.Cluster");
const LISTENERS: (&str, &str) = ("listener_manager.lds", "envoy.config.listener.v3.Listener");
const VMS: &str = "wasm.envoy.wasm.runtime.v8.active";

static IDLE: Mutex<Vec<Member>> = Mutex::new(Vec::new());
/// Those that have been started, and when each was ready. It is locked during a start, which uses all cores.
static STARTED: Mutex<Vec<(Weak<Kind>, Instant)>> = Mutex::new(Vec::new());
/// A start takes about this long, so a test first waits as long for another to give its Envoy back.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// The bootstrap that `render` writes.
static USUAL: LazyLock<Value> = LazyLock::new(|| {
    let mut config = render(
        &limits(json!([{"limit": 1}])),
        1,
        "--redis redis://127.0.0.1:1",
    );
    config.as_object_mut().unwrap().remove("static_resources");
    config
});

thread_local! {
    /// How many this test has taken.
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// What no test can change in a running Envoy.
#[derive(PartialEq)]
struct Kind {
    bootstrap: Value,
    workers: u32,
}

/// An Envoy that reads its listeners and clusters from files.
pub struct Member {
    pub envoy: Envoy,
    kind: Arc<Kind>,
    folder: PathBuf,
    /// How many VMs it has while it serves no test.
    own_vms: u64,
}

/// Replaces a file of xDS resources at once, as Envoy requires.
pub fn publish(path: &Path, type_name: &str, resources: &[Value]) {
    let mut resources = resources.to_vec();
    for resource in &mut resources {
        resource["@type"] = format!("type.googleapis.com/{type_name}").into();
    }
    let staged = path.with_extension("staged");
    std::fs::write(&staged, json!({"resources": resources}).to_string()).unwrap();
    std::fs::rename(staged, path).unwrap();
}

pub fn from_file(path: &Path) -> Value {
    json!({"path_config_source": {"path": path}})
}

/// Whether a running Envoy can take this configuration.
pub fn can_share(config: &Value) -> bool {
    // Envoy 1.36 has crashed when a Redis Cluster was added to it while it ran.
    static IS_OLDEST: LazyLock<bool> = LazyLock::new(|| {
        let version = program("ENVOY", "envoy").arg("--version").output();
        version.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("/1.36."))
    });
    config.get("admin").is_none()
        && config.get("dynamic_resources").is_none()
        && !(*IS_OLDEST && config.to_string().contains("envoy.clusters.redis"))
}

impl Kind {
    fn of(config: &Value, workers: u32) -> Self {
        // What a configuration leaves out is as `render` has it, so that few kinds of Envoy are needed.
        let mut bootstrap = USUAL.clone();
        let parts = bootstrap.as_object_mut().unwrap();
        parts.extend(config.as_object().unwrap().clone());
        parts.retain(|part, _| !["static_resources", "node"].contains(&part.as_str()));
        Self { bootstrap, workers }
    }

    /// Whether a test that has waited `since` then should start another.
    fn is_short(&self, started: &[(Weak<Self>, Instant)], since: Instant) -> bool {
        let is_alike = |(kind, _): &&(Weak<Self>, _)| kind.upgrade().is_some_and(|it| *it == *self);
        let alike: Vec<_> = started.iter().filter(is_alike).collect();
        let has_waited = |patience| {
            alike
                .iter()
                .all(|(_, ready_at)| since.max(*ready_at).elapsed() > patience)
        };
        // So many keep the cores busy. Tests that each hold one and need another must not wait for each other, though.
        let enough = match self.bootstrap == *USUAL {
            true => available_parallelism().unwrap().get() * self.workers as usize,
            false => 1,
        };
        match alike.len() < enough {
            true => has_waited(PATIENCE),
            false => HELD.get() > 0 && has_waited(4 * PATIENCE),
        }
    }
}

impl Member {
    /// An Envoy that serves nothing yet, with this configuration's bootstrap.
    pub fn take(config: &Value, workers: u32) -> Self {
        let (kind, since) = (Arc::new(Kind::of(config, workers)), Instant::now());
        let member = loop {
            let mut idle = IDLE.lock().unwrap();
            if let Some(place) = idle.iter().position(|idle| idle.kind == kind) {
                break idle.swap_remove(place);
            }
            drop(idle);
            match STARTED.try_lock() {
                Ok(mut started) if kind.is_short(&started, since) => {
                    let member = Self::start(kind);
                    started.push((Arc::downgrade(&member.kind), Instant::now()));
                    break member;
                }
                // A start has failed its test.
                Err(TryLockError::Poisoned(_)) => STARTED.clear_poison(),
                Ok(_) | Err(TryLockError::WouldBlock) => {}
            }
            assert!(
                since.elapsed() < LONGEST_WAIT,
                "no test gives its Envoy back"
            );
            // A test that holds one already comes first, since it keeps that one from the others.
            pause(if HELD.get() > 0 { 5 } else { 50 });
        };
        HELD.set(HELD.get() + 1);
        member
    }

    /// Gives it the configuration's clusters and listeners.
    pub fn serve(&self, config: &Value) {
        let resources = |list| config["static_resources"][list].as_array().unwrap();
        self.load(CLUSTERS, resources("clusters"));
        self.wait_for("cluster_manager.warming_clusters", 0);
        self.load(LISTENERS, resources("listeners"));
        self.wait_for("listener_manager.total_listeners_warming", 0);
    }

    /// Takes away all that a test has given it, and leaves it for the next.
    pub fn give_back(self) {
        HELD.set(HELD.get().saturating_sub(1));
        self.envoy.ask_admin(&post("/logging?wasm=info"));
        self.load(LISTENERS, &[]);
        self.wait_for("listener_manager.total_listeners_draining", 0);
        self.load(CLUSTERS, &[]);
        self.wait_for(VMS, self.own_vms);
        self.envoy.ask_admin(&post("/reset_counters"));
        IDLE.lock().unwrap().push(self);
    }

    fn start(kind: Arc<Kind>) -> Self {
        let folder = tempfile::tempdir_in(scratch()).unwrap().keep();
        let [cds, lds] = [CLUSTERS, LISTENERS].map(|(source, type_name)| {
            let file = folder.join(format!("{source}.json"));
            publish(&file, type_name, &[]);
            from_file(&file)
        });
        let mut config = kind.bootstrap.clone();
        config["dynamic_resources"] = json!({"cds_config": cds, "lds_config": lds});
        let extensions = config["bootstrap_extensions"].as_array_mut().unwrap();
        extensions.push(keeper());
        let workers = kind.workers.to_string();
        let arguments = [
            "--disable-hot-restart",
            "--drain-time-s",
            "0",
            "--concurrency",
            &workers,
        ];
        let envoy = Envoy::spawn(config, 0, &arguments).initialised();
        let mut member = Self {
            envoy,
            kind,
            folder,
            own_vms: 0,
        };
        member.own_vms = member.statistic(VMS);
        member
    }

    fn load(&self, (source, type_name): (&str, &str), resources: &[Value]) {
        let updates = |result: &str| self.statistic(&format!("{source}.update_{result}"));
        let before = updates("success");
        let file = self.folder.join(format!("{source}.json"));
        publish(&file, type_name, resources);
        eventually("Envoy takes the configuration", || {
            let is_taken = updates("success") > before;
            let is_refused = !is_taken && updates("(rejected|failure)") > 0;
            assert!(!is_refused, "{}", self.envoy.log().lines().last().unwrap());
            is_taken
        });
    }

    fn wait_for(&self, gauge: &str, value: u64) {
        eventually(gauge, || self.statistic(gauge) == value);
    }

    /// The sum of those whose names match.
    fn statistic(&self, name: &str) -> u64 {
        let lines = self
            .envoy
            .ask_admin(&get(format!("/stats?filter=^{name}$")));
        assert!(!lines.is_empty(), "Envoy keeps no {name}");
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        lines.lines().map(value).sum()
    }
}

/// A VM that does nothing. While it lives, V8 keeps the compiled module for the others. It has the id of
/// the bridge's VM, which counts nothing and need not be loaded again for each test.
fn keeper() -> Value {
    let vm = json!({"vm_id": "tollgate-bridge", "runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": module()}}});
    let role = json!({"@type": "type.googleapis.com/google.protobuf.StringValue", "value": r#"{"holder": {}}"#});
    let plugin = json!({"name": "keeper", "vm_config": vm, "configuration": role});
    typed(
        "wasm.v3.WasmService",
        json!({"singleton": true, "config": plugin}),
    )
}
