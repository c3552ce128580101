//! What this worker owes Redis. A debt stays here until Redis has confirmed it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use rustc_hash::{FxHashMap, FxHashSet};

use super::entries::{EntryBudget, Unwritten};
use super::leases::RenewedLeases;
use super::settlement::{MARK_KEPT_FOR, Mark, Owed, Settlement};
use crate::charge::{Change, Debt, LeaseId};
use crate::journal::Entry;
use crate::keyspace;
use crate::limit::{Algorithm, HOUR, MAX_AMOUNT, Millis, SECOND};
use crate::policy::Policy;
use crate::store::clocks::Uptime;
use crate::store::failure::Failure;
use crate::store::interface::Report;
use crate::store::redis::link::{Link, Retry, Server, Work};

/// The most that debts may take, which is room for about 130,000 different ones.
const MAX_BYTES: usize = 32 << 20;
/// What a debt takes besides its counter's name.
const BYTES_PER_DEBT: usize = 200;
const MAX_DEBTS_PER_SETTLEMENT: usize = 256;
/// For each hash slot. It bounds the size of a mark.
const MAX_UNCONFIRMED: usize = 64;
/// With `prepay`, history must not bring back the calls that prepayments spare.
const LINGER_WITH_PREPAY: Millis = SECOND / 2;
/// After this long, the mark that would make a repeat harmless may be gone.
const LONGEST_DOUBT: Millis = MARK_KEPT_FOR - HOUR;
const UNRECORDED: &str = "Redis refuses to add to its history; check that name's type, and the ACL";

pub(super) struct Outbox {
    policy: String,
    worker: u64,
    has_sweep: bool,
    /// Only hash slots that owe something.
    slots: FxHashMap<u16, HashSlot>,
    leases: RenewedLeases,
    bytes: usize,
    entry_budget: EntryBudget,
    last_serial: u64,
    /// For counters' names, which clients could otherwise make collide.
    hasher: RandomState,
    /// Hash slots that should get a place in the link's queue.
    due: Vec<u16>,
    pub reports: Vec<Report>,
}

#[derive(Default)]
struct HashSlot {
    waiting: FxHashSet<Waiting>,
    /// For the journal. They go with the last of the debts that wait, so that none comes before its bill.
    entries: VecDeque<Entry>,
    /// Settlements that may have been applied, and are not in flight.
    in_doubt: Vec<Settlement>,
    /// The serials of those, and of the ones in flight.
    unconfirmed: Vec<u64>,
    failures: u32,
    /// When to get a place in the queue, unless another call takes the debts along before.
    due_at: Option<Uptime>,
    is_queued: bool,
}

/// How many more debts and entries one call can take.
pub(super) struct Room {
    pub debts: usize,
    pub entries: usize,
}

/// A debt that has not been sent. Two are equal if they merge.
struct Waiting(Owed, Merge);

#[derive(PartialEq, Eq, Hash)]
enum Merge {
    /// The amounts add up.
    Sum {
        name_hash: u64,
        change: Change,
        is_billed: bool,
        hour: Millis,
    },
    /// The last word on a lease stands.
    Lease(LeaseId),
    /// A hand-back is one of a kind. There are no more of them than requests were open.
    Never(u64),
}

impl Outbox {
    pub fn new(policy: &Policy, worker: u64) -> Self {
        Self {
            policy: policy.name.clone(),
            worker,
            has_sweep: policy.keeps_ledger(),
            slots: FxHashMap::default(),
            leases: RenewedLeases::default(),
            bytes: 0,
            entry_budget: EntryBudget::new(policy.journal.unwrap_or_default()),
            last_serial: 0,
            hasher: RandomState::new(),
            due: Vec::new(),
            reports: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.entry_budget.has_told_all()
    }

    pub fn add(&mut self, debt: Debt, link: &Link<impl Work>, now: Uptime) {
        let hash_slot = link.hash_slot(&debt.counter);
        // What changes no verdict can wait for a tick, and so rides with the next request.
        let is_unlimited = debt.rate.capacity == MAX_AMOUNT && !debt.limit.is_balance();
        let wait = match debt.change {
            Change::Record if debt.limit.prepay.is_some() => LINGER_WITH_PREPAY,
            Change::Force if is_unlimited && debt.limit.prepay.is_some() => LINGER_WITH_PREPAY,
            Change::Record => 1,
            Change::Force => is_unlimited.into(),
            Change::Spend { held, .. } => (held == debt.cost).into(),
            Change::EndPrepayment(_) if debt.rate.algorithm == Algorithm::TokenBucket => 0,
            change => change
                .payment()
                .is_some_and(|paid| paid.amount == debt.cost)
                .into(),
        };
        let time = link.server_time(hash_slot, now);
        self.insert(
            hash_slot,
            Owed::new(debt, time, link.disruptions(hash_slot)),
        );
        if !self.is_failing(hash_slot) {
            self.schedule(hash_slot, wait, now);
        }
    }

    pub fn add_entry(&mut self, entry: Entry, link: &Link<impl Work>, now: Uptime) {
        let hash_slot = link.hash_slot(&entry.list);
        if !self
            .entry_budget
            .admit(&entry, link.shard_number(hash_slot), now)
        {
            return;
        }
        // A call's debts take its entry along, unless they are in another hash slot.
        let wait = if entry.is_refusal {
            1
        } else {
            LINGER_WITH_PREPAY
        };
        self.slots
            .entry(hash_slot)
            .or_default()
            .entries
            .push_back(entry);
        if !self.is_failing(hash_slot) {
            self.schedule(hash_slot, wait, now);
        }
    }

    pub fn next_report(&mut self) -> Option<Report> {
        let report = self.reports.pop();
        report.or_else(|| self.entry_budget.next_report())
    }

    pub fn take_due(&mut self) -> impl Iterator<Item = u16> {
        self.due.drain(..)
    }

    pub fn tick(&mut self, now: Uptime) {
        for (hash_slot, slot) in &mut self.slots {
            if slot.due_at.take_if(|due| *due <= now).is_some() && !slot.is_queued {
                slot.is_queued = true;
                self.due.push(*hash_slot);
            }
        }
    }

    /// Notes that this hash slot's place in the link's queue has come up.
    pub fn note_turn(&mut self, hash_slot: u16) {
        if let Some(slot) = self.slots.get_mut(&hash_slot) {
            slot.is_queued = false;
        }
    }

    /// Whether this hash slot's last settlement failed.
    pub fn is_failing(&self, hash_slot: u16) -> bool {
        self.slots
            .get(&hash_slot)
            .is_some_and(|slot| slot.failures > 0)
    }

    /// The hash slots that owe something.
    pub fn owing_slots(&self) -> Vec<u16> {
        self.slots.keys().copied().collect()
    }

    /// The settlements for a call that has this much `room` left.
    pub fn take(
        &mut self,
        hash_slot: u16,
        room: &mut Room,
        server: &Server,
        now: Uptime,
    ) -> Vec<Settlement> {
        let Some(slot) = self.slots.get_mut(&hash_slot) else {
            return Vec::new();
        };
        slot.due_at = None;
        let mut settlements = Vec::new();
        while let Some(settlement) = slot.in_doubt.pop_if(|_| room.debts > 0) {
            room.debts = room.debts.saturating_sub(settlement.size());
            settlements.push(settlement);
        }
        let has_room = slot.unconfirmed.len() < MAX_UNCONFIRMED;
        let most = MAX_DEBTS_PER_SETTLEMENT.min(if has_room { room.debts } else { 0 });
        let mut debts = slot.take_waiting(most, &mut self.leases);
        for owed in &mut debts {
            self.leases.prepare(owed, server.expected_time);
        }
        room.debts -= debts.len();
        let (mut has_more, mut entries) = (
            room.debts == 0 || debts.len() == MAX_DEBTS_PER_SETTLEMENT,
            None,
        );
        if !slot.entries.is_empty() && slot.waiting.is_empty() && has_room {
            entries =
                self.entry_budget
                    .take(&mut slot.entries, &mut room.entries, server.number, now);
            has_more |= !slot.entries.is_empty();
        }
        if !debts.is_empty() || entries.is_some() {
            self.last_serial += 1;
            slot.unconfirmed.push(self.last_serial);
            let mark = Mark {
                name: keyspace::mark(&self.policy, hash_slot, self.worker),
                serial: self.last_serial,
                floor: 0,
                is_swept: self.has_sweep,
            };
            settlements.push(Settlement {
                debts,
                entries,
                mark,
                hash_slot,
                first_sent_at: now,
                is_in_doubt: false,
            });
        }
        let floor = slot.unconfirmed.first().copied().unwrap_or(0);
        for settlement in &mut settlements {
            settlement.mark.floor = floor;
            // A plain counter does not say when it was made, so Redis may have lost the charge unseen.
            let is_unsafe = |owed: &mut Owed| {
                matches!(owed.debt.change, Change::Undo(_))
                    && owed.disruptions != server.disruptions
            };
            let dropped = settlement.debts.extract_if(.., is_unsafe);
            self.bytes -= dropped.map(|owed| bytes_of(&owed)).sum::<usize>();
        }
        let is_too_old = |old: &mut Settlement| now.since(old.first_sent_at) > LONGEST_DOUBT;
        for mut old in settlements.extract_if(.., is_too_old).collect::<Vec<_>>() {
            let why = "Redis was away for hours after a call that it may have run";
            self.reports.extend(
                old.debts
                    .iter()
                    .map(|owed| Report::Lost(owed.debt.clone(), why)),
            );
            self.give_up_entries(&mut old);
            self.confirm(old, &[], now);
        }
        for empty in settlements
            .extract_if(.., |it| it.size() == 0)
            .collect::<Vec<_>>()
        {
            self.confirm(empty, &[], now);
        }
        if has_more {
            self.schedule(hash_slot, self.is_failing(hash_slot).into(), now);
        }
        settlements
    }

    /// All that this hash slot has to send, for a worker that will hear no more of it. What cannot go is reported as lost.
    pub fn take_all(&mut self, hash_slot: u16, server: &Server, now: Uptime) -> Vec<Settlement> {
        self.leases.stop_waiting();
        let mut all = Vec::new();
        loop {
            let (debts, entries) = (usize::MAX, usize::MAX);
            let settlements = self.take(hash_slot, &mut Room { debts, entries }, server, now);
            if settlements.is_empty() {
                break;
            }
            all.extend(settlements);
        }
        let left = self.slots.remove(&hash_slot).unwrap_or_default();
        for entry in &left.entries {
            self.entry_budget.give_up(entry);
        }
        let left = left.waiting;
        let why = "its worker ended with more debts than it could hand over";
        self.reports
            .extend(left.into_iter().map(|left| Report::Lost(left.0.debt, why)));
        all
    }

    /// Takes a settlement's entries out of it, once the script has run with them.
    pub fn confirm_entries(
        &mut self,
        settlement: &mut Settlement,
        unwritten: Unwritten,
        now: Uptime,
    ) {
        if let Some(sent) = settlement.entries.take() {
            self.entry_budget
                .confirm(sent, unwritten, settlement.is_in_doubt, now);
        }
    }

    /// Takes a settlement's entries out of it, and counts them as dropped.
    pub fn give_up_entries(&mut self, settlement: &mut Settlement) {
        for entry in settlement.entries.take().iter().flat_map(|it| &it.entries) {
            self.entry_budget.give_up(entry);
        }
    }

    /// Redis has applied it, but for the history of the debts at these places.
    pub fn confirm(&mut self, settlement: Settlement, unrecorded: &[usize], now: Uptime) {
        self.retire(&settlement, true);
        let unrecorded = unrecorded
            .iter()
            .filter_map(|place| settlement.debts.get(*place));
        self.reports
            .extend(unrecorded.map(|owed| Report::Lost(owed.debt.clone(), UNRECORDED)));
        let Some(slot) = self.slots.get_mut(&settlement.hash_slot) else {
            return;
        };
        slot.failures = 0;
        if slot.waiting.is_empty() && slot.entries.is_empty() && slot.unconfirmed.is_empty() {
            self.slots.remove(&settlement.hash_slot);
        } else if slot.due_at.is_none() || !slot.in_doubt.is_empty() {
            self.schedule(settlement.hash_slot, 0, now);
        }
    }

    /// Redis has marked it as applied, but could not write the debts at these places, which go again.
    pub fn confirm_in_part(
        &mut self,
        mut settlement: Settlement,
        (unsaved, unrecorded): (&[usize], &[usize]),
        failure: Failure,
        now: Uptime,
    ) {
        let (mut again, mut applied) = (Vec::new(), Vec::new());
        for (place, owed) in settlement.debts.drain(..).enumerate() {
            if unrecorded.contains(&place) {
                self.reports
                    .push(Report::Lost(owed.debt.clone(), UNRECORDED));
            }
            if unsaved.contains(&place) {
                &mut again
            } else {
                &mut applied
            }
            .push(owed);
        }
        settlement.debts = applied;
        self.retire(&settlement, true);
        (settlement.debts, settlement.is_in_doubt) = (again, false);
        if settlement.debts.is_empty() {
            return self.confirm(settlement, &[], now);
        }
        self.put_back(settlement, failure, Retry::No, now);
    }

    /// Takes back a settlement that Redis has not confirmed.
    pub fn put_back(
        &mut self,
        mut settlement: Settlement,
        failure: Failure,
        retry: Retry,
        now: Uptime,
    ) {
        let hash_slot = settlement.hash_slot;
        let slot = self.slots.entry(hash_slot).or_default();
        slot.failures = slot.failures.saturating_add(1);
        let pause = match (retry, slot.failures) {
            (Retry::AtOnce, ..=2) => 0,
            (_, failures) => (50 * Millis::from(failures)).min(SECOND),
        };
        if settlement.is_in_doubt {
            slot.in_doubt.push(settlement);
        } else {
            if let Some(sent) = settlement.entries.take() {
                self.entry_budget.put_back(sent, &mut slot.entries);
            }
            self.retire(&settlement, false);
            for owed in settlement.debts {
                self.insert(hash_slot, owed);
            }
        }
        if retry == Retry::No || pause == SECOND {
            self.reports.push(Report::Failed(failure));
        }
        self.schedule(hash_slot, pause, now);
    }

    fn insert(&mut self, hash_slot: u16, owed: Owed) {
        self.last_serial += 1;
        let merge = match (owed.debt.change, owed.debt.change.lease()) {
            (change @ (Change::Record | Change::Force), _) => Merge::Sum {
                name_hash: self.hasher.hash_one(&owed.debt.counter),
                change,
                is_billed: owed.debt.is_billed,
                hour: owed.hour(),
            },
            (_, Some(lease)) => Merge::Lease(lease),
            (_, None) => Merge::Never(self.last_serial),
        };
        let (size, mut new) = (bytes_of(&owed), Waiting(owed, merge));
        let slot = self.slots.get_mut(&hash_slot);
        match (slot.and_then(|slot| slot.waiting.take(&new)), &new.1) {
            (None, _) if self.bytes + size > MAX_BYTES => {
                if !new.0.debt.change.is_renewal() {
                    self.leases.note_end(&new.0, true);
                }
                let why = "the worker owes Redis more than it can keep";
                return self.reports.push(Report::Lost(new.0.debt, why));
            }
            (None, _) => self.bytes += size,
            (Some(old), Merge::Sum { .. }) => {
                new.0.debt.cost = (old.0.debt.cost + new.0.debt.cost).min(MAX_AMOUNT)
            }
            // A lease that was let go for nothing may have been taken again, and have a cost now.
            (Some(old), _) if !old.0.debt.change.is_renewal() => {
                if new.0.debt.change.is_renewal() || new.0.debt.cost == 0 {
                    new = old
                }
            }
            (Some(_), _) => {}
        }
        self.slots.entry(hash_slot).or_default().waiting.insert(new);
    }

    /// Forgets a settlement, which will not be sent again under its serial.
    fn retire(&mut self, settlement: &Settlement, was_applied: bool) {
        for owed in &settlement.debts {
            self.bytes -= bytes_of(owed);
            self.leases.note_end(owed, was_applied);
        }
        if let Some(slot) = self.slots.get_mut(&settlement.hash_slot) {
            slot.unconfirmed
                .retain(|serial| *serial != settlement.mark.serial);
        }
    }

    /// Sees that whatever this hash slot has to send goes after `wait` at the latest.
    fn schedule(&mut self, hash_slot: u16, wait: Millis, now: Uptime) {
        let has_something = |slot: &&mut HashSlot| {
            !slot.waiting.is_empty() || !slot.in_doubt.is_empty() || !slot.entries.is_empty()
        };
        let Some(slot) = self.slots.get_mut(&hash_slot).filter(has_something) else {
            return;
        };
        if wait > 0 {
            slot.due_at = Some(slot.due_at.map_or(now + wait, |due| due.min(now + wait)));
        } else if !slot.is_queued {
            slot.is_queued = true;
            self.due.push(hash_slot);
        }
    }
}

impl HashSlot {
    fn take_waiting(&mut self, most: usize, leases: &mut RenewedLeases) -> Vec<Owed> {
        let waiting = &mut self.waiting;
        let may_go = |Waiting(owed, _): &Waiting| leases.admits(&owed.debt);
        let debts = waiting
            .extract_if(may_go)
            .take(most)
            .map(|waiting| waiting.0)
            .collect();
        // A set that an outage has grown would be slow to go through ever after.
        if waiting.is_empty() {
            waiting.shrink_to(MAX_DEBTS_PER_SETTLEMENT);
        }
        debts
    }
}

fn bytes_of(owed: &Owed) -> usize {
    BYTES_PER_DEBT + owed.debt.counter.len()
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        (&self.1, &self.0.debt.counter) == (&other.1, &other.0.debt.counter)
    }
}

impl Eq for Waiting {}

impl Hash for Waiting {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self.1 {
            Merge::Sum {
                name_hash: number, ..
            }
            | Merge::Lease(number)
            | Merge::Never(number) => number.hash(hasher),
        }
    }
}
