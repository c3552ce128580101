//! One worker's time with the lock: pages are read as requests need them, and written at the end.

use std::net::IpAddr;

use rustc_hash::FxHashMap;
use siphasher::sip128::SipHasher13;

use super::allowance::{rate_of_allowance, snapshot};
use super::header::Header;
use super::page::{CounterId, Page};
use super::room::Room;
use crate::charge::{Action, Change, Charge, Debt};
use crate::limit::{Algorithm, Counter, Millis, Rate};
use crate::policy::Limit;
use crate::store::failure::{Cause, Failure};
use crate::store::shared_data::SharedData;
use crate::store::verdict::{Snapshot, Snapshots, Verdict, admits};

/// How many pages a full store searches for expired counters in one transaction.
pub(super) const SWEEP_PAGES: u32 = 256;

pub(super) struct Transaction<'a> {
    data: &'a dyn SharedData,
    table: &'a str,
    room: &'a mut Room,
    header: Header,
    pages: FxHashMap<u32, Page>,
    now: Millis,
    sweeps_left: u32,
}

impl<'a> Transaction<'a> {
    /// `header` is locked.
    pub fn new(
        data: &'a dyn SharedData,
        table: &'a str,
        room: &'a mut Room,
        header: Header,
        now: Millis,
    ) -> Self {
        room.is_filling = header.live >= room.max_counters / 2;
        let mut transaction = Self {
            data,
            table,
            room,
            header,
            pages: FxHashMap::default(),
            now,
            sweeps_left: SWEEP_PAGES,
        };
        transaction.update_room();
        transaction
    }

    /// Charges one request from `address`, all or nothing.
    pub fn settle(&mut self, charges: &[Charge], address: Option<IpAddr>) -> Verdict {
        let ids: Vec<CounterId> = charges
            .iter()
            .map(|charge| self.id_of(&charge.counter))
            .collect();
        let mut snapshots = Vec::with_capacity(ids.len());
        let mut newcomers = Vec::new();
        for (position, (charge, id)) in charges.iter().zip(&ids).enumerate() {
            let (before, is_stored) = self.read(charge.rate, id);
            // A check passes only if there is room for the charge that will follow it.
            if !is_stored && (charge.action == Action::Check || charge.apply(&before).is_some()) {
                newcomers.push((charge.limit.shadow, position));
            }
            snapshots.push(Ok(match rate_of_allowance(charge.rate) {
                Some(rate) => snapshot(self.now, before, rate, &self.allowance(rate, id)),
                None => Snapshot {
                    reserved: self.reservations(&charge.limit, id).map_or(0, |it| it.used),
                    ..Snapshot::new(self.now, before)
                },
            }));
        }
        if !newcomers.is_empty() && admits(charges, &snapshots) {
            self.fail_those_without_room(newcomers, address, &mut snapshots);
        }
        if admits(charges, &snapshots) {
            for ((charge, id), snapshot) in charges.iter().zip(&ids).zip(&snapshots) {
                if let Some(after) = snapshot
                    .as_ref()
                    .ok()
                    .and_then(|snapshot| charge.apply(&snapshot.before))
                {
                    self.write(charge, id, &after, address);
                }
            }
        }
        Verdict::new(charges, &snapshots)
    }

    /// Applies a debt of a request from `address`.
    pub fn pay(&mut self, debt: &Debt, address: Option<IpAddr>) -> Result<(), Failure> {
        let (id, now) = (self.id_of(&debt.counter), self.now);
        let page = self.page(self.header.page_of(&id));
        match debt.change {
            Change::Renew(slot) if debt.rate.algorithm == Algorithm::Concurrency => {
                self.header.live += u64::from(page.put_slot(&id, slot, now + debt.rate.lease()));
                return Ok(());
            }
            Change::ReleaseSlot(slot) => {
                let removed = page.remove_slot(&id, slot).into();
                self.header.live = self.header.live.saturating_sub(removed);
                return Ok(());
            }
            _ => {}
        }
        let (before, is_stored) = self.read(debt.rate, &id);
        if let Change::Settle(paid) = debt.change
            && let Some(mut reservations) = self.reservations(&debt.limit, &id)
            && reservations.at <= paid.charged_at
        {
            reservations.used = reservations.used.saturating_sub(paid.amount);
            self.write_companion(&id, &reservations, debt.rate.resets_at(&before));
        }
        let mut rest = None;
        if let Some(rate) = rate_of_allowance(debt.rate).filter(|_| !debt.change.is_renewal()) {
            let mut allowance = self.allowance(rate, &id);
            let included = debt.cost.min(rate.remaining(&allowance));
            allowance.take(included);
            self.write_companion(&id, &allowance, rate.resets_at(&allowance));
            rest = Some(Debt {
                cost: debt.cost - included,
                ..debt.clone()
            });
        }
        let Some(after) = rest.as_ref().unwrap_or(debt).apply(&before) else {
            return Ok(());
        };
        if !is_stored && !self.has_room(1, debt.limit.shadow, address) {
            return Err(Cause::Full.into());
        }
        self.write_counter(debt.rate, &id, &after, address);
        Ok(())
    }

    /// Leaves the balance's holds as they are.
    pub fn set_balance(&mut self, charge: &Charge, amount: u64) {
        let id = self.id_of(&charge.counter);
        let after = Counter {
            used: self.read(charge.rate, &id).0.used,
            ..Counter::of_balance(amount, self.now)
        };
        self.write_counter(charge.rate, &id, &after, None);
    }

    /// Writes the pages and gives up the lock. False if another worker has written one meanwhile, and
    /// `None` if this took so long that one might, in which case nothing is written.
    pub fn commit(self) -> Option<bool> {
        let is_saved = self
            .header
            .has_time_left(self.data.now())
            .then(|| self.pages.values().all(|page| page.save(self.data)));
        self.header
            .unlock(self.data, self.table, is_saved.is_some());
        is_saved
    }

    /// The secret key keeps clients from choosing names that crowd one page.
    fn id_of(&self, counter: &str) -> CounterId {
        let hasher = SipHasher13::new_with_key(&self.header.secret);
        hasher.hash(counter.as_bytes()).as_bytes()
    }

    /// Credits addresses with their counters that are really gone, and not just past their first expiry.
    fn update_room(&mut self) {
        for _ in 0..SWEEP_PAGES {
            let Some((id, address)) = self.room.next_due(self.now) else {
                return;
            };
            if let Some(expires_at) = self.page(self.header.page_of(&id)).expiry_of(&id) {
                self.room.note_counter(&id, address, expires_at);
            }
        }
    }

    /// The counter as it stands now, and whether a charge can go into an entry that exists.
    fn read(&mut self, rate: Rate, id: &CounterId) -> (Counter, bool) {
        let now = self.now;
        let page = self.page(self.header.page_of(id));
        if rate.algorithm == Algorithm::Concurrency {
            let used = page.count_slots(id);
            return (
                Counter {
                    algorithm: rate.algorithm,
                    at: now,
                    used,
                    carry: 0,
                },
                false,
            );
        }
        let stored = page.get(id);
        let before = rate.advance(stored, now);
        if stored.is_some_and(|stored| Rate::is_from_the_future(&stored, now)) {
            page.put(id, &before, rate.resets_at(&before));
        }
        (before, stored.is_some())
    }

    fn write(&mut self, charge: &Charge, id: &CounterId, after: &Counter, address: Option<IpAddr>) {
        let now = self.now;
        let page = self.page(self.header.page_of(id));
        if let Action::TakeSlot(slot) = charge.action {
            self.header.live += u64::from(page.put_slot(id, slot, now + charge.rate.lease()));
            return;
        }
        if rate_of_allowance(charge.rate).is_some() {
            // `after` has the allowance in it, and only its holds are the balance's.
            let credit = Counter {
                used: after.used,
                ..self.read(charge.rate, id).0
            };
            return self.write_counter(charge.rate, id, &credit, address);
        }
        self.write_counter(charge.rate, id, after, address);
        if charge.is_reservation()
            && let Some(mut reservations) = self.reservations(&charge.limit, id)
        {
            reservations.take(charge.cost);
            self.write_companion(id, &reservations, charge.rate.resets_at(after));
        }
    }

    fn allowance(&mut self, rate: Rate, id: &CounterId) -> Counter {
        let stored = self.page(self.header.page_of(id)).get(&id_of_companion(id));
        rate.advance(stored, self.now)
    }

    /// For a limit on a language model's usage, or one with `wait`, how much of the counter is reserved, and since when.
    /// That is an entry of its own, beside the counter.
    fn reservations(&mut self, limit: &Limit, id: &CounterId) -> Option<Counter> {
        let is_asked_for = limit.cost.measure().is_some() || limit.wait.is_some();
        (is_asked_for && limit.has_reservations()).then_some(())?;
        let none = Counter {
            algorithm: limit.algorithm,
            at: self.now,
            used: 0,
            carry: 0,
        };
        let page = self.page(self.header.page_of(id));
        Some(page.get(&id_of_companion(id)).unwrap_or(none))
    }

    fn write_companion(&mut self, id: &CounterId, companion: &Counter, expires_at: Millis) {
        let (page, id) = (self.page(self.header.page_of(id)), id_of_companion(id));
        let removed = page.remove(&id).into();
        let added = companion.used > 0 && page.put(&id, companion, expires_at);
        self.header.live = (self.header.live + u64::from(added)).saturating_sub(removed);
    }

    fn write_counter(
        &mut self,
        rate: Rate,
        id: &CounterId,
        after: &Counter,
        address: Option<IpAddr>,
    ) {
        let expires_at = rate.resets_at(after);
        if self
            .page(self.header.page_of(id))
            .put(id, after, expires_at)
        {
            self.header.live += 1;
            if self.room.is_filling {
                self.room.note_counter(id, address, expires_at);
            }
        }
    }

    /// `newcomers` are the charges that need a new entry: whether each is a shadow, and its position.
    fn fail_those_without_room(
        &mut self,
        newcomers: Vec<(bool, usize)>,
        address: Option<IpAddr>,
        snapshots: &mut Snapshots,
    ) {
        // Shadow limits come last, so that they crowd out no others.
        let (shadows, enforced): (Vec<_>, Vec<_>) =
            newcomers.into_iter().partition(|(is_shadow, _)| *is_shadow);
        for (wanted, (is_shadow, position)) in (1..).zip(enforced.into_iter().chain(shadows)) {
            if !self.has_room(wanted, is_shadow, address)
                && let Some(snapshot) = snapshots.get_mut(position)
            {
                *snapshot = Err(Cause::Full.into());
            }
        }
    }

    /// Shadow limits only fill the store's first half.
    fn has_room(&mut self, wanted: u64, is_shadow: bool, address: Option<IpAddr>) -> bool {
        if is_shadow {
            return self.make_room(wanted, self.room.max_counters / 2);
        }
        self.make_room(wanted, self.room.max_counters)
            || self.room.can_spare(address, wanted, self.header.live)
    }

    /// Whether `wanted` more counters keep the store within `most`, after sweeping if need be.
    fn make_room(&mut self, wanted: u64, most: u64) -> bool {
        while self.header.live + wanted > most && self.sweeps_left > 0 {
            self.sweeps_left -= 1;
            let number = self.header.next_to_sweep();
            self.page(number);
        }
        self.header.live + wanted <= most
    }

    fn page(&mut self, number: u32) -> &mut Page {
        self.pages.entry(number).or_insert_with(|| {
            let mut page = Page::load(self.data, self.table, number);
            self.header.live = self.header.live.saturating_sub(page.drop_expired(self.now));
            page
        })
    }
}

/// That of the entry beside a counter, which has its reservations or a balance's allowance.
fn id_of_companion(counter: &CounterId) -> CounterId {
    counter.map(|byte| !byte)
}
