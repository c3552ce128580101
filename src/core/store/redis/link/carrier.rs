//! Gathers jobs into calls, and sees that each job either goes out or fails.
//!
//! A call outlives the requests that wait for it, so that a late verdict is still seen. The queues
//! need no bound of their own: whoever submits a job bounds how many it has.

use std::collections::VecDeque;

use super::deadline_clock::DeadlineClock;
use super::housekeeping::Broken;
use super::job::{Job, Priority, Server, Work};
use super::outcome::{Outcome, Retry};
use super::server_clock::NO_DEADLINE;
use super::shard::Shard;
use super::shard_map::ShardMap;
use crate::bridge::resp::{self, Reply};
use crate::keyspace;
use crate::limit::{Millis, SECOND};
use crate::policy::RedisSettings;
use crate::store::clocks::{Deadline, Uptime};
use crate::store::failure::{Cause, Failure};
use crate::store::interface::Callout;

const MAX_RESENDS: u8 = 4;
/// How much longer than `redis_proxy` a call waits, which ends it with an error in the usual case.
const CALL_GRACE: Millis = 10 * SECOND;

/// One worker's calls to Redis.
pub struct Link<W: Work> {
    pub timeout: Millis,
    pub clock: DeadlineClock,
    /// The wall clock when ours read 0. It stands in for a server's until that is known.
    started_at: Millis,
    /// `None` for one primary.
    shard_map: Option<ShardMap>,
    shards: Vec<Shard<W>>,
    in_flight: Vec<InFlight<W::Command>>,
    /// Jobs to queue again at the next tick.
    parked: Vec<(Job<W>, Failure)>,
    failed: VecDeque<(Job<W>, Failure)>,
    last_id: u64,
}

/// Where and when a call was sent.
#[derive(Clone, Copy)]
pub struct Call {
    shard: usize,
    sent_at: Uptime,
}

struct InFlight<C> {
    id: u64,
    call: Call,
    /// When it counts as a silence of Redis. `None` once it has, or if it says nothing of that.
    silent_at: Option<Deadline>,
    purpose: Purpose<C>,
}

enum Purpose<C> {
    Jobs { commands: Vec<C>, bulk_names: usize },
    Probe,
    ShardMap,
    Reconnect(Broken),
}

/// Each command of a call, with what became of it.
type Outcomes<'a, C> = Vec<(C, Outcome<Reply<'a>>)>;

impl<W: Work> Link<W> {
    pub fn new(settings: &RedisSettings, started_at: Millis) -> Self {
        Self {
            timeout: settings.timeout,
            clock: DeadlineClock::new(settings.timeout),
            started_at,
            shard_map: settings.sharded.then(ShardMap::default),
            shards: Vec::new(),
            in_flight: Vec::new(),
            parked: Vec::new(),
            failed: VecDeque::new(),
            last_id: 0,
        }
    }

    pub fn hash_slot(&self, name: &str) -> u16 {
        self.shard_map
            .as_ref()
            .map_or(0, |_| keyspace::hash_slot(name))
    }

    /// One hash slot of each server, once the link is in use.
    pub fn slot_of_each_server(&self) -> Vec<u16> {
        match &self.shard_map {
            Some(map) => map.slot_of_each_shard(),
            None => vec![0; self.shards.len()],
        }
    }

    /// The deadline of a request that begins to wait now.
    pub fn deadline(&self, now: Uptime) -> Deadline {
        self.clock.after(self.timeout, now)
    }

    /// How long a call to this hash slot's server takes, at best.
    pub fn round_trip(&self, hash_slot: u16) -> Millis {
        self.shard(hash_slot)
            .map_or(0, |shard| shard.clock.round_trip)
    }

    /// About what the clock of this hash slot's server reads.
    pub fn server_time(&self, hash_slot: u16, now: Uptime) -> Millis {
        let known = self
            .shard(hash_slot)
            .and_then(|shard| shard.clock.translate(now));
        known.unwrap_or(self.started_at + now.0)
    }

    /// Why a request that needs this hash slot must not wait, if its breaker is open.
    pub fn outage(&self, hash_slot: u16) -> Option<&Failure> {
        self.shard(hash_slot)?.breaker.outage()
    }

    /// A number that changes with every sign that this hash slot's server may have lost data.
    pub fn disruptions(&self, hash_slot: u16) -> u32 {
        self.shard(hash_slot).map_or(0, |shard| shard.disruptions)
    }

    /// What is known of this hash slot's server, for a call that no request waits for.
    pub fn describe_server(&self, hash_slot: u16, now: Uptime) -> Server {
        let shard = self.shard(hash_slot);
        Server {
            number: self.shard_number(hash_slot),
            deadline: NO_DEADLINE,
            expected_time: self.server_time(hash_slot, now),
            is_sharded: self.shard_map.is_some(),
            holds_every_name: self.shard_map.as_ref().is_none_or(ShardMap::is_known),
            has_script: shard.is_some_and(|shard| shard.has_script),
            is_version_6: shard.is_some_and(|shard| shard.is_version_6),
            disruptions: self.disruptions(hash_slot),
        }
    }

    pub fn submit<V>(&mut self, job: Job<V>)
    where
        W: From<V>,
    {
        self.enqueue(job.widened(), VecDeque::push_back);
    }

    /// Takes back jobs that did not run. They go again if that can help, and otherwise fail.
    pub fn retry<V>(&mut self, jobs: Vec<Job<V>>, failure: &Failure, retry: Retry)
    where
        W: From<V>,
    {
        for mut job in jobs.into_iter().rev().map(Job::widened) {
            match retry {
                Retry::AtOnce if job.resends < MAX_RESENDS && !self.clock.is_due(job.deadline) => {
                    job.resends += 1;
                    self.enqueue(job, VecDeque::push_front);
                }
                Retry::NextTick => self.parked.push((job, failure.clone())),
                Retry::AtOnce | Retry::No => self.failed.push_back((job, failure.clone())),
            }
        }
    }

    /// The next job that has not run, and never will.
    pub fn next_failed(&mut self) -> Option<(Job<W>, Failure)> {
        self.failed.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        let is_idle =
            |shard: &Shard<W>| shard.calls == 0 && shard.prompt.is_empty() && shard.bulk.is_empty();
        self.parked.is_empty() && self.shards.iter().all(is_idle)
    }

    pub fn can_send(&self, now: Uptime) -> bool {
        self.ready_shard(now).is_some()
    }

    /// The next call to make. `write` appends the commands for some jobs of one server.
    pub fn next_callout(
        &mut self,
        now: Uptime,
        mut write: impl FnMut(Vec<Job<W>>, &Server, &mut Vec<u8>) -> Vec<W::Command>,
    ) -> Option<Callout> {
        let mut body = Vec::new();
        if let Some((shard, purpose)) = self.write_housekeeping(now, &mut body) {
            return Some(self.send(shard, purpose, body, 0, now));
        }
        loop {
            let number = self.ready_shard(now)?;
            let (jobs, bulk_names) = self.shards.get_mut(number)?.take_batch();
            let (job_count, hash_slot) = (jobs.len(), jobs.first()?.hash_slot);
            body.reserve(256 * job_count.min(256));
            let server = self.describe(number, &jobs, now)?;
            let commands = write(jobs, &server, &mut body);
            // An earlier call can have done all that these jobs stood for.
            if commands.is_empty() {
                continue;
            }
            let shard = self.shards.get_mut(number)?;
            shard.connection.hash_slot = Some(hash_slot);
            shard.calls += 1;
            shard.bulk_names += bulk_names;
            shard.last_sent_at = now;
            let purpose = Purpose::Jobs {
                commands,
                bulk_names,
            };
            return Some(self.send(number, purpose, body, job_count, now));
        }
    }

    /// Takes a callout's response. `None` if that carried no jobs.
    pub fn receive<'a>(
        &mut self,
        id: u64,
        mut replies: Result<&'a [u8], Failure>,
        now: Uptime,
    ) -> Option<(Call, Outcomes<'a, W::Command>)> {
        let position = self.in_flight.iter().position(|call| call.id == id)?;
        let InFlight {
            call,
            silent_at,
            purpose,
            ..
        } = self.in_flight.swap_remove(position);
        let mut next_reply = || {
            let read = |bytes| resp::read(bytes).map_err(|_| Cause::BadReply.into());
            let next = replies.clone().and_then(read);
            replies = next.clone().map(|(_, rest)| rest);
            next.map(|(reply, _)| reply)
        };
        let is_sharded = self.shard_map.is_some();
        match purpose {
            Purpose::Jobs {
                commands,
                bulk_names,
            } => {
                let shard = self.shards.get_mut(call.shard)?;
                shard.calls -= 1;
                shard.bulk_names -= bulk_names;
                let read = |command| (command, shard.read(next_reply(), is_sharded));
                let outcomes: Vec<_> = commands.into_iter().map(read).collect();
                // A call that has counted as a silence says nothing more, whatever comes of it.
                if silent_at.is_some() {
                    self.judge_health(call.shard, outcomes.iter().map(|(_, outcome)| outcome));
                }
                return Some((call, outcomes));
            }
            Purpose::Probe => {
                let shard = self.shards.get_mut(call.shard)?;
                shard.connection.is_probing = false;
                let outcome = shard.read(next_reply(), is_sharded);
                match outcome.failure().filter(|failure| failure.is_silence()) {
                    _ if silent_at.is_none() => {}
                    Some(failure) => self.record_silence(call.shard, failure),
                    None => shard.breaker.record_answer(),
                }
            }
            Purpose::ShardMap => {
                if self.shard_map.as_mut()?.receive(next_reply().ok(), now) {
                    for shard in &mut self.shards {
                        shard.has_script = false;
                    }
                }
            }
            Purpose::Reconnect(broken) => broken.receive(next_reply().ok()),
        }
        None
    }

    /// Notes that the counters' script ran in this call, and read the server's clock as `time`.
    pub fn note_script_ran(&mut self, call: Call, time: Millis, now: Uptime) {
        if let Some(shard) = self.shards.get_mut(call.shard) {
            shard.clock.observe(time, call.sent_at, now);
            shard.has_script = true;
        }
    }

    /// Notes that this call came too late for the script although its requests still wait.
    pub fn note_delay(&mut self, call: Call, now: Uptime) {
        if let Some(shard) = self.shards.get_mut(call.shard) {
            shard.clock.allow_for_delay(call.sent_at, now);
        }
    }

    /// Counts silences, and fails the waiting jobs that are due.
    pub fn tick(&mut self, now: Uptime) {
        self.clock.tick(now);
        let is_due = |deadline: &mut Deadline| self.clock.is_due(*deadline);
        let silent = self.in_flight.iter_mut().filter_map(|in_flight| {
            in_flight
                .silent_at
                .take_if(is_due)
                .map(|_| in_flight.call.shard)
        });
        for shard in silent.collect::<Vec<_>>() {
            self.record_silence(shard, &Cause::Timeout.into());
        }
        self.requeue_parked();
        for shard in &mut self.shards {
            let is_answering = shard.breaker.is_answering();
            for job in shard.take_if(|job| self.clock.is_due(job.deadline)) {
                let cause = match job.priority {
                    // It has waited for its own flood.
                    Priority::Flood if is_answering => Cause::Overloaded,
                    _ => Cause::Timeout,
                };
                self.failed.push_back((job, cause.into()));
            }
        }
    }

    /// A callout whose end Envoy should long have told of, and that must be received as failed.
    pub fn lost_callout(&self, now: Uptime) -> Option<u64> {
        let mut calls = self.in_flight.iter();
        let lost = calls.find(|lost| now.since(lost.call.sent_at) > 2 * self.call_timeout());
        lost.map(|lost| lost.id)
    }

    /// One of the callouts that have had no answer yet.
    pub fn open_callout(&self) -> Option<u64> {
        self.in_flight.first().map(|call| call.id)
    }

    fn call_timeout(&self) -> Millis {
        2 * self.timeout + CALL_GRACE
    }

    /// Which of the servers has this hash slot.
    pub fn shard_number(&self, hash_slot: u16) -> usize {
        self.shard_map
            .as_ref()
            .map_or(0, |map| map.shard_of(hash_slot))
    }

    fn shard(&self, hash_slot: u16) -> Option<&Shard<W>> {
        self.shards.get(self.shard_number(hash_slot))
    }

    fn ready_shard(&self, now: Uptime) -> Option<usize> {
        // A busy worker makes Redis look distant, and more calls would only make it busier.
        let gather = (self.timeout / 25).clamp(1, 10) + self.clock.own_delay.min(self.timeout / 5);
        self.shards
            .iter()
            .position(|shard| shard.can_send(now, gather))
    }

    fn enqueue(&mut self, job: Job<W>, push: fn(&mut VecDeque<Job<W>>, Job<W>)) {
        let number = self.shard_number(job.hash_slot);
        if self.shards.len() <= number {
            self.shards.resize_with(number + 1, Shard::new);
        }
        let Some(shard) = self.shards.get_mut(number) else {
            return;
        };
        match shard.breaker.outage().filter(|_| job.is_awaited()) {
            Some(failure) => {
                shard.connection.hash_slot = Some(job.hash_slot);
                self.failed.push_back((job, failure.clone()));
            }
            None => push(shard.queue_for(&job), job),
        }
    }

    fn requeue_parked(&mut self) {
        for (job, failure) in std::mem::take(&mut self.parked) {
            // It needs the time of one more tick to be sent and answered.
            if !self
                .clock
                .is_due(job.deadline.earlier_by(self.clock.tick_period))
            {
                self.enqueue(job, VecDeque::push_front);
                continue;
            }
            if failure.is_silence() {
                self.record_silence(self.shard_number(job.hash_slot), &failure);
            }
            self.failed.push_back((job, failure));
        }
    }

    fn describe(&self, number: usize, jobs: &[Job<W>], now: Uptime) -> Option<Server> {
        let shard = self.shards.get(number)?;
        // The script's deadline spares a hand-back when Redis thaws, so it is the last request's,
        // less some time for the reply's way back.
        let awaited = jobs.iter().filter(|job| job.is_awaited());
        let deadline = awaited.map(|job| job.deadline).max().map(|last| {
            let time_left = self
                .clock
                .left_until(last.earlier_by(self.timeout / 10), now);
            shard.clock.deadline(now, time_left)
        });
        Some(Server {
            deadline: deadline.unwrap_or(NO_DEADLINE),
            ..self.describe_server(jobs.first()?.hash_slot, now)
        })
    }

    fn send(
        &mut self,
        shard: usize,
        purpose: Purpose<W::Command>,
        body: Vec<u8>,
        jobs: usize,
        now: Uptime,
    ) -> Callout {
        let (commands, tests_health) = match &purpose {
            Purpose::Jobs { commands, .. } => (commands.len(), true),
            Purpose::Probe => (1, true),
            Purpose::ShardMap | Purpose::Reconnect(_) => (1, false),
        };
        self.last_id += 1;
        self.in_flight.push(InFlight {
            id: self.last_id,
            call: Call {
                shard,
                sent_at: now,
            },
            silent_at: tests_health.then(|| self.deadline(now)),
            purpose,
        });
        Callout {
            id: self.last_id,
            body,
            commands,
            jobs,
            timeout: self.call_timeout(),
        }
    }

    /// A call that serves no request, if one is due.
    fn write_housekeeping(
        &mut self,
        now: Uptime,
        out: &mut Vec<u8>,
    ) -> Option<(usize, Purpose<W::Command>)> {
        let is_in_use =
            || !self.is_idle() || self.shards.iter().any(|shard| shard.breaker.is_open());
        if self.shard_map.as_ref().is_some_and(|map| map.is_stale(now)) && is_in_use() {
            self.shard_map.as_mut()?.write_question(now, out);
            return Some((0, Purpose::ShardMap));
        }
        for (number, shard) in self.shards.iter_mut().enumerate() {
            if let Some(broken) = shard.connection.write_reconnect(now, out) {
                return Some((number, Purpose::Reconnect(broken)));
            }
            let (is_down, idle) = (shard.breaker.is_open(), now.since(shard.last_sent_at));
            if (is_down || shard.prompt.is_empty())
                && shard.connection.write_probe(idle, is_down, out).is_some()
            {
                shard.last_sent_at = now;
                return Some((number, Purpose::Probe));
            }
        }
        None
    }

    /// Any word from Redis itself shows that it answers, even an error.
    fn judge_health<'a>(
        &mut self,
        number: usize,
        outcomes: impl Iterator<Item = &'a Outcome<Reply<'a>>>,
    ) {
        let mut silence = None;
        for outcome in outcomes {
            match (outcome, self.shards.get_mut(number)) {
                (Outcome::Unknown(failure), _) if failure.is_silence() => silence = Some(failure),
                // Envoy may be about to find the server, so this counts once a job has waited in vain.
                (Outcome::NotRun(failure, _), _) if failure.is_silence() => {}
                (_, Some(shard)) => return shard.breaker.record_answer(),
                (_, None) => {}
            }
        }
        if let Some(failure) = silence {
            self.record_silence(number, failure);
        }
    }

    fn record_silence(&mut self, number: usize, cause: &Failure) {
        let Some(shard) = self.shards.get_mut(number) else {
            return;
        };
        shard.breaker.record_silence(cause);
        if let Some(failure) = shard.breaker.outage().cloned() {
            let awaited = shard.take_if(Job::is_awaited).into_iter();
            self.failed
                .extend(awaited.map(|job| (job, failure.clone())));
        }
    }
}
