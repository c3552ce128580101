//! What Redis says of its own state, and how far the webhook for notices has come.

use std::time::{Duration, Instant};

use anyhow::Result;
use redis::InfoDict;
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Policy;

use crate::notices::{self, NoticeId};
use crate::redis_link::{Link, command};

/// From this share of `maxmemory` on, a primary is nearly full.
const NEARLY_FULL: f64 = 0.9;

/// All primaries together.
#[derive(Default)]
pub struct RedisHealth {
    pub primaries: usize,
    /// How long the slowest took to answer.
    pub round_trip: Duration,
    pub used_bytes: u64,
    /// What is wrong with any of them, the worst first.
    pub ailments: Vec<Ailment>,
}

/// Something about a primary that needs the operator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ailment {
    CannotSave,
    NearlyFull,
    MayEvict,
}

/// The delivery of notices, by whichever `serve`.
pub struct NoticeDelivery {
    /// Some `serve` delivers them, or once did.
    pub has_webhook: bool,
    /// When the oldest notice came that the webhook has not taken.
    pub waiting_since: Option<Millis>,
}

impl RedisHealth {
    /// Asks each primary.
    pub fn read(link: &mut Link) -> Result<Self> {
        let mut health = Self::default();
        for primary in link.primaries()? {
            let asked = Instant::now();
            // A Redis that cannot save refuses PING, but not this.
            let info = link.ask_primary(&primary, &redis::cmd("INFO"))?;
            health.round_trip = health.round_trip.max(asked.elapsed());
            health.add(&info);
        }
        health.ailments.sort_unstable();
        health.ailments.dedup();
        Ok(health)
    }

    fn add(&mut self, info: &InfoDict) {
        let text = |field| info.get::<String>(field).unwrap_or_default();
        let [used, most] =
            ["used_memory", "maxmemory"].map(|field| info.get::<u64>(field).unwrap_or(0));
        let cannot_save = ["aof_last_write_status", "rdb_last_bgsave_status"].map(text);
        let may_evict = !matches!(text("maxmemory_policy").as_str(), "" | "noeviction");
        let signs = [
            (Ailment::CannotSave, cannot_save.contains(&"err".into())),
            (
                Ailment::NearlyFull,
                most > 0 && used as f64 >= NEARLY_FULL * most as f64,
            ),
            (Ailment::MayEvict, most > 0 && may_evict),
        ];
        let found = signs.into_iter().filter(|(_, is_there)| *is_there);
        self.ailments.extend(found.map(|(ailment, _)| ailment));
        self.primaries += 1;
        self.used_bytes += used;
    }
}

impl NoticeDelivery {
    /// Looks only at the notices that have been gathered.
    pub fn read(policy: &Policy, link: &mut Link) -> Result<Self> {
        let [delivered, deliverer] = keyspace::webhook(&policy.name);
        let delivered: Option<String> = link.ask(command("GET", delivered))?;
        let has_webhook = delivered.is_some() || link.ask(command("EXISTS", deliverer))?;
        let delivered = delivered.map_or(Ok(NoticeId::default()), |id| id.parse())?;
        let oldest = notices::read_stored(policy, link, delivered, 1)?.pop();
        let oldest: Option<NoticeId> = oldest.map(|stored| stored.0.parse()).transpose()?;
        Ok(Self {
            has_webhook,
            waiting_since: oldest.map(NoticeId::time),
        })
    }
}
