//! The events that the receiver has not taken yet. Each lies in its history's hash slot, in a sorted set.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use sha2::{Digest, Sha256};
use tollgate_core::keyspace::{self, HASH_SLOTS};
use tollgate_core::policy::Policy;

use super::status;
use crate::redis_link::{Link, command};
use crate::wait_for_replicas;

/// With this many, no more are made. The step that fills it can add a few thousand.
pub const MAX_WAITING: u64 = 100_000;
/// Lago takes no more at once.
const EVENTS_PER_BATCH: u64 = 100;

/// Under `appendfsync everysec`, Redis takes at most this long to bring a write to its disk.
const TIME_TO_DISK: Duration = Duration::from_secs(2);

/// How many events each hash slot has, as far as this feed knows.
#[derive(Default)]
pub struct Backlog {
    counts: BTreeMap<u16, u64>,
    /// Replicas may lack some. After a failover, their growth would then become other events.
    is_unconfirmed: bool,
    /// When it last learnt of new events.
    grown_at: Option<Instant>,
}

/// Events that go to the receiver together.
pub struct Batch {
    /// The same whenever these very events are sent.
    pub id: String,
    /// A JSON list of CloudEvents.
    pub body: String,
    by_slot: Vec<(u16, Vec<String>)>,
}

impl Backlog {
    pub fn len(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_WAITING
    }

    /// Asks every hash slot.
    pub fn count(&mut self, policy: &Policy, link: &mut Link) -> Result<()> {
        let counts = count_in_each_slot(policy, link, |slot| name(policy, slot), 0)?;
        self.counts = counts;
        self.note_growth();
        self.publish(policy, link)
    }

    /// Takes note of events that have just been made, by their hash slots.
    pub fn add(&mut self, policy: &Policy, link: &mut Link, made: &[(u16, u64)]) -> Result<()> {
        if made.is_empty() {
            return Ok(());
        }
        for (slot, count) in made {
            *self.counts.entry(*slot).or_default() += count;
        }
        self.note_growth();
        self.publish(policy, link)
    }

    /// How long it is until a crash of Redis can no longer undo the newest events.
    pub fn time_until_durable(&self) -> Duration {
        let grown_at = self.grown_at.filter(|_| !self.counts.is_empty());
        grown_at.map_or(Duration::ZERO, |it| {
            TIME_TO_DISK.saturating_sub(it.elapsed())
        })
    }

    pub fn next_batch(&mut self, policy: &Policy, link: &mut Link) -> Result<Option<Batch>> {
        while !self.counts.is_empty() {
            if self.is_unconfirmed {
                wait_for_replicas(link)?;
                self.is_unconfirmed = false;
            }
            let mut room = EVENTS_PER_BATCH;
            let shares = self.counts.iter().map(|(slot, count)| {
                let share = room.min(*count);
                room -= share;
                (*slot, share)
            });
            let shares = Vec::from_iter(shares.take_while(|(_, share)| *share > 0));
            let read = |(slot, share): &(u16, u64)| {
                let range = (name(policy, *slot), "-", "+", "LIMIT", 0, share);
                command("ZRANGEBYLEX", range)
            };
            let parts: Vec<Vec<String>> = link.run(shares.iter().map(read))?;
            let slots = shares.iter().map(|(slot, _)| *slot);
            let (found, gone): (Vec<_>, Vec<_>) =
                slots.zip(parts).partition(|(_, events)| !events.is_empty());
            for (slot, _) in &gone {
                self.counts.remove(slot);
            }
            if !gone.is_empty() {
                self.publish(policy, link)?;
            }
            if !found.is_empty() {
                return Ok(Some(Batch::of(found)));
            }
        }
        Ok(None)
    }

    pub fn remove(&mut self, policy: &Policy, link: &mut Link, batch: &Batch) -> Result<()> {
        let parts = batch.by_slot.iter();
        link.run::<()>(parts.map(|(slot, events)| command("ZREM", (name(policy, *slot), events))))?;
        for (slot, events) in &batch.by_slot {
            let count = self.counts.remove(slot).unwrap_or(0);
            let left = count.saturating_sub(events.len() as u64);
            self.counts.extend((left > 0).then_some((*slot, left)));
        }
        self.publish(policy, link)
    }

    fn note_growth(&mut self) {
        (self.is_unconfirmed, self.grown_at) = (true, Some(Instant::now()));
    }

    fn publish(&self, policy: &Policy, link: &mut Link) -> Result<()> {
        status::note(policy, link, ("waiting", self.len()))
    }
}

impl Batch {
    fn of(by_slot: Vec<(u16, Vec<String>)>) -> Self {
        let events = by_slot.iter().flat_map(|(_, events)| events);
        let body = format!("[{}]", Vec::from_iter(events.map(String::as_str)).join(","));
        Self {
            id: hex::encode(&Sha256::digest(&body)[..16]),
            body,
            by_slot,
        }
    }
}

/// The name of this hash slot's part.
pub fn name(policy: &Policy, hash_slot: u16) -> String {
    keyspace::feed(&policy.name, hash_slot, "backlog")
}

/// The hash slots whose sorted set of this `name` has members that score `least` or more, and how many.
pub fn count_in_each_slot(
    policy: &Policy,
    link: &mut Link,
    name: impl Fn(u16) -> String,
    least: u64,
) -> Result<BTreeMap<u16, u64>> {
    let is_sharded = link.is_sharded_for(policy)?;
    let slots = 0..if is_sharded { HASH_SLOTS } else { 1 };
    let count = |slot| command("ZCOUNT", (name(slot), least, "+inf"));
    let counts: Vec<u64> = link.run(slots.clone().map(count))?;
    Ok(slots.zip(counts).filter(|(_, count)| *count > 0).collect())
}
