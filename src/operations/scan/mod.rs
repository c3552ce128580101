//! One slow pass over Redis, which finds who is near a limit, short of credit, or being refused.

mod credit;
mod leaders;
mod pace;
mod refusals;

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Limit, Policy, Unit};

use crate::Caller;
use crate::counter_name::CounterName;
use crate::known_tenant::which_exist;
use crate::redis_link::Link;
use crate::shares::Capacities;
use crate::sorter::{Sorter, in_chunks};
use crate::used::read_used;
use credit::{Funds, read_funds};
pub use leaders::Leaders;
use pace::Pace;
pub use refusals::{LATELY, Refusals};

/// From this share on, a caller is near a limit.
pub const NEAR: f64 = 0.8;
/// How many callers' records are read in one step.
const CALLERS_AT_ONCE: usize = 500;
/// The same for tenants' refusals.
const JOURNALS_AT_ONCE: usize = 10;

/// What a scan has found. Its size does not depend on the number of callers.
#[derive(Default)]
pub struct Findings {
    /// When it began, on Redis's clock.
    pub time: Millis,
    /// Those who have nothing left of a limit that refuses.
    pub spent: Leaders<Standing>,
    /// The others who are near a limit or over it, the nearest first.
    pub near: Leaders<Standing>,
    /// The balances of which little or nothing is left, the emptiest first.
    pub short_of_credit: Leaders<Standing>,
    /// What the journal has of late, the most frequent first.
    pub refusals: Leaders<Refusals>,
    /// The limits that are left out, since only requests say what each caller's limit is.
    pub left_out: BTreeSet<String>,
}

/// Where one caller stands on one limit.
pub struct Standing {
    pub caller: Caller,
    pub limit: String,
    pub unit: Unit,
    /// The limit only counts, and refuses no one.
    pub is_shadow: bool,
    /// The caller's limit. For a balance, its allowance and its last payment.
    pub whole: u64,
    /// What is left of that. Below zero it is a debt.
    pub left: i64,
}

/// What a name in Redis holds.
#[derive(Serialize, Deserialize)]
enum Reading {
    Used(u64),
    Funds(Funds),
}

impl Standing {
    /// How much is used, where 1 is all.
    pub fn share(&self) -> f64 {
        match self.whole {
            0 => 1.0,
            whole => (whole as f64 - self.left as f64) / whole as f64,
        }
    }
}

/// Scans all of the policy's counters. It rests between its steps, so it takes several times as long as `top`.
pub fn scan(policy: &Policy, link: &mut Link) -> Result<Findings> {
    let mut findings = Findings {
        time: link.now()?,
        ..Findings::default()
    };
    // Sorted, a name that comes twice counts once, and each tenant's records are read once.
    let (mut readings, mut pace) = (Sorter::default(), Pace::new());
    let mut refused_lately = Sorter::default();
    // Counters go on with a brace, and the journal's refusals with an r.
    let pattern = format!("{}{}:[{{r]*", keyspace::PREFIX, policy.name);
    link.scan(&pattern, |link, names| {
        for (name, reading) in read(policy, link, &names, findings.time)? {
            readings.insert(&[name.as_bytes()], &(name.to_string(), reading))?;
        }
        for name in refusals::with_news(policy, link, &names, findings.time)? {
            refused_lately.insert(&[name.as_bytes()], &name)?;
        }
        pace.rest();
        Ok(())
    })?;

    for names in in_chunks(refused_lately.into_rows()?, JOURNALS_AT_ONCE) {
        for refusals in refusals::read(policy, link, &names?, findings.time)? {
            findings.refusals.offer(refusals.count as f64, refusals);
        }
        pace.rest();
    }

    let mut capacities = Capacities::new(policy);
    for readings in in_chunks(readings.into_rows()?, CALLERS_AT_ONCE) {
        findings.judge(policy, link, &mut capacities, &readings?)?;
        pace.rest();
    }
    Ok(findings)
}

/// What those of these names hold that are counters in use, or balances.
fn read<'n>(
    policy: &'n Policy,
    link: &mut Link,
    names: &'n [String],
    now: Millis,
) -> Result<Vec<(&'n str, Reading)>> {
    let with_limit = |name: &'n String| -> Option<(&str, &Limit)> {
        Some((name, CounterName::parse(policy, name)?.counted_limit()?))
    };
    let (balances, counters): (Vec<_>, Vec<_>) =
        (names.iter().filter_map(with_limit)).partition(|(_, limit)| limit.is_balance());
    let balances: Vec<_> = balances.into_iter().map(|(name, _)| name).collect();
    let funds = read_funds(link, &balances, now)?;
    let in_use = (counters.iter().zip(read_used(link, &counters)?))
        .filter(|(_, used)| *used > 0)
        .map(|((name, _), used)| (*name, Reading::Used(used)));
    let funds = funds.into_iter().map(Reading::Funds);
    Ok(in_use.chain(balances.into_iter().zip(funds)).collect())
}

impl Findings {
    /// Compares readings with their callers' limits.
    fn judge(
        &mut self,
        policy: &Policy,
        link: &mut Link,
        capacities: &mut Capacities,
        readings: &[(String, Reading)],
    ) -> Result<()> {
        let parse =
            |(name, _)| CounterName::parse(policy, name).expect("it has been parsed before");
        let names = readings
            .iter()
            .map(|(name, reading)| (name.as_str(), reading));
        let names: Vec<_> = names.map(parse).collect();
        let rates = capacities.rates_of(link, &names)?;
        let mut short = Vec::new();
        for ((name, (_, reading)), (caller, rate)) in names.iter().zip(readings).zip(rates) {
            let limit = name.limit.expect("only known limits were read");
            if !Capacities::are_known(policy, limit) {
                self.left_out.insert(limit.name.clone());
            }
            let Some(rate) = rate else { continue };
            let (whole, left) = match reading {
                Reading::Used(used) => (rate.capacity, rate.capacity as i64 - *used as i64),
                Reading::Funds(funds) => funds.whole_and_left(rate.limit),
            };
            let standing = Standing {
                caller,
                limit: limit.name.clone(),
                unit: limit.unit,
                is_shadow: limit.shadow,
                whole,
                left,
            };
            match standing.share() {
                ..NEAR => {}
                _ if limit.is_balance() => {
                    let needs_credit = capacities.may_apply(limit, &standing.caller.tenant);
                    short.extend(needs_credit.then_some(standing));
                }
                share if left <= 0 && !limit.shadow => self.spent.offer(share, standing),
                share => self.near.offer(share, standing),
            }
        }
        // A balance outlives its tenant.
        let tenants = Vec::from_iter(short.iter().map(|it| it.caller.tenant.as_str()));
        let exist = which_exist(policy, link, &tenants)?;
        for (standing, _) in short.into_iter().zip(exist).filter(|(_, exists)| *exists) {
            self.short_of_credit.offer(standing.share(), standing);
        }
        Ok(())
    }
}
