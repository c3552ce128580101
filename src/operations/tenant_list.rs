//! The tenants whose names begin alike, from either kind of directory.

use std::collections::BTreeSet;

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::policy::{Directory, Policy, StaticDirectory, TenantRecord};

use crate::RedisDirectory;
use crate::page::{Page, PageRequest};
use crate::redis_link::{Link, command};
use crate::spelling::composed;

/// A tenant's name, and its record unless that cannot be read. One that has only keys has an empty record.
pub type Listed = (String, Option<TenantRecord>);

/// How many tenants the directory has, if there is one.
pub fn count(policy: &Policy, link: &mut Link) -> Result<Option<u64>> {
    Ok(match &policy.directory {
        None => None,
        Some(Directory::Static(directory)) => Some(names_in(directory).len() as u64),
        Some(Directory::Redis(_)) => {
            Some(link.ask(command("SCARD", keyspace::tenant_index(&policy.name)))?)
        }
    })
}

/// One page of the tenants whose names begin with `start`. If there are none, it tries `start` in other cases.
pub fn find(
    policy: &Policy,
    link: &mut Link,
    start: &str,
    wanted: &PageRequest,
) -> Result<Page<Listed>> {
    let after = wanted.part_of_after(0);
    let mut items = Vec::new();
    // A later page keeps to the spelling that found the first.
    for start in spellings(start).filter(|start| after.is_empty() || after.starts_with(start)) {
        items = beginning_with(policy, link, &start, &after, wanted.size + 1)?;
        if !items.is_empty() {
            break;
        }
    }
    let has_more = items.len() > wanted.size;
    items.truncate(wanted.size);
    let last = items.last().filter(|_| has_more);
    Ok(Page {
        next: last.map(|(name, _)| name.clone().into()),
        items,
    })
}

/// As it was typed, composed, in lower case, with a capital, and in upper case.
fn spellings(typed: &str) -> impl Iterator<Item = String> {
    let usual = composed(typed);
    let (lower, upper) = (usual.to_lowercase(), usual.to_uppercase());
    let with_capital = upper.chars().take(1).chain(lower.chars().skip(1)).collect();
    let mut tried = BTreeSet::new();
    [typed.into(), usual, lower, with_capital, upper]
        .into_iter()
        .filter(move |spelling| tried.insert(spelling.clone()))
}

fn beginning_with(
    policy: &Policy,
    link: &mut Link,
    start: &str,
    after: &str,
    most: usize,
) -> Result<Vec<Listed>> {
    match &policy.directory {
        None => Ok(Vec::new()),
        Some(Directory::Static(directory)) => {
            let names = names_in(directory).into_iter();
            let names = names.filter(|name| name.starts_with(start) && *name > after);
            let with_record = |name: &str| {
                let record = directory
                    .tenants
                    .get(name)
                    .map(|record| TenantRecord::clone(record));
                (name.into(), Some(record.unwrap_or_default()))
            };
            Ok(names.take(most).map(with_record).collect())
        }
        Some(Directory::Redis(_)) => {
            let mut directory = RedisDirectory::new(policy, link)?;
            let is_whole_name =
                after.is_empty() && !start.is_empty() && directory.has_tenant(start)?;
            let mut names = Vec::from_iter(is_whole_name.then(|| start.to_string()));
            names.extend(directory.tenants_after(after.max(start), most - names.len())?);
            names.retain(|name| name.starts_with(start));
            let records = directory.tenants(&names)?.into_iter();
            let records = records.map(|record| Some(record.ok()?.0.unwrap_or_default()));
            Ok(names.into_iter().zip(records).collect())
        }
    }
}

fn names_in(directory: &StaticDirectory) -> BTreeSet<&str> {
    let with_keys = directory.keys.values().map(|key| &key.tenant);
    with_keys
        .chain(directory.tenants.keys())
        .map(String::as_str)
        .collect()
}
