//! Writes jobs and debts as calls of the script, and decides what each outcome means for them.
//!
//! | | `NotRun` | `Unknown` |
//! |---|---|---|
//! | An admission | goes again if that can help in time, and otherwise fails | fails, and its slots and holds are released |
//! | A prepayment | the same | is given up |
//! | A settlement | its debts wait again, and merge with newer ones | goes again as it is, and its mark makes that harmless |
//!
//! If the script ran and could not write some counter, its requests fail as for `Unknown`, and that counter's debts wait again.

use rustc_hash::FxHashMap;

use super::admissions::Admissions;
use super::entries::MAX_ENTRIES_PER_CALL;
use super::outbox::{Outbox, Room};
use super::script::{Options, SOURCE, Script, ScriptCall};
use super::settlement::Settlement;
use super::work::Work;
use crate::bridge::resp::Reply;
use crate::charge::{Charge, Debt};
use crate::journal::Entry;
use crate::policy::Policy;
use crate::store::clocks::{Deadline, Uptime};
use crate::store::failure::{Cause, Failure};
use crate::store::interface::{Asker, Charges, Report, StreamId};
use crate::store::redis::link::{self, Call, Job, Link, Outcome, Priority, Retry, Server};
use crate::store::verdict::Verdict;

/// Bounds how long the debts in one call hold Redis.
const MAX_DEBTS_PER_CALL: usize = 512;

/// One worker's admissions and debts.
pub struct Counters {
    policy: String,
    admissions: Admissions,
    outbox: Outbox,
    /// Hash slots in which a notice was made.
    noticed: Vec<u16>,
}

/// One call of the script, and what it serves.
pub struct CounterCall {
    script: ScriptCall,
    hash_slot: u16,
    jobs: Vec<Job<Work>>,
    settlement: Option<Settlement>,
}

impl Counters {
    pub fn new(policy: &Policy, worker: u64) -> Self {
        Self {
            policy: policy.name.clone(),
            admissions: Admissions::default(),
            outbox: Outbox::new(policy, worker),
            noticed: Vec::new(),
        }
    }

    /// Answers at once if it can, and otherwise later through [`Self::take_verdicts`].
    pub fn admit(
        &mut self,
        asker: Asker,
        charges: Charges,
        link: &mut Link<impl link::Work + From<Work>>,
        now: Uptime,
    ) -> Option<Verdict> {
        self.admissions.ask(asker, charges, link, now)
    }

    pub fn take_verdicts(&mut self) -> impl Iterator<Item = (StreamId, Verdict)> {
        self.admissions.verdicts.drain(..)
    }

    pub fn take_noticed(&mut self) -> impl Iterator<Item = u16> {
        self.noticed.drain(..)
    }

    pub fn owe(&mut self, debt: Debt, link: &Link<impl link::Work>, now: Uptime) {
        self.outbox.add(debt, link, now);
    }

    pub fn record(&mut self, entry: Entry, link: &Link<impl link::Work>, now: Uptime) {
        self.outbox.add_entry(entry, link, now);
    }

    /// Gives up the settlements that are not in flight. Each is a whole command for Redis, which is harmless
    /// to send twice, and comes with its debts. Entries beyond their room, in bytes, are dropped.
    pub fn bequeath(
        &mut self,
        mut room_for_entries: usize,
        link: &Link<impl link::Work>,
        now: Uptime,
    ) -> Vec<(Vec<u8>, Vec<Debt>)> {
        for debt in self.admissions.debts.drain(..) {
            self.outbox.add(debt, link, now);
        }
        let mut parts = Vec::new();
        for hash_slot in self.outbox.owing_slots() {
            let server = link.describe_server(hash_slot, now);
            let options = Options {
                script: Script::for_server(server.is_version_6, false),
                ..Options::new(&self.policy, &server)
            };
            for mut settlement in self.outbox.take_all(hash_slot, &server, now) {
                match room_for_entries.checked_sub(settlement.bytes_for_entries(&SOURCE)) {
                    Some(left) => room_for_entries = left,
                    None => self.outbox.give_up_entries(&mut settlement),
                }
                if settlement.size() == 0 {
                    continue;
                }
                let mut command = Vec::new();
                ScriptCall::write(Vec::new(), Some(&settlement), &options, &mut command);
                let debts = settlement.debts.into_iter().map(|owed| owed.debt);
                parts.push((command, debts.collect()));
            }
        }
        parts
    }

    /// Gives the link a job for each hash slot whose debts should go now.
    pub fn announce_debts(&mut self, link: &mut Link<impl link::Work + From<Work>>, now: Uptime) {
        for debt in self.admissions.debts.drain(..) {
            self.outbox.add(debt, link, now);
        }
        for hash_slot in self.outbox.take_due() {
            link.submit(Job::new(
                Work::Settle,
                hash_slot,
                Deadline::NEVER,
                Priority::Ordinary,
            ));
        }
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.outbox.next_report()
    }

    pub fn is_idle(&self) -> bool {
        self.admissions.is_idle() && self.outbox.is_empty()
    }

    pub fn tick(&mut self, link: &Link<impl link::Work>, now: Uptime) {
        self.admissions.tick(link, now);
        self.outbox.tick(now);
    }

    /// Appends one command for each hash slot. Its debts go along, and are applied first.
    pub fn write(
        &mut self,
        jobs: Vec<Job<Work>>,
        server: &Server,
        out: &mut Vec<u8>,
        now: Uptime,
    ) -> Vec<CounterCall> {
        // Requests for one counter keep their order.
        let mut by_slot: FxHashMap<u16, Vec<Job<Work>>> = FxHashMap::default();
        for job in jobs {
            let jobs = by_slot.entry(job.hash_slot).or_default();
            match job.work {
                Work::Settle => self.outbox.note_turn(job.hash_slot),
                _ => jobs.push(job),
            }
        }
        let options = Options::new(&self.policy, server);
        let mut commands = Vec::with_capacity(by_slot.len());
        let mut room = Room {
            debts: MAX_DEBTS_PER_CALL,
            entries: MAX_ENTRIES_PER_CALL,
        };
        let mut write = |hash_slot, jobs: Vec<Job<Work>>, settlement: Option<Settlement>| {
            let requests = jobs.iter().filter_map(|job| job.work.charges().cloned());
            let script = ScriptCall::write(requests.collect(), settlement.as_ref(), &options, out);
            commands.push(CounterCall {
                script,
                hash_slot,
                jobs,
                settlement,
            });
        };
        for (hash_slot, jobs) in by_slot {
            let mut settlements = self.outbox.take(hash_slot, &mut room, server, now);
            // Debts that have failed go apart, lest they take requests with them.
            let along = settlements.pop_if(|_| !self.outbox.is_failing(hash_slot));
            for settlement in settlements {
                write(hash_slot, Vec::new(), Some(settlement));
            }
            if !jobs.is_empty() || along.is_some() {
                write(hash_slot, jobs, along);
            }
        }
        commands
    }

    /// Takes what became of a command.
    pub fn receive(
        &mut self,
        CounterCall {
            script,
            hash_slot,
            jobs,
            mut settlement,
        }: CounterCall,
        outcome: Outcome<Reply>,
        call: Call,
        link: &mut Link<impl link::Work + From<Work>>,
        now: Uptime,
    ) {
        let outcome = outcome.and_then(|reply| {
            let read = if let Reply::Bulk(bytes) = reply {
                script.read(bytes)
            } else {
                None
            };
            let Some(mut reply) = read else {
                return Outcome::Unknown(Cause::BadReply.into());
            };
            link.note_script_ran(call, reply.now, now);
            let Some(snapshots) = reply.snapshots.take() else {
                if jobs.iter().any(|job| !link.clock.is_due(job.deadline)) {
                    link.note_delay(call, now);
                }
                return Outcome::NotRun(Cause::Timeout.into(), Retry::AtOnce);
            };
            Outcome::Ran((snapshots, reply.remarks))
        });
        match outcome {
            Outcome::Ran((snapshots, remarks)) => {
                self.noticed.extend(remarks.has_notice.then_some(hash_slot));
                self.outbox
                    .reports
                    .extend(remarks.trouble.map(Report::Failed));
                if let Some(settlement) = &mut settlement {
                    self.outbox
                        .confirm_entries(settlement, remarks.unwritten, now);
                }
                if let Some(failure) = remarks.failure {
                    if let Some(settlement) = settlement {
                        let places = (&*remarks.unsaved, &*remarks.unrecorded);
                        self.outbox
                            .confirm_in_part(settlement, places, failure.clone(), now);
                    }
                    return self.fail_in_doubt(jobs, &failure, link, now);
                }
                if let Some(settlement) = settlement {
                    self.outbox.confirm(settlement, &remarks.unrecorded, now);
                }
                for (job, snapshots) in jobs.into_iter().zip(snapshots) {
                    self.admissions.receive(job, snapshots, link, now);
                }
            }
            Outcome::NotRun(failure, retry) => {
                link.retry(jobs, &failure, retry);
                if let Some(settlement) = settlement {
                    self.outbox.put_back(settlement, failure, retry, now);
                }
            }
            Outcome::Unknown(failure) => {
                if let Some(mut settlement) = settlement {
                    settlement.is_in_doubt = true;
                    self.outbox
                        .put_back(settlement, failure.clone(), Retry::No, now);
                }
                self.fail_in_doubt(jobs, &failure, link, now);
            }
        }
    }

    /// Ends jobs whose charges may have been made.
    fn fail_in_doubt(
        &mut self,
        jobs: Vec<Job<Work>>,
        failure: &Failure,
        link: &Link<impl link::Work>,
        now: Uptime,
    ) {
        for job in jobs {
            // Unlike a charge, a slot or a hold can be given back blind.
            let charges = job.work.charges().into_iter().flat_map(|all| all.iter());
            for release in charges.filter_map(Charge::release) {
                self.owe(release, link, now);
            }
            self.fail(job, failure.clone(), link, now);
        }
    }

    /// Ends a job that has no verdict.
    pub fn fail(
        &mut self,
        job: Job<Work>,
        failure: Failure,
        link: &Link<impl link::Work>,
        now: Uptime,
    ) {
        let snapshots = vec![Err(failure); job.work.names()];
        self.admissions.receive(job, snapshots, link, now);
    }
}
