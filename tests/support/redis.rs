//! A Redis or Valkey server. `$REDIS_SERVER` chooses the program.

use std::process::Command;

use redis::{FromRedisValue, RedisResult};

use super::process::program;
use super::reaper::{reaped, scratch};
use super::{Process, eventually, free_port, read};

/// Under `everysec`, Redis puts off writing to its file while the disk is busy, so a kill could lose what it has confirmed.
const DURABLE: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "no"];

pub struct Redis {
    /// Plain and open, for the test itself.
    pub port: u16,
    /// Equal to `port` without TLS.
    pub tls_port: u16,
    pub process: Process,
    server: Command,
    folder: tempfile::TempDir,
}

/// A certificate authority, and a certificate from it for 127.0.0.1.
pub struct Certificates(tempfile::TempDir);

impl Redis {
    pub fn start() -> Self {
        Self::with(&[], None)
    }

    pub fn with(arguments: &[&str], tls: Option<&Certificates>) -> Self {
        Self::of(program("REDIS_SERVER", "redis-server"), arguments, tls)
    }

    /// One that keeps its data through a restart.
    pub fn durable() -> Self {
        Self::with(&DURABLE, None)
    }

    /// From now on, it keeps its data through a restart.
    pub fn make_durable(&mut self) {
        self.server.args(DURABLE);
        self.run("CONFIG SET appendfsync no appendonly yes");
        eventually("its file is written", || {
            self.statistic("aof_rewrite_in_progress:") + self.statistic("aof_rewrite_scheduled:")
                == 0
        });
    }

    /// The oldest Redis that Tollgate is tested on.
    pub fn version_6() -> Self {
        Self::of(Command::new("redis-oldest"), &[], None)
    }

    /// `server` is the command that runs it.
    pub fn of(mut server: Command, arguments: &[&str], tls: Option<&Certificates>) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir_in(scratch()).unwrap());
        let tls_port = tls.map_or(port, |_| free_port());
        let mut all: Vec<String> =
            format!("--bind 127.0.0.1 --port {port} --repl-diskless-sync-delay 0")
                .split(' ')
                .map(String::from)
                .collect();
        all.extend(
            ["--save", "", "--dir", folder.path().to_str().unwrap()]
                .iter()
                .chain(arguments)
                .map(|word| word.to_string()),
        );
        if let Some(tls) = tls {
            all.extend(
                format!("--tls-port {tls_port} --tls-auth-clients no --tls-cluster yes --tls-replication yes")
                    .split(' ')
                    .map(String::from),
            );
            all.extend(
                ["cert", "key", "ca-cert"]
                    .into_iter()
                    .flat_map(|kind| [format!("--tls-{kind}-file"), tls.path(kind)]),
            );
        }
        Self {
            port,
            tls_port,
            process: spawn(server.args(&all), port),
            server,
            folder,
        }
    }

    /// Takes its folder away and lets a snapshot fail, after which it refuses writes.
    pub fn stop_from_saving(&self) {
        let every_hour = ("SET", "save", "3600 1");
        redis::cmd("CONFIG")
            .arg(every_hour)
            .exec(&mut self.connect())
            .unwrap();
        std::fs::remove_dir_all(&self.folder).unwrap();
        self.run("BGSAVE");
        eventually("the snapshot has failed", || {
            self.ask::<String>("INFO persistence")
                .contains("rdb_last_bgsave_status:err")
        });
    }

    pub fn restart_empty(&mut self) {
        self.process.kill();
        self.revive();
    }

    /// Starts it again, with whatever it has on disk.
    pub fn revive(&mut self) {
        self.process = spawn(&mut self.server, self.port);
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn flag(&self) -> String {
        format!("--redis {}", self.url())
    }

    pub fn connect(&self) -> redis::Connection {
        self.try_connect().unwrap()
    }

    fn try_connect(&self) -> RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    /// `line` is split at spaces.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_ask(line).unwrap()
    }

    pub fn try_ask<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        redis::Cmd::new()
            .arg(line.split(' ').collect::<Vec<_>>())
            .query(&mut self.try_connect()?)
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.ask(line)
    }

    /// All names but those of the log of changes, which outlives what it tells of.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.ask("KEYS *");
        names.retain(|name| !name.contains(":changes:{3560}"));
        names
    }

    /// The names of counters and their histories, in order.
    pub fn counters(&self) -> Vec<String> {
        let mut names: Vec<String> = self.ask("KEYS tg1:*:{*}:*");
        names.retain(|name| {
            name.split(':').nth(2).unwrap().starts_with('{') && !name.ends_with("/l")
        });
        names.sort();
        names
    }

    /// The figure after `label` in INFO, as in `cmdstat_get:calls=`.
    pub fn statistic(&self, label: &str) -> u64 {
        let info: String = self.ask("INFO everything");
        let rest = info
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .unwrap_or("0");
        rest.split(',').next().unwrap().parse().unwrap()
    }

    /// A worker sends a script's text until it knows that Redis has it, so both commands count.
    pub fn scripts_run(&self) -> u64 {
        self.statistic("cmdstat_eval:calls=") + self.statistic("cmdstat_evalsha:calls=")
    }

    /// What all counters have used.
    pub fn charged(&self) -> u64 {
        let values = self.names().into_iter().filter_map(|name| {
            self.ask::<Vec<Option<Vec<u8>>>>(&format!("MGET {name}"))
                .remove(0)
        });
        values
            .filter_map(|value| tollgate_core::limit::Counter::read(&value))
            .map(|counter| counter.used)
            .sum()
    }

    /// Adds the users of the shipped ACL file, and leaves `default` open for the test itself.
    pub fn add_shipped_users(&self) {
        read("envoy/redis.acl")
            .lines()
            .filter(|line| !line.starts_with("user default "))
            .for_each(|line| self.run(&line.replacen("user", "ACL SETUSER", 1)));
    }

    pub fn follow(&self, primary: &Self) {
        self.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        self.wait_until_synchronised();
    }

    pub fn wait_until_synchronised(&self) {
        eventually("the replica is in step", || {
            self.ask::<String>("INFO replication")
                .contains("master_link_status:up")
        });
    }
}

fn spawn(server: &mut Command, port: u16) -> Process {
    let mut process = Process::spawn(reaped(server));
    process.wait_for_port(port);
    process
}

impl Certificates {
    pub fn new() -> Self {
        let mut authority = rcgen::CertificateParams::new([]).unwrap();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::new(["127.0.0.1".into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        let files = Self(tempfile::tempdir().unwrap());
        for (kind, pem) in [
            ("ca-cert", authority.pem()),
            ("cert", certificate.pem()),
            ("key", key.serialize_pem()),
        ] {
            std::fs::write(files.path(kind), pem).unwrap();
        }
        files
    }

    pub fn path(&self, kind: &str) -> String {
        self.0.path().join(kind).display().to_string()
    }
}
