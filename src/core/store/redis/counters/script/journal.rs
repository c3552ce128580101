//! Writes a settlement's entries as the end of a call of the script. Numbers are as in `argument.rs`.
//!
//! ```text
//! KEYS     the lists, which are sorted sets, after all other names
//! ARGV[3]  the first list's place[2] looks at the memory[1] keep[6] per_tenant[6]
//!          for each list: entries[2] is to be trimmed[1]
//! ARGV[4…] for each entry, list by list: 0 and the entry, as ZADD takes them
//! ```

use rustc_hash::FxHashMap;

use super::super::entries::Entries;
use crate::bridge::resp;
use crate::journal::Entry;
use crate::limit::write_u48;

/// To trim a list costs as much as to add to it, so a long one is trimmed after one in so many entries.
const MOST_BETWEEN_TRIMS: u32 = 32;
/// That is one more for each this many that it keeps.
const KEPT_FOR_EACH_SPARED_TRIM: u32 = 128;

/// A settlement's entries, list by list.
pub(super) struct Lists<'a> {
    sent: &'a Entries,
    /// Each entry's position, behind the number of its list.
    order: Vec<u64>,
}

impl<'a> Lists<'a> {
    pub fn of(sent: &'a Entries) -> Self {
        let mut numbers: FxHashMap<&str, u16> =
            FxHashMap::with_capacity_and_hasher(sent.entries.len(), Default::default());
        let mut order = Vec::with_capacity(sent.entries.len());
        for (position, entry) in (0..).zip(&sent.entries) {
            let next = numbers.len() as u16;
            order.push(u64::from(*numbers.entry(&entry.list).or_insert(next)) << 16 | position);
        }
        order.sort_unstable();
        Self { sent, order }
    }

    pub fn name_count(&self) -> usize {
        self.order
            .last()
            .map_or(0, |last| (last >> 16) as usize + 1)
    }

    pub fn argument_count(&self) -> usize {
        1 + 2 * self.order.len()
    }

    pub fn write_names(&self, out: &mut Vec<u8>) {
        for first in self.lists().filter_map(|list| self.entries(list).next()) {
            resp::write_bulk(out, first.list.as_bytes());
        }
    }

    pub fn write_arguments(&self, first_place: usize, out: &mut Vec<u8>) {
        let settings = self.sent.settings;
        let mut terms = Vec::with_capacity(15 + 3 * self.name_count());
        terms.extend((first_place as u16).to_le_bytes());
        terms.push(self.sent.needs_look.into());
        write_u48(&mut terms, settings.keep);
        write_u48(&mut terms, settings.per_tenant.into());
        let odds = (settings.per_tenant / KEPT_FOR_EACH_SPARED_TRIM).clamp(1, MOST_BETWEEN_TRIMS);
        // This byte of an id is as good as random, and no worker need remember a list.
        let draws_the_lot =
            |entry: &Entry| (entry.member.get(9)).is_some_and(|byte| u32::from(*byte) % odds == 0);
        for list in self.lists() {
            terms.extend((list.len() as u16).to_le_bytes());
            terms.push(self.entries(list).any(draws_the_lot).into());
        }
        resp::write_bulk(out, &terms);
        for entry in self.entries(&self.order) {
            out.extend_from_slice(b"$1\r\n0\r\n");
            resp::write_bulk(out, &entry.member);
        }
    }

    fn lists(&self) -> impl Iterator<Item = &[u64]> {
        self.order.chunk_by(|one, other| one >> 16 == other >> 16)
    }

    fn entries(&self, some: &[u64]) -> impl Iterator<Item = &Entry> {
        let entry = |key: &u64| self.sent.entries.get(usize::from(*key as u16));
        some.iter().filter_map(entry)
    }
}
