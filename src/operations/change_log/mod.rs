//! The log of who changed what. It is kept in Redis, is bounded, and holds no secret.

mod entry;

use anyhow::{Context, Result};
use redis::{Cmd, ToRedisArgs};
use tollgate_core::keyspace;
use tollgate_core::policy::Policy;

pub use entry::{Deed, Entry};

use crate::guarded::nothing_beside;
use crate::page::{Page, PageRequest};
use crate::redis_link::{Link, command};
use crate::spelling::composed;

/// How many entries are kept of the operator's, and apart from those of the portal's. So no customer can push out the operator's.
const MOST_OF_A_SIDE: usize = 10_000;
/// How many of the portal's can be one tenant's.
const MOST_OF_ONE_PORTAL: usize = 500;
/// How many entries one script reads or drops.
const AT_ONCE: usize = 200;
const ALL: &str = "all";

/// One page of the log, or of one tenant's entries, newest first.
pub fn page(
    policy: &Policy,
    link: &mut Link,
    tenant: Option<&str>,
    wanted: &PageRequest,
) -> Result<Page<Entry>> {
    let (list, mut items) = (tenant.map_or(ALL.into(), list_of), Vec::<Entry>::new());
    while items.len() <= wanted.size {
        let before = items
            .last()
            .map_or(wanted.part_of_after(0), |last| last.id.clone());
        let count = (wanted.size + 1 - items.len()).min(AT_ONCE);
        let texts: Vec<String> = link.ask(script(policy, ("read", &list, before, count)))?;
        for text in &texts {
            items.push(serde_json::from_str(text).context("the log of changes is damaged")?);
        }
        if texts.len() < count {
            break;
        }
    }
    let has_more = items.len() > wanted.size;
    items.truncate(wanted.size);
    let next = items.last().filter(|_| has_more);
    Ok(Page {
        next: next.map(|last| last.id.clone().into()),
        items,
    })
}

/// Adds entries, but for those that the log has already, and drops the oldest beyond its bounds.
pub(crate) fn add(policy: &Policy, link: &mut Link, entries: &[Entry]) -> Result<()> {
    let add_one = |entry: &Entry| {
        let mut lists = vec![(ALL.to_string(), 0)];
        lists.extend(entry.tenant.as_deref().map(|tenant| (list_of(tenant), 0)));
        match entry.tenant.as_deref().filter(|_| entry.is_of_portal()) {
            Some(tenant) => lists.extend([
                (format!("portal:{tenant}"), MOST_OF_ONE_PORTAL),
                ("portal".into(), MOST_OF_A_SIDE),
            ]),
            None => lists.push(("operator".into(), MOST_OF_A_SIDE)),
        }
        let text = serde_json::to_string(entry).expect("it is all text");
        script(policy, ("add", &entry.id, text, lists))
    };
    link.run::<()>(entries.iter().map(add_one)).map(drop)
}

/// Drops all entries about a tenant.
pub(crate) fn forget(policy: &Policy, link: &mut Link, tenant: &str) -> Result<()> {
    let some = script(policy, ("forget", list_of(tenant), AT_ONCE));
    while link.ask::<usize>(some.clone())? == AT_ONCE {}
    Ok(())
}

/// The name of the hash that holds the entries.
pub(crate) fn name(policy: &str) -> String {
    keyspace::in_hash_slot(policy, "changes", 0)
}

fn list_of(tenant: &str) -> String {
    format!("tenant:{}", composed(tenant))
}

fn script(policy: &Policy, arguments: impl ToRedisArgs) -> Cmd {
    let entries = name(&policy.name);
    let names = (
        &entries,
        format!("{entries}:lists"),
        nothing_beside(&entries),
    );
    command("EVAL", (include_str!("log.lua"), 3, names, arguments))
}
