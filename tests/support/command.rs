//! The built `tollgate` command, run in an empty folder outside the checkout.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

pub struct Tollgate {
    pub program: PathBuf,
    pub folder: tempfile::TempDir,
    pub environment: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Tollgate {
    /// With the policy saved as `policy.json`, and named in the environment.
    pub fn with_policy(policy: &Value) -> Self {
        let tollgate = Self {
            program: env!("CARGO_BIN_EXE_tollgate").into(),
            folder: tempfile::tempdir().unwrap(),
            environment: vec![("TOLLGATE_POLICY", "policy.json".into())],
        };
        tollgate.write("policy.json", policy.to_string());
        tollgate
    }

    pub fn on(mut self, redis_url: String) -> Self {
        self.environment.push(("TOLLGATE_REDIS", redis_url));
        self
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    pub fn run(&self, line: &str) -> Ran {
        self.pipe("", line)
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(line.split(' ').filter(|word| !word.is_empty()))
            .current_dir(self.folder.path())
            .env_clear()
            .envs(self.environment.clone());
        command
    }

    pub fn pipe(&self, input: &str, line: &str) -> Ran {
        let mut child = self
            .command(line)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            succeeded: output.status.success(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Makes a key, and returns its secret.
    #[track_caller]
    pub fn create_key(&self, tenant: &str, id: &str) -> String {
        self.run(&format!("keys create --tenant {tenant} --key {id}"))
            .ok()
            .trim()
            .into()
    }

    #[track_caller]
    pub fn notices(&self, flags: &str) -> Vec<Value> {
        let lines = self.run(&format!("notices --json {flags}")).ok();
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The journal's entries that these flags select.
    #[track_caller]
    pub fn calls(&self, flags: &str) -> Vec<Value> {
        let lines = self.run(&format!("calls --json {flags}")).ok();
        let entry = |line| serde_json::from_str(line).unwrap();
        lines.lines().map(entry).collect()
    }

    /// The total that the export has for this limit.
    #[track_caller]
    pub fn exported(&self, limit: &str) -> u64 {
        let rows = self.json(&format!("usage --all --limit {limit}"));
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["used"].as_u64().unwrap())
            .sum()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).ok()).unwrap()
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) -> String {
        assert!(
            !self.succeeded && self.stderr.contains(cause),
            "expected `{cause}`: {self:?}"
        );
        self.stderr
    }
}
