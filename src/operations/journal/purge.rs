//! Removes a tenant's entries, or those of one of its keys.

use anyhow::Result;
use tollgate_core::journal::{Field, read_entry};
use tollgate_core::policy::{Attribute, Policy};

use super::lists::{for_each_part, lists_of};
use crate::counter_name::spelt;
use crate::redis_link::{Link, command};

/// Gives how many it has removed. It looks even if the policy has no journal any more.
pub fn purge(policy: &Policy, link: &mut Link, tenant: &str, key: Option<&str>) -> Result<u64> {
    let key = key.map(|id| spelt(Attribute::KEY, id));
    let is_its_own = |member: &Vec<u8>| {
        key.as_ref().is_none_or(|key| {
            read_entry(member).is_some_and(|(_, fields)| fields.contains(&Field::Key(key)))
        })
    };
    let mut removed = 0;
    for list in lists_of(policy, Some(tenant)) {
        for_each_part(link, &list, |link, mut members| {
            members.retain(is_its_own);
            if !members.is_empty() {
                removed += link.ask::<u64>(command("ZREM", (&list, members)))?;
            }
            Ok(())
        })?;
    }
    Ok(removed)
}
