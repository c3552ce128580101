//! One tenant's billing period: what it used, and what became of its credit.

mod balance;
mod billing_days;
mod checkpoints;
mod month;
mod sheet;
mod usage;

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Serialize;
use tollgate_core::limit::{Millis, Zone};
use tollgate_core::policy::{Limit, Policy};

use crate::fault::{conflict, invalid, no_such_tenant};
use crate::former_billing_days;
use crate::history_index::HistoryIndex;
use crate::known_tenant::KnownTenant;
use crate::redis_link::Link;
use crate::time::utc;
pub use balance::BalanceChange;
use billing_days::BillingDays;
pub use month::Month;
pub use usage::{Breakdown, LimitUsage, Share};

/// Which statement to make.
#[derive(Default)]
pub struct Wanted<'a> {
    pub tenant: &'a str,
    /// `None` is the period that is running.
    pub month: Option<Month>,
    /// In place of the one in the tenant's record.
    pub billing_day: Option<u8>,
    /// Leaves out the limits that the tenant is not told of: those that are hidden, in shadow, or no longer in the policy.
    pub for_tenant: bool,
    /// A limit is left out, with a warning, once about this many hours of its histories have been read.
    pub most_hours: Option<usize>,
}

/// One billing period of one tenant.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = PeriodStatement)]
pub struct Statement {
    pub tenant: String,
    /// The month in which the period begins, as in `2027-01`.
    #[schema(value_type = String)]
    pub month: Month,
    pub from: String,
    /// When the next period begins.
    pub to: String,
    pub time_zone: String,
    /// The one that the tenant had when the period began.
    pub billing_day: u8,
    /// Until it is, the figures are those of now.
    pub is_over: bool,
    /// Each limit that keeps a history.
    pub usage: Vec<LimitUsage>,
    pub balances: Vec<BalanceChange>,
    /// Why the figures may not be final, or whole.
    pub warnings: Vec<String>,
}

/// A statement that is being made.
struct Draft<'a> {
    policy: &'a Policy,
    wanted: &'a Wanted<'a>,
    tenant: &'a KnownTenant,
    index: HistoryIndex<'a>,
    period: Range<Millis>,
    now: Millis,
    warnings: Vec<String>,
    /// Redis holds a history or a balance of the tenant's, as it may after a deletion.
    has_ledger: bool,
}

/// Makes the statement.
pub fn read(policy: &Policy, link: &mut Link, wanted: &Wanted) -> Result<Statement> {
    let tenant = KnownTenant::find(policy, link, wanted.tenant)?;
    let billing_day = match (wanted.billing_day, &tenant.record) {
        (Some(day), _) => Some(day),
        (None, Ok(record)) => record.as_ref().and_then(|record| record.billing_day),
        (None, Err(_)) => return Err(tenant.record.unwrap_err()),
    };
    let former = match wanted.billing_day {
        Some(_) => Vec::new(),
        None => former_billing_days::read(policy, link, &tenant.name)?,
    };
    // A tenant that was deleted keeps its last day.
    let last_day = former.last().filter(|_| !tenant.exists);
    let present = billing_day.or(last_day.map(|(_, day)| *day)).unwrap_or(1);
    ensure!(
        (1..=31).contains(&present),
        invalid("billingDay", "a billing day is from 1 to 31")
    );
    let (zone, now) = (former_billing_days::zone(policy), link.now()?);
    let days = BillingDays {
        former,
        present,
        zone,
    };
    let month = wanted.month.map_or_else(|| days.month_around(now), Ok)?;
    let period = days.period(month)?;
    let (from, to) = (utc(period.start), utc(period.end));
    ensure!(
        period.start <= now,
        invalid("month", format!("that period begins only at {from}"))
    );

    let mut draft = Draft {
        policy,
        wanted,
        tenant: &tenant,
        index: HistoryIndex::new(policy, link)?,
        period,
        now,
        warnings: Vec::new(),
        has_ledger: false,
    };
    let is_over = draft.period.end <= now;
    if !is_over {
        draft.warn(format!("The period is not over: it ends at {to}."));
    }
    draft.doubt_calendar(zone, billing_day.is_some());
    let (usage, balances) = (draft.usage(link)?, draft.balances(link)?);
    ensure!(
        tenant.exists || draft.has_ledger,
        no_such_tenant(&tenant.name)
    );
    ensure!(
        !usage.is_empty() || !balances.is_empty() || draft.has_ledger,
        conflict(
            "there is nothing to make a statement of; give a limit per tenant or key `history: 62d`, and it begins to keep one"
        )
    );
    Ok(Statement {
        tenant: tenant.name.clone(),
        month,
        from,
        to,
        time_zone: zone.name().into(),
        billing_day: days.start(month)?.1,
        is_over,
        usage,
        balances,
        warnings: draft.warnings,
    })
}

impl<'a> Draft<'a> {
    /// The policy's limits that belong on it.
    fn limits(&self) -> impl Iterator<Item = &'a Limit> + use<'a> {
        let (policy, for_tenant) = (self.policy, self.wanted.for_tenant);
        let limits = policy.limits.iter().map(|limit| &**limit);
        limits.filter(move |limit| {
            usage::is_a_tenant_s(policy, limit)
                && (limit.history.is_some() || limit.is_balance())
                && !(for_tenant && (limit.hidden || limit.shadow))
        })
    }

    /// Warns of limits whose own months may be other than the statement's.
    fn doubt_calendar(&mut self, zone: Zone, has_billing_day: bool) {
        for limit in self.limits() {
            let name = &limit.name;
            if let Some(own) = limit.window.zone_of_month().filter(|own| *own != zone) {
                self.warn(format!(
                    "{name} has its months in {}, but this period is one of {}.",
                    own.name(),
                    zone.name()
                ));
            }
            if limit.billing_day_from.is_some() && !has_billing_day {
                self.warn(format!(
                    "{name} takes its billing day from each request, which is not stored, so this period begins on the 1st."
                ));
            }
        }
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
