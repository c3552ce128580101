//! All of one worker's queues, and who stands in which.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::mem;

use rustc_hash::FxHashMap;

use super::queue::{Arrival, HandOns, Queue, put_behind};
use super::{Waiter, charge_of};
use crate::charge::{Charge, Debt};
use crate::exchange::senders::{MAX_BYTES, Shares};
use crate::exchange::worker::Tracked;
use crate::limit::{Rate, SECOND};
use crate::store::{Answer, Charges, Decision, Standing, StreamId, Uptime, Verdict};

/// Waiting requests hold their memory for long, so they may not take what all the others need.
const MAX_WAITING_BYTES: usize = MAX_BYTES / 2;
/// With this many tries at the store, no further queue has its turn. Otherwise all that wait for one window's
/// end would ask together, and hold up callers who have never waited.
const MAX_TRIES: usize = 512;
/// Counters share this many places for what must be remembered of them beyond a queue's life.
const PLACES: usize = 1024;

/// All of one worker's queues.
pub struct Waiting {
    /// By a keyed hash of the counter and its rate. Plans can give one counter several rates, and a caller
    /// who has room must not stand behind one who has none.
    pub(super) queues: FxHashMap<u64, Queue>,
    hasher: RandomState,
    pub(super) alarms: BTreeSet<(Uptime, StreamId)>,
    /// Verdicts that the store did not have to be waited for.
    pub(super) answers: VecDeque<(StreamId, Answer)>,
    pub(super) memory: Shares,
    /// The waiters that have asked in a turn, and have no verdict yet.
    pub(super) tries: usize,
    /// They outlast the queues, which may be empty for a moment after each hand-on.
    hand_ons: Vec<HandOns>,
    /// The counters whose refusals the store has lately been told of, and when.
    told: Vec<(u64, Uptime)>,
    /// `None` if no other worker shares the store, so that there is no one to be fair to.
    pub(super) random: Option<fastrand::Rng>,
}

impl Waiting {
    pub fn new(seed: u64) -> Self {
        Self {
            queues: FxHashMap::default(),
            hasher: RandomState::new(),
            alarms: BTreeSet::new(),
            answers: VecDeque::new(),
            memory: Shares::new(MAX_WAITING_BYTES),
            tries: 0,
            hand_ons: vec![HandOns::default(); PLACES],
            told: vec![Default::default(); PLACES],
            random: Some(fastrand::Rng::with_seed(!seed)),
        }
    }

    pub fn has_work(&self, now: Uptime) -> bool {
        !self.answers.is_empty() || self.next_alarm().is_some_and(|(due, _)| due <= now)
    }

    /// The alarm to attend to next, unless verdicts must come first.
    pub(super) fn next_alarm(&self) -> Option<(Uptime, StreamId)> {
        self.alarms
            .first()
            .copied()
            .filter(|_| self.tries < MAX_TRIES)
    }

    /// Whether to tell the store of a refusal on this charge's counter, which it needs to hear once a second.
    pub(super) fn is_news(&mut self, charge: &Charge, now: Uptime) -> bool {
        let key = self.key(&charge.counter, charge.rate);
        let place = self.told.get_mut(key as usize % PLACES);
        let stale = place.filter(|(told, at)| *told != key || now >= *at + SECOND);
        stale.map(|place| *place = (key, now)).is_some()
    }

    /// Hands on what a debt gives back.
    pub fn note_debt(&mut self, debt: &Debt, now: Uptime) {
        let amount = debt.handed_back();
        if amount > 0 && debt.limit.wait.is_some() {
            let key = self.key(&debt.counter, debt.rate);
            if let Some(queue) = self.queues.get_mut(&key) {
                let hand_ons = self.hand_ons.get_mut(key as usize % PLACES);
                let has_rivals = self.random.is_some();
                let rests = has_rivals && hand_ons.is_some_and(|count| count.calls_for_rest(now));
                queue.free(amount, rests, now);
                self.set_alarm(key, Some(now));
            }
        }
    }

    fn key(&self, counter: &str, rate: Rate) -> u64 {
        self.hasher.hash_one((counter, rate))
    }

    /// The queue that this charge must stand in, if there is one.
    fn queue_of(&self, charge: &Charge) -> Option<(u64, &Queue)> {
        let key = (charge.may_wait() && charge.cost > 0)
            .then(|| self.key(&charge.counter, charge.rate))?;
        Some((key, self.queues.get(&key)?))
    }

    /// Sets when a queue is looked at next, and drops it if it is empty.
    pub(super) fn set_alarm(&mut self, key: u64, due: Option<Uptime>) {
        let Some(queue) = self.queues.get_mut(&key) else {
            return;
        };
        let first = queue.waiters.first().map(|(_, stream)| *stream);
        if let Some(alarm) = mem::replace(&mut queue.alarm, due.zip(first)) {
            self.alarms.remove(&alarm);
        }
        self.alarms.extend(queue.alarm);
        if first.is_none() {
            self.queues.remove(&key);
        }
    }

    /// Puts a waiter in the queue with this key, which exists.
    pub(super) fn join(&mut self, waiter: &mut Waiter, key: u64, charge: &Charge, now: Uptime) {
        if waiter.place.as_ref().is_none_or(|(its, _)| *its != key) {
            self.leave(waiter, now);
            if let Some(queue) = self.queues.get_mut(&key) {
                queue.waiters.insert(waiter.arrival);
                queue.demand = queue.demand.saturating_add(charge.weight());
                waiter.place = Some((key, charge.clone()));
            }
        }
        let first = self.queues.get(&key).and_then(|it| it.waiters.first());
        if first == Some(&waiter.arrival) {
            self.set_alarm(key, Some(now));
        }
    }

    pub(super) fn leave(&mut self, waiter: &mut Waiter, now: Uptime) -> Option<Charge> {
        let (key, charge) = waiter.place.take()?;
        let queue = self.queues.get_mut(&key)?;
        queue.waiters.remove(&waiter.arrival);
        queue.demand = queue.demand.saturating_sub(charge.weight());
        self.set_alarm(key, Some(now));
        Some(charge)
    }

    /// Gives a waiter the charges of a lower maximum.
    pub(super) fn lower(&mut self, waiter: &mut Waiter, charges: Charges) {
        if let Some((key, old)) = &mut waiter.place
            && let Some(new) = charge_of(&charges, &old.limit)
            && let Some(queue) = self.queues.get_mut(key)
        {
            queue.demand = queue.demand.saturating_sub(old.weight()) + new.weight();
            old.cost = new.cost;
        }
        waiter.charges = charges;
    }

    /// Of the queues that a new request must stand in, the one that would hold it longest, with its charge
    /// there. It is `true` if the request cannot get through that one in time.
    pub(super) fn longest_for<'a>(
        &self,
        charges: &'a [Charge],
        now: Uptime,
    ) -> Option<(u64, &'a Charge, bool)> {
        let outlooks = charges.iter().filter_map(|charge| {
            let (key, queue) = self.queue_of(charge)?;
            let standing = queue.standing(charge, now);
            // A queue knows too little of reservations to refuse anyone.
            let is_known = charge.limit.is_foreseeable() || !charge.rate.can_ever_fit(charge.cost);
            let is_in_vain = is_known && !standing.is_worth_waiting(0, queue.demand);
            Some((
                (is_in_vain, standing.least_delay(queue.demand)),
                key,
                charge,
            ))
        });
        let ((is_in_vain, _), key, charge) = outlooks.max_by_key(|(outlook, ..)| *outlook)?;
        Some((key, charge, is_in_vain))
    }

    /// The queue of another of a waiter's counters in which someone has waited longer, with its charge there.
    /// One with a shorter `wait` than its `own` does not count, since only a refusal may cut its time short.
    pub(super) fn with_earlier<'a>(
        &self,
        charges: &'a [Charge],
        own: &Charge,
        arrival: Arrival,
    ) -> Option<(u64, &'a Charge)> {
        charges.iter().find_map(|charge| {
            let (key, queue) = self.queue_of(charge)?;
            let is_earlier = *queue.waiters.first()? < arrival;
            let is_other = charge.limit.position != own.limit.position;
            (is_earlier && is_other && charge.limit.wait >= own.limit.wait).then_some((key, charge))
        })
    }

    /// The refusal of a request that the store has not refused, for this charge in the queue with this key.
    pub(super) fn refusal(&self, key: u64, charge: &Charge, is_last: bool, now: Uptime) -> Verdict {
        match self.queues.get(&key) {
            Some(queue) => queue.refusal(charge, is_last, now),
            None => Verdict {
                decision: Decision::Undecided,
                ..Verdict::nothing_to_charge()
            },
        }
    }

    /// Tells the queue with this key, which is that of the charge's counter, what a verdict says.
    pub(super) fn learn(
        &mut self,
        key: u64,
        charge: &Charge,
        verdict: &Verdict,
        times: (Uptime, Uptime),
    ) {
        let luck = self.random.as_mut().map(|random| random.u64(..));
        if let Some(queue) = self.queues.get_mut(&key) {
            queue.learn(charge, verdict, times, luck);
            self.set_alarm(key, Some(times.1));
        }
    }

    /// False if its sender has too much waiting already.
    pub(super) fn claim_memory(&mut self, waiter: &mut Waiter, tracked: &Tracked) -> bool {
        let exchange = &tracked.exchange;
        if waiter.memory.is_none() {
            let bytes = exchange.bytes_needed().unwrap_or(0)
                + exchange.bytes_kept().max(tracked.paused_bytes);
            waiter.memory = self.memory.claim(exchange.sender, bytes);
        }
        waiter.memory.is_some()
    }

    /// Finds a refused request its queue. False if its refusal stands.
    pub(super) fn hold(
        &mut self,
        waiter: &mut Waiter,
        tracked: &Tracked,
        verdict: &mut Verdict,
        now: Uptime,
    ) -> bool {
        let charges = waiter.charges.clone();
        let mut longest: Option<(&Charge, Standing)> = None;
        for standing in verdict.standings.iter_mut().filter(|it| it.refuses()) {
            let Some(charge) = charge_of(&charges, &standing.limit) else {
                return false;
            };
            let queue = self.queue_of(charge).map(|(_, queue)| queue);
            let is_last = |queue: &&Queue| queue.waiters.last() < Some(&waiter.arrival);
            let ahead = queue.filter(is_last).map_or(0, |queue| queue.demand);
            if !standing.is_worth_waiting(waiter.asked_at.since(waiter.arrival.0), ahead) {
                put_behind(standing, ahead);
                return false;
            }
            if longest.as_ref().is_none_or(|(_, it)| it.fit < standing.fit) {
                longest = Some((charge, standing.clone()));
            }
        }
        let Some((charge, standing)) = longest.filter(|_| self.claim_memory(waiter, tracked))
        else {
            return false;
        };
        let key = self.key(&charge.counter, charge.rate);
        let new = || Queue::new(&standing, now);
        self.queues.entry(key).or_insert_with(new);
        self.join(waiter, key, charge, now);
        self.learn(key, charge, verdict, (waiter.asked_at, now));
        true
    }
}
