//! The requests that wait for one counter on one worker, and when it is worth asking the store for them.
//!
//! A queue only predicts. The store decides every admission, so a wrong prediction costs time or a
//! call, and never lets too much pass.

use std::collections::BTreeSet;

use crate::charge::Charge;
use crate::limit::{Algorithm, Millis, SECOND};
use crate::store::{Decision, Fit, Snapshot, Standing, StreamId, Uptime, Verdict};

/// The least and the most time between two tries for room that can come at any moment, such as a slot.
const BACK_OFF: (Millis, Millis) = (5, 100);
/// A queue asks at least this often, so that it learns of a reset or of a store that has failed.
const LONGEST_SLEEP: Millis = SECOND;
/// Workers that wait for the same moment ask up to this much later, each by its luck, so that none always wins.
const JITTER: Millis = 16;
/// What a worker frees is left to the others for this long, now and then.
const REST: Millis = 80;
const TIME_BETWEEN_RESTS: Millis = 3 * SECOND;
const HAND_ONS_BETWEEN_RESTS: u32 = 3;
/// A request whose room comes with its last millisecond is still asked for if jitter and the timer make it this late.
const GRACE: Millis = 50;

/// When a request began to wait, and its stream. That is its place in any queue.
pub(super) type Arrival = (Uptime, StreamId);

pub(super) struct Queue {
    pub waiters: BTreeSet<Arrival>,
    /// What they would take of the counter between them.
    pub demand: u64,
    /// When to look at it again, with its first waiter.
    pub alarm: Option<(Uptime, StreamId)>,
    /// The counter as the last verdict left it.
    known: Snapshot,
    /// When that verdict was asked for. Counting from then makes up for the way to the store.
    asked_at: Uptime,
    answered_at: Uptime,
    /// Whether the last turn has had no refusal.
    is_moving: bool,
    /// What this worker has given back since the last turn.
    freed: u64,
    opened_at: Uptime,
    rests_until: Uptime,
    /// Random, and drawn anew with each verdict. `None` if no other worker shares the store.
    luck: Option<u64>,
}

/// How often a worker has handed on what it has freed of one counter, since it last left that to the others.
#[derive(Clone, Copy, Default)]
pub(super) struct HandOns {
    count: u32,
    first_at: Uptime,
}

/// What to do about a queue's first waiter.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Ask,
    SleepUntil(Uptime),
    GiveUp,
}

/// Chooses the waiters that ask together.
pub(super) struct Turn {
    room: u64,
    /// Unless the counter is well known, none may cost less than one before it, or it could overtake that.
    dearest: Option<u64>,
}

impl Queue {
    pub fn new(standing: &Standing, now: Uptime) -> Self {
        Self {
            waiters: BTreeSet::new(),
            demand: 0,
            alarm: None,
            known: Snapshot::new(standing.now, standing.before),
            asked_at: now,
            answered_at: now,
            is_moving: false,
            freed: 0,
            opened_at: now,
            rests_until: now,
            luck: None,
        }
    }

    /// Takes what a verdict says of its counter, on which the request had this charge.
    pub fn learn(
        &mut self,
        charge: &Charge,
        verdict: &Verdict,
        (asked_at, now): (Uptime, Uptime),
        luck: Option<u64>,
    ) {
        (self.answered_at, self.luck) = (now, luck);
        let Some(standing) = verdict.standing(&charge.limit) else {
            // The store has failed, and each waiter must hear that.
            self.freed = u64::MAX;
            return;
        };
        let is_admitted = verdict.decision == Decision::Admitted;
        let after = charge.apply(&standing.before).filter(|_| is_admitted);
        self.known = Snapshot {
            now: standing.now,
            before: after.unwrap_or(standing.before),
            reserved: standing.reserved,
            details: standing.details.clone(),
        };
        self.asked_at = asked_at;
        self.is_moving &= !standing.refuses();
    }

    /// Notes that this worker gives back some of the counter, which is handed on at once unless the queue `rests`.
    pub fn free(&mut self, amount: u64, rests: bool, now: Uptime) {
        self.freed = self.freed.saturating_add(amount);
        if rests {
            self.rests_until = now + REST;
        }
    }

    /// Where this charge would probably stand if the store were asked now.
    pub fn standing(&self, charge: &Charge, now: Uptime) -> Standing {
        let time = self.known.now + now.since(self.asked_at);
        let snapshot = Snapshot {
            now: time,
            before: charge.rate.advance(Some(self.known.before), time),
            ..self.known.clone()
        };
        Standing::new(charge, &snapshot, false)
    }

    /// The refusal of a request that the store has not refused. If it `is_last`, it is told to wait for all the others.
    pub fn refusal(&self, charge: &Charge, is_last: bool, now: Uptime) -> Verdict {
        let mut standing = self.standing(charge, now);
        put_behind(&mut standing, if is_last { self.demand } else { 0 });
        Verdict {
            decision: Decision::Refused,
            standings: vec![standing],
            ..Verdict::nothing_to_charge()
        }
    }

    /// `charge` is the first waiter's, who has waited `since`. The queue's alarm `was_due` at or before `now`.
    /// The more `queues` a worker has, the less often each tries its luck.
    pub fn plan(
        &self,
        charge: &Charge,
        since: Uptime,
        (was_due, now): (Uptime, Uptime),
        queues: usize,
    ) -> Plan {
        let wait = charge.limit.wait.unwrap_or(0);
        let deadline = since + wait;
        let standing = Standing::new(charge, &self.known, false);
        let fits_at = standing.delay().map(|delay| self.asked_at + delay);
        let is_promising = self.freed > 0 || fits_at.is_some_and(|then| then <= now);
        let is_in_vain = charge.limit.is_foreseeable()
            && standing
                .least_delay(0)
                .is_none_or(|delay| self.asked_at + delay > deadline);
        // Another worker may have made room since then.
        let deserves_last_try = self.luck.is_some()
            && !charge.limit.is_foreseeable()
            && now.since(self.answered_at) > (wait / 4).min(BACK_OFF.1);
        let is_out_of_time = now >= deadline && !deserves_last_try;
        if was_due > deadline + GRACE || !is_promising && (is_out_of_time || is_in_vain) {
            return Plan::GiveUp;
        }
        let next_try = self.answered_at + self.sleep(&standing, wait, queues);
        let due = match fits_at {
            _ if self.freed > 0 || standing.fit == Fit::Now => now,
            Some(then) if then <= deadline => next_try.min(then + self.jitter(&standing)),
            _ => next_try.min(deadline),
        };
        match due.max(self.rests_until.min(deadline)) {
            due if due <= now => Plan::Ask,
            due => Plan::SleepUntil(due),
        }
    }

    /// Begins a turn with the first waiter, who has this charge.
    pub fn begin_turn(&mut self, charge: &Charge, now: Uptime) -> Turn {
        let load = charge.rate.load(&self.standing(charge, now).before);
        let is_well_known = self.is_moving && now <= self.answered_at + BACK_OFF.0;
        let room = charge.rate.capacity.saturating_add(self.freed);
        let mut turn = Turn {
            room: room.saturating_sub(load),
            dearest: (!is_well_known).then_some(0),
        };
        if !turn.takes(charge) {
            turn.room = 0;
        }
        (self.freed, self.is_moving) = (0, true);
        turn
    }

    /// How long to leave the store alone when nothing says that there is room.
    fn sleep(&self, standing: &Standing, wait: Millis, queues: usize) -> Millis {
        let Some(luck) = self.luck else {
            return LONGEST_SLEEP;
        };
        let least = queues as Millis / 2;
        if standing.limit.is_foreseeable() && standing.reserved == 0 {
            return LONGEST_SLEEP.max(least);
        }
        let age = self.answered_at.since(self.opened_at);
        let sleep = age.clamp(BACK_OFF.0, BACK_OFF.1).max(least).min(wait / 2);
        sleep - luck % (sleep / 2 + 1)
    }

    /// How much later than it could the queue asks.
    fn jitter(&self, standing: &Standing) -> Millis {
        let Some(luck) = self.luck else { return 0 };
        let (rate, counter) = (standing.rate, &standing.before);
        // A bucket that is full spills what it gains.
        let harmless = match rate.algorithm {
            Algorithm::TokenBucket => {
                rate.resets_at(counter).saturating_sub(standing.usable_at) / 2
            }
            _ => JITTER,
        };
        match luck % 16 {
            // Even so it must be late sometimes.
            0 => (standing.usable_at.saturating_sub(standing.now) / 4).clamp(2, JITTER),
            _ => luck / 16 % (harmless.min(JITTER) + 1),
        }
    }
}

impl HandOns {
    /// Counts one. True if it is time to leave it, or another worker's waiters would never find the counter free.
    pub fn calls_for_rest(&mut self, now: Uptime) -> bool {
        if self.count == 0 {
            self.first_at = now;
        }
        let is_due =
            self.count >= HAND_ONS_BETWEEN_RESTS && now >= self.first_at + TIME_BETWEEN_RESTS;
        self.count = if is_due {
            0
        } else {
            self.count.saturating_add(1)
        };
        is_due
    }
}

impl Turn {
    /// Whether the next waiter, who has this charge, asks too.
    pub fn takes(&mut self, charge: &Charge) -> bool {
        if charge.cost > self.room || self.dearest.is_some_and(|dearest| charge.cost < dearest) {
            return false;
        }
        self.room -= charge.weight();
        self.dearest = self.dearest.map(|_| charge.cost);
        true
    }
}

/// Makes a standing refuse its request, until those who take `ahead` have had their turn.
pub(super) fn put_behind(standing: &mut Standing, ahead: u64) {
    let delay = standing.least_delay(ahead).unwrap_or(0).max(1);
    if standing.fit == Fit::Now {
        standing.remaining = 0;
    }
    if standing.fit < Fit::After(delay) {
        (standing.fit, standing.usable_at) = (Fit::After(delay), standing.now + delay);
    }
}
