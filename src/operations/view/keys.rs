//! A tenant's keys, from either kind of directory.

use anyhow::Result;
use tollgate_core::policy::{Directory, KeyRecord};

use super::TenantView;
use crate::fault::no_such_key;
use crate::records::{RedisDirectory, StoredKey, leading_secret};

/// One key.
pub struct KeyView {
    /// The record of its longest-lived secret that is not revoked, if it has one.
    pub record: KeyRecord,
    pub secrets: Vec<StoredKey>,
}

/// Some keys, in the order of their ids.
pub struct SomeKeys {
    pub keys: Vec<KeyView>,
    /// The id of the key that follows them.
    pub next: Option<String>,
}

impl TenantView<'_> {
    /// Up to `most` of the keys whose ids begin with `prefix`, from the id `first` on.
    pub fn keys(&mut self, prefix: &str, first: &str, most: usize) -> Result<SomeKeys> {
        let first = first.max(prefix);
        let secrets = match &self.policy.directory {
            Some(Directory::Redis(_)) if self.policy.attributes.checks_keys() => {
                RedisDirectory::new(self.policy, self.link)?.keys_from(
                    &self.name,
                    first,
                    most + 1,
                )?
            }
            _ => self.static_secrets(|id| id >= first),
        };
        let by_key = secrets.chunk_by(|one, other| one.record.id == other.record.id);
        let mut keys =
            (by_key.filter_map(KeyView::of)).take_while(|key| key.record.id.starts_with(prefix));
        Ok(SomeKeys {
            keys: keys.by_ref().take(most).collect(),
            next: keys.next().map(|key| key.record.id),
        })
    }

    /// A key that must exist.
    pub fn key(&mut self, id: &str) -> Result<KeyView> {
        let secrets = match &self.policy.directory {
            Some(Directory::Redis(_)) if self.policy.attributes.checks_keys() => {
                RedisDirectory::new(self.policy, self.link)?.known_secrets_of(&self.name, id)?
            }
            _ => self.static_secrets(|known| known == id),
        };
        KeyView::of(&secrets).ok_or_else(|| no_such_key(&self.name))
    }

    fn static_secrets(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<StoredKey> {
        let Some(Directory::Static(directory)) = &self.policy.directory else {
            return Vec::new();
        };
        let wanted = (directory.keys.iter())
            .filter(|(_, key)| key.tenant == self.name && is_wanted(&key.id));
        let mut secrets = Vec::from_iter(wanted.map(|(digest, key)| StoredKey {
            sha256: hex::encode(digest),
            stored: String::new(),
            record: KeyRecord::clone(key),
        }));
        secrets.sort_by(|one, other| {
            (&one.record.id, &one.sha256).cmp(&(&other.record.id, &other.sha256))
        });
        secrets
    }
}

impl KeyView {
    fn of(secrets: &[StoredKey]) -> Option<Self> {
        Some(Self {
            record: leading_secret(secrets)?.clone(),
            secrets: secrets.into(),
        })
    }
}
