//! A tenant's histories, added up over a period.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tollgate_core::keyspace;
use tollgate_core::limit::HOUR;
use tollgate_core::policy::{Attribute, Limit, Policy, Unit};

use super::Draft;
use crate::counter_name::{CounterName, spelt};
use crate::history::{History, read_histories};
use crate::redis_link::Link;
use crate::time::utc;
use crate::{Decimal, LongNames};

/// How many values of one attribute are listed.
const MAX_SHARES: usize = 10_000;
/// A history has up to 2,160 hours, so few are read at once.
const HISTORIES_AT_ONCE: usize = 50;
/// To ask for a history at all takes about as long as to read this many hours.
const HOURS_PER_HISTORY: usize = 50;

/// What a tenant used of one limit.
#[derive(Serialize, utoipa::ToSchema)]
pub struct LimitUsage {
    pub limit: String,
    /// Absent if the limit counts no money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    pub total: Decimal,
    /// The same total by key, and by each other attribute that the limit is per.
    pub by: Vec<Breakdown>,
}

/// A total by the values of one attribute.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Breakdown {
    pub attribute: String,
    /// From the largest on.
    pub shares: Vec<Share>,
    /// What further values used, if there are over 10,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub others: Option<Decimal>,
}

/// What was used under one value.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Share {
    pub value: String,
    pub used: Decimal,
}

/// One limit's histories so far. A limit that has changed its unit has one for each.
struct Tally {
    limit: String,
    unit: Unit,
    total: u64,
    /// By the attribute's number, and then by its value.
    by: BTreeMap<usize, BTreeMap<String, u64>>,
    hours_read: usize,
}

/// Whether each of the limit's counters belongs to one tenant.
pub(super) fn is_a_tenant_s(policy: &Policy, limit: &Limit) -> bool {
    keyspace::owner(limit, policy.attributes.checks_keys()) == Some(Attribute::TENANT)
}

impl Draft<'_> {
    /// In the policy's order, and then any limits that have left it.
    pub(super) fn usage(&mut self, link: &mut Link) -> Result<Vec<LimitUsage>> {
        let mut tallies = Vec::new();
        for limit in self.limits() {
            let Some(kept) = limit.history else { continue };
            tallies.push(Tally::new(&limit.name, limit.unit));
            let oldest = limit.window.hour_start(self.now.saturating_sub(kept));
            if self.period.start < oldest {
                self.warn(format!(
                    "The history of {} is too short for this period: hours before {} may be missing.",
                    limit.name,
                    utc(oldest)
                ));
            }
        }
        let of_policy = tallies.len();
        // Whoever bounds the work cannot wait for a scan.
        if self.wanted.most_hours.is_none() {
            self.index.complete(link)?;
        } else if self.index.is_behind(link)? {
            self.warn("Some of the last minutes' use may not be here yet.".into());
        }
        let owner = spelt(Attribute::TENANT, &self.tenant.name);
        let (mut long_names, mut first) = (LongNames::new(self.policy), None);
        loop {
            let mut names = self.index.names(Some(&owner), first.as_deref());
            let names = names.next(link, HISTORIES_AT_ONCE)?;
            if names.is_empty() {
                break;
            }
            first = self.add(link, &names, &mut tallies, &mut long_names)?;
        }
        let mut others = tallies.split_off(of_policy);
        tallies.extend(others.extract_if(.., |tally| tally.total > 0));
        tallies.retain(|tally| !self.has_read_enough(tally));
        let finish = |tally: Tally| tally.finish(self.policy);
        Ok(tallies.into_iter().map(finish).collect())
    }

    /// Adds these histories to the tallies, and gives the least name that is still to be read.
    fn add(
        &mut self,
        link: &mut Link,
        names: &[String],
        tallies: &mut Vec<Tally>,
        long_names: &mut LongNames,
    ) -> Result<Option<String>> {
        let is_shown = |name: &String| {
            CounterName::parse(self.policy, name).is_some_and(|parsed| self.shows(&parsed))
        };
        let shown = Vec::from_iter(names.iter().filter(|name| is_shown(name)).cloned());
        // The rest of a limit that is not shown need not even be listed.
        let rest = names.last().map(|last| {
            let after_limit = after_limit_of(last).filter(|_| !is_shown(last));
            after_limit.unwrap_or_else(|| format!("{last}\0"))
        });
        for (name, history) in shown.iter().zip(read_histories(link, &shown)?) {
            let parsed = CounterName::parse(self.policy, name).expect("it is shown");
            self.has_ledger |= !history.is_empty();
            let (used, limit) = (self.in_period(&parsed, &history), parsed.limit_name);
            let is_its = |tally: &Tally| tally.limit == limit && tally.unit == parsed.unit;
            let place = match tallies.iter().position(is_its) {
                Some(place) => place,
                None => {
                    tallies.push(Tally::new(limit, parsed.unit));
                    tallies.len() - 1
                }
            };
            let tally = &mut tallies[place];
            tally.hours_read += history.len() + HOURS_PER_HISTORY;
            if self.has_read_enough(tally) {
                self.warn(format!(
                    "{limit} is left out, because it has too many histories to add up here."
                ));
                if let Some(after) = after_limit_of(name) {
                    return Ok(Some(after));
                }
            } else if used > 0 {
                tally.add(used, values_of(link, &parsed, long_names)?);
            }
        }
        Ok(rest)
    }

    fn has_read_enough(&self, tally: &Tally) -> bool {
        let most = self.wanted.most_hours;
        most.is_some_and(|most| tally.hours_read > most)
    }

    fn shows(&self, name: &CounterName) -> bool {
        let for_tenant = self.wanted.for_tenant;
        // A limit that is per something else now may still be one that the tenant is told of.
        let namesake = || self.policy.limit(name.limit_name).filter(|_| for_tenant);
        name.limit.or_else(namesake).map_or(!for_tenant, |limit| {
            is_a_tenant_s(self.policy, limit) && !(for_tenant && (limit.hidden || limit.shadow))
        })
    }

    /// What a history has in the period. It notes what is doubtful about that.
    fn in_period(&mut self, name: &CounterName, history: &History) -> u64 {
        let (limit, period) = (name.limit_name, self.period.clone());
        for edge in [period.start, period.end] {
            if (history.iter()).any(|(hour, _)| *hour < edge && edge - hour < HOUR) {
                self.warn(format!(
                    "{} lies within an hour of {limit}, which goes with the period that it begins in.",
                    utc(edge)
                ));
            }
        }
        let hours = history.iter().filter(|(hour, _)| period.contains(hour));
        let used = hours.fold(0_u64, |sum, (_, used)| sum.saturating_add(*used));
        if used > 0 && name.limit.is_none_or(|limit| limit.history.is_none()) {
            self.warn(format!(
                "The policy no longer keeps this history of {limit}, so it may lack later hours."
            ));
        }
        used
    }
}

/// A counter's attributes besides its tenant. Those of a limit that has left the policy are not known.
fn values_of(
    link: &mut Link,
    name: &CounterName,
    long_names: &mut LongNames,
) -> Result<Vec<(Attribute, String)>> {
    name.caller()
        .filter(|(attribute, _)| name.limit.is_some() && *attribute != Attribute::TENANT)
        .map(|(attribute, value)| {
            Ok((attribute, long_names.resolve(link, name, attribute, value)?))
        })
        .collect()
}

/// What sorts just after all of a tenant's histories of this one's limit, if those have further attributes.
fn after_limit_of(history: &str) -> Option<String> {
    let (start, rest) = history.split_once("}:")?;
    Some(format!("{start}}}:{};", rest.split_once(':')?.0))
}

impl Tally {
    fn new(limit: &str, unit: Unit) -> Self {
        Self {
            limit: limit.into(),
            unit,
            total: 0,
            by: BTreeMap::new(),
            hours_read: 0,
        }
    }

    fn add(&mut self, used: u64, values: Vec<(Attribute, String)>) {
        self.total = self.total.saturating_add(used);
        for (attribute, value) in values {
            let shares = self.by.entry(attribute.0).or_default();
            if shares.len() < MAX_SHARES || shares.contains_key(&value) {
                let share = shares.entry(value).or_default();
                *share = share.saturating_add(used);
            }
        }
    }

    fn finish(self, policy: &Policy) -> LimitUsage {
        let amount = |amount| Decimal::new(self.unit, amount);
        let breakdown = |(attribute, shares): (usize, BTreeMap<String, u64>)| {
            let others = (shares.values()).fold(self.total, |left, it| left.saturating_sub(*it));
            let mut shares = Vec::from_iter(shares);
            shares.sort_by_key(|(_, used)| Reverse(*used));
            let share = |(value, used)| Share {
                value,
                used: amount(used),
            };
            Breakdown {
                attribute: policy.attributes.name(Attribute(attribute)).into(),
                shares: shares.into_iter().map(share).collect(),
                others: (others > 0).then(|| amount(others)),
            }
        };
        let mut by = Vec::from_iter(self.by);
        by.sort_by_key(|(attribute, _)| *attribute != Attribute::KEY.0);
        LimitUsage {
            currency: self.unit.currency().map(String::from),
            total: amount(self.total),
            by: by.into_iter().map(breakdown).collect(),
            limit: self.limit,
        }
    }
}
