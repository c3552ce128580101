//! One look at all hours that may have grown since the last, in bounded steps.
//!
//! Proxies list the hours that are growing, so a round usually reads only those. It goes through all histories where
//! that list may lack some: at first, after a long pause, while proxies of 0.3 run, and to be safe once a day.

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::limit::{DAY, HOUR, Millis, SECOND};
use tollgate_core::policy::Policy;

use super::backlog::{Backlog, count_in_each_slot};
use super::events::{Watched, make_events};
use super::status::{self, Progress};
use crate::history_index::HistoryIndex;
use crate::redis_link::{Link, command};

/// How long `trim_growing.lua` leaves an hour listed after it has stopped growing.
const GROWTH_LISTED_FOR: Millis = 2 * HOUR;
/// A cluster's clocks may differ by this much.
const MARGIN: Millis = 60 * SECOND;
const HOURS_PER_STEP: usize = 1600;
const SLOTS_PER_STEP: usize = 16;
/// A history has up to 2,160 hours, so few are read at once.
const HISTORIES_PER_STEP: usize = 50;
/// A step over whole histories ends with the one that brings it to this many events.
const EVENTS_PER_STEP: usize = 2000;

/// A round that is under way. A step that fails can be taken again.
pub struct Round {
    began: Millis,
    /// Hours that begin before this are not sent.
    start: Millis,
    left: Left,
}

/// What a round still has to read.
enum Left {
    /// The hours that are listed as growing `since` a time, by hash slot, each with the cursor of its scan.
    Growing {
        since: Millis,
        slots: Vec<(u16, u64)>,
    },
    /// All histories from this name on.
    All { first: Option<String> },
}

impl Round {
    pub fn begin(
        policy: &Policy,
        link: &mut Link,
        progress: &Progress,
        start: Millis,
    ) -> Result<Self> {
        let (began, index) = (link.now()?, HistoryIndex::new(policy, link)?);
        let has_passed = (progress.passed)
            .is_some_and(|(time, its_start)| began < time + DAY && its_start <= start);
        // An hour that a proxy of 0.3 has begun is not listed, whoever adds to it.
        let unlisted_until = index.old_proxies_wrote_until(link)?.map(|time| time + HOUR);
        let since = (progress.collected)
            .map(|last| last.min(began).saturating_sub(MARGIN))
            .filter(|since| has_passed && is_listed(*since, began))
            .filter(|since| unlisted_until.is_none_or(|until| until < *since));
        let left = match since {
            Some(since) => {
                let name = |slot| keyspace::growing(&policy.name, slot);
                let slots = count_in_each_slot(policy, link, name, since)?.into_keys();
                let slots = slots.map(|slot| (slot, 0)).collect();
                Left::Growing { since, slots }
            }
            None => index.complete(link).map(|()| Left::All { first: None })?,
        };
        Ok(Self { began, start, left })
    }

    /// Says whether there was anything left to read.
    pub fn step(
        &mut self,
        policy: &Policy,
        link: &mut Link,
        backlog: &mut Backlog,
    ) -> Result<bool> {
        let index = HistoryIndex::new(policy, link)?;
        let mut collect = |link: &mut Link, watched: &[Watched], most| {
            let made = make_events(policy, link, &index, watched, self.start, most)?;
            backlog.add(policy, link, &made.by_slot)?;
            anyhow::Ok(made.finished)
        };
        match &mut self.left {
            Left::Growing { slots, .. } if slots.is_empty() => return Ok(false),
            Left::Growing { since, slots } => {
                let place = slots.len().saturating_sub(SLOTS_PER_STEP);
                let (watched, unfinished) = read_growing(policy, link, &slots[place..], *since)?;
                if collect(link, &watched, usize::MAX)? == watched.len() {
                    slots.splice(place.., unfinished);
                }
            }
            Left::All { first } => {
                let names = (index.names(None, first.as_deref())).next(link, HISTORIES_PER_STEP)?;
                if names.is_empty() {
                    return Ok(false);
                }
                let watched = Vec::from_iter(names.into_iter().map(Watched::whole));
                let finished = collect(link, &watched, EVENTS_PER_STEP)?;
                if let Some(last) = watched[..finished].last() {
                    *first = Some(format!("{}\0", last.history));
                }
            }
        }
        Ok(true)
    }

    /// Notes how far the feed has come. A round that took so long that hours have left the list counts for nothing.
    pub fn finish(&self, policy: &Policy, link: &mut Link) -> Result<()> {
        let collected = ("collected", self.began);
        match self.left {
            Left::All { .. } => {
                let passed = ("passed", self.began, "passed_from", self.start);
                status::note(policy, link, (collected, passed))
            }
            Left::Growing { since, .. } if is_listed(since, link.now()?) => {
                status::note(policy, link, collected)
            }
            Left::Growing { .. } => Ok(()),
        }
    }
}

/// Whether all hours that have grown `since` a time are still listed `now`.
fn is_listed(since: Millis, now: Millis) -> bool {
    now + MARGIN < since + GROWTH_LISTED_FOR
}

/// The next hours of these hash slots' lists, and the cursors of those that have more.
#[expect(clippy::type_complexity, reason = "it has one caller")]
fn read_growing(
    policy: &Policy,
    link: &mut Link,
    slots: &[(u16, u64)],
    since: Millis,
) -> Result<(Vec<Watched>, Vec<(u16, u64)>)> {
    let scan = |(slot, cursor): &(u16, u64)| {
        let name = keyspace::growing(&policy.name, *slot);
        command(
            "ZSCAN",
            (name, cursor, "COUNT", HOURS_PER_STEP / slots.len()),
        )
    };
    let pages: Vec<(u64, Vec<(String, f64)>)> = link.run(slots.iter().map(scan))?;
    let (mut watched, mut unfinished) = (Vec::new(), Vec::new());
    for ((slot, _), (cursor, page)) in slots.iter().zip(pages) {
        unfinished.extend((cursor != 0).then_some((*slot, cursor)));
        let recent = page.iter().filter(|(_, until)| *until >= since as f64);
        watched.extend(recent.filter_map(|(member, _)| {
            let (hour, history) = member.split_once(' ')?;
            Some(Watched {
                history: history.into(),
                hour: Some(hour.into()),
            })
        }));
    }
    Ok((watched, unfinished))
}
