//! Who has used most of each limit now. It scans Redis in small steps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;
use tollgate_core::keyspace;
use tollgate_core::policy::{Limit, Policy};

use crate::Decimal;
use crate::counter_name::CounterName;
use crate::fault::{Remedy, invalid};
use crate::input::unknown_limit;
use crate::redis_link::{Link, PIPELINE};
use crate::shares::Capacities;
use crate::sorter::{Sorter, in_chunks};
use crate::used::read_used;

const DEFAULT_COUNT: u16 = 20;

/// Which callers to show.
#[derive(Clone, Copy)]
pub struct Top<'a> {
    /// Only this limit's.
    pub limit: Option<&'a str>,
    /// How many for each limit. By default it is 20, or with `over` all.
    pub count: Option<u16>,
    /// Only those who have used at least this percentage of their limit, the nearest to it first.
    pub over: Option<f64>,
}

/// What one caller has used of one limit.
#[derive(Serialize)]
pub struct Row<'a> {
    pub limit: &'a str,
    /// By the attributes that the limit is per.
    pub caller: BTreeMap<&'a str, String>,
    pub used: Decimal,
    /// The caller's limit. Null if it is unlimited, or depends on what only requests carry.
    pub of: Option<Decimal>,
    /// In percent.
    pub share: Option<f64>,
}

/// A counter's name, and what it has used.
type Reading = (String, u64);

impl Top<'_> {
    /// The callers, limit by limit, the loudest first.
    pub fn read<'p>(
        self,
        policy: &'p Policy,
        link: &mut Link,
    ) -> Result<impl Iterator<Item = Result<Row<'p>>>> {
        if let Some(name) = self.limit {
            let limit = policy
                .limit(name)
                .ok_or_else(|| invalid("limit", unknown_limit(policy, name)))?;
            ensure!(
                !limit.is_balance(),
                Remedy::ShowBalance.of(invalid("limit", "that is a balance"))
            );
        }
        let readings = match self.over {
            Some(_) => self.read_all(policy, link)?,
            None => self.read_leaders(policy, link)?,
        };
        let mut capacities = Capacities::new(policy);
        let ranked = self.rank(policy, link, readings, &mut capacities)?;
        let mut shown = vec![0; policy.limits.len()];
        let mut row = move |(name, used, capacity): (String, u64, Option<u64>)| {
            let name = CounterName::parse(policy, &name).expect("it has been parsed before");
            let limit = name.limit.expect("only known limits were read");
            let limit = &policy.limits[limit.position];
            shown[limit.position] += 1;
            if self
                .count
                .is_some_and(|count| shown[limit.position] > u64::from(count))
            {
                return Ok(None);
            }
            let mut caller = BTreeMap::new();
            for (attribute, value) in name.caller() {
                caller.insert(
                    policy.attributes.name(attribute),
                    capacities
                        .long_names
                        .resolve(link, &name, attribute, value)?,
                );
            }
            Ok(Some(Row {
                limit: &limit.name,
                caller,
                used: Decimal::new(limit.unit, used),
                of: capacity.map(|capacity| Decimal::new(limit.unit, capacity)),
                // Rounded down, so that only a limit that is spent shows 100.
                share: share(used, capacity).map(|share| (10.0 * share).floor() / 10.0),
            }))
        };
        Ok(ranked
            .into_rows()?
            .filter_map(move |ranked| ranked.and_then(&mut row).transpose()))
    }

    /// For each limit, the counters that have used most, in the order of their names.
    fn read_leaders(&self, policy: &Policy, link: &mut Link) -> Result<Sorter<Reading>> {
        let count = self.count.unwrap_or(DEFAULT_COUNT).into();
        let mut leaders = vec![BTreeSet::<(Reverse<u64>, String)>::new(); policy.limits.len()];
        self.scan(policy, link, |name, limit, used| {
            let leaders = &mut leaders[limit.position];
            if leaders.len() < count
                || leaders
                    .last()
                    .is_some_and(|(Reverse(least), _)| used >= *least)
            {
                leaders.insert((Reverse(used), name.into()));
            }
            if leaders.len() > count {
                leaders.pop_last();
            }
            Ok(())
        })?;
        let mut readings = Sorter::default();
        for (Reverse(used), name) in leaders.into_iter().flatten() {
            readings.insert(&[name.as_bytes()], &(name.clone(), used))?;
        }
        Ok(readings)
    }

    /// A small use can be a large share, so `--over` must look at them all.
    fn read_all(&self, policy: &Policy, link: &mut Link) -> Result<Sorter<Reading>> {
        let (mut readings, mut unknown) = (Sorter::default(), BTreeSet::new());
        self.scan(policy, link, |name, limit, used| {
            if !Capacities::are_known(policy, limit) && unknown.insert(limit.position) {
                log::warn!(
                    "{} is left out, since only requests say what each caller's limit is",
                    limit.name
                );
            }
            readings.insert(&[name.as_bytes()], &(name.to_string(), used))
        })?;
        Ok(readings)
    }

    fn scan(
        &self,
        policy: &Policy,
        link: &mut Link,
        mut visit: impl FnMut(&str, &Limit, u64) -> Result<()>,
    ) -> Result<()> {
        let only = self.limit.and_then(|name| policy.limit(name));
        let pattern = format!(
            "{}{}:{{*}}:{}*",
            keyspace::PREFIX,
            policy.name,
            only.map_or("", |limit| &limit.stored_name)
        );
        link.scan(&pattern, |link, names| {
            let counters: Vec<_> = names
                .iter()
                .filter_map(|name| Some((name.as_str(), self.limit_of(policy, name)?)))
                .collect();
            let mut in_use = counters
                .iter()
                .zip(read_used(link, &counters)?)
                .filter(|(_, used)| *used > 0);
            in_use.try_for_each(|((name, limit), used)| visit(name, limit, used))
        })
    }

    /// Adds each caller's limit, and orders the counters as they are shown.
    fn rank(
        &self,
        policy: &Policy,
        link: &mut Link,
        readings: Sorter<Reading>,
        capacities: &mut Capacities,
    ) -> Result<Sorter<(String, u64, Option<u64>)>> {
        let mut ranked = Sorter::default();
        for readings in in_chunks(readings.into_rows()?, PIPELINE) {
            let readings = readings?;
            let names: Vec<_> = readings
                .iter()
                .filter_map(|(name, _)| CounterName::parse(policy, name))
                .collect();
            for (((name, used), parsed), capacity) in readings
                .iter()
                .zip(&names)
                .zip(capacities.of(link, &names)?)
            {
                let rank = match (self.over, share(*used, capacity)) {
                    (None, _) => *used,
                    (Some(least), Some(share)) if share >= least => share.to_bits(),
                    _ => continue,
                };
                let position = parsed.limit.map_or(0, |limit| limit.position);
                ranked.insert(
                    &[
                        &position.to_be_bytes(),
                        &(!rank).to_be_bytes(),
                        name.as_bytes(),
                    ],
                    &(name.clone(), *used, capacity),
                )?;
            }
        }
        Ok(ranked)
    }

    /// The limit whose counter has this name, if that is one to show.
    fn limit_of<'a>(&self, policy: &'a Policy, name: &'a str) -> Option<&'a Limit> {
        let limit = CounterName::parse(policy, name)?.counted_limit()?;
        let is_wanted = self.limit.is_none_or(|wanted| wanted == limit.name);
        (is_wanted && !limit.is_balance()).then_some(limit)
    }
}

/// In percent. A limit that was lowered to 0 is spent.
fn share(used: u64, capacity: Option<u64>) -> Option<f64> {
    capacity.map(|capacity| {
        if capacity == 0 {
            100.0
        } else {
            (100 * used) as f64 / capacity as f64
        }
    })
}
