//! Deleting a key or a tenant.
//!
//! The records go first. Until a proxy has forgotten them, a request can still make a counter, so the
//! rest goes in a second step. The caller waits in between, since only it knows how to do so without
//! holding up others.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use tollgate_core::keyspace;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::{Attribute, BlockTarget, Directory, KeyRecord};

use crate::counter_name::{CounterName, spelt};
use crate::fault::{no_such_key, no_such_tenant};
use crate::feed::purge_histories;
use crate::former_billing_days;
use crate::history_index::HistoryIndex;
use crate::progress::progress;
use crate::records::RedisDirectory;
use crate::redis_link::command;
use crate::sessions::PortalSessions;
use crate::{blocks, journal, wait_for_replicas};

/// A longer `cache` than this is not waited for.
const LONGEST_WAIT: Millis = 30 * SECOND;
/// For the requests that were just being decided.
const MARGIN: Millis = 250;
/// A large tenant is deleted in parts, so that Redis is never held up.
const SECRETS_AT_ONCE: usize = 200;

/// A deletion whose records are gone.
#[must_use = "the counters and the blocks stay until `finish_deletion`"]
pub struct Deletion {
    /// How long to wait before `finish_deletion`.
    pub wait: Duration,
    pub(crate) tenant: String,
    pub(crate) key: Option<String>,
    records: u64,
    /// The tenant was in the set of tenants, though perhaps with no record.
    was_listed: bool,
}

/// How many of each were deleted.
#[derive(Default, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Deleted {
    pub records: u64,
    /// With their companions.
    pub counters: u64,
    pub blocks: usize,
    /// Of the journal. It is left out if there were none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<u64>,
}

impl Deletion {
    /// Whether its first step found anything to delete.
    pub(crate) fn has_deleted(&self) -> bool {
        self.records > 0 || self.was_listed
    }
}

impl RedisDirectory<'_> {
    /// Deletes the records of a key's secrets.
    pub(crate) fn delete_key(&mut self, tenant: &str, id: &str) -> Result<Deletion> {
        let (tenant, id) = self.spelling_of_key(tenant, id)?;
        self.index_every_secret_of(&tenant, &id)?;
        let records = self.until_committed(|directory| {
            let (key, mut change) = (
                directory.key_state(&tenant, &id)?,
                directory.change(&tenant),
            );
            change.rely_on(&key);
            for secret in &key.secrets {
                change.delete(&secret.sha256, Some(&secret.stored));
            }
            Ok(directory
                .commit(&change)?
                .then_some(key.secrets.len() as u64))
        })?;
        if !self.has_tenant(&tenant)? {
            // If this is refused, someone has given the tenant something meanwhile.
            self.commit(self.change(&tenant).end_tenant(Some("")))?;
            PortalSessions::of(self.policy, &tenant).end_all(self.link)?;
        }
        Ok(Deletion {
            wait: self.time_to_forget(records),
            tenant,
            key: Some(id),
            records,
            was_listed: false,
        })
    }

    /// Deletes the records of a tenant's secrets, and then its own, so that no key outlives the tenant's caps.
    pub(crate) fn delete_tenant(&mut self, tenant: &str) -> Result<Deletion> {
        let (tenant, policy) = (self.spelling_of_tenant(tenant)?, &self.policy.name);
        self.list_evicted_secrets(&tenant)?;
        let was_listed = self.link.ask(command(
            "SISMEMBER",
            (keyspace::tenant_index(policy), &tenant),
        ))?;
        // A record that cannot be read must not hold up its deletion.
        let record = self.tenant_in_force(&tenant).unwrap_or_default();
        if let Some(record) = record {
            let day = record.billing_day.unwrap_or(1);
            former_billing_days::before_deletion(self.policy, self.link, &tenant, day)?;
        }
        // Both before and after, so that no session sees a tenant that is made again under this name.
        let sessions = PortalSessions::of(self.policy, &tenant);
        sessions.end_all(self.link)?;
        let (mut records, mut is_gone, bar) = (0, false, progress("deleting", None));
        while !is_gone {
            let deleted;
            (deleted, is_gone) =
                self.until_committed(|directory| directory.delete_some(&tenant))?;
            records += deleted;
            bar.inc(deleted);
        }
        sessions.end_all(self.link)?;
        Ok(Deletion {
            wait: self.time_to_forget(records),
            tenant,
            key: None,
            records,
            was_listed,
        })
    }

    /// Deletes the counters and the blocks, and with `purge` the history, the credit and the journal.
    pub(crate) fn finish_deletion(&mut self, deletion: &Deletion, purge: bool) -> Result<Deleted> {
        let (tenant, key) = (&deletion.tenant, deletion.key.as_deref());
        let entries = purge.then(|| journal::purge(self.policy, self.link, tenant, key));
        let deleted = Deleted {
            entries: entries.transpose()?.filter(|entries| *entries > 0),
            records: deletion.records,
            counters: self.delete_counters(tenant, key, purge)?,
            blocks: self.delete_blocks(tenant, key)?,
        };
        if purge && key.is_none() {
            let name = former_billing_days::name(self.policy, tenant);
            self.link.ask::<()>(command("DEL", name))?;
        }
        wait_for_replicas(self.link)?;
        ensure!(
            deletion.was_listed || deleted != Deleted::default(),
            key.map_or_else(|| no_such_tenant(tenant), |_| no_such_key(tenant))
        );
        Ok(deleted)
    }

    /// Gives how many records it deleted and whether the tenant is gone, unless another's change came between.
    fn delete_some(&mut self, tenant: &str) -> Result<Option<(u64, bool)>> {
        let set = keyspace::key_index(&self.policy.name, tenant);
        let digests: Vec<String> = self
            .link
            .ask(command("SRANDMEMBER", (set, SECRETS_AT_ONCE)))?;
        let (mut change, mut records) = (self.change(tenant), 0);
        for (sha256, stored) in digests
            .iter()
            .zip(self.stored_keys(digests.iter().map(String::as_str))?)
        {
            let text = str::from_utf8(&stored).ok();
            // A secret that has moved to another tenant can still be in this one's set.
            if KeyRecord::from_stored(&stored).is_ok_and(|key| key.tenant != tenant) {
                change.rely_on_secret(sha256, text, "");
            } else {
                change.delete(sha256, text);
                records += u64::from(!stored.is_empty());
            }
        }
        if digests.is_empty() {
            let name = keyspace::tenant_record(&self.policy.name, tenant);
            records = self.link.ask(command("EXISTS", name))?;
            change.end_tenant(None);
        }
        Ok(self
            .commit(&change)?
            .then_some((records, digests.is_empty())))
    }

    fn time_to_forget(&self, records: u64) -> Duration {
        match &self.policy.directory {
            Some(Directory::Redis(settings)) if records > 0 && settings.cache <= LONGEST_WAIT => {
                // A worker keeps refusals for a second before it writes their entry.
                let for_journal = self.policy.journal.map_or(0, |_| SECOND);
                return Duration::from_millis(settings.cache + MARGIN + for_journal);
            }
            _ if records > 0 => log::warn!(
                "proxies remember the record for the directory's cache; run this again after that, to delete what they still count",
            ),
            _ => {}
        }
        Duration::ZERO
    }

    fn delete_counters(&mut self, tenant: &str, key: Option<&str>, purge: bool) -> Result<u64> {
        let (policy, key_in_name) = (self.policy, key.map(|id| spelt(Attribute::KEY, id)));
        let is_its_own = |name: &String| {
            CounterName::parse(policy, name).is_some_and(|name| match (&key_in_name, name.limit) {
                (None, None) => true,
                (None, Some(_)) => name.value(Attribute::TENANT).is_some(),
                (Some(id), Some(_)) => name.value(Attribute::KEY) == Some(id),
                // The policy no longer says what this limit was per.
                (Some(id), None) => name.values.contains(&id.as_str()),
            })
        };
        let is_of_ledger = |name: &str| name.ends_with("/h") || parts_of_balance(name).is_some();
        // A payment between two deletions would keep its entry and lose its amount, or the reverse.
        let delete = |name: &String| match parts_of_balance(name) {
            Some(parts) => command("DEL", &parts),
            None => command("DEL", name),
        };
        let owner = spelt(Attribute::TENANT, tenant);
        let pattern = format!("{}{}:{{{owner}}}:*", keyspace::PREFIX, policy.name);
        let (index, mut deleted) = (HistoryIndex::new(policy, self.link)?, 0);
        self.link.scan(&pattern, |link, mut names| {
            names.retain(|name| is_its_own(name) && (purge || !is_of_ledger(name)));
            let histories = Vec::from_iter(names.extract_if(.., |name| name.ends_with("/h")));
            deleted += purge_histories(policy, link, &index, &histories)?;
            deleted += link
                .run::<u64>(names.iter().map(delete))?
                .iter()
                .sum::<u64>();
            Ok(())
        })?;
        Ok(deleted)
    }

    /// Whoever has been made again meanwhile stays blocked, since that block may be a new one.
    fn delete_blocks(&mut self, tenant: &str, key: Option<&str>) -> Result<usize> {
        let is_back = match key {
            Some(id) => !self.secrets_of(tenant, id)?.is_empty(),
            None => self.has_tenant(tenant)?,
        };
        if is_back {
            return Ok(0);
        }
        let mut deleted = 0;
        blocks::edit(self.policy, self.link, self.now, |list| {
            let theirs = list.extract_if(.., |block| match &block.target {
                BlockTarget::Addresses(_) => false,
                BlockTarget::Tenant(name) => name == tenant && key.is_none(),
                BlockTarget::Key { tenant: name, id } => {
                    name == tenant && key.is_none_or(|key| key == id)
                }
            });
            deleted = theirs.count();
            Ok(())
        })?;
        Ok(deleted)
    }
}

/// A balance, its checkpoints and its payments, if `name` is one of them.
fn parts_of_balance(name: &str) -> Option<[String; 3]> {
    const ENDINGS: [&str; 3] = ["/c", "/d", "/e"];
    let limit = ENDINGS.iter().find_map(|it| name.strip_suffix(it))?;
    Some(ENDINGS.map(|ending| [limit, ending].concat()))
}
