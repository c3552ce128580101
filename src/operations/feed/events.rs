//! Turns what histories have grown by into events in the backlog.
//!
//! An event's id follows from its hour and from what had been sent of that. So if Redis forgets that it made an event,
//! the next one has the same id, and the receiver does not bill the growth twice. A hash slot's epoch and a restore's
//! token keep the ids of a history that begins anew apart from the old ones.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use redis::{Cmd, Value};
use serde_json::json;
use sha2::{Digest, Sha256};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Policy;

use super::backlog;
use crate::counter_name::CounterName;
use crate::guarded::unique_token;
use crate::history::start_of;
use crate::history_index::HistoryIndex;
use crate::redis_link::{Link, command};
use crate::time::utc;
use crate::{Decimal, LongNames};

/// The field of what was sent in which a restore leaves a time, before which all counts as sent, and its token.
const RESTORED: &str = "restored";
const CHANGES_PER_SCRIPT: usize = 100;

/// A history that may have grown.
pub struct Watched {
    pub history: String,
    /// `None` is all its hours.
    pub hour: Option<String>,
}

/// What [`make_events`] has done.
pub struct Made {
    /// How many events, by hash slot.
    pub by_slot: Vec<(u16, u64)>,
    /// How many of the histories, from the first on, have nothing left to send.
    pub finished: usize,
}

/// An hour whose total is not what was sent of it. Numbers are as Redis has them, and empty where it has none.
struct Change<'a> {
    history: &'a str,
    hour: String,
    restored: String,
    sent: String,
    total: String,
}

type Fields = BTreeMap<String, String>;

impl Watched {
    pub fn whole(history: String) -> Self {
        Self {
            history,
            hour: None,
        }
    }

    /// Reads its part of the hash `name`.
    fn read(&self, name: &str) -> Cmd {
        match &self.hour {
            Some(hour) => command("HMGET", (name, hour, RESTORED)),
            None => command("HGETALL", name),
        }
    }

    fn fields_in(&self, reply: Value) -> Result<Fields> {
        let Some(hour) = &self.hour else {
            return Ok(redis::from_redis_value(reply)?);
        };
        let values: [Option<String>; 2] = redis::from_redis_value(reply)?;
        let fields = [hour.as_str(), RESTORED].into_iter().zip(values);
        Ok(fields
            .filter_map(|(field, value)| Some((field.into(), value?)))
            .collect())
    }

    /// Its hours from `start` on that differ from what was `sent`, and those that the history has dropped.
    fn changes(&self, mut sent: Fields, totals: Fields, start: Millis) -> Vec<Change<'_>> {
        let restored = sent.remove(RESTORED).unwrap_or_default();
        let restored_until = (restored.split(' ').next()).and_then(|time| time.parse().ok());
        let start = start.max(restored_until.unwrap_or(0));
        let change = |hour, sent, total| Change {
            history: &self.history,
            hour,
            restored: restored.clone(),
            sent,
            total,
        };
        let mut changes = Vec::new();
        for (hour, total) in totals {
            let sent = sent.remove(&hour).unwrap_or_default();
            let is_wanted = start_of(&hour).is_some_and(|time| time >= start);
            if is_wanted && total != sent && total.parse::<u64>().is_ok() {
                changes.push(change(hour, sent, total));
            }
        }
        let dropped = sent.into_iter();
        changes.extend(dropped.map(|(hour, sent)| change(hour, sent, String::new())));
        changes
    }
}

/// Makes an event of what each hour from `start` on has grown by. It stops after the history that brings it to `most`.
pub fn make_events(
    policy: &Policy,
    link: &mut Link,
    index: &HistoryIndex,
    watched: &[Watched],
    start: Millis,
    most: usize,
) -> Result<Made> {
    // What was sent is read first, so that the total is never the older of the two.
    let reads = |it: &Watched| [it.read(&keyspace::sent(&it.history)), it.read(&it.history)];
    let mut replies = link.run(watched.iter().flat_map(reads))?.into_iter();
    let (mut by_slot, mut finished, mut count) = (BTreeMap::<u16, Vec<Change>>::new(), 0, 0);
    while let Some(it) = watched.get(finished).filter(|_| count < most) {
        let mut fields = || it.fields_in(replies.next().context("Redis's reply is short")?);
        let changes = it.changes(fields()?, fields()?, start);
        (finished, count) = (finished + 1, count + changes.len());
        for change in changes {
            let slot = index.slot_of(&it.history);
            by_slot.entry(slot).or_default().push(change);
        }
    }

    let epochs = epochs(policy, link, by_slot.keys().copied())?;
    let (mut long_names, mut slots, mut scripts) = (LongNames::new(policy), Vec::new(), Vec::new());
    for ((slot, changes), epoch) in by_slot.iter().zip(epochs) {
        for changes in changes.chunks(CHANGES_PER_SCRIPT) {
            let mut names = vec![epoch_name(policy, *slot), backlog::name(policy, *slot)];
            let mut arguments = Vec::new();
            for it in changes {
                let event = it.event(policy, link, &mut long_names, &epoch)?;
                names.extend([it.history.into(), keyspace::sent(it.history)]);
                let event = event.unwrap_or_default();
                arguments.push((&it.hour, &it.restored, &it.sent, &it.total, event));
            }
            let script = include_str!("note_events.lua");
            let call = (script, names.len(), names, &epoch, arguments);
            scripts.push(command("EVAL", call));
            slots.push(*slot);
        }
    }
    let replies: Vec<(u64, u64)> = link.run(scripts)?;
    let was_overtaken = replies.iter().any(|(_, overtaken)| *overtaken > 0);
    let made = slots.into_iter().zip(replies.iter().map(|(made, _)| *made));
    Ok(Made {
        by_slot: made.filter(|(_, made)| *made > 0).collect(),
        finished: if was_overtaken { 0 } else { finished },
    })
}

/// The name of a random text that a hash slot keeps until it loses its data, or a history is purged.
pub fn epoch_name(policy: &Policy, hash_slot: u16) -> String {
    keyspace::feed(&policy.name, hash_slot, "epoch")
}

fn epochs(
    policy: &Policy,
    link: &mut Link,
    slots: impl Iterator<Item = u16>,
) -> Result<Vec<String>> {
    const SCRIPT: &str = include_str!("epoch.lua");
    let token = unique_token()?;
    link.run(slots.map(|slot| command("EVAL", (SCRIPT, 1, epoch_name(policy, slot), &token))))
}

impl Change<'_> {
    /// Its CloudEvent as JSON, if the hour has grown.
    fn event(
        &self,
        policy: &Policy,
        link: &mut Link,
        long_names: &mut LongNames,
        epoch: &str,
    ) -> Result<Option<String>> {
        let [sent, total] = [&self.sent, &self.total].map(|it| it.parse::<u64>().unwrap_or(0));
        let name = CounterName::parse(policy, self.history).filter(|_| total > sent);
        let Some((name, hour)) = name.zip(start_of(&self.hour)) else {
            return Ok(None);
        };
        let caller = long_names.caller_of(link, &name)?;
        let origin = [epoch, &self.restored, self.history, &self.hour, &self.sent].join("\n");
        // The time comes first, so that the backlog is sorted by it.
        let mut event = json!({
            "time": utc(hour),
            "specversion": "1.0",
            "id": hex::encode(&Sha256::digest(origin)[..16]),
            "source": format!("/tollgate/{}", policy.name),
            "type": "tollgate.usage",
            "datacontenttype": "application/json",
            "data": {
                "limit": name.limit_name,
                "key": caller.key,
                "per": caller.per,
                "used": Decimal::new(name.unit, total - sent),
            },
        });
        if let Some(currency) = name.unit.currency() {
            event["data"]["currency"] = currency.into();
        }
        // CloudEvents allows no empty subject.
        if !caller.tenant.is_empty() {
            event["subject"] = caller.tenant.into();
        }
        Ok(Some(event.to_string()))
    }
}
