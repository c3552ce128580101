//! What happens when a queue's alarm goes off.

use super::Asked;
use super::queue::{Plan, Turn};
use crate::exchange::worker::{Environment, Tracked, Worker};
use crate::limit::Millis;
use crate::store::{Answer, StreamId, Topic, Uptime};

/// A turn takes waiters this many at a time. It goes on with more only if all of those have asked.
const STRIDE: usize = 256;
const MAX_TURN: usize = 16 * STRIDE;
/// After a turn that has only moved or refused waiters, the worker gets this long for other things.
const BREATH: Millis = 5;

/// One visit to a queue.
struct Visit {
    was_due: Uptime,
    /// `Some` once a waiter has asked.
    turn: Option<Turn>,
    asked: usize,
    /// `None` if a verdict will bring the queue up again.
    next_alarm: Option<Uptime>,
}

impl Worker {
    /// Attends to the queues that are due, and returns the next answer, from them or from the store.
    pub(in crate::exchange::worker) fn next_answer_or_turn(
        &mut self,
        environment: &mut dyn Environment,
    ) -> Option<(StreamId, Answer)> {
        let (stream, answer) = loop {
            let waiting = self.waiting.as_mut()?;
            if let Some(answer) = waiting.answers.pop_front() {
                break answer;
            }
            let alarm = waiting.next_alarm();
            let Some(alarm) = alarm.filter(|(due, _)| *due <= environment.now()) else {
                break self.store.next_answer()?;
            };
            waiting.alarms.remove(&alarm);
            self.attend(alarm, environment);
        };
        environment.observer().turns_to(stream);
        Some((stream, answer))
    }

    /// Asks for as many as should fit of the queue that begins with `first`, or else sets its next alarm.
    fn attend(
        &mut self,
        (was_due, first): (Uptime, StreamId),
        environment: &mut dyn Environment,
    ) -> Option<()> {
        let waiter = self.exchanges.get(&first)?.waiter.as_ref()?;
        let (key, _) = *waiter
            .place
            .as_ref()
            .filter(|_| waiter.asked == Asked::Nothing)?;
        let mut visit = Visit {
            was_due,
            turn: None,
            asked: 0,
            next_alarm: Some(environment.now() + BREATH),
        };
        'turn: for passed in (0..MAX_TURN).step_by(STRIDE) {
            let queue = self.waiting.as_ref()?.queues.get(&key);
            let Some(queue) = queue.filter(|_| visit.asked == passed) else {
                break;
            };
            let waiters = queue.waiters.iter().skip(passed).take(STRIDE);
            for id in waiters.map(|(_, id)| *id).collect::<Vec<_>>() {
                let mut tracked = self.exchanges.remove(&id)?;
                let goes_on = self.call_up(&mut tracked, &mut visit, environment);
                self.exchanges.insert(id, tracked);
                if goes_on.is_none() {
                    break 'turn;
                }
            }
        }
        self.waiting.as_mut()?.set_alarm(key, visit.next_alarm);
        Some(())
    }

    /// Refuses a queue's next waiter, moves it, or asks for it. `None` if it stays, and so do those behind it.
    fn call_up(
        &mut self,
        tracked: &mut Tracked,
        visit: &mut Visit,
        environment: &mut dyn Environment,
    ) -> Option<()> {
        let (waiting, now) = (self.waiting.as_mut()?, environment.now());
        let waiter = (tracked.waiter.as_mut()).filter(|it| it.asked == Asked::Nothing)?;
        let ((key, charge), (since, id)) = (waiter.place.clone()?, waiter.arrival);
        let (charges, queue) = (waiter.charges.clone(), waiting.queues.get(&key)?);
        let plan = match visit.turn {
            Some(_) => Plan::Ask,
            None => queue.plan(&charge, since, (visit.was_due, now), waiting.queues.len()),
        };
        match plan {
            Plan::Ask => {}
            Plan::SleepUntil(due) => {
                visit.next_alarm = Some(due);
                return None;
            }
            Plan::GiveUp => {
                let refusal = queue.refusal(&charge, false, now);
                self.tell_of_refusal(&charges, &refusal, now);
                self.end_wait(&mut *tracked.waiter.take()?, tracked, environment);
                let answers = &mut self.waiting.as_mut()?.answers;
                answers.push_back((id, Answer::Verdict(refusal)));
                return Some(());
            }
        }
        if let Some((other_key, other)) = waiting.with_earlier(&charges, &charge, waiter.arrival) {
            waiting.join(waiter, other_key, other, now);
            return Some(());
        }
        // Access may have been taken away since the last review.
        let address = || environment.address_of(id);
        if let Some(withdrawal) = tracked.exchange.review(&mut *self.store, address, now) {
            self.withdrawn.push((id, withdrawal));
            return None;
        }
        match &mut visit.turn {
            Some(turn) => turn.takes(&charge).then_some(())?,
            None => visit.turn = Some(waiting.queues.get_mut(&key)?.begin_turn(&charge, now)),
        }
        let charges = tracked.exchange.try_again()?;
        (waiter.asked, waiter.asked_at, waiter.is_in_turn) = (Asked::Admission, now, true);
        waiting.tries += 1;
        (visit.asked, visit.next_alarm) = (visit.asked + 1, None);
        // The store gets its whole timeout for each try.
        tracked.deadline = None;
        if let Some(answer) = self.ask(id, tracked, Topic::Admission(charges), environment) {
            self.waiting.as_mut()?.answers.push_back((id, answer));
        }
        Some(())
    }
}
