//! Joins the counters, the directory and the upkeep to the one link that they share.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::rc::Rc;

use super::bequests::Bequests;
use super::counters::{self, Counters};
use super::directory::{self, RedisDirectory};
use super::labels::Labels;
use super::link::{self, Job, Link, Server};
use super::upkeep::{self, Upkeep};
use crate::charge::{Debt, Label};
use crate::journal::Entry;
use crate::limit::Millis;
use crate::policy::{Blocks, Digest, Directory, KeyVerdict, Policy, RedisSettings};
use crate::store::clocks::{Deadline, Uptime};
use crate::store::failure::{Cause, Failure};
use crate::store::interface::{Answer, Callout, Found, Question, Report, Store, StreamId, Topic};
use crate::store::shared_data::SharedData;

/// One worker's way to Redis.
pub struct RedisStore {
    link: Link<Work>,
    counters: Counters,
    directory: Option<RedisDirectory>,
    upkeep: Upkeep,
    labels: Labels,
    bequests: Bequests,
    answers: VecDeque<(StreamId, Answer)>,
}

enum Work {
    Counters(counters::Work),
    Directory(directory::Read),
    Upkeep(upkeep::Errand),
    Label(Label),
}

enum StoreCall {
    Counters(counters::CounterCall),
    Directory(directory::DirectoryCall),
    Upkeep(u16, upkeep::Errand),
    Label(Label),
}

impl RedisStore {
    /// The worker's clock reads 0 now. `worker` must be random.
    pub fn new(
        policy: &Policy,
        settings: &RedisSettings,
        data: Rc<dyn SharedData>,
        worker: u64,
    ) -> Self {
        let directory = match policy.directory {
            Some(Directory::Redis(directory)) => {
                Some(RedisDirectory::new(&policy.name, directory, data.clone()))
            }
            _ => None,
        };
        Self {
            link: Link::new(settings, data.now()),
            counters: Counters::new(policy, worker),
            directory,
            bequests: Bequests::new(&policy.name, &settings.cluster, data.clone()),
            upkeep: Upkeep::new(policy, data),
            labels: Labels::default(),
            answers: VecDeque::new(),
        }
    }

    /// Hands failed jobs to their owners, and gathers the answers.
    fn collect(&mut self, now: Uptime) {
        while let Some((job, failure)) = self.link.next_failed() {
            let (job, work) = job.replace(());
            match (work, &mut self.directory) {
                (Work::Counters(work), _) => {
                    let job = job.replace(work).0;
                    self.counters.fail(job, failure, &self.link, now)
                }
                (Work::Directory(read), Some(directory)) => {
                    directory.fail(read, failure, &mut self.link, now)
                }
                (Work::Label(label), _) => self.labels.conclude(label, false, now),
                (Work::Directory(_) | Work::Upkeep(_), _) => {}
            }
        }
        self.counters.announce_debts(&mut self.link, now);
        let verdicts = self.counters.take_verdicts();
        self.answers
            .extend(verdicts.map(|(stream, verdict)| (stream, Answer::Verdict(verdict))));
        if let Some(directory) = &mut self.directory {
            let lookups = directory.take_answers(now);
            self.answers
                .extend(lookups.map(|(stream, lookup)| (stream, Answer::Directory(lookup))));
        }
    }
}

impl Store for RedisStore {
    fn ask(&mut self, question: Question, now: Uptime) -> Option<Answer> {
        let link = &mut self.link;
        let answer = match (question.topic, &mut self.directory) {
            (Topic::Admission(charges), _) => {
                let (asker, counters) = (question.asker, &mut self.counters);
                counters
                    .admit(asker, charges, link, now)
                    .map(Answer::Verdict)
            }
            (Topic::Directory(query), Some(directory)) => directory
                .look_up(question.asker, query, link, now)
                .map(Answer::Directory),
            (Topic::Directory(_), None) => Some(Answer::Directory(Ok(Found::Nothing))),
        };
        self.collect(now);
        answer
    }

    fn next_answer(&mut self) -> Option<(StreamId, Answer)> {
        self.answers.pop_front()
    }

    fn owe(&mut self, debt: Debt, _: Option<IpAddr>, now: Uptime) {
        self.counters.owe(debt, &self.link, now);
        self.counters.announce_debts(&mut self.link, now);
    }

    fn keep_label(&mut self, label: Label, now: Uptime) {
        self.labels.keep(label, &mut self.link, now);
    }

    fn record(&mut self, entry: Entry, now: Uptime) {
        self.counters.record(entry, &self.link, now);
    }

    fn time(&self, now: Uptime) -> Millis {
        self.link.server_time(0, now)
    }

    fn bequeath(&mut self, now: Uptime) {
        // No reply will reach this worker, so what is in flight goes too, as in doubt.
        while let Some(callout) = self.link.open_callout() {
            self.receive(callout, Err(Cause::NoBridge.into()), now);
        }
        let room = self.bequests.room_for_entries();
        self.bequests
            .leave(self.counters.bequeath(room, &self.link, now));
    }

    fn next_report(&mut self) -> Option<Report> {
        self.counters
            .next_report()
            .or_else(|| self.upkeep.next_report())
            .or_else(|| self.bequests.next_report())
    }

    fn has_work(&self, now: Uptime) -> bool {
        !self.answers.is_empty() || self.link.can_send(now) || self.bequests.can_send()
    }

    fn is_idle(&self) -> bool {
        self.answers.is_empty()
            && self.link.is_idle()
            && self.counters.is_idle()
            && self.bequests.is_idle()
    }

    fn deadline(&self, now: Uptime) -> Deadline {
        self.link.deadline(now)
    }

    fn tick_period(&self) -> Millis {
        self.link.clock.tick_period
    }

    fn tick(&mut self, now: Uptime) {
        self.link.tick(now);
        while let Some(lost) = self.link.lost_callout(now) {
            self.receive(lost, Err(Cause::Timeout.into()), now);
        }
        self.collect(now);
        if let Some(directory) = &mut self.directory {
            directory.tick(&mut self.link, now);
        }
        self.counters.tick(&self.link, now);
        self.upkeep.tick(&mut self.link, now);
        self.labels.tick(&mut self.link, now);
        self.bequests.tick(now);
        self.collect(now);
    }

    fn blocks(&self) -> Option<&Blocks> {
        self.directory
            .as_ref()
            .map_or(Some(Blocks::NONE), RedisDirectory::blocks)
    }

    fn review_period(&self) -> Option<Millis> {
        self.directory.as_ref().map(RedisDirectory::review_period)
    }

    fn review(&mut self, key: &Digest, now: Uptime) -> Option<KeyVerdict> {
        self.directory.as_mut()?.review(key, &mut self.link, now)
    }

    fn next_callout(&mut self, now: Uptime) -> Option<Callout> {
        let Self {
            link,
            counters,
            directory,
            upkeep,
            ..
        } = self;
        let write = |jobs: Vec<Job<Work>>, server: &Server, out: &mut Vec<u8>| {
            let (mut commands, mut reads) = (Vec::new(), Vec::new());
            let mut charges = Vec::with_capacity(jobs.len());
            for job in jobs {
                match job.replace(()) {
                    (job, Work::Counters(work)) => charges.push(job.replace(work).0),
                    (job, Work::Directory(read)) => reads.push(job.replace(read).0),
                    (_, Work::Label(label)) => {
                        Labels::write(&label, out);
                        commands.push(StoreCall::Label(label));
                    }
                    (Job { hash_slot, .. }, Work::Upkeep(errand)) => {
                        upkeep.write(hash_slot, &errand, out);
                        commands.push(StoreCall::Upkeep(hash_slot, errand));
                    }
                }
            }
            if let Some(directory) = directory {
                let written = directory.write(reads, server, out);
                commands.extend(written.into_iter().map(StoreCall::Directory));
            }
            let written = counters.write(charges, server, out, now);
            commands.extend(written.into_iter().map(StoreCall::Counters));
            commands
        };
        let callout = link.next_callout(now, write);
        counters.announce_debts(link, now);
        callout.or_else(|| self.bequests.next_callout(now))
    }

    fn receive(&mut self, callout: u64, replies: Result<&[u8], Failure>, now: Uptime) {
        if self.bequests.awaits(callout) {
            return self.bequests.receive(replies.ok(), now);
        }
        let link = &mut self.link;
        if let Some((call, outcomes)) = link.receive(callout, replies, now) {
            for (command, outcome) in outcomes {
                match (command, &mut self.directory) {
                    (StoreCall::Counters(command), _) => {
                        self.counters.receive(command, outcome, call, link, now)
                    }
                    (StoreCall::Directory(command), Some(directory)) => {
                        directory.receive(command, outcome, link, now)
                    }
                    (StoreCall::Directory(_), None) => {}
                    (StoreCall::Label(label), _) => {
                        self.labels
                            .conclude(label, outcome.failure().is_none(), now)
                    }
                    (StoreCall::Upkeep(hash_slot, errand), _) => {
                        self.upkeep.receive(hash_slot, &errand, outcome, link, now)
                    }
                }
            }
        }
        for hash_slot in self.counters.take_noticed() {
            self.upkeep.announce_notices(hash_slot, link, now);
        }
        self.collect(now);
    }
}

impl link::Work for Work {
    type Command = StoreCall;

    fn names(&self, previous: Option<&Self>) -> usize {
        match (self, previous) {
            (Self::Counters(work), Some(Self::Counters(previous))) if work.repeats(previous) => 0,
            (Self::Counters(work), _) => work.names(),
            (Self::Directory(_) | Self::Upkeep(_) | Self::Label(_), _) => 1,
        }
    }
}

impl From<counters::Work> for Work {
    fn from(work: counters::Work) -> Self {
        Self::Counters(work)
    }
}

impl From<directory::Read> for Work {
    fn from(read: directory::Read) -> Self {
        Self::Directory(read)
    }
}

impl From<Label> for Work {
    fn from(label: Label) -> Self {
        Self::Label(label)
    }
}

impl From<upkeep::Errand> for Work {
    fn from(errand: upkeep::Errand) -> Self {
        Self::Upkeep(errand)
    }
}
