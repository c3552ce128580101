//! What a tenant has used of one limit in each hour, in all or by key, model or another attribute.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::iter;
use std::rc::Rc;

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::limit::{HOUR, Millis};
use tollgate_core::policy::{Attribute, Limit};

use super::TenantView;
use crate::counter_name::{CounterName, spelt};
use crate::export::ExportRow;
use crate::history::{History, read_histories, read_hours};
use crate::history_index::HistoryIndex;
use crate::redis_link::command;
use crate::time::utc;
use crate::{Decimal, LongNames};

/// Which use to read.
pub struct Wanted<'a> {
    /// It must keep a history.
    pub limit: &'a Rc<Limit>,
    /// Only this key's, on a limit per key.
    pub key: Option<&'a str>,
    /// The start of the first hour. The last is the one that is running.
    pub from: Millis,
    pub bound: Bound,
}

/// The most that one reading takes from Redis.
#[derive(Clone, Copy)]
pub struct Bound {
    pub histories: usize,
    /// Over all of them.
    pub hours: usize,
}

/// The wanted hours of some counters.
pub struct Histories {
    /// Each with its name, in the order of those.
    read: Vec<(String, History)>,
    /// The bound left some out.
    pub is_partial: bool,
    /// A proxy of 0.3 may have begun one that the index does not have yet.
    pub is_behind: bool,
}

/// The use of those who share a value of an attribute.
pub struct Group {
    /// `None` for all that have no group of their own.
    pub value: Option<String>,
    pub total: u64,
    /// The starts of hours with what was used in them. They are in no order, and can repeat.
    pub hours: Vec<(Millis, u64)>,
}

impl TenantView<'_> {
    /// Reads histories in the order of their names, up to the bound.
    pub fn histories(&mut self, wanted: &Wanted) -> Result<Histories> {
        let (mut names, mut is_partial) = self.names_of_histories(wanted)?;
        let next_hour = |hour: &Millis| {
            Some(
                wanted
                    .limit
                    .window
                    .hour_start(hour + HOUR)
                    .max(hour + HOUR / 4),
            )
        };
        let hours =
            iter::successors(Some(wanted.from), next_hour).take_while(|hour| *hour <= self.now);
        let hours = Vec::from_iter(hours);

        let lengths: Vec<usize> = self
            .link
            .run(names.iter().map(|name| command("HLEN", name)))?;
        let mut cost = 0;
        let affordable = lengths.iter().take_while(|length| {
            cost += hours.len().min(**length);
            cost <= wanted.bound.hours
        });
        let affordable = affordable.count();
        is_partial |= affordable < names.len();
        names.truncate(affordable);

        // Of a long history only the wanted hours are asked for.
        let (mut short, mut long) = (Vec::new(), Vec::new());
        for (name, length) in names.into_iter().zip(lengths) {
            if length <= hours.len() {
                &mut short
            } else {
                &mut long
            }
            .push(name);
        }
        let mut histories = read_histories(self.link, &short)?;
        histories.extend(read_hours(self.link, &long, &hours)?);
        for history in &mut histories {
            history.retain(|(hour, _)| (wanted.from..=self.now).contains(hour));
        }
        let mut read = Vec::from_iter(short.into_iter().chain(long).zip(histories));
        read.retain(|(_, history)| !history.is_empty());
        read.sort_unstable();
        let is_behind = HistoryIndex::new(self.policy, self.link)?.is_behind(self.link)?;
        Ok(Histories {
            read,
            is_partial,
            is_behind,
        })
    }

    /// The `most` values of the attribute that used most, from the largest on, and then one group for any others.
    /// With no attribute, that group has everything.
    pub fn groups(
        &mut self,
        histories: &Histories,
        by: Option<Attribute>,
        most: usize,
    ) -> Result<Vec<Group>> {
        let mut by_value = HashMap::new();
        let mut others = Group::new();
        for (name, history) in &histories.read {
            let counter = CounterName::parse(self.policy, name);
            let spelling = counter
                .as_ref()
                .zip(by)
                .and_then(|(counter, by)| counter.value(by));
            match spelling.zip(counter) {
                // Callers who lack the attribute have a stand-in, which is no value of it.
                Some((spelling, counter)) if !spelling.starts_with(keyspace::STAND_IN) => {
                    by_value
                        .entry(spelling)
                        .or_insert((counter, Group::new()))
                        .1
                        .add(history);
                }
                _ => others.add(history),
            }
        }
        let mut ranked = Vec::from_iter(by_value);
        ranked.sort_by_key(|(spelling, (_, group))| (Reverse(group.total), *spelling));
        let (mut groups, mut long_names) = (Vec::new(), LongNames::new(self.policy));
        for (spelling, (counter, mut group)) in ranked {
            match by.filter(|_| groups.len() < most) {
                Some(by) => {
                    group.value = Some(long_names.resolve(self.link, &counter, by, spelling)?);
                    groups.push(group);
                }
                None => others.add(&group.hours),
            }
        }
        groups.extend(Some(others).filter(|others| others.total > 0));
        Ok(groups)
    }

    /// The same hours as the export has them.
    pub fn export_rows(&mut self, histories: &Histories) -> Result<Vec<ExportRow>> {
        let (mut rows, mut long_names) = (Vec::new(), LongNames::new(self.policy));
        for (name, history) in &histories.read {
            let Some(counter) = CounterName::parse(self.policy, name) else {
                continue;
            };
            let caller = long_names.caller_of(self.link, &counter)?;
            rows.extend(history.iter().map(|(hour, used)| ExportRow {
                tenant: caller.tenant.clone(),
                key: caller.key.clone(),
                limit: counter.limit_name.into(),
                hour: utc(*hour),
                used: Decimal::new(counter.unit, *used),
                per: caller.per.clone(),
            }));
        }
        Ok(rows)
    }

    /// Gives the names, and whether there may be more.
    fn names_of_histories(&mut self, wanted: &Wanted) -> Result<(Vec<String>, bool)> {
        let (mut name, limit) = (self.counters_prefix(), wanted.limit);
        keyspace::push_limit(&mut name, limit);
        let key = wanted.key.map(|id| spelt(Attribute::KEY, id));
        // A name has its attributes in order, so it is known up to the first that is not given.
        for attribute in limit.per.iter().filter(|it| **it != Attribute::TENANT) {
            name.push(':');
            if let (Attribute::KEY, Some(key)) = (*attribute, &key) {
                name.push_str(key);
                continue;
            }
            let (index, most) = (
                HistoryIndex::new(self.policy, self.link)?,
                wanted.bound.histories,
            );
            let mut names = index.starting_with(self.link, &name, most + 1)?;
            let has_more = names.len() > most;
            names.truncate(most);
            names.retain(|name| {
                let of_key =
                    CounterName::parse(self.policy, name).and_then(|it| it.value(Attribute::KEY));
                key.is_none() || of_key == key.as_deref()
            });
            return Ok((names, has_more));
        }
        name.push_str(keyspace::ending(limit));
        Ok((vec![keyspace::history(&name)], false))
    }
}

impl Group {
    fn new() -> Self {
        Self {
            value: None,
            total: 0,
            hours: Vec::new(),
        }
    }

    fn add(&mut self, hours: &[(Millis, u64)]) {
        self.total =
            (hours.iter()).fold(self.total, |total, (_, used)| total.saturating_add(*used));
        self.hours.extend(hours);
    }
}
