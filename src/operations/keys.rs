//! Showing and changing the keys that exist.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::{Attribute, Digest, KeyRecord, Policy};

use crate::changes::{Changes, Owner, as_shown, temporary_in_force};
use crate::fault::{Blame, invalid, missing, no_such_key, no_such_tenant};
use crate::page::{Page, PageRequest};
use crate::records::{KeyState, List, RedisDirectory, StoredKey, validate_key};
use crate::sorter::Sorter;
use crate::terms::{Terms, allowed_values};
use crate::{Decimal, ensure_no_eviction, own_caps, wait_for_replicas};

/// One secret of a key.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Key {
    tenant: String,
    id: String,
    sha256: String,
    revoked: bool,
    caps: BTreeMap<String, Decimal>,
    /// The caps that the tenant has set for itself. The lower of two for one limit holds.
    #[serde(
        rename = "ownCaps",
        skip_serializing_if = "BTreeMap::is_empty",
        default
    )]
    own_caps: BTreeMap<String, Decimal>,
    grants: BTreeMap<String, Decimal>,
    /// Unix time.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<u64>,
    /// Caps and grants that expire.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    temporary: Vec<Value>,
    /// What it may be used for, by `address`, `method`, `path` and `model`. Without it, anything.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    allow: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
}

impl Key {
    /// The secret as people are shown it.
    pub fn new(policy: &Policy, StoredKey { sha256, record, .. }: &StoredKey, now: Millis) -> Self {
        let overrides = as_shown(policy, &record.overrides);
        Self {
            tenant: record.tenant.clone(),
            id: record.id.clone(),
            sha256: sha256.clone(),
            revoked: record.revoked,
            caps: Decimal::by_limit(&overrides.caps),
            own_caps: Decimal::by_limit(&own_caps::of(policy, &record.overrides)),
            grants: Decimal::by_limit(&overrides.grants),
            expires: record.expires.map(|expires| expires / SECOND),
            temporary: temporary_in_force(policy, &record.overrides, now),
            allow: allowed_values(record.allow.as_deref()),
            attributes: record.attributes.clone(),
        }
    }
}

impl RedisDirectory<'_> {
    /// The secrets of one tenant, or of all. They come from the sets, so none is missed, and one
    /// tenant's index is mended on the way.
    pub fn list_keys(&mut self, tenant: Option<&str>) -> Result<Sorter<StoredKey>> {
        let Some(tenant) = tenant else {
            let tenants = self.tenant_names()?.into_rows()?;
            return self.sorted_keys(tenants);
        };
        let tenant = self.known_tenant(tenant)?;
        self.mend(List::KeysOf(&tenant))?;
        self.sorted_keys([Ok(tenant)].into_iter())
    }

    /// One page of a tenant's secrets.
    pub fn page_of_keys(&mut self, tenant: &str, wanted: &PageRequest) -> Result<Page<StoredKey>> {
        let (tenant, mut secrets) = (self.known_tenant(tenant)?, Sorter::default());
        // The page before may have had all of the first key, and one more key shows whether a page follows.
        for secret in self.keys_from(&tenant, &wanted.part_of_after(1), wanted.size + 2)? {
            secret.sort_into(&mut secrets)?;
        }
        secrets.into_page(wanted)
    }

    /// The name of a tenant that must exist, as the directory spells it.
    pub fn known_tenant(&mut self, tenant: &str) -> Result<String> {
        let tenant = self.spelling_of_tenant(tenant)?;
        ensure!(self.has_tenant(&tenant)?, no_such_tenant(&tenant));
        Ok(tenant)
    }

    /// The secrets of a key that must exist, however it is spelt.
    pub fn known_secrets_of(&mut self, tenant: &str, id: &str) -> Result<Vec<StoredKey>> {
        let (tenant, id) = self.spelling_of_key(tenant, id)?;
        Ok(self.known_key(&tenant, &id)?.secrets)
    }

    /// The state of a key that must exist, spelt as the directory has it.
    pub(crate) fn known_key(&mut self, tenant: &str, id: &str) -> Result<KeyState> {
        let key = self.key_state(tenant, id)?;
        ensure!(!key.secrets.is_empty(), no_such_key(tenant));
        Ok(key)
    }

    /// Changes the caps, the grants and the terms of all a key's secrets.
    pub(crate) fn adjust_key(
        &mut self,
        tenant: &str,
        id: &str,
        changes: &Changes,
        terms: &Terms,
    ) -> Result<Vec<StoredKey>> {
        ensure!(
            changes.until.is_none() || terms.is_empty(),
            invalid(
                "until",
                "`allow` and attributes do not expire, so set them apart"
            )
        );
        if !changes.grants.is_empty() {
            ensure_no_eviction(self.link, "nothing was written")?;
        }
        let (tenant, id) = self.spelling_of_key(tenant, id)?;
        if terms.allow.is_empty() {
            self.list_evicted_secrets(&tenant)?;
        } else {
            self.index_every_secret_of(&tenant, &id)?;
        }
        let (policy, now, plan) = (self.policy, self.now, self.plan_of(&tenant)?);
        let owner = Owner {
            kind: Attribute::KEY,
            plan: plan.as_deref(),
        };
        self.edit_key(&tenant, &id, |record| {
            changes.apply(policy, &owner, &mut record.overrides, now)?;
            terms.apply(policy, record)?;
            validate_key(record).blame(if terms.is_empty() { "grants" } else { "allow" })
        })
    }

    /// Revokes all secrets of a key.
    pub(crate) fn revoke_key(&mut self, tenant: &str, id: &str) -> Result<Vec<StoredKey>> {
        let (tenant, id) = self.spelling_of_key(tenant, id)?;
        self.index_every_secret_of(&tenant, &id)?;
        self.edit_key(&tenant, &id, |record| {
            record.revoked = true;
            Ok(())
        })
    }

    /// Revokes one secret, and leaves its key's others alone.
    pub(crate) fn revoke_secret(&mut self, secret: &Digest) -> Result<Vec<StoredKey>> {
        let revoked = self.until_committed(|directory| {
            let key = directory.key(secret)?;
            let mut key = key.ok_or_else(|| missing("the directory has no such secret"))?;
            key.record.revoked = true;
            let mut change = directory.change(&key.record.tenant);
            Ok(directory.commit(change.write(&key))?.then_some(key))
        })?;
        wait_for_replicas(self.link)?;
        Ok(vec![revoked])
    }

    /// Edits the record of each of a key's secrets, so that a failover cannot undo it.
    fn edit_key(
        &mut self,
        tenant: &str,
        id: &str,
        edit: impl Fn(&mut KeyRecord) -> Result<()>,
    ) -> Result<Vec<StoredKey>> {
        let secrets = self.until_committed(|directory| {
            let (mut key, mut change) =
                (directory.known_key(tenant, id)?, directory.change(tenant));
            change.rely_on(&key);
            for secret in &mut key.secrets {
                edit(&mut secret.record)?;
                change.write(secret);
            }
            Ok(directory.commit(&change)?.then_some(key.secrets))
        })?;
        wait_for_replicas(self.link)?;
        Ok(secrets)
    }
}
