//! The billing days that a tenant has had, so that a new one moves no period that has begun.

use anyhow::Result;
use tollgate_core::classify::{Identity, Value};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, Policy};

use crate::counter_name::spelt;
use crate::guarded::Guarded;
use crate::history_index::HistoryIndex;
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

/// Notes that the tenant has had this day until now, unless it has used nothing yet. That is true, and so does no
/// harm, even if the change that is about to be made fails.
pub fn note(policy: &Policy, link: &mut Link, tenant: &str, day: u8) -> Result<()> {
    if !has_used_anything(policy, link, tenant)? {
        return Ok(());
    }
    let mut former = read(policy, link, tenant)?;
    former.push((link.now()?, day));
    let kept = former.iter().skip(former.len().saturating_sub(MAX_FORMER));
    let text = Vec::from_iter(kept.map(|(until, day)| format!("{until} {day}"))).join(";");
    let mut script = Guarded::default();
    script.step("SET", &name(policy, tenant), &[&text]);
    link.ask(script.even_if_full().command())
}

fn has_used_anything(policy: &Policy, link: &mut Link, tenant: &str) -> Result<bool> {
    let mut caller = Identity::new(policy);
    caller.set(Attribute::TENANT, Value::Single(tenant.as_bytes().into()));
    let balances = policy.limits.iter().filter(|limit| limit.is_balance());
    let names = balances.filter_map(|limit| keyspace::counter(policy, limit, &caller).ok());
    let totals: Vec<[Option<String>; 2]> =
        link.run(names.map(|name| command("HMGET", (name, "used", "all_included"))))?;
    let (index, owner) = (
        HistoryIndex::new(policy, link)?,
        spelt(Attribute::TENANT, tenant),
    );
    let histories = index.names(Some(&owner), None).next(link, 1)?;
    Ok(!histories.is_empty() || totals.iter().flatten().any(Option::is_some))
}
