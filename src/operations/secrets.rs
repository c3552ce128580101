//! Giving a key a secret: one that is brought, a new key's first, or the next in a rotation.

use anyhow::{Result, ensure};
use serde::Serialize;
use tollgate_core::classify::digest;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::{Digest, KeyRecord, Policy};

use crate::fault::{Blame, Remedy, conflict, invalid};
use crate::keys::Key;
use crate::records::{Change, KeyState, RedisDirectory, StoredKey, leading_secret, validate_key};
use crate::tenants::check_tenant_name;
use crate::terms::Terms;
use crate::{ensure_no_eviction, wait_for_replicas};

/// What every secret that we make begins with, so that scanners can find one that has leaked.
/// What each secret that Tollgate makes begins with.
pub const PREFIX: &str = "tgsk_";
const RANDOM_BYTES: usize = 24;
/// How long a rotation leaves the older secrets valid.
pub const DEFAULT_GRACE: &str = "24h";

/// What may be done to a known secret. An old file or a slip could ask for either.
#[derive(Clone, Copy)]
pub struct Consent {
    pub restore: bool,
    pub reassign: bool,
}

/// A secret that has just been made, and the records that were written, its own first.
pub struct Minted {
    pub secret: String,
    pub keys: Vec<StoredKey>,
}

/// A key with its new secret, which is shown only this once.
#[derive(Serialize, utoipa::ToSchema)]
pub struct NewKey {
    #[serde(flatten)]
    key: Key,
    secret: String,
    /// The older secrets, with the times at which they end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replaces: Vec<Key>,
}

impl Consent {
    /// Fails if the step from `old` to `new` needs a consent that was not given.
    pub fn check(self, old: Option<&KeyRecord>, new: &KeyRecord) -> Result<()> {
        let Some(old @ KeyRecord { id, tenant, .. }) = old else {
            return Ok(());
        };
        ensure!(
            self.restore || !old.revoked || new.revoked,
            Remedy::Restore.of(conflict("this secret was revoked"))
        );
        ensure!(
            self.reassign || old.is_named(&new.tenant, &new.id),
            Remedy::Move.of(conflict(format!(
                "this secret belongs to key `{id}` of tenant `{tenant}`"
            )))
        );
        Ok(())
    }
}

impl Minted {
    pub(crate) fn new(record: KeyRecord) -> Result<Self> {
        let mut random = [0; RANDOM_BYTES];
        getrandom::getrandom(&mut random).map_err(anyhow::Error::msg)?;
        let secret = [PREFIX, &hex::encode(random)].concat();
        let sha256 = hex::encode(digest(secret.as_bytes()));
        Ok(Self {
            secret,
            keys: vec![StoredKey {
                sha256,
                stored: String::new(),
                record,
            }],
        })
    }

    /// The key as its owner is shown it.
    pub fn shown(&self, policy: &Policy, now: Millis) -> NewKey {
        let mut keys: Vec<_> = self
            .keys
            .iter()
            .map(|key| Key::new(policy, key, now))
            .collect();
        NewKey {
            key: keys.remove(0),
            secret: self.secret.clone(),
            replaces: keys,
        }
    }
}

impl RedisDirectory<'_> {
    /// Adds or changes one secret. Without `expires` it ends when the key's longest-lived secret does.
    /// The `terms` are for all of the key's secrets. Returns those that were written, this one first.
    pub(crate) fn put_secret(
        &mut self,
        (tenant, id): (&str, &str),
        secret: Digest,
        expires: Option<Millis>,
        terms: &Terms,
        consent: Consent,
    ) -> Result<Vec<StoredKey>> {
        ensure_no_eviction(self.link, "nothing was written")?;
        let (tenant, id) = &self.spelling_of_key(tenant, id)?;
        ensure!(
            digest(id.as_bytes()) != secret,
            invalid(
                "id",
                "a key's id appears in logs, so it cannot be the secret"
            )
        );
        if !terms.allow.is_empty() {
            self.index_every_secret_of(tenant, id)?;
        }
        let written = self.until_committed(|directory| {
            let (key, existing) = (directory.key_state(tenant, id)?, directory.key(&secret)?);
            let old = existing.as_ref().map(|key| &key.record);
            let model = old
                .filter(|key| key.is_named(tenant, id))
                .or(leading_secret(&key.secrets));
            let old_expiry = model.or(old).and_then(|key| key.expires);
            let mut record = KeyRecord {
                id: id.clone(),
                tenant: tenant.clone(),
                revoked: false,
                expires: expires.or(old_expiry.filter(|_| !consent.restore)),
                // A secret that moves to a new key gains nothing by that.
                allow: model.or(old).and_then(|key| key.allow.clone()),
                ..model.cloned().unwrap_or_default()
            };
            terms.apply(directory.policy, &mut record)?;
            consent.check(old, &record)?;
            if !record.is_valid_at(directory.now) {
                return directory
                    .refuse(&key, Remedy::Prolong.of(conflict("this key has expired")));
            }
            validate_key(&record)?;
            let mut written = vec![StoredKey {
                sha256: hex::encode(secret),
                stored: existing.map(|key| key.stored).unwrap_or_default(),
                record,
            }];
            for other in key
                .secrets
                .iter()
                .filter(|it| it.sha256 != hex::encode(secret))
            {
                let mut changed = other.clone();
                terms.apply(directory.policy, &mut changed.record)?;
                if changed.record != other.record {
                    validate_key(&changed.record)?;
                    written.push(changed);
                }
            }
            let mut change = directory.change(tenant);
            change.rely_on(&key);
            for secret in &written {
                change.write(secret);
            }
            Ok(directory.commit(&change)?.then_some(written))
        })?;
        wait_for_replicas(self.link)?;
        Ok(written)
    }

    /// Makes a key that does not exist yet.
    pub(crate) fn create_key(
        &mut self,
        tenant: &str,
        id: &str,
        expires: Option<Millis>,
        terms: &Terms,
    ) -> Result<Minted> {
        check_tenant_name(self.policy, tenant)?;
        let (tenant, id) = self.spelling_of_key(tenant, id)?;
        let mut record = KeyRecord {
            id,
            tenant,
            expires,
            ..KeyRecord::default()
        };
        validate_key(&record).blame("id")?;
        terms.apply(self.policy, &mut record)?;
        validate_key(&record).blame("allow")?;
        ensure_no_eviction(self.link, "nothing was written")?;
        let KeyRecord { tenant, id, .. } = &record;
        self.until_committed(|directory| {
            let key = directory.key_state(tenant, id)?;
            ensure!(
                key.secrets.is_empty(),
                conflict(format!(
                    "tenant `{tenant}` has a key with that id; rotate it to get a new secret"
                ))
            );
            directory.commit_minted(directory.change(tenant), &key, Minted::new(record.clone())?)
        })
    }

    /// Gives a key a new secret, and ends its others after `grace`. The new one lasts until `expires`,
    /// or else as long as the longest-lived of those would have.
    pub(crate) fn rotate_key(
        &mut self,
        (tenant, id): (&str, &str),
        grace: Millis,
        expires: Option<Millis>,
        restore: bool,
    ) -> Result<Minted> {
        let (now, (tenant, id)) = (self.now, &self.spelling_of_key(tenant, id)?);
        self.rotate_to((tenant, id), grace, |secrets| {
            successor(secrets, expires, restore, now)
        })
    }

    /// Rotates a key, spelt as the directory has it, to the record that `next` makes of its secrets.
    pub(crate) fn rotate_to(
        &mut self,
        (tenant, id): (&str, &str),
        grace: Millis,
        next: impl Fn(&[StoredKey]) -> Result<KeyRecord>,
    ) -> Result<Minted> {
        ensure_no_eviction(self.link, "nothing was written")?;
        self.index_every_secret_of(tenant, id)?;
        self.until_committed(|directory| {
            let (key, now) = (directory.known_key(tenant, id)?, directory.now);
            let mut minted = match next(&key.secrets) {
                Ok(record) => Minted::new(record)?,
                Err(fault) => return directory.refuse(&key, fault),
            };
            // Records hold whole seconds, and no grace must mean none.
            let end = if grace == 0 {
                now - now % SECOND
            } else {
                (now + grace).next_multiple_of(SECOND)
            };
            for secret in key.secrets.iter().filter(|it| it.record.is_valid_at(now)) {
                let mut older = secret.clone();
                older.record.expires = Some(older.record.expires.map_or(end, |own| own.min(end)));
                minted.keys.push(older);
            }
            directory.commit_minted(directory.change(tenant), &key, minted)
        })
    }

    /// Writes a new secret and the records that change with it. Gives `None` if the key has changed meanwhile.
    pub(crate) fn commit_minted(
        &mut self,
        mut change: Change,
        key: &KeyState,
        minted: Minted,
    ) -> Result<Option<Minted>> {
        change.rely_on(key);
        for secret in &minted.keys {
            change.write(secret);
        }
        let is_saved = self
            .commit(&change)
            .and_then(|is_committed| match is_committed {
                true => wait_for_replicas(self.link).map(|()| true),
                false => Ok(false),
            });
        if matches!(is_saved, Ok(true)) {
            return Ok(Some(minted));
        }
        let taken_back = self.take_back(key, &minted);
        is_saved.and(taken_back).map(|()| None)
    }

    /// Undoes a secret that no one has been told, so that a second try finds the key as it was `before`.
    /// If another change has built on it, it stays: that change may rely on the older secrets' having ended.
    fn take_back(&mut self, before: &KeyState, minted: &Minted) -> Result<()> {
        self.until_committed(|directory| {
            let key = directory.key_state(&before.tenant, &before.id)?;
            let as_written = |written: &StoredKey| {
                let is_same =
                    |it: &&StoredKey| it.sha256 == written.sha256 && it.record == written.record;
                key.secrets.iter().find(is_same)
            };
            let is_added =
                |it: &&StoredKey| before.secrets.iter().all(|old| old.sha256 != it.sha256);
            let added = key.secrets.iter().filter(is_added).count();
            let Some(untold) = as_written(&minted.keys[0]).filter(|_| added == 1) else {
                return Ok(Some(()));
            };
            let mut change = directory.change(&key.tenant);
            change
                .rely_on(&key)
                .delete(&untold.sha256, Some(&untold.stored));
            for older in &minted.keys[1..] {
                if let Some(current) = as_written(older) {
                    change.write_as(current, older.stored.clone());
                }
            }
            Ok(directory.commit(&change)?.then_some(()))
        })
    }
}

/// The record of the secret that a rotation adds to these.
pub(crate) fn successor(
    secrets: &[StoredKey],
    expires: Option<Millis>,
    restore: bool,
    now: Millis,
) -> Result<KeyRecord> {
    let leading = leading_secret(secrets).expect("a known key has a secret");
    ensure!(
        restore || leading.is_valid_at(now),
        conflict(
            "this key is revoked or has expired; `restore` gives it a new secret all the same"
        )
    );
    // Once a rotation's new secret is revoked, what is left has only its grace.
    let end_of = |record: &KeyRecord| record.expires.unwrap_or(Millis::MAX);
    let is_outlived = secrets
        .iter()
        .any(|secret| end_of(&secret.record) > end_of(leading));
    ensure!(
        !is_outlived || restore || expires.is_some(),
        conflict(
            "this key's longest-lived secret is revoked, so say how long the new one lasts: `until` a time, or with `restore` for good"
        )
    );
    Ok(KeyRecord {
        revoked: false,
        expires: expires.or(leading.expires.filter(|_| !restore)),
        ..leading.clone()
    })
}
