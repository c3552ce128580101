//! Finding keys and tenants through their indexes, at a cost that does not grow with their number.

use std::collections::HashMap;

use anyhow::{Context, Result};
use tollgate_core::policy::KeyRecord;

use super::directory::{RedisDirectory, StoredKey};
use super::index::{ENTRIES_AT_ONCE, List, Range, split_entry};

/// All that Redis holds of one key.
#[derive(Default)]
pub struct KeyState {
    pub tenant: String,
    pub id: String,
    /// By their digests.
    pub secrets: Vec<StoredKey>,
    /// The digests that the index has under this id, each with what its record holds, if that is text.
    pub(super) indexed: Vec<(String, Option<String>)>,
}

impl RedisDirectory<'_> {
    /// The secrets of one key.
    pub fn secrets_of(&mut self, tenant: &str, id: &str) -> Result<Vec<StoredKey>> {
        Ok(self.key_state(tenant, id)?.secrets)
    }

    /// The state of one key. It has no secrets if there is no such key.
    pub(crate) fn key_state(&mut self, tenant: &str, id: &str) -> Result<KeyState> {
        let mut states = self.key_states(&[(tenant, id)])?;
        states.pop().context("Redis did not answer")
    }

    /// The state of each of these keys, given by tenant and id. Those of one tenant should come together.
    pub(crate) fn key_states(&mut self, keys: &[(&str, &str)]) -> Result<Vec<KeyState>> {
        let by_tenant: Vec<_> = keys.chunk_by(|one, other| one.0 == other.0).collect();
        let ranges = |keys: &[(&str, &str)]| {
            // The empty id is no key's, and stands for records that are missing.
            let ids = keys.iter().filter(|(_, id)| !id.is_empty());
            Vec::from_iter(ids.map(|(_, id)| Range::of_key(id)))
        };
        let reads: Vec<_> = (by_tenant.iter())
            .map(|keys| (List::KeysOf(keys[0].0), ranges(keys)))
            .collect();
        self.freshen(&Vec::from_iter(reads.iter().map(|(list, _)| *list)))?;
        let entries = self.read_indexes(&reads, i32::MAX as usize)?;
        let listed: Vec<_> = (by_tenant.iter().zip(&entries))
            .flat_map(|(keys, entries)| entries.iter().map(|entry| (keys[0].0, split_entry(entry))))
            .collect();
        let values = self.stored_keys(listed.iter().map(|(_, (_, sha256))| *sha256))?;
        let mut found: HashMap<_, KeyState> = HashMap::new();
        for ((tenant, (id, sha256)), value) in listed.into_iter().zip(values) {
            let (state, stored) = (
                found.entry((tenant, id)).or_default(),
                String::from_utf8(value).ok(),
            );
            let record = stored
                .as_ref()
                .and_then(|text| KeyRecord::from_stored(text.as_bytes()).ok());
            state
                .secrets
                .extend(
                    record
                        .filter(|it| it.is_named(tenant, id))
                        .map(|record| StoredKey {
                            sha256: sha256.into(),
                            stored: stored.clone().unwrap_or_default(),
                            record,
                        }),
                );
            state.indexed.push((sha256.into(), stored));
        }
        let states = keys.iter().map(|&(tenant, id)| KeyState {
            tenant: tenant.into(),
            id: id.into(),
            ..found.remove(&(tenant, id)).unwrap_or_default()
        });
        Ok(states.collect())
    }

    /// Reads all of the tenant's records, so that the index has each secret of this key for certain.
    /// A sample can miss a record that was changed by hand, and what ends a key's access must not.
    pub(crate) fn index_every_secret_of(&mut self, tenant: &str, id: &str) -> Result<()> {
        self.list_evicted_secrets(tenant)?;
        let mut members = Vec::new();
        self.for_each_key(&[tenant.into()], |key| {
            members.extend((key.record.id == id).then_some((0, key.sha256)));
            Ok(())
        })?;
        self.place(&[List::KeysOf(tenant)], members).map(drop)
    }

    /// All secrets of up to `most` of a tenant's keys, from the id `first` on, in the order of their ids.
    pub(crate) fn keys_from(
        &mut self,
        tenant: &str,
        first: &str,
        most: usize,
    ) -> Result<Vec<StoredKey>> {
        let (list, at_once) = (List::KeysOf(tenant), (most + 1).min(ENTRIES_AT_ONCE));
        self.freshen(&[list])?;
        let (mut secrets, mut keys, mut last) = (Vec::<StoredKey>::new(), 0, first.to_string());
        loop {
            let mut entries = self
                .read_indexes(&[(list, vec![Range::after(&last)])], at_once)?
                .concat();
            let (ids, digests): (Vec<_>, Vec<String>) =
                (entries.iter().map(|entry| split_entry(entry)))
                    .map(|(id, sha256)| (id, sha256.into()))
                    .unzip();
            for (id, key) in ids.into_iter().zip(self.keys(&digests)?) {
                let key = key
                    .inspect_err(|error| log::warn!("{error:#}"))
                    .unwrap_or_default();
                let Some(key) = key.filter(|key| key.record.is_named(tenant, id)) else {
                    continue;
                };
                keys += usize::from(secrets.last().is_none_or(|last| last.record.id != id));
                if keys > most {
                    return Ok(secrets);
                }
                secrets.push(key);
            }
            if entries.len() < at_once {
                return Ok(secrets);
            }
            last = entries.pop().unwrap_or_default();
        }
    }

    /// Up to `most` tenants, from the one after `after` on.
    pub(crate) fn tenants_after(&mut self, after: &str, most: usize) -> Result<Vec<String>> {
        self.freshen(&[List::Tenants])?;
        let mut tenants: Vec<String> = Vec::new();
        loop {
            let at_once = (most - tenants.len()).min(ENTRIES_AT_ONCE);
            let rest = Range::after(tenants.last().map_or(after, String::as_str));
            let more = self
                .read_indexes(&[(List::Tenants, vec![rest])], at_once)?
                .concat();
            let is_last = more.len() < at_once;
            tenants.extend(more);
            if is_last || tenants.len() == most {
                return Ok(tenants);
            }
        }
    }

    /// The tenant, or the id of a key in this list, that a counter's name holds as this digest.
    pub(crate) fn name_of_digest(&mut self, list: List, digest: &str) -> Result<Option<String>> {
        let read = [(list, vec![Range::of_digest(digest)])];
        let mut entries = self.read_indexes(&read, 1)?.concat();
        if entries.is_empty() {
            self.freshen(&[list])?;
            entries = self.read_indexes(&read, 1)?.concat();
        }
        let Some(member) = entries
            .first()
            .map(|entry| split_entry(entry).1.to_string())
        else {
            return Ok(None);
        };
        Ok(match list {
            List::Tenants => Some(member),
            List::KeysOf(_) => {
                let key = self
                    .keys(&[member])?
                    .pop()
                    .and_then(|key| key.unwrap_or_default());
                key.map(|key| key.record.id)
            }
        })
    }
}
