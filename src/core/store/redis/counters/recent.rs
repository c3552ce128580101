//! Remembers refusals briefly, so that a spent key that keeps calling does not reach Redis. The
//! same goes for a caller who keeps asking for its usage.
//!
//! An entry answers only the very same charges, so a changed limit or cost asks afresh. It ends
//! before any of its waits does, and within a second, so that a reset is felt promptly.

use std::hash::{Hash, Hasher};
use std::mem::{Discriminant, discriminant};

use lru::LruCache;

use crate::charge::Action;
use crate::limit::{Algorithm, Millis, Rate, SECOND};
use crate::store::clocks::Uptime;
use crate::store::interface::Charges;
use crate::store::verdict::{Fit, Standing, Verdict};

/// Over all entries. With its standing, a charge takes about 400 bytes.
const MAX_CHARGES: usize = 16_384;
const LIFETIME: Millis = SECOND;

/// Verdicts that changed nothing, and that Redis would give again.
pub(super) struct RecentVerdicts {
    entries: LruCache<SameCharges, Entry>,
    charges: usize,
    all_expire_at: Uptime,
}

struct Entry {
    verdict: Verdict,
    answered_at: Uptime,
    expires_at: Uptime,
}

struct SameCharges(Charges);

impl Default for RecentVerdicts {
    fn default() -> Self {
        Self {
            entries: LruCache::unbounded(),
            charges: 0,
            all_expire_at: Uptime(0),
        }
    }
}

impl RecentVerdicts {
    /// The store decided somewhere between `asked_at` and `now`.
    pub fn remember(
        &mut self,
        charges: &Charges,
        verdict: &Verdict,
        asked_at: Uptime,
        now: Uptime,
    ) {
        // A slot can come free at any moment, and a payment must count at once. A request that waits
        // asks only when that is worth it.
        let refuses_for_a_while = |standing: &Standing| {
            standing.refuses()
                && !standing.is_worth_waiting(0, 0)
                && !matches!(
                    standing.rate.algorithm,
                    Algorithm::Concurrency | Algorithm::Balance
                )
        };
        let will_repeat = verdict.standings.iter().any(refuses_for_a_while)
            || charges
                .iter()
                .any(|charge| charge.action == Action::ReadRecent);
        if verdict.failure.is_some() || !will_repeat {
            return;
        }
        let waits = verdict
            .standings
            .iter()
            .filter_map(|standing| match standing.fit {
                Fit::After(wait) => Some(wait),
                Fit::Now | Fit::Never => None,
            });
        // Less the millisecond that reading two clocks can lose.
        let expires_at = asked_at + waits.fold(LIFETIME, Millis::min).saturating_sub(1);
        self.all_expire_at = self.all_expire_at.max(expires_at);
        let replaced = self.entries.put(
            SameCharges(charges.clone()),
            Entry {
                verdict: verdict.clone(),
                answered_at: now,
                expires_at,
            },
        );
        self.charges += if replaced.is_none() { charges.len() } else { 0 };
        while self.charges > MAX_CHARGES
            && let Some((SameCharges(oldest), _)) = self.entries.pop_lru()
        {
            self.charges -= oldest.len();
        }
    }

    /// The verdict on these very charges, with its waits brought up to date.
    pub fn recall(&mut self, charges: &Charges, now: Uptime) -> Option<Verdict> {
        if now >= self.all_expire_at {
            return None;
        }
        let entry = self
            .entries
            .get(&SameCharges(charges.clone()))
            .filter(|entry| now < entry.expires_at)?;
        let elapsed = now.since(entry.answered_at + 1);
        let mut verdict = entry.verdict.clone();
        for standing in &mut verdict.standings {
            standing.now += elapsed;
            if let Fit::After(wait) = &mut standing.fit {
                *wait = wait.saturating_sub(elapsed);
            }
        }
        Some(verdict)
    }
}

impl SameCharges {
    /// Which slot a request would have taken makes no difference to its refusal.
    fn terms(&self) -> impl Iterator<Item = (&str, Rate, u64, Discriminant<Action>)> {
        self.0.iter().map(|charge| {
            (
                charge.counter.as_str(),
                charge.rate,
                charge.cost,
                discriminant(&charge.action),
            )
        })
    }
}

impl PartialEq for SameCharges {
    fn eq(&self, other: &Self) -> bool {
        self.terms().eq(other.terms())
    }
}

impl Eq for SameCharges {}

impl Hash for SameCharges {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for charge in self.0.iter() {
            (&charge.counter, charge.cost).hash(hasher);
        }
    }
}
