//! The sorted sets of the histories' names, which let a page of the export begin where the last one ended.
//!
//! Proxies add each history that they write to. Those of release 0.3 do not, so the names are also
//! taken from a scan: the first time, and whenever such a proxy has been running since the last.

use std::collections::BTreeSet;

use anyhow::Result;
use redis::Cmd;
use tollgate_core::keyspace::{self, HASH_SLOTS};
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::Policy;

use crate::guarded::Guarded;
use crate::redis_link::{Link, command};

/// A proxy of 0.3 notes the time every 5 seconds, and may write for a little longer than that.
const OLD_PROXY_SILENCE: Millis = 30 * SECOND;
const MAX_SLOTS_AT_ONCE: usize = 1024;

/// One policy's index. On a cluster it has a part in each hash slot.
pub struct HistoryIndex<'a> {
    policy: &'a str,
    is_sharded: bool,
}

/// Reads the names in the order of their hash slots, and within one in their own.
pub struct Names<'a> {
    index: &'a HistoryIndex<'a>,
    /// The hash slots that are left.
    slots: std::ops::Range<u16>,
    /// The bound of what is left in the first of them.
    from: String,
    /// The bounds of the names that are wanted.
    bounds: [String; 2],
    /// It grows while hash slots turn out to have few names.
    slots_at_once: usize,
}

impl<'a> HistoryIndex<'a> {
    /// Asks Redis whether it has hash slots.
    pub fn new(policy: &'a Policy, link: &mut Link) -> Result<Self> {
        Ok(Self {
            policy: &policy.name,
            is_sharded: link.is_sharded_for(policy)?,
        })
    }

    /// The sorted set in which this history belongs.
    pub fn part_for(&self, history: &str) -> String {
        keyspace::histories(self.policy, self.slot_of(history))
    }

    /// Takes out those of these names that hold nothing.
    pub fn forget<'n>(
        &self,
        link: &mut Link,
        names: impl Iterator<Item = &'n String>,
    ) -> Result<()> {
        let forget = |name: &String| {
            let mut script = Guarded::default();
            script.check("EXISTS", name, &[], "0");
            script.step("ZREM", &self.part_for(name), &[name]).command()
        };
        link.run::<()>(names.map(forget)).map(drop)
    }

    /// Adds the histories that no proxy has, if there can be any.
    pub fn complete(&self, link: &mut Link) -> Result<()> {
        let marker = self.marker();
        let scanned: Option<Millis> = link.ask(command("GET", &marker))?;
        let written_until = self.old_proxies_wrote_until(link)?;
        if scanned.is_some_and(|time| written_until.is_none_or(|until| until < time)) {
            return Ok(());
        }
        let (began, has_any) = (link.now()?, self.add_all(link)?);
        // An empty Redis may be about to get a backup through release 0.3.
        if has_any {
            let mut script = Guarded::default();
            link.ask::<()>(
                script
                    .step("SET", &marker, &[&began.to_string()])
                    .even_if_full()
                    .command(),
            )?;
        }
        Ok(())
    }

    /// Adds the histories that are there now, unless the index has been completed before. It does not vouch for the
    /// result, since release 0.3 may be restoring a backup meanwhile: the export still scans for itself.
    pub fn add_unless_completed(&self, link: &mut Link) -> Result<()> {
        match link.ask(command("EXISTS", self.marker()))? {
            true => Ok(()),
            false => self.add_all(link).map(drop),
        }
    }

    /// Whether a proxy of 0.3 may have begun a history since the index was last completed.
    pub fn is_behind(&self, link: &mut Link) -> Result<bool> {
        let scanned: Option<Millis> = link.ask(command("GET", self.marker()))?;
        let written_until = self.old_proxies_wrote_until(link)?;
        Ok(written_until.is_some_and(|until| scanned.is_none_or(|time| time <= until)))
    }

    /// The first names that begin with `prefix`, which must reach past the owner.
    pub fn starting_with(&self, link: &mut Link, prefix: &str, most: usize) -> Result<Vec<String>> {
        // Names are in ASCII, and have no character that sorts after this one.
        let bounds = (format!("[{prefix}"), format!("({prefix}\u{7f}"));
        link.ask(command(
            "ZRANGEBYLEX",
            (self.part_for(prefix), bounds, "LIMIT", 0, most),
        ))
    }

    /// The names of all histories or of one `owner`'s, from the name `first` on.
    pub fn names(&self, owner: Option<&str>, first: Option<&str>) -> Names<'_> {
        let start = owner.map(|owner| format!("{}{}:{{{owner}}}", keyspace::PREFIX, self.policy));
        let (mut slots, bounds) = match start {
            // In a name, a colon follows the owner. A semicolon sorts just after that.
            Some(start) => (
                self.slot_of(&start)..self.slot_of(&start) + 1,
                [format!("[{start}:"), format!("({start};")],
            ),
            None => (
                0..if self.is_sharded { HASH_SLOTS } else { 1 },
                ["-".into(), "+".into()],
            ),
        };
        let mut from = bounds[0].clone();
        if let Some(first) = first.filter(|first| self.slot_of(first) >= slots.start) {
            (slots.start, from) = (self.slot_of(first), from.max(format!("[{first}")));
        }
        Names {
            index: self,
            slots,
            from,
            bounds,
            slots_at_once: 1,
        }
    }

    /// The hash slot whose part has this history.
    pub fn slot_of(&self, history: &str) -> u16 {
        if self.is_sharded {
            keyspace::hash_slot(history)
        } else {
            0
        }
    }

    /// Scans for histories, and says whether there are any.
    fn add_all(&self, link: &mut Link) -> Result<bool> {
        let mut has_any = false;
        let pattern = format!("{}{}:{{*}}:*/h", keyspace::PREFIX, self.policy);
        link.scan(&pattern, |link, names| {
            has_any |= !names.is_empty();
            let of_one_slot = names.chunk_by(|one, other| self.slot_of(one) == self.slot_of(other));
            link.run::<()>(of_one_slot.map(|names| self.add(names)))
                .map(drop)
        })?;
        Ok(has_any)
    }

    /// What holds the time of the last scan.
    fn marker(&self) -> String {
        keyspace::histories(self.policy, 0) + ":scanned"
    }

    fn add(&self, names: &[String]) -> Cmd {
        let (mut script, part) = (Guarded::default(), self.part_for(&names[0]));
        for name in names {
            script.step("ZADD", &part, &["0", name]);
        }
        script.even_if_full().command()
    }

    /// A time after which no proxy of 0.3 has written, if any ever has.
    ///
    /// Each proxy of 0.3 that keeps a history also sweeps, and notes the time under a name that later ones do not use.
    pub fn old_proxies_wrote_until(&self, link: &mut Link) -> Result<Option<Millis>> {
        let mut slots = BTreeSet::from([0]);
        if self.is_sharded {
            // It takes the last hash slot of a shard's range, or where shards are hidden every 64th in turn.
            slots.extend(link.slot_ranges()?.into_keys());
            slots.extend(
                (0..HASH_SLOTS)
                    .step_by(64)
                    .filter(|_| matches!(link, Link::Server(_))),
            );
        }
        let read = |slot| command("GET", keyspace::in_hash_slot(self.policy, "sweep", slot));
        let notes: Vec<Option<String>> = link.run(slots.into_iter().map(read))?;
        let time = |note: Option<String>| note?.split(' ').next()?.parse().ok();
        let last_seen: Option<Millis> = notes.into_iter().filter_map(time).max();
        Ok(last_seen.map(|time| time + OLD_PROXY_SILENCE))
    }
}

impl Names<'_> {
    /// The next names, at most `most` from one hash slot. It is empty only at the end.
    pub fn next(&mut self, link: &mut Link, most: usize) -> Result<Vec<String>> {
        let mut names = Vec::new();
        while names.is_empty() && !self.slots.is_empty() {
            let [first, last] = &self.bounds;
            let read = |slot| {
                let from = if slot == self.slots.start {
                    &self.from
                } else {
                    first
                };
                let part = keyspace::histories(self.index.policy, slot);
                command("ZRANGEBYLEX", (part, from, last, "LIMIT", 0, most))
            };
            let parts: Vec<Vec<String>> =
                link.run(self.slots.clone().take(self.slots_at_once).map(read))?;
            for part in parts {
                (self.slots.start, self.from) = match part.get(most - 1) {
                    Some(last) => (self.slots.start, format!("({last}")),
                    None => (self.slots.start + 1, first.clone()),
                };
                names.extend(part);
                if names.len() >= most {
                    self.slots_at_once = self.slots_at_once.div_ceil(2);
                    return Ok(names);
                }
            }
            self.slots_at_once = (2 * self.slots_at_once).min(MAX_SLOTS_AT_ONCE);
        }
        Ok(names)
    }
}
