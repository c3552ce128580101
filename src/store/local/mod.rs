//! Counters in Envoy's shared data, exact across one Envoy's workers.
//!
//! Shared data can compare and swap one value, has no expiry, and never frees a name. So counters
//! are hashed into a fixed set of pages, expired ones are dropped when their page is read, and one
//! lock makes a request's charges atomic.

mod header;
mod page;

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use siphasher::sip128::SipHasher13;

use super::{Cause, Failure, Reading, Verdict, admits, apply};
use crate::classify::Charge;
use crate::classify::names::PREFIX;
use crate::limit::Millis;
use header::Header;
use page::{CounterId, Page};

/// How many pages a full store searches for expired counters before it fails a request.
const SWEEP_PAGES: u32 = 256;
const COUNTERS_PER_PAGE: u64 = 4;

pub trait SharedData {
    /// The value, and the version that [`Self::set`] can insist on.
    fn get(&mut self, name: &str) -> (Vec<u8>, Option<u32>);
    /// False if the value no longer has that version.
    fn set(&mut self, name: &str, value: &[u8], version: Option<u32>) -> bool;
    fn now(&self) -> Millis;
}

pub struct LocalStore<D> {
    pub data: D,
    /// The header's name, which the pages' names extend.
    name: String,
    max_counters: u64,
}

impl<D: SharedData> LocalStore<D> {
    /// Opens the policy's table, making it if it is new. Envoy configures its main thread before
    /// any worker, so workers never race to make it.
    pub fn open(mut data: D, policy: &str, max_counters: u64, secret: [u8; 16]) -> Self {
        let name = [PREFIX, policy, ":"].concat();
        if Header::read(&data.get(&name).0).is_none() {
            let pages = u32::try_from(max_counters / COUNTERS_PER_PAGE).unwrap_or(u32::MAX).max(SWEEP_PAGES);
            data.set(&name, &Header::new(pages, secret).to_bytes(), None);
        }
        Self { data, name, max_counters }
    }

    pub fn charge(&mut self, charges: &[Charge]) -> Verdict {
        let Some((mut header, now)) = Header::lock(&mut self.data, &self.name) else {
            return Verdict::failed(charges, Failure::with_detail(Cause::ForeignValue, "the local store's header"));
        };
        let verdict = self.settle(&mut header, charges, now);
        header.unlock(&mut self.data, &self.name);
        verdict
    }

    fn settle(&mut self, header: &mut Header, charges: &[Charge], now: Millis) -> Verdict {
        // The secret key keeps clients from choosing names that crowd one page.
        let hasher = SipHasher13::new_with_key(&header.secret);
        let ids: Vec<CounterId> =
            charges.iter().map(|charge| hasher.hash(charge.counter.as_bytes()).as_bytes()).collect();
        let mut pages: Vec<Page> = Vec::with_capacity(ids.len());
        let mut readings = Vec::with_capacity(ids.len());
        let mut newcomers = Vec::new();
        for (position, (charge, id)) in charges.iter().zip(&ids).enumerate() {
            let number = header.page_of(id);
            if pages.iter().all(|page| page.number != number) {
                pages.push(self.load(header, number, now));
            }
            let stored = pages.iter().find_map(|page| page.get(id));
            let before = charge.rate.advance(stored, now);
            if stored.is_none() && apply(charge, &before).is_some() {
                newcomers.push((charge.limit.shadow, position));
            }
            readings.push(Ok(Reading { now, before }));
        }

        if !newcomers.is_empty() && admits(charges, &readings) {
            let room = self.make_room(header, newcomers.len(), &pages, now);
            // Shadow limits go without first.
            newcomers.sort_unstable();
            for (_, position) in newcomers.iter().skip(room) {
                readings.get_mut(*position).into_iter().for_each(|reading| *reading = Err(Cause::Full.into()));
            }
        }
        if admits(charges, &readings) {
            for ((charge, id), reading) in charges.iter().zip(&ids).zip(&readings) {
                let after = reading.as_ref().ok().and_then(|reading| apply(charge, &reading.before));
                let page = pages.iter_mut().find(|page| page.number == header.page_of(id));
                if let (Some(after), Some(page)) = (after, page) {
                    header.live += u64::from(page.put(id, &after, charge.rate.full_at(&after)));
                }
            }
        }
        match pages.iter().all(|page| page.save(&mut self.data)) {
            true => Verdict::new(charges, &readings),
            false => Verdict::failed(charges, Failure::with_detail(Cause::Timeout, "a stalled worker lost the lock")),
        }
    }

    fn load(&mut self, header: &mut Header, number: u32, now: Millis) -> Page {
        let mut page = Page::load(&mut self.data, &self.name, number);
        header.live = header.live.saturating_sub(page.drop_expired(now));
        page
    }

    /// How many more counters fit, after sweeping if fewer than `wanted` do.
    fn make_room(&mut self, header: &mut Header, wanted: usize, open: &[Page], now: Millis) -> usize {
        for _ in 0..SWEEP_PAGES {
            if header.live + wanted as u64 <= self.max_counters {
                break;
            }
            let number = header.next_to_sweep();
            if open.iter().all(|page| page.number != number) {
                self.load(header, number, now).save(&mut self.data);
            }
        }
        usize::try_from(self.max_counters.saturating_sub(header.live)).unwrap_or(usize::MAX)
    }
}

/// Shared data for one thread on a clock of its own: for replaying logs, and for tests.
#[derive(Default)]
pub struct Memory {
    pub now: Millis,
    values: HashMap<String, Vec<u8>>,
}

impl SharedData for Memory {
    fn get(&mut self, name: &str) -> (Vec<u8>, Option<u32>) {
        (self.values.get(name).cloned().unwrap_or_default(), None)
    }

    fn set(&mut self, name: &str, value: &[u8], _: Option<u32>) -> bool {
        self.values.insert(name.into(), value.into());
        true
    }

    fn now(&self) -> Millis {
        self.now
    }
}
