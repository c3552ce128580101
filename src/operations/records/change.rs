//! One change to a tenant's records: what it relies on, and what it writes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tollgate_core::keyspace;
use tollgate_core::policy::{KeyRecord, parse_digest};

use super::directory::StoredKey;
use super::index::{Index, List, Range};
use super::lookup::KeyState;
use crate::guarded::Guarded;

/// It is committed whole, and only if all that it relies on is still so.
#[derive(Default, Serialize, Deserialize)]
pub struct Change {
    policy: String,
    pub(super) tenant: String,
    /// Ids, each with the entries that the index had for it.
    #[serde(skip)]
    keys: Vec<(String, Vec<String>)>,
    /// All entries that the index had for secrets.
    #[serde(skip)]
    pub(super) all_entries: Option<Vec<String>>,
    /// By their digests.
    pub(super) secrets: BTreeMap<String, Edit>,
    of_tenant: Option<Edit>,
    /// The tenant leaves the set of tenants, which relies on its having no secret.
    pub(super) ends_tenant: bool,
}

/// What becomes of one record. One that does not exist is an empty text.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Edit {
    /// What it must still hold, or `None` for anything.
    pub seen: Option<String>,
    /// What it is to hold, or `None` to leave it.
    pub new: Option<String>,
    /// The id under which the secret is to be listed, unless this only takes access away.
    listed_as: Option<String>,
    /// The ids under which the index may have it.
    ids: BTreeSet<String>,
    /// The other tenant that it is taken from, and its id there.
    pub taken_from: Option<(String, String)>,
}

impl Change {
    /// One that does nothing yet.
    pub fn new(policy: &str, tenant: &str) -> Self {
        Self {
            policy: policy.into(),
            tenant: tenant.into(),
            ..Self::default()
        }
    }

    /// Relies on a key's having just these secrets, with just these records.
    pub fn rely_on(&mut self, key: &KeyState) -> &mut Self {
        for (sha256, stored) in &key.indexed {
            self.rely_on_secret(sha256, stored.as_deref(), &key.id);
        }
        self.rely_on_index(key)
    }

    /// Relies on no secret's having come to a key or left it.
    pub fn rely_on_index(&mut self, key: &KeyState) -> &mut Self {
        let entry = |(sha256, _): &(String, _)| format!("{}\0{sha256}", key.id);
        self.keys
            .push((key.id.clone(), key.indexed.iter().map(entry).collect()));
        self
    }

    /// Relies on what a secret's record holds. If that is not this tenant's, the secret leaves its set.
    pub fn rely_on_secret(&mut self, sha256: &str, stored: Option<&str>, id: &str) -> &mut Self {
        self.edit(sha256, stored).ids.insert(id.into());
        self
    }

    /// Writes a secret's record over what Redis held.
    pub fn write(&mut self, key: &StoredKey) -> &mut Self {
        self.write_as(key, key.record.to_stored().to_string())
    }

    /// The same, with the very text that stands for the record.
    pub fn write_as(&mut self, key: &StoredKey, text: String) -> &mut Self {
        let (old, new) = (parse(&key.stored), &key.record);
        let only_revokes = new.revoked
            && old
                .as_ref()
                .is_some_and(|old| old.is_named(&new.tenant, &new.id));
        let edit = self.edit(&key.sha256, Some(&key.stored));
        edit.new = Some(text);
        edit.listed_as = (!only_revokes).then(|| new.id.clone());
        edit.ids.insert(new.id.clone());
        match old {
            Some(old) if old.tenant == new.tenant => edit.ids.extend([old.id]),
            old => edit.taken_from = old.map(|old| (old.tenant, old.id)),
        }
        self
    }

    /// Deletes a secret's record, which held `stored`.
    pub fn delete(&mut self, sha256: &str, stored: Option<&str>) -> &mut Self {
        let edit = self.edit(sha256, stored);
        edit.new = Some(String::new());
        edit.ids.extend(stored.and_then(parse).map(|old| old.id));
        self
    }

    /// Writes the tenant's own record over `stored`.
    pub fn write_tenant(&mut self, stored: &str, text: String) -> &mut Self {
        self.of_tenant = Some(Edit {
            seen: Some(stored.into()),
            new: Some(text),
            ..Edit::default()
        });
        self
    }

    /// Deletes the tenant's own record, which held `stored`, and takes the tenant off the list. It relies
    /// on the tenant's having no secret.
    pub fn end_tenant(&mut self, stored: Option<&str>) -> &mut Self {
        self.ends_tenant = true;
        self.of_tenant = Some(Edit {
            seen: stored.map(String::from),
            new: Some(String::new()),
            ..Edit::default()
        });
        self
    }

    fn edit(&mut self, sha256: &str, stored: Option<&str>) -> &mut Edit {
        let edit = self.secrets.entry(sha256.into()).or_default();
        edit.seen = stored.map(String::from);
        edit
    }

    /// Whether it adds to what Redis holds. If not, it must work on a Redis that is full.
    pub(super) fn adds(&self) -> bool {
        let writes_tenant = self.of_tenant.is_some() && !self.ends_tenant;
        writes_tenant || self.secrets.values().any(|edit| edit.listed_as.is_some())
    }

    /// The name of a secret's record.
    pub(super) fn record_of(&self, sha256: &str) -> String {
        keyspace::key_record(&self.policy, &parse_digest(sha256).unwrap_or_default())
    }

    /// Each record's name, and what becomes of it.
    pub(super) fn records(&self) -> impl Iterator<Item = (String, &Edit)> {
        let of_secrets = self
            .secrets
            .iter()
            .map(|(sha256, edit)| (self.record_of(sha256), edit));
        let name = keyspace::tenant_record(&self.policy, &self.tenant);
        of_secrets.chain(self.of_tenant.as_ref().map(|edit| (name, edit)))
    }

    /// The index of the tenant's secrets.
    pub(super) fn index(&self) -> Index {
        Index::new(&self.policy, List::KeysOf(&self.tenant))
    }

    /// Checks the tenant's set and index, and lists the secrets that are to be written.
    pub(super) fn check_and_list(&self, script: &mut Guarded) {
        let index = self.index();
        for (id, entries) in self.keys.iter().filter(|(id, _)| !id.is_empty()) {
            let Range(from, to) = Range::of_key(id);
            script.check(
                "ZRANGEBYLEX",
                &index.sorted,
                &[&from, &to],
                &entries.join("\n"),
            );
        }
        if let Some(entries) = &self.all_entries {
            let Range(from, to) = Range::after("");
            script.check(
                "ZRANGEBYLEX",
                &index.sorted,
                &[&from, &to],
                &entries.join("\n"),
            );
        }
        if self.ends_tenant {
            script.check("SCARD", &index.set, &[], "0");
        }
        for (sha256, edit) in &self.secrets {
            if let Some(id) = &edit.listed_as {
                index.list(script, Some(id), sha256);
            }
        }
    }

    /// Adds the tenant to the set of tenants, or takes it out, if that is needed.
    pub(super) fn list_tenant(&self, script: &mut Guarded) {
        let index = Index::new(&self.policy, List::Tenants);
        if self.ends_tenant {
            index.unindex(script, None, &self.tenant);
            index.unlist(script, &self.tenant);
        } else if self.adds() {
            index.list(script, None, &self.tenant);
        }
    }

    /// Takes a secret out of the places where it does not belong, now that its record holds `stored`.
    pub(super) fn tidy(&self, script: &mut Guarded, index: &Index, sha256: &str, stored: &str) {
        let record = parse(stored);
        // A record that is not valid stays listed, so that it is found once it is corrected.
        if record.is_none() && !stored.is_empty() {
            return;
        }
        let own_id = record.filter(|it| it.tenant == self.tenant).map(|it| it.id);
        for id in self.secrets[sha256]
            .ids
            .iter()
            .filter(|id| own_id.as_ref() != Some(id))
        {
            index.unindex(script, Some(id), sha256);
        }
        if own_id.is_none() {
            index.unindex(script, Some(""), sha256);
            index.unlist(script, sha256);
        }
    }
}

impl Edit {
    /// Makes the script require what was seen under `name`.
    pub fn check(&self, script: &mut Guarded, name: &str) {
        if let Some(seen) = &self.seen {
            script.check("GET", name, &[], seen);
        }
    }

    /// Makes the script write the record, if it changes.
    pub fn write(&self, script: &mut Guarded, name: &str) {
        match self.new.as_deref() {
            None => script,
            Some("") => script.step("DEL", name, &[]),
            Some(text) => script.step("SET", name, &[text]),
        };
    }
}

fn parse(stored: &str) -> Option<KeyRecord> {
    let text = Some(stored).filter(|text| !text.is_empty())?;
    KeyRecord::from_stored(text.as_bytes()).ok()
}
