//! What a worker does for a policy with `wait`: it keeps a refusal from its exchange, and asks again later.
//!
//! A waiting request's exchange stays in `Admitting`, and sees only the last verdict. The request stands in
//! one queue, that of the counter which holds it up longest. It always asks for all of its charges together,
//! and if another counter then lacks the room, it moves to that one's queue and keeps its time of arrival.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::mem;

use rustc_hash::FxHashMap;

use super::{Environment, Tracked, Worker};
use crate::charge::{Action, Charge, Debt};
use crate::exchange::event::Event;
use crate::exchange::queue::{Arrival, Plan, Queue, Turn};
use crate::exchange::senders::{Claim, MAX_BYTES, Shares};
use crate::limit::{Millis, Rate};
use crate::policy::Limit;
use crate::store::{
    Answer, Asker, Charges, Decision, Fit, Load, Question, Standing, StreamId, Topic, Uptime,
    Verdict,
};

/// Waiting requests hold their memory for long, so they may not take what all the others need.
const MAX_WAITING_BYTES: usize = MAX_BYTES / 2;
/// The most waiters that one turn deals with.
const MAX_TURN: usize = 256;
/// After a turn that has only moved or refused that many, the worker gets this long for other things.
const BREATH: Millis = 5;
/// Asks a question whose answer no one needs. Envoy gives no stream this number.
const NOBODY: StreamId = 0;

/// All of one worker's queues.
pub(super) struct Waiting {
    /// By a keyed hash of the counter and its rate. Plans can give one counter several rates, and a caller
    /// who has room must not stand behind one who has none.
    queues: FxHashMap<u64, Queue>,
    hasher: RandomState,
    alarms: BTreeSet<(Uptime, StreamId)>,
    /// Verdicts that the store did not have to be waited for.
    answers: VecDeque<(StreamId, Answer)>,
    memory: Shares,
    /// `None` if no other worker shares the store, so that there is no one to be fair to.
    random: Option<fastrand::Rng>,
}

/// A request that has a limit with `wait`, until it has its last verdict.
pub(super) struct Waiter {
    arrival: Arrival,
    charges: Charges,
    asked: Asked,
    asked_at: Uptime,
    /// Its queue, and its charge on that queue's counter.
    place: Option<(u64, Charge)>,
    memory: Option<Claim>,
    /// False until it is certain that it is not refused at once.
    has_waited: bool,
}

/// The verdict that is on its way to a waiter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    Nothing,
    Admission,
    /// It has joined a queue without being refused, and another limit may refuse it at once.
    OtherLimits,
}

impl Waiting {
    pub fn new(seed: u64) -> Self {
        Self {
            queues: FxHashMap::default(),
            hasher: RandomState::new(),
            alarms: BTreeSet::new(),
            answers: VecDeque::new(),
            memory: Shares::new(MAX_WAITING_BYTES),
            random: Some(fastrand::Rng::with_seed(!seed)),
        }
    }

    pub fn has_work(&self, now: Uptime) -> bool {
        !self.answers.is_empty() || self.alarms.first().is_some_and(|(due, _)| *due <= now)
    }

    /// Hands on what a debt gives back.
    pub fn note_debt(&mut self, debt: &Debt, now: Uptime) {
        let amount = debt.handed_back();
        if amount > 0 && debt.limit.wait.is_some() {
            let key = self.key(&debt.counter, debt.rate);
            if let Some(queue) = self.queues.get_mut(&key) {
                queue.free(amount, now);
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
    fn set_alarm(&mut self, key: u64, due: Option<Uptime>) {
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
    fn join(&mut self, waiter: &mut Waiter, key: u64, charge: &Charge, now: Uptime) {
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

    fn leave(&mut self, waiter: &mut Waiter, now: Uptime) -> Option<Charge> {
        let (key, charge) = waiter.place.take()?;
        let queue = self.queues.get_mut(&key)?;
        queue.waiters.remove(&waiter.arrival);
        queue.demand = queue.demand.saturating_sub(charge.weight());
        self.set_alarm(key, Some(now));
        Some(charge)
    }

    /// Tells the queue of this charge's counter, if it has one, what a verdict says.
    fn learn(&mut self, key: u64, charge: &Charge, verdict: &Verdict, times: (Uptime, Uptime)) {
        let luck = self.random.as_mut().map(|random| random.u64(..));
        if let Some(queue) = self.queues.get_mut(&key) {
            queue.learn(charge, verdict, times, luck);
            self.set_alarm(key, Some(times.1));
        }
    }

    /// False if its sender has too much waiting already.
    fn claim_memory(&mut self, waiter: &mut Waiter, tracked: &Tracked) -> bool {
        let exchange = &tracked.exchange;
        if waiter.memory.is_none() {
            let bytes = exchange.bytes_needed().unwrap_or(0) + exchange.bytes_kept();
            waiter.memory = self.memory.claim(exchange.sender, bytes);
        }
        waiter.memory.is_some()
    }

    /// Finds a refused request its queue. False if its refusal stands.
    fn hold(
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

    /// The refusal of a request whose charge has a queue, and that the store has not refused.
    fn refusal(&self, charge: &Charge, is_newcomer: bool, now: Uptime) -> Verdict {
        let standing = self.queue_of(charge).map(|(_, queue)| {
            let mut standing = queue.standing(charge, now);
            put_behind(&mut standing, if is_newcomer { queue.demand } else { 0 });
            standing
        });
        Verdict {
            decision: Decision::Refused,
            standings: Vec::from_iter(standing),
            ..Verdict::nothing_to_charge()
        }
    }
}

fn charge_of<'a>(charges: &'a [Charge], limit: &Limit) -> Option<&'a Charge> {
    charges
        .iter()
        .find(|it| it.limit.position == limit.position)
}

/// Makes a standing refuse its request, until those who take `ahead` have had their turn.
fn put_behind(standing: &mut Standing, ahead: u64) {
    let delay = standing.least_delay(ahead).unwrap_or(0).max(1);
    if standing.fit == Fit::Now {
        standing.remaining = 0;
    }
    if standing.fit < Fit::After(delay) {
        (standing.fit, standing.usable_at) = (Fit::After(delay), standing.now + delay);
    }
}

impl Worker {
    /// When [`Self::next_step`] will next have a waiting request to attend to.
    pub fn next_alarm(&self) -> Option<Uptime> {
        Some(self.waiting.as_ref()?.alarms.first()?.0)
    }

    /// Says that no other worker shares its store, so that requests wait no longer than they must.
    pub(in crate::exchange) fn have_no_rivals(&mut self) {
        if let Some(waiting) = &mut self.waiting {
            waiting.random = None;
        }
    }

    /// Asks the store, unless others already wait for one of the request's counters.
    pub(super) fn ask_in_turn(
        &mut self,
        id: StreamId,
        tracked: &mut Tracked,
        topic: Topic,
        environment: &mut dyn Environment,
    ) -> Option<Answer> {
        let charges = tracked.exchange.admission().cloned();
        let charges = charges.filter(|charges| charges.iter().any(Charge::may_wait));
        let (Some(charges), Some(waiting)) = (charges, &mut self.waiting) else {
            return self.ask(id, tracked, topic, environment);
        };
        let now = environment.now();
        // A call whose maximum has been lowered asks again in the same turn.
        if let Some(waiter) = &mut tracked.waiter {
            (waiter.asked, waiter.asked_at) = (Asked::Admission, now);
            // It goes on to wait with what it costs now.
            if let Some((key, old)) = waiter.place.clone()
                && let Some(new) = charge_of(&charges, &old.limit)
                && let Some(queue) = waiting.queues.get_mut(&key)
            {
                queue.demand = queue.demand.saturating_sub(old.weight()) + new.weight();
                waiter.place = Some((key, new.clone()));
            }
            waiter.charges = charges;
            return self.ask(id, tracked, topic, environment);
        }
        let mut waiter = Box::new(Waiter {
            arrival: (now, id),
            charges: charges.clone(),
            asked: Asked::Admission,
            asked_at: now,
            place: None,
            memory: None,
            has_waited: false,
        });
        let queued = charges.iter().filter_map(|charge| {
            let (key, queue) = waiting.queue_of(charge)?;
            let standing = queue.standing(charge, now);
            let delay = standing.least_delay(queue.demand);
            let is_in_vain = !standing.is_worth_waiting(0, queue.demand);
            // A queue knows too little of reservations to refuse anyone.
            let is_known = charge.limit.is_foreseeable() || !charge.rate.can_ever_fit(charge.cost);
            Some(((is_in_vain && is_known, delay), key, charge))
        });
        let Some(((is_in_vain, _), key, charge)) = queued.max_by_key(|(outlook, ..)| *outlook)
        else {
            tracked.waiter = Some(waiter);
            return self.ask(id, tracked, topic, environment);
        };
        self.memory.release(tracked.memory.take());
        let exchange = &mut tracked.exchange;
        tracked.memory = self
            .memory
            .claim(exchange.sender, exchange.bytes_needed().unwrap_or(0));
        if is_in_vain || tracked.memory.is_none() || !waiting.claim_memory(&mut waiter, tracked) {
            tracked.exchange.end_wait(None);
            return Some(Answer::Verdict(waiting.refusal(charge, true, now)));
        }
        waiting.join(&mut waiter, key, charge, now);
        let is_other = |it: &&Charge| it.can_refuse() && it.limit.position != charge.limit.position;
        let others: Vec<_> = charges.iter().filter(is_other).map(Charge::peek).collect();
        waiter.has_waited = others.is_empty();
        waiter.asked = if others.is_empty() {
            Asked::Nothing
        } else {
            Asked::OtherLimits
        };
        tracked.waiter = Some(waiter);
        if others.is_empty() {
            return None;
        }
        self.ask(id, tracked, Topic::Admission(others.into()), environment)
    }

    /// Sees an event before the exchange of a request that may wait does. True if that is not to hear of it.
    pub(super) fn keeps_waiting(
        &mut self,
        tracked: &mut Tracked,
        event: &mut Event,
        environment: &mut dyn Environment,
    ) -> bool {
        match event {
            Event::Answer(Answer::Verdict(verdict)) => self.weigh(tracked, verdict, environment),
            // The refusal that follows tells how long it has waited.
            Event::Withdrawn(_) => {
                self.abandon_wait(tracked, environment);
                false
            }
            _ => false,
        }
    }

    /// True if the request waits in spite of this verdict. If not, the verdict becomes its exchange's.
    fn weigh(
        &mut self,
        tracked: &mut Tracked,
        verdict: &mut Verdict,
        environment: &mut dyn Environment,
    ) -> bool {
        let (Some(waiting), Some(mut waiter)) = (&mut self.waiting, tracked.waiter.take()) else {
            return false;
        };
        let now = environment.now();
        let asked = mem::replace(&mut waiter.asked, Asked::Nothing);
        if tracked.exchange.admission().is_none() {
            // Its client has left, and only an admission has anything to hand back.
            if asked != Asked::Admission {
                *verdict = Verdict::nothing_to_charge();
            }
            return false;
        }
        let is_shed = verdict.is_shed();
        match &waiter.place {
            Some((_, charge)) if is_shed => *verdict = waiting.refusal(charge, false, now),
            Some((key, charge)) if asked == Asked::Admission => {
                waiting.learn(*key, charge, verdict, (waiter.asked_at, now))
            }
            Some((key, _)) => waiting.set_alarm(*key, Some(now)),
            None => {}
        }
        let is_lowered =
            !is_shed && (tracked.exchange.lower_maximum(&waiter.charges, verdict)).is_some();
        if is_lowered && asked == Asked::Admission {
            tracked.waiter = Some(waiter);
            return false;
        }
        let waits = match verdict.decision {
            Decision::Admitted => asked == Asked::OtherLimits,
            Decision::Refused if is_shed => false,
            Decision::Refused => is_lowered || waiting.hold(&mut waiter, tracked, verdict, now),
            Decision::Undecided => false,
        };
        if waits {
            waiter.has_waited = true;
            tracked.waiter = Some(waiter);
        } else {
            self.end_wait(&mut waiter, tracked, environment);
            self.tell_of_refusal(&waiter.charges, verdict, now);
        }
        waits
    }

    /// Ends the wait of a request that can no longer go on, as when its client has left.
    pub(super) fn abandon_wait(
        &mut self,
        tracked: &mut Tracked,
        environment: &mut dyn Environment,
    ) {
        let Some(mut waiter) = tracked.waiter.take() else {
            return;
        };
        self.end_wait(&mut waiter, tracked, environment);
        if let (Some(waiting), Asked::Nothing) = (&mut self.waiting, waiter.asked) {
            // Its exchange still expects one verdict.
            let nothing = Answer::Verdict(Verdict::nothing_to_charge());
            waiting.answers.push_back((waiter.arrival.1, nothing));
        } else {
            tracked.waiter = Some(waiter);
        }
    }

    /// Attends to the queues that are due, and returns the next answer, from them or from the store.
    pub(super) fn next_answer_or_turn(
        &mut self,
        environment: &mut dyn Environment,
    ) -> Option<(StreamId, Answer)> {
        let (stream, answer) = loop {
            let waiting = self.waiting.as_mut()?;
            if let Some(answer) = waiting.answers.pop_front() {
                break answer;
            }
            let alarm = waiting.alarms.first().copied();
            let Some(alarm) = alarm.filter(|(due, _)| *due <= environment.now()) else {
                break self.store.next_answer()?;
            };
            waiting.alarms.remove(&alarm);
            self.attend(alarm.1, environment);
        };
        environment.observer().turns_to(stream);
        Some((stream, answer))
    }

    /// Asks for as many as should fit of the queue that begins with `first`, or else sets its next alarm.
    fn attend(&mut self, first: StreamId, environment: &mut dyn Environment) -> Option<()> {
        let waiter = self.exchanges.get(&first)?.waiter.as_ref();
        // A verdict that is on its way will bring the queue up again.
        let key = waiter
            .filter(|it| it.asked == Asked::Nothing)?
            .place
            .as_ref()?
            .0;
        let waiters = &self.waiting.as_ref()?.queues.get(&key)?.waiters;
        let streams: Vec<_> = waiters.iter().take(MAX_TURN).map(|it| it.1).collect();
        let (mut turn, mut next) = (None, Some(environment.now() + BREATH));
        for id in streams {
            let mut tracked = self.exchanges.remove(&id)?;
            let goes_on = self.call_up(&mut tracked, &mut turn, &mut next, environment);
            self.exchanges.insert(id, tracked);
            if goes_on.is_none() {
                break;
            }
        }
        self.waiting.as_mut()?.set_alarm(key, next);
        Some(())
    }

    /// Deals with the next waiter of a queue that is due, and may set the queue's `next` alarm. `None` if
    /// those behind it stay as they are.
    fn call_up(
        &mut self,
        tracked: &mut Tracked,
        turn: &mut Option<Turn>,
        next: &mut Option<Uptime>,
        environment: &mut dyn Environment,
    ) -> Option<()> {
        let (waiting, now) = (self.waiting.as_mut()?, environment.now());
        let waiter = (tracked.waiter.as_mut()).filter(|it| it.asked == Asked::Nothing)?;
        let ((key, charge), (since, id)) = (waiter.place.clone()?, waiter.arrival);
        let charges = waiter.charges.clone();
        let deadline = since + charge.limit.wait?;
        let queue = waiting.queues.get(&key)?;
        match queue.plan(&charge, deadline, now, waiting.queues.len()) {
            _ if turn.is_some() => {}
            Plan::Ask => {}
            Plan::SleepUntil(due) => {
                *next = Some(due);
                return None;
            }
            Plan::GiveUp => {
                let refusal = waiting.refusal(&charge, false, now);
                self.tell_of_refusal(&charges, &refusal, now);
                self.end_wait(&mut *tracked.waiter.take()?, tracked, environment);
                let answers = &mut self.waiting.as_mut()?.answers;
                answers.push_back((id, Answer::Verdict(refusal)));
                return Some(());
            }
        }
        // It must not overtake those who have waited longer for another of its counters.
        let earlier = charges.iter().find_map(|other| {
            let (its_key, queue) = waiting.queue_of(other).filter(|(it, _)| *it != key)?;
            (queue.waiters.first()? < &(since, id)).then_some((its_key, other))
        });
        if let Some((its_key, other)) = earlier {
            waiting.join(waiter, its_key, other, now);
            return Some(());
        }
        // Access may have been taken away since the last review.
        let address = || environment.address_of(id);
        if let Some(withdrawal) = tracked.exchange.review(&mut *self.store, address, now) {
            self.withdrawn.push((id, withdrawal));
            return None;
        }
        match turn {
            Some(turn) => turn.takes(&charge).then_some(())?,
            None => *turn = Some(waiting.queues.get_mut(&key)?.begin_turn(&charge, now)),
        }
        let charges = tracked.exchange.try_again()?;
        (waiter.asked, waiter.asked_at) = (Asked::Admission, now);
        // The store gets its whole timeout for each try.
        (tracked.deadline, *next) = (None, None);
        if let Some(answer) = self.ask(id, tracked, Topic::Admission(charges), environment) {
            self.waiting.as_mut()?.answers.push_back((id, answer));
        }
        Some(())
    }

    fn end_wait(
        &mut self,
        waiter: &mut Waiter,
        tracked: &mut Tracked,
        environment: &mut dyn Environment,
    ) {
        let (Some(waiting), now) = (&mut self.waiting, environment.now()) else {
            return;
        };
        waiting.memory.release(waiter.memory.take());
        let charge = waiting.leave(waiter, now).filter(|_| waiter.has_waited);
        let waited = now.since(waiter.arrival.0).max(1);
        if let Some(charge) = &charge {
            environment.observer().waited(&charge.limit, waited);
        }
        tracked.exchange.end_wait(charge.map(|_| waited));
    }

    /// The store makes no notice for a request that may wait. So it is told when one is refused after all.
    fn tell_of_refusal(&mut self, charges: &[Charge], verdict: &Verdict, now: Uptime) {
        for charge in charges {
            let has_refused = || {
                verdict
                    .standing(&charge.limit)
                    .is_some_and(Standing::refuses)
            };
            if charge.may_wait() && !charge.limit.notify.is_empty() && has_refused() {
                let topic = Topic::Admission([charge.with(Action::Check, charge.cost)].into());
                let asker = Asker {
                    stream: NOBODY,
                    deadline: self.store.deadline(now),
                    address: None,
                    load: Load::Flooding,
                };
                self.store.ask(Question { topic, asker }, now);
            }
        }
    }
}
