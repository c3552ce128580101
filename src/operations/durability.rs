//! Whether what an operation has written will stay written.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::{InfoDict, RedisError};

use crate::redis_link::{Link, Primary, command};

/// A replica reports its place once a second.
const REPLICAS_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);
/// How long one `WAIT` may take.
const WAIT_MILLIS: u64 = 1000;

/// What a primary tells of its replicas. A managed service may leave out any of it.
struct Replication {
    /// How far the primary has written.
    written: u64,
    count: Option<usize>,
    /// How far each replica has confirmed.
    offsets: Vec<u64>,
}

/// The primary has a change, but its replicas have not confirmed it.
#[derive(Debug)]
pub struct Unconfirmed(String);

impl fmt::Display for Unconfirmed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Unconfirmed {}

/// Fails unless every replica has all that was written so far. A failover could undo it otherwise.
pub fn wait_for_replicas(link: &mut Link) -> Result<()> {
    let (started, mut targets) = (Instant::now(), Vec::new());
    for primary in link.primaries()? {
        targets.push((replication(link, &primary)?, primary));
    }
    for (target, primary) in &targets {
        match target.count {
            Some(0) => {}
            Some(expected) => wait_for_all(link, primary, target, expected, started)?,
            None if wait(link, primary, 1)?.is_some_and(|confirmed| confirmed > 0) => {}
            None => log::warn!(
                "Redis does not say whether it has replicas, and none has confirmed the change; if it has any, a failover could undo it"
            ),
        }
    }
    Ok(())
}

fn wait_for_all(
    link: &mut Link,
    primary: &Primary,
    target: &Replication,
    expected: usize,
    started: Instant,
) -> Result<()> {
    loop {
        // This also makes the replicas report at once. Where it is not allowed, they are waited for.
        let by_wait = wait(link, primary, expected)?;
        let confirmed = if target.offsets.len() >= expected {
            let offsets = replication(link, primary)?.offsets;
            offsets
                .iter()
                .filter(|offset| **offset >= target.written)
                .count()
        } else if let Some(confirmed) = by_wait {
            confirmed
        } else {
            log::warn!(
                "Redis hides how far its replicas are, and refuses WAIT, so the change is not confirmed and a failover could undo it"
            );
            return Ok(());
        };
        if confirmed >= expected {
            return Ok(());
        }
        ensure!(
            started.elapsed() < REPLICAS_TIMEOUT,
            Unconfirmed(format!(
                "the primary has the change, but only {confirmed} of its {expected} replicas confirmed it, \
                 so a failover could undo it; try again once they are in step"
            ))
        );
        std::thread::sleep(POLL);
    }
}

/// How many replicas have confirmed this connection's writes, unless Redis will not say.
fn wait(link: &mut Link, primary: &Primary, replicas: usize) -> Result<Option<usize>> {
    let is_refusal =
        |error: &anyhow::Error| error.downcast_ref().and_then(RedisError::code).is_some();
    match link.ask_primary(primary, &command("WAIT", (replicas, WAIT_MILLIS))) {
        Err(error) if is_refusal(&error) => Ok(None),
        confirmed => confirmed,
    }
}

fn replication(link: &mut Link, primary: &Primary) -> Result<Replication> {
    let info: InfoDict = link.ask_primary(primary, &command("INFO", "replication"))?;
    ensure!(
        info.get::<String>("role")
            .is_none_or(|role| role == "master"),
        "the primary has been demoted meanwhile, and the change may be lost; try again"
    );
    let offset = |replica: String| {
        let mut fields = replica.split(',');
        fields.find_map(|field| field.strip_prefix("offset=")?.parse().ok())
    };
    let written = info.get("master_repl_offset");
    let replicas = (0..).map_while(|number| info.get::<String>(&format!("slave{number}")));
    Ok(Replication {
        written: written.unwrap_or(0),
        count: info.get("connected_slaves"),
        offsets: replicas
            .filter_map(offset)
            .filter(|_| written.is_some())
            .collect(),
    })
}

/// Fails on a Redis that may evict records, indexes and blocks. `consequence` says what that means.
pub fn ensure_no_eviction(link: &mut Link, consequence: &str) -> Result<()> {
    match eviction_of_all_keys(link)? {
        None => Ok(()),
        Some(policy) => anyhow::bail!(
            "under maxmemory-policy {policy}, Redis can evict keys' records, blocks and credit, so {consequence}; \
             set it to noeviction"
        ),
    }
}

/// Whether a set of secrets could have been evicted.
pub fn may_have_evicted(link: &mut Link) -> Result<bool> {
    let has_evicted =
        |info: &InfoDict| info.get::<u64>("evicted_keys").is_some_and(|keys| keys > 0);
    Ok(infos(link, "stats")?.iter().any(has_evicted) || eviction_of_all_keys(link)?.is_some())
}

/// The `maxmemory-policy` of a primary that may evict what has no expiry.
fn eviction_of_all_keys(link: &mut Link) -> Result<Option<String>> {
    let evicting = |info: InfoDict| {
        let policy: String = info.get("maxmemory_policy")?;
        (policy.starts_with("allkeys") && info.get::<u64>("maxmemory") != Some(0)).then_some(policy)
    };
    Ok(infos(link, "memory")?.into_iter().find_map(evicting))
}

fn infos(link: &mut Link, section: &str) -> Result<Vec<InfoDict>> {
    let primaries = link.primaries()?;
    primaries
        .iter()
        .map(|primary| link.ask_primary(primary, &command("INFO", section)))
        .collect()
}
