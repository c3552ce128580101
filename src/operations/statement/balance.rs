//! What became of a tenant's credit in a period.

use anyhow::Result;
use serde::Serialize;
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Limit;

use super::Draft;
use super::checkpoints::{Past, Totals};
use crate::Decimal;
use crate::payments::{Entry, read_entries};
use crate::redis_link::Link;
use crate::time::utc;

/// How many of a period's payments and refunds are listed.
const MAX_PAYMENTS: usize = 1000;

/// `opening` and `paid`, less `refunded`, `used` and `expired`, are `closing`. A figure is null if it cannot be known.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BalanceChange {
    pub limit: String,
    /// Absent if the balance counts no money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    pub opening: Option<Decimal>,
    pub paid: Decimal,
    pub refunded: Decimal,
    /// What calls cost beyond the allowance.
    pub used: Option<Decimal>,
    pub expired: Option<Decimal>,
    pub closing: Option<Decimal>,
    /// What calls took from the allowance, which is no part of the balance.
    pub from_allowance: Option<Decimal>,
    /// The period's first 1,000 payments and refunds.
    pub payments: Vec<Entry>,
}

/// What was booked up to a period's end.
#[derive(Default)]
struct Bookings {
    earlier: i64,
    paid: i64,
    refunded: i64,
    listed: Vec<Entry>,
}

impl BalanceChange {
    /// Each figure with its name, in the order of the sum, and then the allowance's.
    pub fn figures(&self) -> [(&'static str, Option<&Decimal>); 7] {
        [
            ("opening", self.opening.as_ref()),
            ("paid", Some(&self.paid)),
            ("refunded", Some(&self.refunded)),
            ("used", self.used.as_ref()),
            ("expired", self.expired.as_ref()),
            ("closing", self.closing.as_ref()),
            ("from_allowance", self.from_allowance.as_ref()),
        ]
    }
}

impl Draft<'_> {
    /// One for each of the policy's balances.
    pub(super) fn balances(&mut self, link: &mut Link) -> Result<Vec<BalanceChange>> {
        if !self.policy.has_balance() {
            return Ok(Vec::new());
        }
        let upgraded_at = self.index.old_proxies_wrote_until(link)?;
        self.limits()
            .filter(|limit| limit.is_balance())
            .map(|limit| self.balance(link, limit, upgraded_at))
            .collect()
    }

    fn balance(
        &mut self,
        link: &mut Link,
        limit: &Limit,
        upgraded_at: Option<Millis>,
    ) -> Result<BalanceChange> {
        let name = keyspace::counter(self.policy, limit, &self.tenant.identity(self.policy))
            .expect("a balance is per tenant alone");
        let past = Past::read(link, &name, upgraded_at)?;
        self.has_ledger |= past.exists;
        let bookings = self.bookings(link, limit, &name)?;
        let [start, end] = [self.period.start, self.period.end].map(|edge| {
            let totals = past.at(edge);
            self.doubt_totals(&limit.name, edge, totals, upgraded_at);
            totals
        });
        let amount = |amount| Decimal::signed(limit.unit, amount);
        let left = |paid: i64, totals: Totals| Some(amount(paid - totals.used? - totals.expired?));
        let grown = |total: fn(Totals) -> Option<i64>| Some(amount(total(end)? - total(start)?));
        Ok(BalanceChange {
            limit: limit.name.clone(),
            currency: limit.unit.currency().map(String::from),
            opening: left(bookings.earlier, start),
            paid: amount(bookings.paid),
            refunded: amount(bookings.refunded),
            used: grown(|totals| totals.used),
            expired: grown(|totals| totals.expired),
            closing: left(bookings.earlier + bookings.paid - bookings.refunded, end),
            from_allowance: grown(|totals| totals.from_allowance),
            payments: bookings.listed,
        })
    }

    fn bookings(&mut self, link: &mut Link, limit: &Limit, balance: &str) -> Result<Bookings> {
        let mut bookings = Bookings::default();
        for row in read_entries(link, balance, |id, booked| (id, booked))?.into_rows()? {
            let (id, booked) = row?;
            if booked.time < self.period.start {
                bookings.earlier += booked.amount;
            } else if booked.time < self.period.end {
                bookings.paid += booked.amount.max(0);
                bookings.refunded -= booked.amount.min(0);
                if bookings.listed.len() < MAX_PAYMENTS {
                    bookings.listed.push(booked.entry(id, limit.unit));
                } else {
                    self.warn(format!(
                        "Only the first {MAX_PAYMENTS} payments and refunds of {} are listed; its figures count them all.",
                        limit.name
                    ));
                }
            }
        }
        Ok(bookings)
    }

    fn doubt_totals(
        &mut self,
        limit: &str,
        edge: Millis,
        totals: Totals,
        upgraded: Option<Millis>,
    ) {
        let (time, known) = (
            utc(edge),
            [totals.used, totals.expired, totals.from_allowance],
        );
        if known.contains(&None) {
            self.warn(format!(
                "Where {limit} stood at {time} is not known, so some figures are missing. That is noted only from \
                 release 0.4 on, for a balance's last 400 days of use, at midnight in the zone that statements had then."
            ));
        } else if totals.is_noted && edge <= self.now && upgraded.is_some_and(|time| edge < time) {
            self.warn(format!(
                "Proxies of 0.3 still ran after {time}. What they took of {limit} just then may count before that time."
            ));
        }
    }
}
