//! All the exchanges of one policy on one thread, and the store that they share.
//!
//! The worker keeps an exchange until it has its verdict and knows its costs, which can be after its
//! client has left. What it owes then is the store's to deliver.

mod bodies;
mod journal;
mod waiting;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::bodies::Bodies;
use self::waiting::{Waiter, Waiting};
use crate::classify::{Identity, Stream};
use crate::exchange::access::Withdrawal;
use crate::exchange::event::{Event, Next, Step};
use crate::exchange::machine::{Context, Exchange};
use crate::exchange::observer::Observer;
use crate::exchange::receipt::Receipt;
use crate::exchange::senders::{Claim, MAX_BYTES, MAX_WAITING, Shares};
use crate::exchange::upload::Ticket;
use crate::journal::Recorder;
use crate::limit::Millis;
use crate::policy::{Part, Policy};
use crate::store::{
    Answer, Asker, Cause, Deadline, Found, Load, Question, Report, Store, StreamId, Topic, Uptime,
    Verdict,
};

/// What a worker needs of whoever drives it.
pub trait Environment {
    /// It is read only for requests that need the store.
    fn now(&mut self) -> Uptime;
    fn observer(&mut self) -> &mut dyn Observer;

    /// The client's address on a stream that is open, from outside that stream's own events.
    fn address_of(&mut self, _stream: StreamId) -> Option<IpAddr> {
        None
    }

    /// The streams among these whose holder has not taken its [`Next::Release`], and so never will.
    fn unreleased(&mut self, _released: &[(StreamId, Ticket)]) -> Vec<StreamId> {
        Vec::new()
    }
}

/// Takes the events of many streams, and says what to do with each.
pub struct Worker {
    pub policy: Rc<Policy>,
    pub store: Box<dyn Store>,
    exchanges: FxHashMap<StreamId, Box<Tracked>>,
    places: Shares,
    memory: Shares,
    timers: BTreeSet<(Uptime, StreamId)>,
    next_review: Uptime,
    /// Open streams that the last review has found must end.
    withdrawn: Vec<(StreamId, Withdrawal)>,
    /// Steps that no event of their own stream has brought about.
    interruptions: VecDeque<(StreamId, Step)>,
    bodies: Bodies,
    /// `None` unless some limit has `wait`.
    waiting: Option<Box<Waiting>>,
    random: fastrand::Rng,
    /// `Some` if the policy has a journal.
    recorder: Option<Recorder>,
}

/// An exchange, and what the worker keeps about it.
struct Tracked {
    exchange: Exchange,
    /// One timeout covers both the directory and the charge.
    deadline: Option<Deadline>,
    /// `Some` while it waits for the store.
    place: Option<Claim>,
    memory: Option<Claim>,
    /// For its body, until the request has its verdict.
    body: Option<Claim>,
    /// What it adds to the bytes of unfinished uploads.
    gathered: usize,
    /// The wait that it asked for, and when that ends.
    timer: Option<(Millis, Uptime)>,
    waiter: Option<Box<Waiter>>,
    /// Under a policy with `wait`, about what Envoy holds of its request while that is paused.
    paused_bytes: usize,
}

impl Worker {
    /// `seed` must differ between workers, since the ids of requests and slots come from it.
    pub fn new(policy: Rc<Policy>, store: Box<dyn Store>, seed: u64) -> Self {
        Self {
            recorder: policy.journal.map(|_| Recorder::new(!seed)),
            waiting: policy.longest_wait().map(|_| Box::new(Waiting::new(seed))),
            policy,
            store,
            exchanges: FxHashMap::default(),
            places: Shares::new(MAX_WAITING),
            memory: Shares::new(MAX_BYTES),
            timers: BTreeSet::new(),
            next_review: Uptime(0),
            withdrawn: Vec::new(),
            interruptions: VecDeque::new(),
            bodies: Bodies::default(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Takes an event of stream `id`. After [`Next::Wait`], the stream's next step comes from
    /// [`Self::next_step`].
    pub fn handle(
        &mut self,
        id: StreamId,
        event: Event,
        environment: &mut dyn Environment,
    ) -> Step {
        let step = self.advance(id, event, environment);
        if self.policy.reads_bodies {
            self.shed_uploads(environment);
        }
        step
    }

    fn advance(&mut self, id: StreamId, event: Event, environment: &mut dyn Environment) -> Step {
        let mut tracked = match (self.exchanges.remove(&id), &event) {
            (Some(tracked), _) => tracked,
            (
                None,
                Event::Request {
                    stream, receipt, ..
                },
            ) => {
                let mut tracked = self.begin(id, *stream, receipt);
                if let Some(id) = self.journal_id(receipt, environment) {
                    tracked.exchange.set_id(id);
                }
                tracked
            }
            (None, _) => return Step::default(),
        };
        let step = if self.policy.reads_bodies {
            self.run_with_body(id, &mut tracked, event, environment)
        } else {
            self.run(id, &mut tracked, event, environment)
        };
        if tracked.waiter.is_some() && tracked.exchange.admission().is_none() {
            self.abandon_wait(&mut tracked, environment);
        }
        self.set_timer(id, &mut tracked, environment);
        if tracked.exchange.is_over() && tracked.place.is_none() {
            self.memory.release(tracked.memory);
            self.memory.release(tracked.body);
        } else {
            self.exchanges.insert(id, tracked);
        }
        step
    }

    /// The next stream that has its answer from the store, and what to do with it.
    pub fn next_step(&mut self, environment: &mut dyn Environment) -> Option<(StreamId, Step)> {
        loop {
            if let Some(interruption) = self.interruptions.pop_front() {
                return Some(interruption);
            }
            let answer = match self.waiting {
                Some(_) => self.next_answer_or_turn(environment),
                None => self.store.next_answer(),
            };
            let (id, event) = match answer {
                Some((id, answer)) => {
                    report_failure(&answer, environment);
                    (id, Event::Answer(answer))
                }
                None => self
                    .withdrawn
                    .pop()
                    .map(|(id, why)| (id, Event::Withdrawn(why)))?,
            };
            let step = self.handle(id, event, environment);
            if !matches!(step.next, Next::Pass | Next::Wait) {
                return Some((id, step));
            }
        }
    }

    /// Whether [`Self::next_step`] or the store has something to do.
    pub fn has_work(&self, now: Uptime) -> bool {
        !self.withdrawn.is_empty()
            || !self.interruptions.is_empty()
            || self.store.has_work(now)
            || self.waiting.as_ref().is_some_and(|it| it.has_work(now))
    }

    /// Must be called as often as [`Store::tick_period`] says.
    pub fn tick(&mut self, environment: &mut dyn Environment) {
        let now = environment.now();
        self.record_refusals(false, environment);
        self.store.tick(now);
        while let Some(&(due, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.remove(&(due, id));
            if let Some(tracked) = self.exchanges.get_mut(&id) {
                tracked.timer = None;
            }
            self.interrupt(id, Event::Timer, environment);
        }
        self.fail_unreleased(environment);
        if let Some(period) = self
            .store
            .review_period()
            .filter(|_| now >= self.next_review)
        {
            self.next_review = now + period;
            self.review_open_streams(now, environment);
        }
        self.pass_on_reports(environment.observer());
    }

    /// Leaves what it still owes to the policy's other workers, since its VM is about to be destroyed.
    pub fn bequeath(&mut self, environment: &mut dyn Environment) {
        self.record_refusals(true, environment);
        self.pass_on_reports(environment.observer());
        self.store.bequeath(environment.now());
        // The calls that it has just given up are no failures of the store.
        while let Some(report) = self.store.next_report() {
            match report {
                Report::Lost(debt, why) => environment.observer().lost(&debt, why),
                Report::Dropped(entries, why) => environment.observer().dropped(entries, why),
                _ => {}
            }
        }
    }

    fn pass_on_reports(&mut self, observer: &mut dyn Observer) {
        while let Some(report) = self.store.next_report() {
            match report {
                Report::Failed(failure) => observer.store_failed(&failure),
                Report::Lost(debt, why) => observer.lost(&debt, why),
                Report::LostBequest(charge, why) => observer.lost_bequest(&charge, why),
                Report::Dropped(entries, why) => observer.dropped(entries, why),
                Report::Evicted(keys) => observer.evicted(keys),
            }
        }
    }

    /// When a tick will next have an exchange to attend to.
    pub fn next_timer(&self) -> Option<Uptime> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Whether this stream has an exchange that is not over. If not, only a request is news.
    pub fn follows(&self, id: StreamId) -> bool {
        self.exchanges.contains_key(&id)
    }

    /// Whether every exchange is over and every debt delivered.
    pub fn is_idle(&self) -> bool {
        self.exchanges.is_empty()
            && self.store.is_idle()
            && self.recorder.as_ref().is_none_or(Recorder::is_idle)
    }

    /// Gives a stream an event from outside its own callbacks. Its step comes from [`Self::next_step`].
    fn interrupt(&mut self, id: StreamId, event: Event, environment: &mut dyn Environment) {
        let step = self.advance(id, event, environment);
        if !matches!(step.next, Next::Pass | Next::Wait) {
            self.interruptions.push_back((id, step));
        }
    }

    fn review_open_streams(&mut self, now: Uptime, environment: &mut dyn Environment) {
        self.withdrawn.clear();
        for (id, tracked) in &mut self.exchanges {
            let address = || environment.address_of(*id);
            let withdrawal = tracked.exchange.review(&mut *self.store, address, now);
            self.withdrawn
                .extend(withdrawal.map(|withdrawal| (*id, withdrawal)));
        }
    }

    fn begin(&mut self, id: StreamId, stream: &dyn Stream, receipt: &Receipt) -> Box<Tracked> {
        let mut exchange = Exchange::new(id, &mut self.random);
        if self.policy.reads_bodies
            || self.places.is_crowded()
            || self.memory.is_crowded()
            || self.store.wants_addresses()
        {
            exchange.sender.address = stream
                .address()
                .map(|ip| Identity::masked(&self.policy, ip));
        }
        // The response that a redirect leads to settles what the earlier run has deferred.
        for (earlier, slot) in receipt.redirects() {
            if let Entry::Occupied(entry) = self.exchanges.entry(earlier)
                && entry.get().exchange.slot == slot
            {
                let tracked = entry.remove();
                exchange
                    .obligations
                    .deferred
                    .extend(tracked.exchange.obligations.deferred);
                exchange.obligations.draft = tracked.exchange.obligations.draft;
                self.memory.release(tracked.memory);
            }
        }
        Box::new(Tracked {
            exchange,
            deadline: None,
            place: None,
            memory: None,
            body: None,
            gathered: 0,
            timer: None,
            waiter: None,
            paused_bytes: 0,
        })
    }

    /// Runs the exchange until it needs its stream, or an answer that the store does not have at hand.
    fn run(
        &mut self,
        id: StreamId,
        tracked: &mut Tracked,
        mut event: Event,
        environment: &mut dyn Environment,
    ) -> Step {
        let (mut receipt, mut upload) = (None, None);
        loop {
            match event {
                Event::Response { .. } | Event::Upload { .. } => tracked.deadline = None,
                Event::Request {
                    ref headers,
                    has_body,
                    ..
                } if self.waiting.is_some() => {
                    tracked.paused_bytes = waiting::paused_bytes(headers, has_body)
                }
                Event::Answer(ref answer) => {
                    self.places.release(tracked.place.take());
                    // Asking Envoy for the address is costly, and only the record shows that it is needed.
                    if let Answer::Directory(Ok(Found::Key(Ok(account)))) = answer
                        && account.key.restricts(Part::Address)
                    {
                        tracked
                            .exchange
                            .supply_address(|| environment.address_of(id));
                    }
                }
                Event::End(_) => tracked
                    .exchange
                    .obligations
                    .meter
                    .stop(|| environment.now()),
                _ => {}
            }
            if tracked.waiter.is_some() && self.keeps_waiting(tracked, &mut event, environment) {
                return Step {
                    receipt,
                    upload,
                    ..Next::Wait.into()
                };
            }
            let mut context = Context {
                policy: &self.policy,
                blocks: self.store.blocks(),
                observer: environment.observer(),
                recorder: self.recorder.as_mut(),
            };
            let mut step = tracked.exchange.handle(event, &mut context);
            receipt = step.receipt.take().or(receipt);
            upload = step.upload.take().or(upload);
            // Debts go first, so that the answer to the next question takes them into account.
            let address = tracked.exchange.sender.address;
            let entry = tracked.exchange.take_entry(&self.policy);
            for debt in tracked.exchange.obligations.debts.drain(..) {
                if let Some(waiting) = &mut self.waiting {
                    waiting.note_debt(&debt, environment.now());
                }
                self.store.owe(debt, address, environment.now());
            }
            if let Some(entry) = entry {
                self.store.record(entry, environment.now());
            }
            if !tracked.exchange.labels.is_empty()
                && matches!(step.next, Next::Forward(_) | Next::Release(..))
            {
                for label in tracked.exchange.labels.drain(..) {
                    self.store.keep_label(label, environment.now());
                }
            }
            if matches!(step.next, Next::Release(..)) {
                tracked.exchange.obligations.meter.sent_at = Some(environment.now());
            }
            let Next::Ask(topic) = step.next else {
                return Step {
                    receipt,
                    upload,
                    ..step
                };
            };
            let answer = match self.waiting {
                Some(_) => self.ask_in_turn(id, tracked, topic, environment),
                None => self.ask(id, tracked, topic, environment),
            };
            let Some(answer) = answer else {
                return Step {
                    receipt,
                    upload,
                    ..Next::Wait.into()
                };
            };
            report_failure(&answer, environment);
            event = Event::Answer(answer);
        }
    }

    fn ask(
        &mut self,
        stream: StreamId,
        tracked: &mut Tracked,
        topic: Topic,
        environment: &mut dyn Environment,
    ) -> Option<Answer> {
        let sender = tracked.exchange.sender;
        let mut has_memory = true;
        if let Some(bytes) = tracked.exchange.bytes_needed() {
            self.memory.release(tracked.memory.take());
            tracked.memory = self.memory.claim(sender, bytes);
            has_memory = tracked.memory.is_some();
        }
        if has_memory && matches!(&topic, Topic::Admission(charges) if charges.is_empty()) {
            return Some(Answer::Verdict(Verdict::nothing_to_charge()));
        }
        tracked.place = has_memory.then(|| self.places.claim(sender, 1)).flatten();
        let load = match (&tracked.place, &topic) {
            (Some(place), _) if place.is_flooding => Load::Flooding,
            (Some(_), _) => Load::Ordinary,
            // If the directory's cache knows the key, it need not answer for its address.
            (None, Topic::Directory(_)) => Load::Shed,
            (None, Topic::Admission(_)) => return Some(topic.failed(Cause::Overloaded.into())),
        };
        let now = environment.now();
        let deadline = *tracked
            .deadline
            .get_or_insert_with(|| self.store.deadline(now));
        let asker = Asker {
            stream,
            deadline,
            address: sender.address,
            load,
        };
        self.store.ask(Question { topic, asker }, now)
    }

    fn set_timer(
        &mut self,
        id: StreamId,
        tracked: &mut Tracked,
        environment: &mut dyn Environment,
    ) {
        let wanted = tracked.exchange.timer();
        if wanted == tracked.timer.map(|(wait, _)| wait) {
            return;
        }
        if let Some((_, due)) = tracked.timer {
            self.timers.remove(&(due, id));
        }
        tracked.timer = wanted.map(|wait| (wait, environment.now() + wait));
        self.timers.extend(tracked.timer.map(|(_, due)| (due, id)));
    }
}

fn report_failure(answer: &Answer, environment: &mut dyn Environment) {
    if let Some(failure) = answer.failure() {
        environment.observer().store_failed(failure);
    }
}
