//! What is stored for limits that the policy no longer has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::policy::{KeyRecord, Policy, TenantRecord, limit_and_value};

use crate::changes::as_shown;
use crate::counter_name::CounterName;
use crate::own_caps;
use crate::redis_link::{Link, command};

/// More limits than this are not told apart.
const MAX_LIMITS: usize = 50;

/// What a limit can leave behind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stored {
    Caps,
    Grants,
    History,
    Credit,
}

impl Stored {
    /// In words.
    pub fn name(self) -> &'static str {
        match self {
            Self::Caps => "caps",
            Self::Grants => "grants",
            Self::History => "history",
            Self::Credit => "credit",
        }
    }
}

/// By the name that the limit had.
pub fn find(policy: &Policy, link: &mut Link) -> Result<BTreeMap<String, BTreeSet<Stored>>> {
    let mut orphans: BTreeMap<String, BTreeSet<Stored>> = BTreeMap::new();
    let mut note = |limit: &str, kind| {
        if orphans.len() < MAX_LIMITS || orphans.contains_key(limit) {
            orphans.entry(limit.into()).or_default().insert(kind);
        }
    };
    let (keys, tenants) = (
        keyspace::key_records(&policy.name),
        keyspace::tenant_record(&policy.name, ""),
    );
    let now = link.now()?;
    link.scan(
        &format!("{}{}:*", keyspace::PREFIX, policy.name),
        |link, mut names| {
            let mut balances = Vec::new();
            for (name, parsed) in names
                .iter()
                .filter_map(|name| Some((name, CounterName::parse(policy, name)?)))
            {
                match (parsed.suffix, parsed.limit) {
                    ("h", None) => note(parsed.limit_name, Stored::History),
                    ("c", limit) if limit.is_none_or(|limit| !limit.is_balance()) => {
                        balances.push((name, parsed.limit_name))
                    }
                    _ => {}
                }
            }
            let totals: Vec<(Option<i64>, Option<i64>)> = link.run(
                balances
                    .iter()
                    .map(|(name, _)| command("HMGET", (name, "paid", "used"))),
            )?;
            for ((_, limit), _) in balances
                .iter()
                .zip(totals)
                .filter(|(_, (paid, used))| paid.unwrap_or(0) > used.unwrap_or(0))
            {
                note(limit, Stored::Credit);
            }
            names.retain(|name| name.starts_with(&keys) || name.starts_with(&tenants));
            let records: Vec<Option<Vec<u8>>> =
                link.run(names.iter().map(|name| command("GET", name)))?;
            for (name, record) in names.iter().zip(records) {
                let record = record.unwrap_or_default();
                let overrides = if name.starts_with(&keys) {
                    KeyRecord::from_stored(&record).map(|key| key.overrides)
                } else {
                    TenantRecord::from_stored(&record).map(|tenant| tenant.overrides)
                };
                let overrides = overrides.unwrap_or_default();
                let own = own_caps::of(policy, &overrides);
                let mut overrides = as_shown(policy, &overrides).at(now).0;
                overrides.caps.extend(own);
                for (kind, amounts) in [
                    (Stored::Caps, overrides.caps),
                    (Stored::Grants, overrides.grants),
                ] {
                    let gone = amounts
                        .keys()
                        .map(|name| limit_and_value(name).0)
                        .filter(|limit| policy.limit(policy.current_name(limit)).is_none());
                    gone.for_each(|limit| note(limit, kind));
                }
            }
            Ok(())
        },
    )?;
    Ok(orphans)
}
