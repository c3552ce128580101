//! Reads the directory's records, and the sets that list them.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{
    Account, Digest, Directory, KeyRecord, KeyVerdict, Policy, Rejection, TenantRecord,
    parse_digest,
};

use crate::durability::may_have_evicted;
use crate::fault::{conflict, invalid_record};
use crate::guarded::Guarded;
use crate::progress::progress;
use crate::redis_link::{Link, PIPELINE, command};
use crate::sorter::{Sorter, in_chunks};

/// Sets are read this many members at a time, so that a large one does not stall Redis.
const PAGE: usize = 500;
const SETS_AT_ONCE: usize = 100;

/// One policy's records in Redis.
pub struct RedisDirectory<'a> {
    pub policy: &'a Policy,
    pub link: &'a mut Link,
    /// The store's clock when the command began.
    pub now: Millis,
}

/// A secret's record as Redis holds it, or as it is to be written.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredKey {
    pub sha256: String,
    /// What Redis held. Empty if it held nothing.
    pub stored: String,
    #[serde(with = "as_stored")]
    pub record: KeyRecord,
}

impl StoredKey {
    /// Adds it to a list that is in the order of tenants and ids, with a key's valid secrets first.
    pub(crate) fn sort_into(&self, sorted: &mut Sorter<Self>) -> Result<()> {
        let (tenant, id) = (self.record.tenant.as_bytes(), self.record.id.as_bytes());
        sorted.insert(
            &[
                tenant,
                id,
                &[self.record.revoked.into()],
                self.sha256.as_bytes(),
            ],
            self,
        )
    }
}

impl<'a> RedisDirectory<'a> {
    /// Fails unless the policy has its directory in Redis.
    pub fn new(policy: &'a Policy, link: &'a mut Link) -> Result<Self> {
        let now = link.now()?;
        Self::at(policy, link, now)
    }

    /// The same, for work on keys.
    pub fn of_keys(policy: &'a Policy, link: &'a mut Link) -> Result<Self> {
        Self::new(policy, link)?.for_keys()
    }

    /// The same, where the store's clock has been read.
    pub(crate) fn at(policy: &'a Policy, link: &'a mut Link, now: Millis) -> Result<Self> {
        ensure!(
            matches!(policy.directory, Some(Directory::Redis(_))),
            conflict(
                "the filter would not read these records: the policy needs `directory: {redis: {}}`"
            )
        );
        Ok(Self { policy, link, now })
    }

    /// Fails unless the filter reads keys' records.
    pub(crate) fn for_keys(self) -> Result<Self> {
        ensure!(
            self.policy.attributes.checks_keys(),
            conflict(
                "the filter would not read a key's record: the policy's directory has `only: tenants`"
            )
        );
        Ok(self)
    }

    /// Whether the tenant has a record or a key.
    pub fn has_tenant(&mut self, tenant: &str) -> Result<bool> {
        Ok(self.has_tenants(&[tenant])? == [true])
    }

    /// The same for each of these.
    pub fn has_tenants(&mut self, tenants: &[&str]) -> Result<Vec<bool>> {
        let policy = &self.policy.name;
        let names = tenants.iter().flat_map(|tenant| {
            [keyspace::tenant_record, keyspace::key_index].map(|name| name(policy, tenant))
        });
        let exist: Vec<bool> = self.link.run(names.map(|name| command("EXISTS", name)))?;
        Ok(exist.chunks(2).map(|pair| pair.contains(&true)).collect())
    }

    /// The account as it stands now.
    pub fn account(&mut self, digest: &Digest) -> Result<KeyVerdict> {
        self.key(digest)?
            .map_or(Ok(Err(Rejection::Unknown)), |key| self.account_of(key))
    }

    /// The same, for a record that has been read.
    pub fn account_of(&mut self, key: StoredKey) -> Result<KeyVerdict> {
        let tenant = self.tenant(&key.record.tenant)?.0.map(Rc::new);
        Ok(Account {
            key: Rc::new(key.record),
            tenant,
        }
        .at(self.now))
    }

    /// A secret's record, if it has one.
    pub fn key(&mut self, digest: &Digest) -> Result<Option<StoredKey>> {
        self.keys(&[hex::encode(digest)])?
            .pop()
            .context("Redis did not answer")?
    }

    /// For each digest in hex, its record if it has one, or why that is not valid.
    pub fn keys(&mut self, digests: &[String]) -> Result<Vec<Result<Option<StoredKey>>>> {
        let names: Vec<_> = digests.iter().map(|sha256| self.key_name(sha256)).collect();
        let values: Vec<Option<Vec<u8>>> = self
            .link
            .run(names.iter().map(|name| command("GET", name)))?;
        let read = |((sha256, name), value): ((&String, &String), Option<Vec<u8>>)| {
            let Some(bytes) = value else { return Ok(None) };
            let record =
                KeyRecord::from_stored(&bytes).map_err(|problem| invalid_record(name, problem))?;
            Ok(Some(StoredKey {
                sha256: sha256.clone(),
                stored: String::from_utf8(bytes)?,
                record,
            }))
        };
        Ok(digests.iter().zip(&names).zip(values).map(read).collect())
    }

    /// What Redis holds for each of these digests, which is empty if it has no record.
    pub(crate) fn stored_keys<'d>(
        &mut self,
        digests: impl Iterator<Item = &'d str>,
    ) -> Result<Vec<Vec<u8>>> {
        let reads: Vec<_> = digests
            .map(|sha256| command("GET", self.key_name(sha256)))
            .collect();
        let values: Vec<Option<Vec<u8>>> = self.link.run(reads)?;
        Ok(values.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// A tenant's record if it has one, and what Redis holds for it.
    pub fn tenant(&mut self, tenant: &str) -> Result<(Option<TenantRecord>, Vec<u8>)> {
        self.tenants(&[tenant.into()])?
            .pop()
            .context("Redis did not answer")?
    }

    /// The same for each of several tenants.
    #[expect(
        clippy::type_complexity,
        reason = "it is the type of `tenant`, in a list"
    )]
    pub fn tenants(
        &mut self,
        tenants: &[String],
    ) -> Result<Vec<Result<(Option<TenantRecord>, Vec<u8>)>>> {
        let names: Vec<_> = tenants
            .iter()
            .map(|tenant| keyspace::tenant_record(&self.policy.name, tenant))
            .collect();
        let values: Vec<Option<Vec<u8>>> = self
            .link
            .run(names.iter().map(|name| command("GET", name)))?;
        let read = |(name, value): (&String, Option<Vec<u8>>)| {
            let record = value
                .as_deref()
                .map(TenantRecord::from_stored)
                .transpose()
                .map_err(|problem| invalid_record(name, problem))?;
            Ok((record, value.unwrap_or_default()))
        };
        Ok(names.iter().zip(values).map(read).collect())
    }

    /// A tenant's record, with the settings that are in force now.
    pub fn tenant_in_force(&mut self, tenant: &str) -> Result<Option<Rc<TenantRecord>>> {
        Ok(self
            .tenant(tenant)?
            .0
            .map(|record| Rc::new(record).at(self.now)))
    }

    /// The plan that a tenant has now.
    pub fn plan_of(&mut self, tenant: &str) -> Result<Option<String>> {
        Ok(self
            .tenant_in_force(tenant)?
            .and_then(|record| record.plan.clone()))
    }

    /// All tenants, in order.
    pub fn tenant_names(&mut self) -> Result<Sorter<String>> {
        let mut sorted = Sorter::default();
        let index = keyspace::tenant_index(&self.policy.name);
        self.for_each_page(&[index], |_, members| {
            members
                .into_iter()
                .try_for_each(|(_, name)| sorted.insert(&[name.as_bytes()], &name))
        })?;
        Ok(sorted)
    }

    /// Visits the secrets of these tenants, in no order, and some perhaps twice.
    pub fn for_each_key(
        &mut self,
        tenants: &[String],
        mut visit: impl FnMut(StoredKey) -> Result<()>,
    ) -> Result<()> {
        let sets: Vec<_> = tenants
            .iter()
            .map(|tenant| keyspace::key_index(&self.policy.name, tenant))
            .collect();
        self.for_each_page(&sets, |directory, members| {
            let (owners, digests): (Vec<_>, Vec<_>) = members
                .into_iter()
                .filter(|(_, sha256)| parse_digest(sha256).is_some())
                .unzip();
            for (owner, key) in owners.into_iter().zip(directory.keys(&digests)?) {
                // One bad record must not keep the tenant's other keys from being revoked.
                let key = key
                    .inspect_err(|error| log::warn!("{error:#}"))
                    .unwrap_or_default();
                // A secret that has moved to another tenant can still be in its old one's set.
                if let Some(key) = key.filter(|key| key.record.tenant == tenants[owner]) {
                    visit(key)?;
                }
            }
            Ok(())
        })
    }

    /// The secrets of these tenants, by tenant and id, the valid ones first.
    pub fn sorted_keys(
        &mut self,
        tenants: impl Iterator<Item = Result<String>>,
    ) -> Result<Sorter<StoredKey>> {
        let (mut sorted, bar) = (Sorter::default(), progress("reading", None));
        for tenants in in_chunks(tenants, PIPELINE) {
            self.for_each_key(&tenants?, |key| {
                bar.inc(1);
                key.sort_into(&mut sorted)
            })?;
        }
        Ok(sorted)
    }

    /// If Redis may have evicted anything, lists this tenant's secrets again, lest one be missed.
    pub(crate) fn list_evicted_secrets(&mut self, tenant: &str) -> Result<()> {
        if !may_have_evicted(self.link)? {
            return Ok(());
        }
        let set = keyspace::key_index(&self.policy.name, tenant);
        let prefix = keyspace::key_records(&self.policy.name);
        self.link.scan(&format!("{prefix}*"), |link, names| {
            let records: Vec<Option<Vec<u8>>> =
                link.run(names.iter().map(|name| command("GET", name)))?;
            let list = |(name, record): (&String, Option<Vec<u8>>)| {
                KeyRecord::from_stored(&record?)
                    .ok()
                    .filter(|key| key.tenant == tenant)?;
                let mut script = Guarded::default();
                Some(
                    script
                        .step("SADD", &set, &[&name[prefix.len()..]])
                        .even_if_full()
                        .command(),
                )
            };
            link.run::<()>(names.iter().zip(records).filter_map(list))
                .map(drop)
        })
    }

    /// The name of the record of the secret whose digest in hex this is.
    fn key_name(&self, sha256: &str) -> String {
        keyspace::key_record(&self.policy.name, &parse_digest(sha256).unwrap_or_default())
    }

    /// Visits the members of sets a page at a time, each with the position of its set.
    pub(super) fn for_each_page(
        &mut self,
        sets: &[String],
        mut visit: impl FnMut(&mut Self, Vec<(usize, String)>) -> Result<()>,
    ) -> Result<()> {
        let mut unfinished: Vec<(usize, u64)> = (0..sets.len()).map(|set| (set, 0)).collect();
        while !unfinished.is_empty() {
            let cursors = unfinished.split_off(unfinished.len().saturating_sub(SETS_AT_ONCE));
            let pages: Vec<(u64, Vec<String>)> = self.link.run(
                cursors
                    .iter()
                    .map(|(set, cursor)| command("SSCAN", (&sets[*set], cursor, "COUNT", PAGE))),
            )?;
            let mut members = Vec::new();
            for ((set, _), (cursor, page)) in cursors.into_iter().zip(pages) {
                unfinished.extend((cursor != 0).then_some((set, cursor)));
                members.extend(page.into_iter().map(|member| (set, member)));
            }
            for members in members.chunks(PIPELINE) {
                visit(self, members.into())?;
            }
        }
        Ok(())
    }
}

/// The secret that a new one of the same key takes after: of those not revoked, the longest-lived.
pub fn leading_secret(secrets: &[StoredKey]) -> Option<&KeyRecord> {
    let records = secrets.iter().map(|secret| &secret.record);
    records.max_by_key(|record| (!record.revoked, record.expires.unwrap_or(Millis::MAX)))
}

/// The filter's own reader has the last word on what may be written.
pub fn validate_key(record: &KeyRecord) -> Result<()> {
    KeyRecord::from_stored(record.to_stored().to_string().as_bytes())?;
    Ok(())
}

/// A record goes into a temporary file in the form that it has in Redis.
mod as_stored {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use tollgate_core::policy::KeyRecord;

    pub fn serialize<S: Serializer>(record: &KeyRecord, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&record.to_stored())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<KeyRecord, D::Error> {
        KeyRecord::from_stored(String::deserialize(input)?.as_bytes()).map_err(D::Error::custom)
    }
}
