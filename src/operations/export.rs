//! Everyone's hourly totals, for billing.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tollgate_core::keyspace;
use tollgate_core::limit::{HOUR, Millis};
use tollgate_core::policy::{Attribute, Limit, Policy};

use crate::counter_name::{CounterName, spelt};
use crate::fault::{conflict, invalid};
use crate::history::read_histories;
use crate::history_index::HistoryIndex;
use crate::input::unknown_limit;
use crate::long_names::Caller;
use crate::page::{Page, PageRequest};
use crate::redis_link::Link;
use crate::sorter::Sorter;
use crate::time::utc;
use crate::{Decimal, LongNames, spelling};

/// A history has up to 2,160 hours, so few are read at once.
const HISTORIES_AT_ONCE: usize = 100;

/// Which hours to export, and whose.
pub struct Export<'a> {
    pub from: Option<Millis>,
    /// The first hour not to export.
    pub to: Option<Millis>,
    pub tenant: Option<&'a str>,
    pub limit: Option<&'a str>,
}

/// What one caller used of one limit in one hour. `tenant` and `key` are empty for a limit that is not per them.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct ExportRow {
    pub tenant: String,
    pub key: String,
    pub limit: String,
    pub hour: String,
    pub used: Decimal,
    /// The counter's other attributes, as in `model=large`.
    pub per: String,
}

/// The rows, and what whoever bills from them should know.
pub struct Exported<Rows> {
    pub rows: Rows,
    pub warnings: BTreeSet<String>,
}

/// Turns histories into rows.
struct Reader<'a> {
    export: &'a Export<'a>,
    policy: &'a Policy,
    /// The selected tenant, as counters' names spell it.
    owner: Option<String>,
    long_names: LongNames<'a>,
    warnings: BTreeSet<String>,
    has_history: bool,
}

/// A row, with its history's name and its hour.
type Found = (String, Millis, ExportRow);

impl ExportRow {
    /// The headings of [`ExportRow::cells`].
    pub const COLUMNS: [&str; 6] = ["tenant", "key", "limit", "hour", "used", "per"];

    /// As a row of a table. `text` is applied to what users have named.
    pub fn cells(&self, text: fn(&str) -> String) -> [String; 6] {
        [
            text(&self.tenant),
            text(&self.key),
            text(&self.limit),
            self.hour.clone(),
            self.used.to_string(),
            text(&self.per),
        ]
    }
}

/// Adds the histories of release 0.3 to the index, so that readers who must not scan find them.
/// Without `is_first` it scans only if one of its proxies has been running.
pub fn index_old_histories(policy: &Policy, link: &mut Link, is_first: bool) -> Result<()> {
    let index = HistoryIndex::new(policy, link)?;
    match policy.keeps_history() {
        true if index.is_behind(link)? => index.complete(link),
        true if is_first => index.add_unless_completed(link),
        _ => Ok(()),
    }
}

impl Export<'_> {
    /// All rows, by tenant, key, limit and hour. They come from a scan, and rely on no index.
    pub fn read(&self, policy: &Policy, link: &mut Link) -> Result<Exported<Sorter<ExportRow>>> {
        let (mut reader, mut rows) = (Reader::new(self, policy, link)?, Sorter::default());
        let owner = reader.owner.as_deref().unwrap_or("*");
        let pattern = format!("{}{}:{{{owner}}}:*/h", keyspace::PREFIX, policy.name);
        link.scan(&pattern, |link, names| {
            for names in names.chunks(HISTORIES_AT_ONCE) {
                for (name, hour, row) in reader.rows_of(link, names)?.0 {
                    // With the name in its key, a history that the scan finds twice counts once.
                    let (tenant, key, limit) = (
                        row.tenant.as_bytes(),
                        row.key.as_bytes(),
                        row.limit.as_bytes(),
                    );
                    rows.insert(
                        &[tenant, key, limit, &hour.to_be_bytes(), name.as_bytes()],
                        &row,
                    )?;
                }
            }
            Ok(())
        })?;
        reader.conclude(rows)
    }

    /// One page of the rows, in the order of the histories' index and then by the hour.
    pub fn page(
        &self,
        policy: &Policy,
        link: &mut Link,
        wanted: &PageRequest,
    ) -> Result<Exported<Page<ExportRow>>> {
        let (mut reader, index) = (
            Reader::new(self, policy, link)?,
            HistoryIndex::new(policy, link)?,
        );
        let after = match wanted.after {
            Some(_) => Some(place_after(policy, wanted)?),
            None => index.complete(link).map(|()| None)?,
        };
        reader.has_history = after.is_some();
        let mut names = index.names(
            reader.owner.as_deref(),
            after.as_ref().map(|(name, _)| &**name),
        );
        let is_new = |(name, hour, _): &Found| {
            after
                .as_ref()
                .is_none_or(|last| *name != last.0 || *hour > last.1)
        };
        // One history can fill many pages, so only a few are read at first.
        let (mut rows, mut at_once) = (Vec::new(), 2);
        while rows.len() <= wanted.size {
            let names = names.next(link, at_once)?;
            if names.is_empty() {
                break;
            }
            let (found, empty) = reader.rows_of(link, &names)?;
            rows.extend(found.into_iter().filter(is_new));
            index.forget(link, empty.iter())?;
            at_once = (2 * at_once).min(HISTORIES_AT_ONCE);
        }
        let last = rows
            .get(wanted.size - 1)
            .filter(|_| rows.len() > wanted.size);
        reader.conclude(Page {
            next: last.map(|(name, hour, _)| format!("{name}\0{hour}").into()),
            items: rows
                .into_iter()
                .take(wanted.size)
                .map(|(.., row)| row)
                .collect(),
        })
    }

    /// An export that silently lacks some hours would be billed as it stands.
    fn check_period(&self, policy: &Policy, now: Millis) -> Result<BTreeSet<String>> {
        ensure!(
            self.from.zip(self.to).is_none_or(|(from, to)| from < to),
            invalid("from", "`from` must come before `to`")
        );
        for (field, time) in [("from", self.from), ("to", self.to)] {
            let Some(time) = time else { continue };
            let mut limits = keeping(policy, self.limit).peekable();
            let begins_an_hour = limits.peek().is_none()
                || limits.any(|(limit, _)| limit.window.hour_start(time) == time);
            let cause = || {
                format!(
                    "history is kept by the hour of a limit's time_zone, or of UTC, and {} is not the start of one",
                    utc(time)
                )
            };
            ensure!(
                time % (HOUR / 4) == 0 && begins_an_hour,
                invalid(field, cause())
            );
        }
        let warning = |(limit, kept): (&Limit, Millis)| {
            let oldest = limit.window.hour_start(now.saturating_sub(kept));
            self.from.filter(|from| *from < oldest)?;
            Some(format!(
                "{} keeps its history only since {}, so earlier hours may be missing",
                limit.name,
                utc(oldest)
            ))
        };
        Ok(keeping(policy, self.limit).filter_map(warning).collect())
    }
}

impl<'a> Reader<'a> {
    fn new(export: &'a Export, policy: &'a Policy, link: &mut Link) -> Result<Self> {
        let warnings = export.check_period(policy, link.now()?)?;
        let tenant = export
            .tenant
            .map(|tenant| spelling::of_tenant(policy, link, tenant));
        Ok(Self {
            export,
            policy,
            owner: tenant
                .transpose()?
                .map(|tenant| spelt(Attribute::TENANT, &tenant)),
            long_names: LongNames::new(policy),
            warnings,
            has_history: false,
        })
    }

    /// The selected rows of these histories, and the names of those that turned out to be empty.
    fn rows_of(&mut self, link: &mut Link, names: &[String]) -> Result<(Vec<Found>, Vec<String>)> {
        let selected = names.iter().filter_map(|name| {
            let parsed = CounterName::parse(self.policy, name)?;
            self.selects(&parsed).then(|| (name.clone(), parsed))
        });
        let (names, parsed): (Vec<_>, Vec<_>) = selected.unzip();
        let histories = read_histories(link, &names)?;
        let (mut rows, mut empty) = (Vec::new(), Vec::new());
        for ((name, parsed), mut history) in names.into_iter().zip(parsed).zip(histories) {
            if history.is_empty() {
                empty.push(name);
                continue;
            }
            self.has_history = true;
            history.retain(|(hour, _)| self.takes_hour(&parsed, *hour));
            let Caller { tenant, key, per } = self.long_names.caller_of(link, &parsed)?;
            for (hour, used) in history {
                let row = ExportRow {
                    tenant: tenant.clone(),
                    key: key.clone(),
                    limit: parsed.limit_name.into(),
                    hour: utc(hour),
                    used: Decimal::new(parsed.unit, used),
                    per: per.clone(),
                };
                rows.push((name.clone(), hour, row));
            }
        }
        Ok((rows, empty))
    }

    fn selects(&self, name: &CounterName) -> bool {
        let may_be_the_tenant_s = name.limit.is_none() || name.value(Attribute::TENANT).is_some();
        self.export
            .limit
            .is_none_or(|limit| limit == name.limit_name)
            && (self.owner.is_none() || may_be_the_tenant_s)
    }

    /// Whether this hour of a history is in the period. It notes what is doubtful about it.
    fn takes_hour(&mut self, name: &CounterName, hour: Millis) -> bool {
        let period = self.export.from.unwrap_or(0)..self.export.to.unwrap_or(Millis::MAX);
        let (limit, is_cut) = (name.limit_name, |edge: &Millis| {
            hour < *edge && *edge - hour < HOUR
        });
        if let Some(edge) = [period.start, period.end].into_iter().find(is_cut).map(utc) {
            let warning = format!(
                "{edge} lies within an hour of {limit}, which goes with the period that it begins in"
            );
            self.warnings.insert(warning);
        }
        if period.contains(&hour) && name.limit.is_none() {
            let warning = format!(
                "the policy no longer says what {limit} was per, so check its tenant and key columns"
            );
            self.warnings.insert(warning);
        }
        period.contains(&hour)
    }

    fn conclude<Rows>(mut self, rows: Rows) -> Result<Exported<Rows>> {
        let (policy, limit) = (self.policy, self.export.limit);
        if self.long_names.has_unknown_tenant {
            let warning = "a tenant whose name is over 64 bytes stands as a digest; add the tenant to the directory, and its name is shown";
            self.warnings.insert(warning.into());
        }
        if let Some(name) = limit.filter(|_| !self.has_history) {
            ensure!(
                policy.limit(name).is_some(),
                invalid("limit", unknown_limit(policy, name))
            );
        }
        ensure!(
            self.has_history || keeping(policy, limit).next().is_some(),
            conflict(
                "there is no history to export; give a limit `history: 62d`, and it begins to keep one"
            )
        );
        Ok(Exported {
            rows,
            warnings: self.warnings,
        })
    }
}

/// The history and the hour with which the page before ended.
fn place_after(policy: &Policy, wanted: &PageRequest) -> Result<(String, Millis)> {
    let name = wanted.part_of_after(0);
    match wanted.part_of_after(1).parse() {
        Ok(hour) if CounterName::parse(policy, &name).is_some() => Ok((name, hour)),
        _ => Err(invalid("after", "expected the `next` of an earlier page")),
    }
}

/// The selected limits that keep a history, each with how long.
fn keeping<'a>(
    policy: &'a Policy,
    only: Option<&'a str>,
) -> impl Iterator<Item = (&'a Limit, Millis)> {
    let selected = policy
        .limits
        .iter()
        .filter(move |limit| only.is_none_or(|name| name == limit.name));
    selected.filter_map(|limit| Some((&**limit, limit.history?)))
}
