//! Sums up the journal's latest refusals.

use std::collections::BTreeMap;

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::Policy;

use crate::journal::{Entry, latest_refusals};
use crate::redis_link::Link;

/// How far back refusals count.
pub const LATELY: Millis = 15 * 60 * SECOND;
/// How many of one tenant's entries are read.
const MOST_ENTRIES: usize = 200;

/// The refusals of one key for one reason.
pub struct Refusals {
    /// Empty for callers who have none.
    pub tenant: String,
    pub latest: Entry,
    pub count: u64,
    /// The tenant has more entries of late than were read, so `count` may be too low.
    pub may_be_more: bool,
}

/// Those of these names that hold a tenant's refusals, with one of late.
pub fn with_news(
    policy: &Policy,
    link: &mut Link,
    names: &[String],
    now: Millis,
) -> Result<Vec<String>> {
    let any = keyspace::refusals(&policy.name, "");
    let is_of_refusals =
        |name: &&String| name.starts_with(any.trim_end_matches('}')) && name.ends_with('}');
    let names: Vec<_> = names.iter().filter(is_of_refusals).cloned().collect();
    if names.is_empty() || policy.journal.is_none() {
        return Ok(Vec::new());
    }
    let latest = latest_refusals(policy, link, &names, 1)?;
    let has_news = |entries: &[Entry]| entries.iter().any(|entry| is_of_late(entry, now));
    let with_news = names
        .into_iter()
        .zip(latest)
        .filter(|(_, (_, entries))| has_news(entries));
    Ok(with_news.map(|(name, _)| name).collect())
}

/// The refusals of late under these names.
pub fn read(
    policy: &Policy,
    link: &mut Link,
    names: &[String],
    now: Millis,
) -> Result<Vec<Refusals>> {
    let mut all = Vec::new();
    for (tenant, mut entries) in latest_refusals(policy, link, names, MOST_ENTRIES)? {
        entries.retain(|entry| is_of_late(entry, now));
        let (may_be_more, mut alike) = (entries.len() >= MOST_ENTRIES, BTreeMap::new());
        for entry in entries {
            let kind = [&entry.key, &entry.refused, &entry.limit, &entry.reason].map(Clone::clone);
            let count = entry.count.unwrap_or(1);
            let refusals = alike.entry(kind).or_insert_with(|| Refusals {
                tenant: tenant.clone(),
                latest: entry,
                count: 0,
                may_be_more,
            });
            refusals.count += count;
        }
        all.extend(alike.into_values());
    }
    Ok(all)
}

fn is_of_late(entry: &Entry, now: Millis) -> bool {
    entry.millis + LATELY > now
}
