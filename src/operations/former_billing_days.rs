//! The billing days that a tenant has had, so that a new one moves no period that has begun.

use std::ops::Range;

use anyhow::Result;
use tollgate_core::classify::Identity;
use tollgate_core::keyspace;
use tollgate_core::limit::{Calendar, Millis, Period, Zone};
use tollgate_core::policy::{Attribute, Limit, Policy};

use crate::counter_name::spelt;
use crate::guarded::Guarded;
use crate::history_index::HistoryIndex;
use crate::payments::read_entries;
use crate::redis_link::{Link, command};

/// How many former days are kept.
const MAX_FORMER: usize = 50;

/// The name of a tenant's former billing days. With no tenant, it is what all those names begin with.
pub fn name(policy: &Policy, tenant: &str) -> String {
    [keyspace::PREFIX, &policy.name, ":billing-days:", tenant].concat()
}

/// Until when the tenant had which day, from the oldest on.
pub fn read(policy: &Policy, link: &mut Link, tenant: &str) -> Result<Vec<(Millis, u8)>> {
    let text: Option<String> = link.ask(command("GET", name(policy, tenant)))?;
    let parse = |entry: &str| {
        let (until, day) = entry.split_once(' ')?;
        let day = day.parse().ok().filter(|day| (1..=31).contains(day));
        until.parse().ok().zip(day)
    };
    Ok(text
        .iter()
        .flat_map(|it| it.split(';'))
        .filter_map(parse)
        .collect())
}

/// The zone of all statements.
pub fn zone(policy: &Policy) -> Zone {
    let first_limit = policy.limits.first();
    first_limit.map_or(Zone::UTC, |limit| limit.billing_zone)
}

/// Prepares a move from one day to another. What it writes is true, and so does no harm, even if the move then fails.
pub fn before_move(policy: &Policy, link: &mut Link, tenant: &str, from: u8, to: u8) -> Result<()> {
    let now = link.now()?;
    let [old_start, new_start] = [from, to].map(|day| month_around(now, day, zone(policy)).start);
    // A new tenant's first day holds for all time, unless that would put a payment into another period.
    if has_stated_anything(policy, link, tenant, old_start.max(new_start))? {
        note(policy, link, tenant, (now, from))?;
    }
    for (limit, balance) in balances(policy, tenant) {
        if let (Some(zone), None) = (limit.window.zone_of_month(), limit.billing_day_from) {
            refill_if_due(link, &balance, month_around(now, from, zone))?;
        }
    }
    Ok(())
}

/// Keeps the day of a tenant whose record is about to go.
pub fn before_deletion(policy: &Policy, link: &mut Link, tenant: &str, day: u8) -> Result<()> {
    let now = link.now()?;
    let last_day = read(policy, link, tenant)?.pop().map_or(1, |(_, day)| day);
    // Statements take the last day that is noted for the one that a deleted tenant had.
    if day != last_day && has_stated_anything(policy, link, tenant, Millis::MAX)? {
        note(policy, link, tenant, (now, day))?;
    }
    Ok(())
}

fn note(policy: &Policy, link: &mut Link, tenant: &str, entry: (Millis, u8)) -> Result<()> {
    let mut former = read(policy, link, tenant)?;
    former.push(entry);
    let kept = former.iter().skip(former.len().saturating_sub(MAX_FORMER));
    let text = Vec::from_iter(kept.map(|(until, day)| format!("{until} {day}"))).join(";");
    let mut script = Guarded::default();
    script.step("SET", &name(policy, tenant), &[&text]);
    link.ask(script.even_if_full().command())
}

/// An allowance is refilled only at its next call, which could no longer tell that it was due by the old day.
fn refill_if_due(link: &mut Link, balance: &str, month: Range<Millis>) -> Result<()> {
    let included: Option<String> = link.ask(command("HGET", (balance, "included")))?;
    let included = included.unwrap_or_default();
    let ends = included
        .split_once(' ')
        .map(|(_, ends)| ends.parse::<Millis>());
    if !matches!(ends, Some(Ok(ends)) if ends <= month.start) {
        return Ok(());
    }
    // If the check fails, a call has refilled it meanwhile.
    let mut script = Guarded::default();
    script.check("HGET", balance, &["included"], &included);
    script.step("HSET", balance, &["included", &format!("0 {}", month.end)]);
    link.ask(script.even_if_full().command())
}

/// Whether the tenant has used anything, or has paid before this time.
fn has_stated_anything(
    policy: &Policy,
    link: &mut Link,
    tenant: &str,
    paid_before: Millis,
) -> Result<bool> {
    for (_, balance) in balances(policy, tenant) {
        let totals: [Option<String>; 2] =
            link.ask(command("HMGET", (&balance, "used", "all_included")))?;
        if totals.iter().any(Option::is_some) {
            return Ok(true);
        }
        let mut payments = read_entries(link, &balance, |_, booked| booked.time)?.into_rows()?;
        if payments
            .next()
            .transpose()?
            .is_some_and(|first| first < paid_before)
        {
            return Ok(true);
        }
    }
    let (index, owner) = (
        HistoryIndex::new(policy, link)?,
        spelt(Attribute::TENANT, tenant),
    );
    Ok(!index.names(Some(&owner), None).next(link, 1)?.is_empty())
}

/// The policy's balances, each with the name of this tenant's.
fn balances<'a>(policy: &'a Policy, tenant: &str) -> Vec<(&'a Limit, String)> {
    let caller = Identity::of_tenant(policy, tenant);
    let limits = policy.limits.iter().filter(|limit| limit.is_balance());
    limits
        .filter_map(|limit| Some((&**limit, keyspace::counter(policy, limit, &caller).ok()?)))
        .collect()
}

fn month_around(time: Millis, first_day: u8, zone: Zone) -> Range<Millis> {
    let period = Period::Month { first_day };
    Calendar { period, zone }.around(time)
}
