//! Debts in one hash slot that Redis applies together, and once.

use super::entries::{Entries, bytes_of};
use crate::charge::Debt;
use crate::limit::{HOUR, Millis};
use crate::store::clocks::Uptime;

/// How long Redis keeps a worker's mark after its last settlement.
pub const MARK_KEPT_FOR: Millis = 6 * HOUR;

/// What one call delivers of the outbox.
pub struct Settlement {
    pub debts: Vec<Owed>,
    /// For the journal.
    pub(super) entries: Option<Entries>,
    pub mark: Mark,
    pub(super) hash_slot: u16,
    pub(super) first_sent_at: Uptime,
    /// Redis may have applied it, so it can only be sent again as it is.
    pub(super) is_in_doubt: bool,
}

/// How Redis tells a settlement that it has applied from one that it has not.
pub struct Mark {
    pub name: String,
    pub serial: u64,
    /// No settlement with a lower serial will be sent again, so the mark need not list them.
    pub floor: u64,
    /// The sweep removes it in the end. A mark with an expiry could be evicted.
    pub is_swept: bool,
}

/// A debt, and what was true when it arose.
pub struct Owed {
    pub debt: Debt,
    /// On the store's clock. It decides the hour of history, and how long a renewal lasts.
    pub arose_at: Millis,
    /// For a reservation, when it was made or last renewed.
    pub leased_at: Millis,
    /// See [`crate::store::redis::link::Link::disruptions`].
    pub(super) disruptions: u32,
}

impl Owed {
    pub(super) fn new(debt: Debt, arose_at: Millis, disruptions: u32) -> Self {
        Self {
            leased_at: debt.change.payment().map_or(0, |paid| paid.charged_at),
            debt,
            arose_at,
            disruptions,
        }
    }

    /// The start of the hour of history that it belongs to, or 0 if it goes into none.
    pub(super) fn hour(&self) -> Millis {
        match self.debt.recorded() {
            0 => 0,
            _ => self.debt.limit.window.hour_start(self.arose_at),
        }
    }
}

impl Settlement {
    /// One that is not the outbox's, for trying the script.
    pub fn new(debts: impl IntoIterator<Item = Debt>, time: Millis, mark: Mark) -> Self {
        let owed = debts.into_iter().map(|debt| Owed::new(debt, time, 0));
        Self {
            debts: owed.collect(),
            entries: None,
            mark,
            hash_slot: 0,
            first_sent_at: Uptime(0),
            is_in_doubt: false,
        }
    }

    /// At most what its entries add to a command that has this script's text.
    pub(super) fn bytes_for_entries(&self, script: &str) -> usize {
        let entries = self.entries.iter().flat_map(|it| &it.entries);
        let of_command = script.len() * usize::from(self.debts.is_empty());
        of_command + entries.map(bytes_of).sum::<usize>()
    }

    /// How many debts it has, or how many entries if those are more.
    pub(super) fn size(&self) -> usize {
        let entries = self.entries.as_ref().map_or(0, |it| it.entries.len());
        self.debts.len().max(entries)
    }
}
