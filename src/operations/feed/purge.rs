//! Deleting histories, so that the feed neither misses their last use nor mistakes a new history for the old.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tollgate_core::keyspace;
use tollgate_core::policy::Policy;

use super::backlog::MAX_WAITING;
use super::events::{Watched, epoch_name, make_events};
use super::start_name;
use super::status::{self, Progress};
use crate::fault::{Fault, conflict};
use crate::guarded::Guarded;
use crate::history_index::HistoryIndex;
use crate::redis_link::{Link, command};

/// A history has up to 2,160 hours, so few are read at once.
const HISTORIES_AT_ONCE: usize = 50;

/// A purge can add to a backlog that is full, up to this many events.
const MOST_WAITING: u64 = 2 * MAX_WAITING;

/// Deletes these histories, and says how many there were.
pub fn purge_histories(
    policy: &Policy,
    link: &mut Link,
    index: &HistoryIndex,
    histories: &[String],
) -> Result<u64> {
    let mut deleted = 0;
    for histories in histories.chunks(HISTORIES_AT_ONCE) {
        // A purge must work on a Redis that is too full to take events.
        if let Err(error) = collect_the_rest(policy, link, index, histories) {
            if error.is::<Fault>() {
                return Err(error);
            }
            log::warn!("the usage feed may lack the last use of what is purged: {error:#}");
        }
        let hours: Vec<BTreeMap<String, String>> =
            link.run(histories.iter().map(|name| command("HGETALL", name)))?;
        deleted += hours.iter().filter(|hours| !hours.is_empty()).count() as u64;
        let delete = |(name, hours): (&String, BTreeMap<String, String>)| {
            let (slot, mut script) = (index.slot_of(name), Guarded::default());
            let (sent, epoch) = (keyspace::sent(name), epoch_name(policy, slot));
            script.step_on("DEL", &[name, &sent, &epoch], &[]);
            let listed = Vec::from_iter(hours.keys().map(|hour| format!("{hour} {name}")));
            if !listed.is_empty() {
                let listed = Vec::from_iter(listed.iter().map(String::as_str));
                script.step("ZREM", &keyspace::growing(&policy.name, slot), &listed);
            }
            script.command()
        };
        link.run::<()>(histories.iter().zip(hours).map(delete))?;
        index.forget(link, histories.iter())?;
    }
    Ok(deleted)
}

/// Makes events of what is not sent yet, if there is a feed.
fn collect_the_rest(
    policy: &Policy,
    link: &mut Link,
    index: &HistoryIndex,
    histories: &[String],
) -> Result<()> {
    let Some(start) = link.ask(command("GET", start_name(policy)))? else {
        return Ok(());
    };
    let progress = Progress::read(policy, link)?;
    let watched = Vec::from_iter(histories.iter().cloned().map(Watched::whole));
    let (mut left, mut waiting) = (watched.as_slice(), progress.waiting);
    while !left.is_empty() {
        ensure!(
            waiting < MOST_WAITING,
            conflict(
                "the records are deleted, but the usage feed has no room for their last use; purge again when its receiver has caught up"
            )
        );
        let made = make_events(policy, link, index, left, start, 2000)?;
        left = &left[made.finished..];
        waiting += made.by_slot.iter().map(|(_, count)| count).sum::<u64>();
    }
    // The feed counts its backlog again when it finds another figure here than its own.
    status::note(policy, link, ("waiting", waiting))
}
