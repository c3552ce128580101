//! Debts that outlive the VM that owed them.
//!
//! A module with new bytes gets a new VM, and Envoy destroys the old one as its last stream ends, before
//! that stream's cost can be sent. Shared data outlives it. So the old VM leaves its settlements there as
//! whole commands, and any worker of the same policy sends them on. Their marks make a repeat harmless.
//!
//! They do not travel by the link. Envoy runs the policy on its main thread too, which cannot reach the
//! bridge and cannot be told from a worker, so a failure here must not count against Redis.

use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use super::counters::script::has_applied_all;
use crate::bridge::resp::{self, Reply};
use crate::charge::Debt;
use crate::keyspace::PREFIX;
use crate::limit::{HOUR, Millis, SECOND};
use crate::store::clocks::Uptime;
use crate::store::interface::{Callout, Report};
use crate::store::shared_data::SharedData;

const LOOK_EVERY: Millis = SECOND;
/// Within the hour that a mark is kept beyond the outbox's longest doubt.
const KEPT_FOR: Millis = HOUR * 5 / 6;
/// For all the workers of one policy.
const MAX_BYTES: usize = 32 << 20;
const CALL_TIMEOUT: Millis = 10 * SECOND;
/// The link numbers its callouts from 1.
const FIRST_CALLOUT: u64 = 1 << 63;

/// One worker's part in leaving debts behind, and in delivering those that others have left.
pub(super) struct Bequests {
    data: Rc<dyn SharedData>,
    policy: String,
    /// Of the shared value.
    name: String,
    look_at: Uptime,
    /// Those that this worker has taken out of the shared value. The first may be in flight.
    taken: VecDeque<Bequest>,
    /// Those that it has tried in vain, and puts back once it has tried all.
    failed: Vec<u8>,
    sent_at: Option<Uptime>,
    last_callout: u64,
    reports: Vec<Report>,
}

/// One settlement.
struct Bequest {
    /// On Envoy's wall clock.
    expires_at: Millis,
    command: Vec<u8>,
    /// For the log: an amount and its counter on each line.
    charges: String,
}

impl Bequests {
    /// `cluster` leads to the policy's Redis.
    pub fn new(policy: &str, cluster: &str, data: Rc<dyn SharedData>) -> Self {
        let name = [PREFIX, policy, ":bequests:", cluster].concat();
        // Only a value that exists has a version, without which two writers would overwrite each other.
        if data.get(&name) == (Vec::new(), None) {
            data.set(&name, &[], None);
        }
        Self {
            data,
            policy: policy.into(),
            name,
            look_at: Uptime(0),
            taken: VecDeque::new(),
            failed: Vec::new(),
            sent_at: None,
            last_callout: FIRST_CALLOUT,
            reports: Vec::new(),
        }
    }

    /// The journal's entries get only the first quarter of the room, lest they crowd out another worker's debts.
    pub fn room_for_entries(&self) -> usize {
        (MAX_BYTES / 4).saturating_sub(self.data.get(&self.name).0.len())
    }

    /// Leaves these commands to other workers, with those that this one had taken.
    pub fn leave(&mut self, settlements: Vec<(Vec<u8>, Vec<Debt>)>) {
        let mut left = mem::take(&mut self.failed);
        for bequest in self.taken.drain(..) {
            bequest.write(&mut left);
        }
        self.sent_at = None;
        let room = MAX_BYTES.saturating_sub(self.data.get(&self.name).0.len());
        let expires_at = self.data.now() + KEPT_FOR;
        for (command, debts) in settlements {
            if left.len() + command.len() > room {
                let why = "its module ended with more debts than it could leave to the next";
                self.reports
                    .extend(debts.into_iter().map(|debt| Report::Lost(debt, why)));
                continue;
            }
            let costly = debts
                .iter()
                .filter(|debt| debt.cost > 0 && !debt.only_concerns_a_lease());
            let charges = costly.map(|debt| debt.in_words() + "\n");
            let bequest = Bequest {
                expires_at,
                command,
                charges: charges.collect(),
            };
            bequest.log(
                &self.policy,
                "the module ends, and leaves to the next, if there is one, a charge of",
            );
            bequest.write(&mut left);
        }
        self.add_to_shared(&left);
    }

    /// Takes what others have left, now and then.
    pub fn tick(&mut self, now: Uptime) {
        if self
            .sent_at
            .is_some_and(|sent_at| now.since(sent_at) > 2 * CALL_TIMEOUT)
        {
            self.receive(None, now);
        }
        if now < self.look_at || !self.is_idle() {
            return;
        }
        self.look_at = now + LOOK_EVERY;
        let (bytes, version) = self.data.get(&self.name);
        if bytes.is_empty() || !self.data.set(&self.name, &[], version) {
            return;
        }
        let (mut rest, time) = (bytes.as_slice(), self.data.now());
        while let Some(bequest) = Bequest::read(&mut rest) {
            if time < bequest.expires_at {
                self.taken.push_back(bequest);
            } else {
                self.lose(&bequest, "Redis stayed away after the module was replaced");
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.taken.is_empty()
    }

    pub fn can_send(&self) -> bool {
        self.sent_at.is_none() && !self.is_idle()
    }

    pub fn next_callout(&mut self, now: Uptime) -> Option<Callout> {
        let bequest = self.taken.front().filter(|_| self.sent_at.is_none())?;
        self.sent_at = Some(now);
        self.last_callout += 1;
        Some(Callout {
            id: self.last_callout,
            body: bequest.command.clone(),
            commands: 1,
            jobs: 0,
            timeout: CALL_TIMEOUT,
        })
    }

    /// Whether this is the callout that it waits for.
    pub fn awaits(&self, callout: u64) -> bool {
        self.sent_at.is_some() && callout == self.last_callout
    }

    /// Takes that callout's reply, if it had one.
    pub fn receive(&mut self, reply: Option<&[u8]>, now: Uptime) {
        let Some(bequest) = self.sent_at.take().and_then(|_| self.taken.pop_front()) else {
            return;
        };
        let outcome = match reply.map(resp::read) {
            Some(Ok((Reply::Bulk(reply), _))) => has_applied_all(reply),
            _ => None,
        };
        match outcome {
            Some(true) => bequest.log(&self.policy, "delivered for an earlier module a charge of"),
            Some(false) => self.lose(
                &bequest,
                "Redis refused some of what was sent with it, and perhaps this",
            ),
            None => bequest.write(&mut self.failed),
        }
        if self.is_idle() {
            let failed = mem::take(&mut self.failed);
            self.add_to_shared(&failed);
            self.look_at = now + LOOK_EVERY;
        }
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop()
    }

    fn add_to_shared(&self, bequests: &[u8]) {
        // A swap fails only when another worker's has succeeded.
        while !bequests.is_empty() {
            let (earlier, version) = self.data.get(&self.name);
            if self
                .data
                .set(&self.name, &[&earlier, bequests].concat(), version)
            {
                return;
            }
        }
    }

    fn lose(&mut self, bequest: &Bequest, why: &'static str) {
        let charges = bequest.charges.lines();
        self.reports
            .extend(charges.map(|charge| Report::LostBequest(charge.into(), why)));
    }
}

impl Bequest {
    fn write(&self, out: &mut Vec<u8>) {
        resp::write_bulk(out, &self.expires_at.to_le_bytes());
        resp::write_bulk(out, &self.command);
        resp::write_bulk(out, self.charges.as_bytes());
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut next = || match resp::read(bytes) {
            Ok((Reply::Bulk(part), rest)) => {
                *bytes = rest;
                Some(part)
            }
            _ => None,
        };
        Some(Self {
            expires_at: Millis::from_le_bytes(next()?.try_into().ok()?),
            command: next()?.into(),
            charges: String::from_utf8_lossy(next()?).into(),
        })
    }

    fn log(&self, policy: &str, words: &str) {
        for charge in self.charges.lines() {
            log::warn!("tollgate policy {policy}: {words} {charge}");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::shared_data::Memory;
    use crate::testing::{bill, policy, test};

    /// Two workers, of which the first has left a settlement of this many bytes with one debt of 7.
    fn after_leaving(bytes: usize) -> (Rc<Memory>, [Bequests; 2]) {
        let policy =
            policy(json!({"limits": [{"name": "l", "per": [], "limit": 9, "window": "1m"}]}));
        let debt = bill(&policy, "GET /", &[]).unwrap().upfront[0].forced(7);
        let memory = Rc::new(Memory::default());
        let mut workers = [(); 2].map(|()| Bequests::new("p", "c", memory.clone()));
        workers[0].leave(vec![(vec![b'x'; bytes], vec![debt])]);
        (memory, workers)
    }

    #[test]
    fn a_bequest_is_tried_until_its_mark_could_be_gone_and_then_reported_as_lost() {
        let (memory, [_, mut heir]) = after_leaving(3);
        for time in [0, KEPT_FOR - 1] {
            memory.now.set(time);
            heir.tick(Uptime(time));
            assert_eq!(heir.next_callout(Uptime(time)).unwrap().body, b"xxx");
            heir.receive(Some(b"-LOADING\r\n"), Uptime(time));
            assert!(heir.is_idle() && heir.next_report().is_none());
        }
        memory.now.set(KEPT_FOR);
        heir.tick(Uptime(KEPT_FOR + LOOK_EVERY));
        let report = heir.next_report();
        assert!(
            matches!(report, Some(Report::LostBequest(charge, _)) if charge.starts_with("7 on "))
        );
        assert!(heir.is_idle());
    }

    #[test]
    fn what_does_not_fit_is_reported_as_lost_at_once() {
        let (_, [mut old, mut heir]) = after_leaving(MAX_BYTES + 1);
        assert!(matches!(old.next_report(), Some(Report::Lost(debt, _)) if debt.cost == 7));
        heir.tick(Uptime(0));
        assert!(heir.is_idle());
    }
}
