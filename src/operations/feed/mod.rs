//! The usage feed: what each hour of each history has grown by, as events for a billing system.
//!
//! A round finds the hours that may have grown. One script then notes an hour's total as sent and puts its event in
//! the backlog, where it stays until the receiver has taken it. All of that is in Redis and safe to repeat, so a feed
//! can stop anywhere, and several can work at once.

mod backlog;
mod events;
mod purge;
mod round;
mod status;

use std::time::Duration;

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::limit::{HOUR, Millis};
use tollgate_core::policy::Policy;

use crate::redis_link::{Link, command};
use crate::time::utc;
use backlog::Backlog;
pub use backlog::Batch;
pub(crate) use purge::purge_histories;
use round::Round;
use status::Progress;
pub use status::{FeedStatus, status};

/// The longest time between two rounds. Proxies list an hour as growing for twice that.
pub const LONGEST_INTERVAL: Millis = HOUR;
/// While events wait, growth gathers in the histories for this long, and so makes fewer of them. It is less than
/// the shortest `history`.
const INTERVAL_WHILE_WAITING: Millis = HOUR / 2;

/// One `serve`'s work on the feed.
pub struct Feed {
    every: Millis,
    /// The first hour to send, if the operator has named one.
    given_start: Option<Millis>,
    /// What it knows of one policy's feed. Redis has all that matters.
    known: Known,
}

#[derive(Default)]
struct Known {
    policy: String,
    /// Hours that begin before this are not sent.
    start: Option<Millis>,
    round: Option<Round>,
    backlog: Backlog,
}

impl Feed {
    /// One that begins a round `every` so often. With no `start`, it keeps the one that Redis has, or begins now.
    pub fn new(every: Millis, start: Option<Millis>) -> Self {
        Self {
            every,
            given_start: start,
            known: Known::default(),
        }
    }

    /// Turns some growth into events, if a round is due and the backlog has room. Says whether to call it again at once.
    pub fn collect(&mut self, policy: &Policy, link: &mut Link) -> Result<bool> {
        if self.known.policy != policy.name {
            self.known = Known::default();
            self.known.policy.clone_from(&policy.name);
        }
        let (progress, now) = (Progress::read(policy, link)?, link.now()?);
        progress.show_life(policy, link, now)?;
        if progress.waiting != self.known.backlog.len() {
            self.known.backlog.count(policy, link)?;
        }
        if self.known.round.is_none() && self.is_due(&progress, now) {
            let start = self.start(policy, link, now)?;
            warn_of_dropped_hours(policy, &progress, now);
            self.known.backlog.count(policy, link)?;
            self.known.round = Some(Round::begin(policy, link, &progress, start)?);
        }
        let Known { round, backlog, .. } = &mut self.known;
        let Some(under_way) = round.as_mut().filter(|_| !backlog.is_full()) else {
            return Ok(false);
        };
        if under_way.step(policy, link, backlog)? {
            return Ok(true);
        }
        under_way.finish(policy, link)?;
        *round = None;
        if progress.is_failing && backlog.len() == 0 {
            status::note_recovery(policy, link)?;
        }
        Ok(false)
    }

    /// How long to wait before the next batch. If Redis forgot events that were sent, it would make others of their growth.
    pub fn time_until_durable(&self) -> Duration {
        self.known.backlog.time_until_durable()
    }

    /// Some of the events that wait, if there are any.
    pub fn next_batch(&mut self, policy: &Policy, link: &mut Link) -> Result<Option<Batch>> {
        self.known.backlog.next_batch(policy, link)
    }

    /// Forgets a batch that the receiver has taken.
    pub fn note_delivery(&mut self, policy: &Policy, link: &mut Link, batch: &Batch) -> Result<()> {
        self.known.backlog.remove(policy, link, batch)?;
        status::note_delivery(policy, link)
    }

    /// Leaves the cause of a failure for [`status`].
    pub fn note_failure(policy: &Policy, link: &mut Link, cause: &str) -> Result<()> {
        status::note_failure(policy, link, cause)
    }

    fn is_due(&self, progress: &Progress, now: Millis) -> bool {
        let interval = match self.known.backlog.len() {
            0 => self.every,
            _ => self.every.max(INTERVAL_WHILE_WAITING),
        };
        (progress.collected).is_none_or(|last| now.abs_diff(last) >= interval)
    }

    /// Settles the feed's start with Redis. If that has come back empty, it gets the start that it had.
    fn start(&mut self, policy: &Policy, link: &mut Link, now: Millis) -> Result<Millis> {
        let name = start_name(policy);
        let stored: Option<Millis> = link.ask(command("GET", &name))?;
        // In any zone, the hour that is running began after this.
        let running = now - HOUR + 1;
        let start = (self.given_start.or(stored).or(self.known.start)).unwrap_or(running);
        if stored != Some(start) {
            link.ask::<()>(command("SET", (name, start)))?;
        }
        self.known.start = Some(start);
        Ok(start)
    }
}

fn start_name(policy: &Policy) -> String {
    keyspace::feed(&policy.name, 0, "from")
}

fn warn_of_dropped_hours(policy: &Policy, progress: &Progress, now: Millis) {
    let Some(last) = progress.collected else {
        return;
    };
    for limit in &policy.limits {
        if limit.history.is_some_and(|kept| last + kept + HOUR < now) {
            log::warn!(
                "the usage feed has stood still since {}, which is longer than the history of {}, so some of its use may never be sent",
                utc(last),
                limit.name
            );
        }
    }
}
