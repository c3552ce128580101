//! The counters of one call: each once, with what the whole batch asks of it, and in groups with the same terms.

use rustc_hash::FxHashMap;

use super::super::settlement::Owed;
use crate::charge::{Action, Charge};
use crate::limit::{Algorithm, MAX_AMOUNT, Rate, Zone};
use crate::policy::Limit;

/// The `room` of a counter that only debts are about.
const UNASKED: u64 = (1 << 48) - 1;

pub(super) struct Roster<'a> {
    /// In the order in which they were met.
    pub counters: Vec<Listed<'a>>,
    numbers: FxHashMap<&'a str, u16>,
    /// The debts and the leases to take, each with its counter's number.
    pub entries: Vec<(u16, Entry<'a>)>,
}

pub(super) struct Listed<'a> {
    pub name: &'a str,
    pub terms: Terms<'a>,
    /// What the requests take of it if all are admitted.
    pub demand: u64,
    /// It has room for them all if its load is below this.
    pub room: u64,
}

/// What the counters of one group have in common.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Terms<'a> {
    pub rate: Rate,
    pub companion: Companion,
    /// For [`Companion::Leases`], and for a balance's holds.
    pub lease: u64,
    /// A balance has a checkpoint for each day of this zone.
    pub billing_zone: Zone,
    /// Empty for a call that only reads, which makes no notice.
    pub figures: &'a [u64],
}

/// What is noted beside a counter. The script knows the discriminants.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Companion {
    None,
    /// A generation with the prepayments. A plain counter has one only after a reset.
    Prepayments,
    /// The same for a bucket, which does not refill them.
    WithheldPrepayments,
    /// A generation with all that requests take.
    Reservations,
    /// All that requests take, as leases.
    Leases,
}

pub(super) enum Entry<'a> {
    Debt(&'a Owed),
    /// A slot, a hold or a prepayment, and the number of its run, from 1.
    Taken(&'a Charge, u16),
}

impl<'a> Roster<'a> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            counters: Vec::with_capacity(capacity),
            numbers: FxHashMap::with_capacity_and_hasher(capacity, Default::default()),
            entries: Vec::new(),
        }
    }

    /// Adds a charge that `count` requests in a row make, and returns its counter's number.
    pub fn add_charge(&mut self, charge: &'a Charge, count: u64, run: u16) -> u16 {
        let number = self.number_of(&charge.counter, &charge.limit, charge.rate);
        let Some(listed) = self.counters.get_mut(usize::from(number)) else {
            return number;
        };
        let needed = charge
            .cost
            .saturating_mul(if charge.takes() { count } else { 1 });
        let room = match charge.cost {
            _ if !charge.must_fit() => UNASKED - 1,
            cost if !charge.rate.can_ever_fit(cost) => 0,
            0 => UNASKED - 1,
            _ => (charge.rate.capacity + 1).saturating_sub(listed.demand.saturating_add(needed)),
        };
        listed.room = listed.room.min(room);
        if charge.must_fit() {
            listed.terms.figures = &charge.limit.notify;
        }
        if charge.takes() {
            listed.demand = listed.demand.saturating_add(needed).min(MAX_AMOUNT);
            if charge.action != Action::Take && charge.cost > 0 {
                self.entries.push((number, Entry::Taken(charge, run)));
            }
        }
        number
    }

    /// Adds a debt, and returns its counter's number. Debts go before the leases that requests take.
    pub fn add_debt(&mut self, owed: &'a Owed) -> u16 {
        let debt = &owed.debt;
        let number = self.number_of(&debt.counter, &debt.limit, debt.rate);
        if let Some(Listed { terms, .. }) = self.counters.get_mut(usize::from(number)) {
            terms.figures = &debt.limit.notify;
            if terms.companion == Companion::None && debt.change.payment().is_some() {
                terms.companion = Companion::Prepayments;
            }
        }
        self.entries.push((number, Entry::Debt(owed)));
        number
    }

    /// The counters' numbers in the order of KEYS: by group, and the groups that are no strings last.
    pub fn in_order(&self) -> Vec<u16> {
        let mut groups: Vec<&Terms> = Vec::new();
        let mut keys = Vec::with_capacity(self.counters.len());
        for (number, Listed { terms, .. }) in (0..).zip(&self.counters) {
            let group = groups.iter().position(|known| *known == terms);
            let group = group.unwrap_or_else(|| {
                groups.push(terms);
                groups.len() - 1
            });
            keys.push(u64::from(!terms.is_string()) << 32 | (group as u64) << 16 | number);
        }
        keys.sort_unstable();
        keys.into_iter().map(|key| key as u16).collect()
    }

    /// A batch is far too small to overflow the number.
    fn number_of(&mut self, name: &'a str, limit: &Limit, rate: Rate) -> u16 {
        *self.numbers.entry(name).or_insert_with(|| {
            let companion = match (limit.prepay, limit.reservation_lease) {
                _ if limit.is_balance() => Companion::None,
                (_, Some(_)) => Companion::Leases,
                (Some(_), _) if rate.algorithm == Algorithm::TokenBucket => {
                    Companion::WithheldPrepayments
                }
                (Some(_), _) => Companion::Prepayments,
                _ if limit.has_reservations() => Companion::Reservations,
                _ => Companion::None,
            };
            self.counters.push(Listed {
                name,
                terms: Terms {
                    rate,
                    companion,
                    lease: limit.reservation_lease.unwrap_or(0),
                    billing_zone: limit.billing_zone,
                    figures: &[],
                },
                demand: 0,
                room: UNASKED,
            });
            (self.counters.len() - 1) as u16
        })
    }
}

impl Terms<'_> {
    /// Whether Redis holds such a counter as a string, so that one `MGET` reads all of them.
    pub fn is_string(&self) -> bool {
        !matches!(
            self.rate.algorithm,
            Algorithm::Concurrency | Algorithm::Balance
        )
    }
}
