//! One worker's turn with the lock: pages are read as requests need them, and written at the end.

use rustc_hash::FxHashMap;
use siphasher::sip128::SipHasher13;

use super::header::Header;
use super::page::{CounterId, Page};
use super::{LocalStore, SWEEP_PAGES, SharedData};
use crate::classify::Charge;
use crate::limit::Millis;
use crate::store::{Cause, Reading, Verdict, admits, apply};

pub(super) struct Turn<'a, D> {
    store: &'a mut LocalStore<D>,
    header: Header,
    pages: FxHashMap<u32, Page>,
    now: Millis,
    sweeps_left: u32,
}

impl<'a, D: SharedData> Turn<'a, D> {
    pub fn new(store: &'a mut LocalStore<D>, header: Header, now: Millis) -> Self {
        Self { store, header, pages: FxHashMap::default(), now, sweeps_left: SWEEP_PAGES }
    }

    pub fn settle(&mut self, charges: &[Charge]) -> Verdict {
        // The secret key keeps clients from choosing names that crowd one page.
        let (hasher, now) = (SipHasher13::new_with_key(&self.header.secret), self.now);
        let ids: Vec<CounterId> =
            charges.iter().map(|charge| hasher.hash(charge.counter.as_bytes()).as_bytes()).collect();
        let mut readings = Vec::with_capacity(ids.len());
        let mut newcomers = Vec::new();
        for (position, (charge, id)) in charges.iter().zip(&ids).enumerate() {
            let stored = self.page(self.header.page_of(id)).get(id);
            let before = charge.rate.advance(stored, now);
            if stored.is_none() && apply(charge, &before).is_some() {
                newcomers.push((charge.limit.shadow, position));
            }
            readings.push(Ok(Reading { now, before }));
        }

        if !newcomers.is_empty() && admits(charges, &readings) {
            let room = self.make_room(newcomers.len());
            // Shadow limits go without first.
            newcomers.sort_unstable();
            for (_, position) in newcomers.iter().skip(room) {
                readings.get_mut(*position).into_iter().for_each(|reading| *reading = Err(Cause::Full.into()));
            }
        }
        if admits(charges, &readings) {
            for ((charge, id), reading) in charges.iter().zip(&ids).zip(&readings) {
                if let Some(after) = reading.as_ref().ok().and_then(|reading| apply(charge, &reading.before)) {
                    let is_new = self.page(self.header.page_of(id)).put(id, &after, charge.rate.full_at(&after));
                    self.header.live += u64::from(is_new);
                }
            }
        }
        Verdict::new(charges, &readings)
    }

    /// Writes the pages and gives up the lock. False if another worker has taken it over.
    pub fn finish(self) -> bool {
        let LocalStore { data, name, .. } = self.store;
        let is_saved = self.pages.values().all(|page| page.save(data));
        self.header.unlock(data, name);
        is_saved
    }

    fn page(&mut self, number: u32) -> &mut Page {
        self.pages.entry(number).or_insert_with(|| {
            let mut page = Page::load(&mut self.store.data, &self.store.name, number);
            self.header.live = self.header.live.saturating_sub(page.drop_expired(self.now));
            page
        })
    }

    /// How many more counters fit, after sweeping if fewer than `wanted` do.
    fn make_room(&mut self, wanted: usize) -> usize {
        while self.header.live + wanted as u64 > self.store.max_counters && self.sweeps_left > 0 {
            self.sweeps_left -= 1;
            let number = self.header.next_to_sweep();
            self.page(number);
        }
        usize::try_from(self.store.max_counters.saturating_sub(self.header.live)).unwrap_or(usize::MAX)
    }
}
