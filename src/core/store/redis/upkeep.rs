//! Each Envoy visits each Redis server now and then, to learn of evictions, to sweep old history, and to have the journal give way.
//! It also keeps the two lists that span hash slots, and that no script of one hash slot can write.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::counters::MARK_KEPT_FOR;
use super::link::{Job, Link, Outcome, Priority, Work};
use crate::bridge::resp::{self, Reply};
use crate::journal::Shortage;
use crate::keyspace::{self, PREFIX};
use crate::limit::{Millis, SECOND};
use crate::policy::{LONGEST_HISTORY, Policy};
use crate::store::clocks::Uptime;
use crate::store::failure::{Cause, Failure};
use crate::store::interface::Report;
use crate::store::shared_data::SharedData;

const GIVE_WAY: &str = include_str!(concat!(env!("OUT_DIR"), "/give_way.lua"));
const INTERVAL: Millis = 5 * SECOND;
/// More histories than one step of the sweep removes.
const MOST_REMOVED: usize = 2000;

/// One command. None is sent again: the next visit will come, and readers of the lists expect gaps.
pub enum Errand {
    Visit,
    /// Takes entries out of the journal, if the server is nearly out of memory.
    GiveWay,
    /// Takes histories that the sweep has removed out of their hash slot's index.
    Unlist(Vec<String>),
    /// Tells readers that this hash slot has new notices.
    Announce(u16),
}

pub struct Upkeep {
    data: Rc<dyn SharedData>,
    policy: String,
    /// The script's ARGV. Empty if the policy keeps no ledger, and so has nothing to sweep.
    arguments: Vec<String>,
    has_journal: bool,
    /// For [`Errand::GiveWay`], how far it has come on the server of each of these hash slots.
    cursors: Vec<(u16, String)>,
    due_at: Uptime,
    reports: Vec<Report>,
}

impl Upkeep {
    pub fn new(policy: &Policy, data: Rc<dyn SharedData>) -> Self {
        let mut arguments = Vec::new();
        if policy.keeps_ledger() {
            arguments.push([PREFIX, &policy.name, ":"].concat());
            arguments.extend([MARK_KEPT_FOR, LONGEST_HISTORY].map(|time| time.to_string()));
        }
        for limit in &policy.limits {
            if let Some(history) = limit.history {
                let mut name = String::new();
                keyspace::push_limit(&mut name, limit);
                arguments.extend([name, history.to_string()]);
            }
        }
        Self {
            data,
            policy: policy.name.clone(),
            arguments,
            has_journal: policy.journal.is_some(),
            cursors: Vec::new(),
            due_at: Uptime(0),
            reports: Vec::new(),
        }
    }

    pub fn tick(&mut self, link: &mut Link<impl Work + From<Errand>>, now: Uptime) {
        if now < self.due_at {
            return;
        }
        let hash_slots = link.slot_of_each_server();
        if hash_slots.is_empty() {
            return;
        }
        self.due_at = now + INTERVAL;
        // One worker visits for all of this Envoy's.
        let (name, time) = ([PREFIX, &self.policy, ":visit"].concat(), self.data.now());
        let (last, version) = self.number_in(&name);
        let is_due = last.is_none_or(|last| last.abs_diff(time) >= INTERVAL - SECOND / 10);
        if is_due && self.data.set(&name, &time.to_le_bytes(), version) {
            for hash_slot in hash_slots {
                submit(Errand::Visit, hash_slot, link, now);
                if self.has_journal {
                    submit(Errand::GiveWay, hash_slot, link, now);
                }
            }
        }
    }

    /// Readers look at hash slot 0 anyway, which is all that one primary has.
    pub fn announce_notices(
        &self,
        hash_slot: u16,
        link: &mut Link<impl Work + From<Errand>>,
        now: Uptime,
    ) {
        if hash_slot != 0 {
            submit(Errand::Announce(hash_slot), 0, link, now);
        }
    }

    pub fn write(&self, hash_slot: u16, errand: &Errand, out: &mut Vec<u8>) {
        let mut evaluate = |script, key_count: usize, first: &str, others: &[String]| {
            let key_count = key_count.to_string();
            let mut words = vec!["EVAL", script, &key_count, first];
            words.extend(others.iter().map(String::as_str));
            resp::write_command(out, &words);
        };
        match errand {
            Errand::Visit => {
                let cursor = keyspace::sweep(&self.policy, hash_slot);
                evaluate(include_str!("upkeep.lua"), 1, &cursor, &self.arguments)
            }
            Errand::GiveWay => {
                let known = self.cursors.iter().find(|(known, _)| *known == hash_slot);
                let cursor = known.map_or("0", |(_, cursor)| cursor);
                let arguments = [[PREFIX, &self.policy, ":"].concat(), cursor.into()];
                evaluate(GIVE_WAY, 1, &keyspace::signpost(hash_slot), &arguments)
            }
            Errand::Unlist(names) => {
                let index = keyspace::histories(&self.policy, hash_slot);
                evaluate(include_str!("unlist.lua"), 1 + names.len(), &index, names)
            }
            Errand::Announce(noticed) => {
                let pending = keyspace::pending_notices(&self.policy);
                resp::write_command(
                    out,
                    &["SADD", &pending, &keyspace::tag_of(*noticed).to_string()],
                )
            }
        }
    }

    pub fn receive(
        &mut self,
        hash_slot: u16,
        errand: &Errand,
        outcome: Outcome<Reply>,
        link: &mut Link<impl Work + From<Errand>>,
        now: Uptime,
    ) {
        let reply = match (errand, outcome) {
            (Errand::Visit, Outcome::Ran(Reply::Bulk(reply))) => reply,
            (Errand::GiveWay, Outcome::Ran(Reply::Bulk(reply))) => {
                // It goes on at once for as long as that makes room.
                if let Some(taken @ 1..) = self.note_step(hash_slot, reply) {
                    self.reports.push(Report::Dropped(taken, Shortage::Memory));
                    submit(Errand::GiveWay, hash_slot, link, now);
                }
                return;
            }
            (Errand::Announce(_), Outcome::NotRun(failure, _)) if failure.cause == Cause::Auth => {
                let detail = "the proxies' user needs SADD, or notices come late";
                return self
                    .reports
                    .push(Report::Failed(Failure::with_detail(Cause::Auth, detail)));
            }
            _ => return,
        };
        let mut lines = str::from_utf8(reply).unwrap_or_default().lines();
        let Some((evicted, problem)) = lines.next().and_then(|line| line.split_once(' ')) else {
            return;
        };
        let mut removed: BTreeMap<u16, Vec<String>> = BTreeMap::new();
        for name in lines.take(MOST_REMOVED) {
            removed
                .entry(link.hash_slot(name))
                .or_default()
                .push(name.into());
        }
        for (hash_slot, names) in removed {
            submit(Errand::Unlist(names), hash_slot, link, now);
        }
        if let Ok(evicted) = evicted.parse::<u64>() {
            let name = keyspace::sweep(&self.policy, hash_slot);
            let (before, _) = self.number_in(&name);
            self.data.set(&name, &evicted.to_le_bytes(), None);
            let more = before.and_then(|before| evicted.checked_sub(before));
            self.reports
                .extend(more.filter(|more| *more > 0).map(Report::Evicted));
        }
        // Requests report the faults that are the server's as a whole.
        let failure = Failure::from_redis(problem.as_bytes());
        if failure.cause == Cause::Auth {
            let detail = format!(
                "the proxies' user needs INFO, and for history or credit SCAN and PERSIST: {problem}"
            );
            self.reports
                .push(Report::Failed(Failure::with_detail(Cause::Auth, &detail)));
        }
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop()
    }

    /// Takes the reply to [`Errand::GiveWay`], and gives how many entries that has taken.
    fn note_step(&mut self, hash_slot: u16, reply: &[u8]) -> Option<u64> {
        let (cursor, taken) = str::from_utf8(reply).ok()?.split_once(' ')?;
        self.cursors.retain(|(known, _)| *known != hash_slot);
        self.cursors.push((hash_slot, cursor.into()));
        taken.parse().ok()
    }

    fn number_in(&self, name: &str) -> (Option<u64>, Option<u32>) {
        let (bytes, version) = self.data.get(name);
        (bytes.try_into().ok().map(u64::from_le_bytes), version)
    }
}

fn submit(errand: Errand, hash_slot: u16, link: &mut Link<impl Work + From<Errand>>, now: Uptime) {
    let deadline = link.deadline(now);
    link.submit(Job::new(errand, hash_slot, deadline, Priority::Ordinary));
}
