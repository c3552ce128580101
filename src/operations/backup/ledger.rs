//! Adds a backup's use and payments to what Redis has, each item once.

use std::collections::HashMap;

use anyhow::{Context, Result};
use redis::{Cmd, ToRedisArgs};
use tollgate_core::keyspace;
use tollgate_core::limit::{HOUR, MAX_AMOUNT, Millis};

use super::file::Item;
use super::kinds::Kinds;
use super::witness;
use crate::credit::with_expiring;
use crate::guarded::unique_token;
use crate::history_index::HistoryIndex;
use crate::redis_link::{Link, PIPELINE, command};

/// Bounds a pipeline whose lines are long.
const MAX_ARGUMENTS: usize = 50_000;

/// An hour that began this long before a backup may get more costs after it.
const STILL_GROWING: Millis = 3 * HOUR;

/// Numbers the items of each hash slot. Its witness counts those that have been added, so a restore that
/// is run again passes over them.
struct Numbering<'a> {
    policy: &'a str,
    counts: HashMap<u16, u64>,
}

/// The items must come in the same order each time. They were saved from the time `saved_at` on.
pub fn restore(
    kinds: &Kinds,
    link: &mut Link,
    saved_at: Millis,
    items: impl Iterator<Item = Result<Item>>,
) -> Result<()> {
    let histories = HistoryIndex::new(kinds.policy, link)?;
    let (closed_before, token) = (saved_at.saturating_sub(STILL_GROWING), unique_token()?);
    let mut numbering = Numbering {
        policy: &kinds.policy.name,
        counts: HashMap::new(),
    };
    let (mut pending, mut arguments) = (Vec::new(), 0);
    for item in items {
        let item = item?;
        let name = kinds.name_of(&item);
        let write = match item {
            Item::Bytes { value, expires, .. } => numbering.add(
                &[&name],
                "bytes",
                (hex::decode(value)?, expires.unwrap_or(0), MAX_AMOUNT),
            ),
            Item::Text { value, .. } => numbering.add(&[&name], "bytes", (value, 0)),
            Item::Hash { fields, .. } if fields.is_empty() => continue,
            Item::Hash { fields, .. } if name.ends_with("/c") => {
                numbering.add(&[&name, &keyspace::checkpoints(&name)], "balance", fields)
            }
            Item::Hash { fields, .. } => {
                let (index, sent) = (histories.part_for(&name), keyspace::sent(&name));
                let growing = keyspace::growing(numbering.policy, histories.slot_of(&name));
                let values = (closed_before, &token, fields);
                numbering.add(&[&name, &index, &sent, &growing], "history", values)
            }
            Item::Payments { entries, .. } => {
                let limit = name
                    .strip_suffix("/e")
                    .context("a line of payments names no balance")?;
                numbering.add(&[&name, &[limit, "/c"].concat()], "payments", entries)
            }
            _ => continue,
        };
        arguments += write.args_iter().len();
        pending.push(write);
        if pending.len() >= PIPELINE || arguments >= MAX_ARGUMENTS {
            arguments = 0;
            link.run::<()>(pending.drain(..))?;
        }
    }
    link.run::<()>(pending).map(drop)
}

impl Numbering<'_> {
    fn add(&mut self, names: &[&str], kind: &str, values: impl ToRedisArgs) -> Cmd {
        let slot = keyspace::hash_slot(names[0]);
        let number = self.counts.entry(slot).or_default();
        *number += 1;
        let names = (names.len() + 1, witness::name(self.policy, slot), names);
        command(
            "EVAL",
            (
                with_expiring(include_str!("add.lua")),
                names,
                *number,
                kind,
                values,
            ),
        )
    }
}
