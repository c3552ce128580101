//! What a store must be told of a request that has had its verdict.

use std::rc::Rc;

use super::terms::{Action, Charge, LeaseId};
use crate::limit::{Algorithm, Counter, Millis, Rate};
use crate::policy::Limit;

/// A change to one counter that cannot be refused. The store applies it once, however long that takes.
#[derive(Clone, Debug)]
pub struct Debt {
    pub limit: Rc<Limit>,
    /// The counter's name in the store.
    pub counter: String,
    pub rate: Rate,
    pub cost: u64,
    pub change: Change,
    /// Whether the cost goes into the limit's history, and is taken from a balance.
    pub is_billed: bool,
}

/// What a debt does to its counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// Leave the counter alone, so that the cost only goes into the history.
    Record,
    /// Take the cost whether it fits or not: the upstream has already spent it.
    Force,
    /// Put the cost in the place of a reservation.
    Settle(Payment),
    /// Make a reservation last for another lease. The cost is its amount.
    RenewReservation(Payment),
    /// Put the cost, which is what requests have used of a prepayment, in the place of that prepayment.
    EndPrepayment(Payment),
    /// Hand back a plain charge whose request did not run.
    Undo(Payment),
    /// Take the cost from a balance in the place of this hold.
    Spend {
        lease: LeaseId,
        held: u64,
    },
    /// Make a slot, or a hold of the cost, last for another lease.
    Renew(LeaseId),
    ReleaseSlot(LeaseId),
}

/// What was taken from a counter earlier, as far as handing some of it back needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Payment {
    pub amount: u64,
    /// On the store's clock. A counter that was made anew since then does not hold the payment.
    pub charged_at: Millis,
    /// See [`Rate::hand_back_since`].
    pub since: Millis,
    /// `Some` for a reservation that may have been renewed.
    pub lease: Option<LeaseId>,
}

impl Change {
    /// The payment that it is about.
    pub fn payment(self) -> Option<Payment> {
        match self {
            Self::Settle(payment)
            | Self::RenewReservation(payment)
            | Self::EndPrepayment(payment)
            | Self::Undo(payment) => Some(payment),
            _ => None,
        }
    }

    /// The lease that it renews or ends.
    pub fn lease(self) -> Option<LeaseId> {
        match self {
            Self::Spend { lease, .. } | Self::Renew(lease) | Self::ReleaseSlot(lease) => {
                Some(lease)
            }
            other => other.payment()?.lease,
        }
    }

    /// Whether it makes a lease last, and does nothing else.
    pub fn is_renewal(self) -> bool {
        matches!(self, Self::Renew(_) | Self::RenewReservation(_))
    }
}

impl Debt {
    /// The same for a request that no upstream has had. Its counters stay charged, but it is in no
    /// history and takes no credit.
    pub fn unbilled(self) -> Self {
        Self {
            cost: if self.limit.is_balance() {
                0
            } else {
                self.cost
            },
            is_billed: false,
            ..self
        }
    }

    /// Its amount and its counter, for Envoy's log.
    pub fn in_words(&self) -> String {
        format!("{} on {}", self.cost, self.counter)
    }

    /// What it adds to the history.
    pub fn recorded(&self) -> u64 {
        if self.is_billed && self.limit.history.is_some() {
            self.cost
        } else {
            0
        }
    }

    /// The most room that it makes on its counter.
    pub fn handed_back(&self) -> u64 {
        let taken = match self.change {
            Change::ReleaseSlot(_) => 1,
            Change::Spend { held, .. } => held,
            change => change.payment().map_or(0, |paid| paid.amount),
        };
        taken.saturating_sub(self.cost)
    }

    /// Whether the end of its lease would put right all that it does.
    pub fn only_concerns_a_lease(&self) -> bool {
        self.change.is_renewal() || self.change.lease().is_some() && self.cost == 0
    }

    /// The counter after it, if it changes that. A store renews and releases slots by their ids.
    pub fn apply(&self, before: &Counter) -> Option<Counter> {
        let mut after = *before;
        match (self.change, self.change.payment()) {
            (_, Some(paid)) if paid.amount > self.cost => {
                self.rate
                    .hand_back(&mut after, paid.amount - self.cost, paid.since)
            }
            (_, Some(paid)) => after.take(self.cost - paid.amount),
            (Change::Spend { held, .. }, _) => after.spend(held, self.cost),
            (Change::Force, _) if self.limit.is_balance() => after.spend(0, self.cost),
            (Change::Force, _) => after.take(self.cost),
            _ => {}
        }
        (after != *before).then_some(after)
    }
}

/// The debts that a charge can lead to.
impl Charge {
    /// A debt on the same counter.
    pub fn owing(&self, change: Change, cost: u64) -> Debt {
        Debt {
            limit: self.limit.clone(),
            counter: self.counter.clone(),
            rate: self.rate,
            cost,
            change,
            is_billed: matches!(
                change,
                Change::Record | Change::Force | Change::Settle(_) | Change::Spend { .. }
            ),
        }
    }

    /// The debt for a cost that the store was not asked for beforehand.
    ///
    /// An unlimited caller's use goes on its window too, which a later plan may limit. Its bucket is always
    /// full, and it needs no credit.
    pub fn forced(&self, cost: u64) -> Debt {
        match (self.action, self.rate.algorithm) {
            (Action::Unlimited, Algorithm::TokenBucket | Algorithm::Balance) => {
                self.owing(Change::Record, cost)
            }
            _ => self.owing(Change::Force, cost),
        }
    }

    /// The debt that bills a cost which was known beforehand, if anything is left to do for it.
    pub fn record(&self) -> Option<Debt> {
        (self.limit.history.is_some() && self.cost > 0).then(|| match self.action {
            Action::Unlimited => self.forced(self.cost),
            _ => self.owing(Change::Record, self.cost),
        })
    }

    /// The debt that undoes this charge, which was admitted on the counter `before`.
    pub fn undo(&self, before: &Counter) -> Option<Debt> {
        self.apply(before)?;
        let payment = self.payment(self.cost, before, 0);
        let change = match self.action {
            Action::Take if self.is_reservation() => Change::Settle(payment),
            Action::Take => Change::Undo(payment),
            _ => return self.release(),
        };
        Some(self.owing(change, 0))
    }

    /// The debt that gives back this charge's slot or hold, which is harmless if that was never taken.
    pub fn release(&self) -> Option<Debt> {
        let held = self.cost;
        match self.action {
            Action::TakeSlot(slot) => Some(self.owing(Change::ReleaseSlot(slot), 0)),
            Action::Hold(lease) => Some(self.owing(Change::Spend { lease, held }, 0)),
            _ => None,
        }
    }

    /// The payment of `amount` on the counter `before`, of which `kept` will not be handed back.
    pub fn payment(&self, amount: u64, before: &Counter, kept: u64) -> Payment {
        // The part that stays was charged first, so it is the rest that time may have refilled.
        let mut before_surplus = *before;
        before_surplus.take(kept.min(amount));
        Payment {
            amount,
            charged_at: before.at,
            since: self.rate.hand_back_since(&before_surplus),
            lease: None,
        }
    }
}
