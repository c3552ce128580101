//! What a worker does for a policy with `wait`: it keeps a refusal from its exchange, and asks again later.
//!
//! A waiting request's exchange stays in `Admitting`, and sees only the last verdict. The request stands in
//! one queue, that of the counter which holds it up longest. It always asks for all of its charges together,
//! and if another counter then lacks the room, it moves to that one's queue and keeps its time of arrival.

mod queue;
mod queues;
mod turns;

#[cfg(test)]
mod tests;

use std::mem;

use self::queue::Arrival;
pub(super) use self::queues::Waiting;
use super::{Environment, Tracked, Worker};
use crate::charge::{Action, Charge};
use crate::classify::Headers;
use crate::exchange::event::Event;
use crate::exchange::senders::Claim;
use crate::policy::Limit;
use crate::store::{
    Answer, Asker, Charges, Decision, Load, Question, Standing, StreamId, Topic, Uptime, Verdict,
};

/// Envoy reads a paused request's body until its buffer is full, which by default takes this much.
const BUFFERED_BODY: u64 = 1 << 20;
/// What a body counts as if no header gives its length.
const UNKNOWN_BODY: u64 = 16 << 10;
/// Asks a question whose answer no one needs. Envoy gives no stream this number.
const NOBODY: StreamId = 0;

/// A request that has a limit with `wait`, until it has its last verdict.
pub(super) struct Waiter {
    arrival: Arrival,
    charges: Charges,
    asked: Asked,
    asked_at: Uptime,
    /// It is among the tries that the worker counts.
    is_in_turn: bool,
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

impl Waiter {
    /// Whether the counter of its queue refuses it, and may yet have room in time.
    fn is_still_held(&self, verdict: &Verdict) -> bool {
        let own = self
            .place
            .as_ref()
            .and_then(|(_, charge)| verdict.standing(&charge.limit));
        let waited = self.asked_at.since(self.arrival.0);
        own.is_some_and(|standing| standing.refuses() && standing.is_worth_waiting(waited, 0))
    }
}

impl Worker {
    /// When [`Self::next_step`] will next have a waiting request to attend to.
    pub fn next_alarm(&self) -> Option<Uptime> {
        Some(self.waiting.as_ref()?.next_alarm()?.0)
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
            waiting.lower(waiter, charges);
            return self.ask(id, tracked, topic, environment);
        }
        let mut waiter = Box::new(Waiter {
            arrival: (now, id),
            charges: charges.clone(),
            asked: Asked::Admission,
            asked_at: now,
            is_in_turn: false,
            place: None,
            memory: None,
            has_waited: false,
        });
        let Some((key, charge, is_in_vain)) = waiting.longest_for(&charges, now) else {
            tracked.waiter = Some(waiter);
            return self.ask(id, tracked, topic, environment);
        };
        let exchange = &tracked.exchange;
        self.memory.release(tracked.memory.take());
        tracked.memory = (self.memory).claim(exchange.sender, exchange.bytes_needed().unwrap_or(0));
        if is_in_vain || tracked.memory.is_none() || !waiting.claim_memory(&mut waiter, tracked) {
            tracked.exchange.end_wait(None);
            let refusal = waiting.refusal(key, charge, true, now);
            self.tell_of_refusal(&charges, &refusal, now);
            return Some(Answer::Verdict(refusal));
        }
        waiting.join(&mut waiter, key, charge, now);
        let is_other = |it: &&Charge| it.can_refuse() && it.limit.position != charge.limit.position;
        let others: Vec<_> = charges.iter().filter(is_other).map(Charge::peek).collect();
        let waiter = tracked.waiter.insert(waiter);
        if others.is_empty() {
            (waiter.asked, waiter.has_waited) = (Asked::Nothing, true);
            return None;
        }
        waiter.asked = Asked::OtherLimits;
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
        waiting.tries -= usize::from(mem::take(&mut waiter.is_in_turn));
        if tracked.exchange.admission().is_none() {
            // Its client has left, and only an admission has anything to hand back.
            if asked != Asked::Admission {
                *verdict = Verdict::nothing_to_charge();
            }
            return false;
        }
        let is_shed = verdict.is_shed();
        match &waiter.place {
            Some((key, charge)) if is_shed => *verdict = waiting.refusal(*key, charge, false, now),
            Some((key, charge)) if asked == Asked::Admission => {
                waiting.learn(*key, charge, verdict, (waiter.asked_at, now))
            }
            Some((key, _)) => waiting.set_alarm(*key, Some(now)),
            None => {}
        }
        // Until its own counter has room, it does not matter that another is full for a moment.
        if verdict.decision == Decision::Refused && !is_shed && waiter.is_still_held(verdict) {
            tracked.waiter = Some(waiter);
            return true;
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
            if charge.may_wait()
                && !charge.limit.notify.is_empty()
                && has_refused()
                && self
                    .waiting
                    .as_mut()
                    .is_some_and(|it| it.is_news(charge, now))
            {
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

/// About what Envoy holds of a request with these headers while that is paused.
pub(super) fn paused_bytes(headers: &Headers, has_body: bool) -> usize {
    let length = || {
        str::from_utf8(headers.first("content-length")?)
            .ok()?
            .parse()
            .ok()
    };
    let body: u64 = length().unwrap_or(if has_body { UNKNOWN_BODY } else { 0 });
    headers.size() + body.min(BUFFERED_BODY) as usize
}

fn charge_of<'a>(charges: &'a [Charge], limit: &Limit) -> Option<&'a Charge> {
    charges
        .iter()
        .find(|it| it.limit.position == limit.position)
}
