//! One limit's claim on one request.

use std::ops::Bound;
use std::rc::Rc;

use crate::classify::Identity;
use crate::keyspace;
use crate::limit::{
    Calendar, Counter, MAX_AMOUNT, Millis, Period, Rate, Window, Zone, parse_amount,
};
use crate::llm::{Discount, Tariff};
use crate::policy::{Amounts, Attribute, Figure, Limit, OnFailure, Policy};

/// Tells one stream's slots, holds and reservations from every other's. It is random.
pub type LeaseId = u64;

/// What a request asks of one counter. The store answers with a verdict.
#[derive(Clone, Debug)]
pub struct Charge {
    pub limit: Rc<Limit>,
    /// The counter's name in the store.
    pub counter: String,
    pub rate: Rate,
    pub cost: u64,
    pub action: Action,
    /// What is taken off a cost in money.
    pub discount: Discount,
}

/// What a charge does with its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Take the cost if it fits, and refuse the request if not.
    Take,
    /// Refuse the request if the cost would not fit, but take nothing.
    Check,
    /// The same for a request that will wait if the cost does not fit, so that the store sees no refusal.
    Peek,
    /// Only read the counter.
    Read,
    /// The same, where a reading of up to a second ago will do.
    ReadRecent,
    /// Take a slot if one is free, and refuse the request if not.
    TakeSlot(LeaseId),
    /// Hold the cost on a balance if it fits, and refuse the request if not.
    Hold(LeaseId),
    /// Take the cost ahead of the requests that will use it, if it fits. A bucket does not refill
    /// it during `withheld_for`, or it would admit a whole burst on top of what was prepaid.
    Prepay { withheld_for: Millis },
    /// The caller is unlimited, so the store is not asked. It is told of the cost afterwards.
    Unlimited,
}

impl Charge {
    /// A charge of 1 on this caller's counter. `Ok(None)` if the limit is unlimited for the caller,
    /// and `Err` with an attribute that the counter's name lacks.
    pub fn new(
        policy: &Policy,
        limit: &Rc<Limit>,
        identity: &Identity,
    ) -> Result<Option<Self>, Attribute> {
        let Some(rate) = effective_rate(limit, identity) else {
            return Ok(None);
        };
        let counter = keyspace::counter(policy, limit, identity)?;
        Ok(Some(Self {
            limit: limit.clone(),
            counter,
            rate,
            cost: 1,
            action: Action::Take,
            discount: discount_for(limit, identity),
        }))
    }

    /// A charge of 1 for a caller who is unlimited.
    pub(super) fn unlimited(
        policy: &Policy,
        limit: &Rc<Limit>,
        identity: &Identity,
    ) -> Result<Self, Attribute> {
        Ok(Self {
            limit: limit.clone(),
            counter: keyspace::counter(policy, limit, identity)?,
            rate: Rate {
                algorithm: limit.algorithm,
                window: window_for(limit, identity),
                limit: MAX_AMOUNT,
                capacity: MAX_AMOUNT,
            },
            cost: 1,
            action: Action::Unlimited,
            discount: discount_for(limit, identity),
        })
    }

    /// The same counter, with something else to ask.
    pub fn with(&self, action: Action, cost: u64) -> Self {
        Self {
            action,
            cost,
            ..self.clone()
        }
    }

    /// How a call to a language model becomes its cost, if that is what the limit counts.
    pub fn tariff(&self) -> Option<Tariff> {
        Some(Tariff {
            measure: self.limit.cost.measure()?,
            discount: self.discount,
        })
    }

    /// Whether the cost must fit for the charge to go ahead.
    pub fn must_fit(&self) -> bool {
        self.takes() || matches!(self.action, Action::Check | Action::Peek)
    }

    /// Whether the cost goes on the counter if the request is admitted.
    pub fn takes(&self) -> bool {
        matches!(
            self.action,
            Action::Take | Action::TakeSlot(_) | Action::Hold(_) | Action::Prepay { .. }
        )
    }

    /// Whether the request is refused if this does not fit.
    pub fn can_refuse(&self) -> bool {
        let is_prepayment = matches!(self.action, Action::Prepay { .. });
        self.must_fit() && (is_prepayment || !self.limit.shadow)
    }

    /// Whether the request may wait for this to fit.
    pub fn may_wait(&self) -> bool {
        self.limit.wait.is_some() && self.can_refuse()
    }

    /// What it takes from those who wait behind it.
    pub fn weight(&self) -> u64 {
        if self.takes() { self.cost } else { 0 }
    }

    /// Asks whether this would fit, and takes nothing.
    pub fn peek(&self) -> Self {
        let action = match self.limit.wait {
            Some(_) => Action::Peek,
            None => Action::Check,
        };
        self.with(action, self.cost)
    }

    /// Whether the other charges go ahead if the store fails for this one.
    pub fn may_fail(&self) -> bool {
        match self.action {
            Action::Take | Action::Check | Action::Peek | Action::TakeSlot(_) | Action::Hold(_) => {
                self.limit.shadow || self.limit.on_failure == OnFailure::Allow
            }
            Action::ReadRecent | Action::Prepay { .. } => false,
            Action::Read | Action::Unlimited => true,
        }
    }

    /// Whether it takes an amount that a later debt will settle.
    pub fn is_reservation(&self) -> bool {
        match self.action {
            Action::Take => self.limit.cost.of_response().is_some(),
            Action::Hold(_) | Action::Prepay { .. } => true,
            _ => false,
        }
    }

    /// The counter after an admitted request, if the charge changes it.
    pub fn apply(&self, before: &Counter) -> Option<Counter> {
        // Only a shadow limit's charge can be admitted without fitting.
        let is_taken = self.takes() && self.cost > 0 && self.rate.fits(before, self.cost);
        is_taken.then(|| {
            let mut after = *before;
            after.take(self.cost);
            after
        })
    }

    /// Whether the two ask the very same of a store.
    pub fn has_same_terms(&self, other: &Self) -> bool {
        (self.cost, self.action, &self.counter, self.rate)
            == (other.cost, other.action, &other.counter, other.rate)
    }
}

/// The grant, else the plan's limit, else the policy's, and never more than the cap.
pub fn effective_rate(limit: &Limit, identity: &Identity) -> Option<Rate> {
    if limit.is_balance() && !limit.has_allowance() {
        return limit.rate(None, None, None);
    }
    let carried_by = |attribute: Option<Attribute>| limit.unit.parse(identity.text(attribute?)?);
    let of_key = identity
        .key_record()
        .filter(|_| limit.is_per(Attribute::KEY))
        .map(|key| &key.overrides);
    let of_tenant = identity
        .tenant_record()
        .filter(|_| limit.is_per(Attribute::TENANT))
        .map(|tenant| &tenant.overrides);
    let records = || of_key.into_iter().chain(of_tenant);

    let among = |amounts: &Amounts| {
        if amounts.is_empty() {
            return None;
        }
        let names = [&limit.name, &limit.stored_name];
        let for_value = || {
            let value = identity.text(limit.beside_tenant()?)?;
            names
                .iter()
                .find_map(|name| figure_for(amounts, name, value))
        };
        let figure = for_value().or_else(|| names.iter().find_map(|name| amounts.get(*name)));
        Some(figure?.of(limit.unit))
    };

    let grant = records()
        .find_map(|record| among(&record.grants))
        .or(carried_by(limit.grant_from));
    let cap = records()
        .filter_map(|record| among(&record.caps))
        .chain(carried_by(limit.cap_from))
        .min();
    let rate = limit.rate(identity.text(Attribute::PLAN), grant, cap)?;
    Some(Rate {
        window: window_for(limit, identity),
        ..rate
    })
}

/// The figure under `LIMIT:VALUE`, found without making that name.
fn figure_for<'a>(amounts: &'a Amounts, limit: &str, value: &[u8]) -> Option<&'a Figure> {
    let later = amounts.range::<str, _>((Bound::Excluded(limit), Bound::Unbounded));
    let mut endings = later.map_while(|(name, figure)| Some((name.strip_prefix(limit)?, figure)));
    let found = endings.find(|(ending, _)| ending.as_bytes().strip_prefix(b":") == Some(value));
    found.map(|(_, figure)| figure)
}

/// What the caller has off a cost in money. A counter that tenants share counts the full price.
pub fn discount_for(limit: &Limit, identity: &Identity) -> Discount {
    match identity.tenant_record() {
        Some(tenant) if tenant.discount != Discount::NONE && limit.needs_account() => {
            tenant.discount
        }
        _ => Discount::NONE,
    }
}

/// The limit's window. A month begins on the caller's billing day.
fn window_for(limit: &Limit, identity: &Identity) -> Window {
    // A counter that tenants share cannot follow one tenant's month.
    let of_record = identity
        .tenant_record()
        .filter(|_| limit.needs_account())
        .and_then(|tenant| tenant.billing_day);
    let of_attribute = || {
        parse_amount(identity.text(limit.billing_day_from?)?)
            .filter(|day| (1..=31).contains(day))
            .map(|day| day as u8)
    };
    let first_day = of_record.or_else(of_attribute);
    first_day.map_or(limit.window, |day| starting_on(day, limit.window))
}

/// A month from this day. Any other window stays as it is.
fn starting_on(first_day: u8, window: Window) -> Window {
    let zone = match window {
        Window::Month => Zone::UTC,
        Window::Calendar(Calendar {
            period: Period::Month { .. },
            zone,
        }) => zone,
        _ => return window,
    };
    Window::Calendar(Calendar {
        period: Period::Month { first_day },
        zone,
    })
}
