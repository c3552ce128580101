//! Commands to a Redis that is connected.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use redis::cluster::ClusterConnection;
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::{Cmd, Connection, ConnectionLike, FromRedisValue, Value};
use tollgate_core::keyspace::HASH_SLOTS;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Policy, StoreSettings};

/// Commands in one pipeline.
pub const PIPELINE: usize = 2000;

const MAX_SCANS: usize = 10;

/// An open connection.
pub enum Link {
    Server(Box<Connection>),
    Cluster(Box<ClusterConnection>),
}

/// A primary of a cluster by its host and port, or `None` for the one server.
pub type Primary = Option<(String, u16)>;

impl Link {
    /// Runs the commands in pipelines, and returns their replies in order.
    pub fn run<T: FromRedisValue>(
        &mut self,
        commands: impl IntoIterator<Item = Cmd>,
    ) -> Result<Vec<T>> {
        let mut replies = Vec::new();
        let mut commands = commands.into_iter().peekable();
        while commands.peek().is_some() {
            let chunk: Vec<_> = commands.by_ref().take(PIPELINE).collect();
            for reply in self.run_pipeline(chunk).context("Redis failed")? {
                replies.push(redis::from_redis_value(reply)?);
            }
        }
        Ok(replies)
    }

    fn run_pipeline(&mut self, commands: Vec<Cmd>) -> redis::RedisResult<Vec<Value>> {
        let cluster = match self {
            Self::Cluster(cluster) => cluster,
            Self::Server(server) => {
                let mut pipeline = redis::pipe();
                for command in commands {
                    pipeline.add_command(command);
                }
                return pipeline.query(server.as_mut());
            }
        };
        let mut pipeline = redis::cluster::cluster_pipe();
        for command in &commands {
            pipeline.add_command(command.clone());
        }
        let is_moving = |error: &redis::RedisError| {
            let errors = error.clone().into_server_errors().unwrap_or_default();
            errors
                .iter()
                .any(|(_, error)| ["ASK", "MOVED", "TRYAGAIN"].contains(&error.code()))
        };
        match pipeline.query(cluster) {
            // A pipeline does not follow a hash slot that moves, while a command on its own does.
            // All of ours are safe to repeat.
            Err(error) if is_moving(&error) => commands
                .iter()
                .map(|command| cluster.req_command(command)?.extract_error())
                .collect(),
            replies => replies,
        }
    }

    /// Runs one command.
    pub fn ask<T: FromRedisValue>(&mut self, command: Cmd) -> Result<T> {
        self.run([command])?.pop().context("Redis did not answer")
    }

    /// Runs a command that names no key, on one primary.
    pub fn ask_primary<T: FromRedisValue>(
        &mut self,
        primary: &Primary,
        command: &Cmd,
    ) -> Result<T> {
        let reply = match (self, primary.clone()) {
            (Self::Cluster(cluster), Some((host, port))) => cluster.route_command(
                command,
                RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port }),
            ),
            (Self::Cluster(cluster), None) => cluster.req_command(command),
            (Self::Server(server), _) => server.req_command(command),
        };
        Ok(redis::from_redis_value(
            reply
                .and_then(Value::extract_error)
                .context("Redis failed")?,
        )?)
    }

    /// Each primary, once.
    pub fn primaries(&mut self) -> Result<Vec<Primary>> {
        let mut primaries = Vec::from_iter(self.slot_ranges()?.into_values());
        primaries.sort_unstable();
        primaries.dedup();
        Ok(primaries)
    }

    /// The primary of each range of hash slots, by the range's last slot.
    pub fn slot_ranges(&mut self) -> Result<BTreeMap<u16, Primary>> {
        if matches!(self, Self::Server(_)) {
            return Ok([(HASH_SLOTS - 1, None)].into());
        }
        let ranges: Vec<Vec<Value>> = self.ask_primary(&None, &command("CLUSTER", "SLOTS"))?;
        let read = |range: Vec<Value>| {
            let node = range
                .get(2)
                .and_then(Value::as_sequence)
                .and_then(|node| node.get(..2));
            let node = node.context("Redis's CLUSTER SLOTS names no primary")?;
            let primary = redis::from_redis_value(Value::Array(node.into()))?;
            Ok((redis::from_redis_value(range[1].clone())?, Some(primary)))
        };
        ranges.into_iter().map(read).collect()
    }

    /// Whether it is sharded behind one address. Such a proxy splits EXISTS, but cannot split a script.
    pub fn is_proxied(&mut self) -> bool {
        matches!(self, Self::Server(_)) && self.has_hash_slots().unwrap_or(false)
    }

    /// Whether a script's names must all be in one hash slot.
    pub fn has_hash_slots(&mut self) -> Result<bool> {
        if matches!(self, Self::Cluster(_)) {
            return Ok(true);
        }
        match self.ask::<()>(command("EVAL", ("return 0", 2, "tg1:{a}", "tg1:{b}"))) {
            Err(error)
                if format!("{error:#}")
                    .to_ascii_uppercase()
                    .contains("CROSSSLOT") =>
            {
                Ok(true)
            }
            reply => reply.map(|()| false),
        }
    }

    /// Whether this policy's proxies keep their notices and indexes in every hash slot, or all in the first.
    pub fn is_sharded_for(&mut self, policy: &Policy) -> Result<bool> {
        let says_so = matches!(&policy.store, StoreSettings::Redis(settings) if settings.sharded);
        Ok(says_so || self.has_hash_slots()?)
    }

    /// Whether it still leads to a primary. A cluster's client mends itself.
    pub fn is_usable(&mut self) -> bool {
        // A managed service may not tell its role.
        let is_primary = |info: String| !info.contains("role:slave");
        matches!(self, Self::Cluster(_))
            || self
                .ask(command("INFO", "replication"))
                .is_ok_and(is_primary)
    }

    /// The store's clock.
    pub fn now(&mut self) -> Result<Millis> {
        let (seconds, microseconds): (u64, u64) =
            self.ask(command("EVAL", (include_str!("time.lua"), 1, "tg1:{a}")))?;
        Ok(seconds * 1000 + microseconds / 1000)
    }

    /// Visits the names that match, a page at a time, so that Redis is never held up. A name can
    /// come twice.
    pub fn scan(
        &mut self,
        pattern: &str,
        mut visit: impl FnMut(&mut Self, Vec<String>) -> Result<()>,
    ) -> Result<()> {
        // A name that moves to a primary which is done is missed, so then the scan is repeated.
        let (mut layout, mut calm_scans) = (self.layout()?, 0);
        for _ in 0..MAX_SCANS {
            self.scan_once(layout.keys().cloned(), pattern, &mut visit)?;
            let before = std::mem::replace(&mut layout, self.layout()?);
            calm_scans = if before == layout { calm_scans + 1 } else { 0 };
            let is_migrating = layout.values().any(|slots| slots.contains('['));
            if calm_scans > usize::from(is_migrating) {
                return Ok(());
            }
        }
        bail!(
            "the cluster keeps moving hash slots, so something could be missed; try again when it is done"
        )
    }

    /// Each primary with its epoch, its hash slots, and those on their way in or out.
    fn layout(&mut self) -> Result<BTreeMap<Primary, String>> {
        if matches!(self, Self::Server(_)) {
            return Ok([(None, String::new())].into());
        }
        let (mut layout, mut unasked) = (BTreeMap::new(), self.primaries()?);
        while let Some(primary) = unasked.pop() {
            // Only a node itself lists its migrations, and CLUSTER SLOTS omits one that has no slot yet.
            let nodes: String = self.ask_primary(&primary, &command("CLUSTER", "NODES"))?;
            let lines: Vec<Vec<_>> = nodes
                .lines()
                .map(|line| line.split(' ').collect())
                .collect();
            let own = lines
                .iter()
                .find(|line| line.get(2).is_some_and(|flags| flags.contains("myself")));
            let own = own
                .and_then(|line| line.get(6..))
                .context("Redis's CLUSTER NODES lacks the node itself")?
                .join(" ");
            let targets = lines
                .iter()
                .filter(|line| own.contains(&format!("->-{}", line[0])));
            let addresses = targets.filter_map(|line| {
                let (host, port) = line.get(1)?.split('@').next()?.rsplit_once(':')?;
                Some(Some((host.to_string(), port.parse().ok()?)))
            });
            let new: Vec<_> = addresses
                .filter(|new| !layout.contains_key(new) && !unasked.contains(new))
                .collect();
            unasked.extend(new);
            layout.insert(primary, own);
        }
        Ok(layout)
    }

    fn scan_once(
        &mut self,
        primaries: impl Iterator<Item = Primary>,
        pattern: &str,
        visit: &mut impl FnMut(&mut Self, Vec<String>) -> Result<()>,
    ) -> Result<()> {
        let bar = crate::progress::progress("scanning", None);
        for primary in primaries {
            let mut cursor = 0_u64;
            loop {
                let names: Vec<Vec<u8>>;
                (cursor, names) = self.ask_primary(
                    &primary,
                    &command("SCAN", (cursor, "MATCH", pattern, "COUNT", 1000)),
                )?;
                bar.inc(names.len() as u64);
                visit(
                    self,
                    names
                        .into_iter()
                        .filter_map(|name| String::from_utf8(name).ok())
                        .collect(),
                )?;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Runs a command that is already in Redis's protocol.
    pub fn run_packed(&mut self, command: &[u8]) -> Result<Vec<u8>> {
        let reply = match self {
            Self::Server(server) => server.req_packed_command(command),
            Self::Cluster(cluster) => cluster.req_packed_command(command),
        };
        Ok(redis::from_redis_value(
            reply
                .and_then(redis::Value::extract_error)
                .context("Redis failed")?,
        )?)
    }
}

/// One of Redis's commands.
pub fn command(name: &str, arguments: impl redis::ToRedisArgs) -> Cmd {
    let mut command = redis::cmd(name);
    command.arg(arguments);
    command
}
