//! Works out all that an import will write, before any of it is.
//!
//! The secrets of one id share their caps, grants and terms, so a row can change secrets that the file does
//! not list. Rows and records are therefore sorted by tenant and id, and merged one key at a time.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tollgate_core::policy::{Attribute, KeyRecord};

use super::row::Row;
use crate::changes::Owner;
use crate::progress::progress;
use crate::records::{RedisDirectory, StoredKey, leading_secret, validate_key};
use crate::redis_link::PIPELINE;
use crate::secrets::Consent;
use crate::sorter::{Sorter, in_chunks};

/// One key's secrets are held in memory together.
const MAX_SECRETS_OF_KEY: usize = 10_000;

/// The records to write, and what they mean for the file's rows.
pub struct Plan {
    /// By tenant and id.
    pub keys: Sorter<PlannedKey>,
    pub added: u64,
    pub updated: u64,
}

/// The records to write for one key.
#[derive(Serialize, Deserialize)]
pub struct PlannedKey {
    pub tenant: String,
    pub id: String,
    pub writes: Vec<StoredKey>,
    /// What Redis held for the secrets that stay with the key, if the writes depend on them.
    pub siblings: Option<HashMap<String, String>>,
    /// The digests of the secrets that other rows take from it.
    pub leaving: HashSet<String>,
}

/// Something that is known of one key. A tenant's plan sorts before its keys.
#[derive(Serialize, Deserialize)]
enum Fact {
    Plan {
        tenant: String,
        plan: Option<String>,
    },
    /// A row, and the record that its secret has now.
    Row(Box<(Row, Option<StoredKey>)>),
    /// A secret that the directory has for the key.
    Secret(StoredKey),
    /// A secret that a row takes from this key.
    Leaves {
        tenant: String,
        id: String,
        sha256: String,
    },
}

/// All facts about one key.
#[derive(Default)]
struct Key {
    name: (String, String),
    rows: Vec<(Row, Option<StoredKey>)>,
    secrets: Vec<StoredKey>,
    /// The digests of the secrets that rows speak for.
    listed: HashSet<String>,
    leaving: HashSet<String>,
}

impl Plan {
    /// `rows` are sorted by their digests, and then by their lines.
    pub fn new(
        directory: &mut RedisDirectory,
        rows: Sorter<Row>,
        consent: Consent,
    ) -> Result<Self> {
        let (mut facts, tenants) = read_records_of_rows(directory, rows)?;
        add_other_secrets(directory, tenants, &mut facts)?;
        let bar = progress("merging", Some(facts.count));
        let mut plan = Self {
            keys: Sorter::default(),
            added: 0,
            updated: 0,
        };
        let (mut key, mut plan_of_tenant) = (Key::default(), (String::new(), None));
        for fact in bar.wrap_iter(facts.into_rows()?) {
            let fact = fact?;
            let (tenant, id) = fact.key();
            if (tenant, id) != (&key.name.0, &key.name.1) {
                let next = Key {
                    name: (tenant.into(), id.into()),
                    ..Key::default()
                };
                plan.merge(
                    std::mem::replace(&mut key, next),
                    &plan_of_tenant,
                    directory,
                    consent,
                )?;
            }
            match fact {
                Fact::Plan { tenant, plan } => plan_of_tenant = (tenant, plan),
                Fact::Row(row) => {
                    key.listed.insert(row.0.sha256.clone());
                    key.rows.push(*row);
                }
                Fact::Secret(secret) => key.secrets.push(secret),
                Fact::Leaves { sha256, .. } => key.leaving.extend([sha256]),
            }
            if let Some((row, _)) = key
                .rows
                .last()
                .filter(|_| key.rows.len().max(key.secrets.len()) > MAX_SECRETS_OF_KEY)
            {
                bail!(
                    "line {}: one id has more than {MAX_SECRETS_OF_KEY} secrets; give each key an id of its own",
                    row.line
                );
            }
        }
        plan.merge(key, &plan_of_tenant, directory, consent)?;
        Ok(plan)
    }

    /// Lays a key's rows over its records.
    fn merge(
        &mut self,
        key: Key,
        (tenant, plan): &(String, Option<String>),
        directory: &RedisDirectory,
        consent: Consent,
    ) -> Result<()> {
        let owner = Owner {
            kind: Attribute::KEY,
            plan: plan.as_deref().filter(|_| *tenant == key.name.0),
        };
        let changing: Vec<_> = key
            .rows
            .iter()
            .map(|(row, _)| row)
            .filter(|row| row.changes_its_key())
            .collect();
        let apply_all_rows = |record: &mut KeyRecord| {
            changing.iter().try_for_each(|row| {
                row.changes
                    .apply(
                        directory.policy,
                        &owner,
                        &mut record.overrides,
                        directory.now,
                    )
                    .and_then(|()| row.terms.apply(directory.policy, record))
                    .with_context(|| format!("line {}", row.line))
            })
        };
        check_agreement(&changing)?;
        let (sibling, mut writes) = (leading_secret(&key.secrets), Vec::new());
        let mut depends_on_siblings = !changing.is_empty();
        for (row, existing) in &key.rows {
            let old = existing.as_ref().map(|key| &key.record);
            let own = old.filter(|old| old.is_named(&row.tenant, &row.id));
            let model = own.or(sibling);
            depends_on_siblings |= own.is_none();
            let mut record = KeyRecord {
                id: row.id.clone(),
                tenant: row.tenant.clone(),
                revoked: row.revoked.unwrap_or(old.is_some_and(|old| old.revoked)),
                expires: row
                    .expires
                    .or(model.or(old).and_then(|model| model.expires)),
                // A secret that moves to a new key gains nothing by that.
                allow: model.or(old).and_then(|model| model.allow.clone()),
                ..model.cloned().unwrap_or_default()
            };
            apply_all_rows(&mut record)?;
            validate_key(&record)
                .and_then(|()| consent.check(old, &record))
                .with_context(|| format!("line {}", row.line))?;
            if old != Some(&record) {
                *if old.is_some() {
                    &mut self.updated
                } else {
                    &mut self.added
                } += 1;
                let stored = existing
                    .as_ref()
                    .map(|key| key.stored.clone())
                    .unwrap_or_default();
                writes.push(StoredKey {
                    sha256: row.sha256.clone(),
                    stored,
                    record,
                });
            }
        }
        let staying = key
            .secrets
            .iter()
            .filter(|secret| !key.leaving.contains(&secret.sha256));
        for secret in staying
            .clone()
            .filter(|secret| !changing.is_empty() && !key.listed.contains(&secret.sha256))
        {
            let mut changed = secret.clone();
            apply_all_rows(&mut changed.record)?;
            if changed.record != secret.record {
                validate_key(&changed.record)?;
                writes.push(changed);
            }
        }
        if writes.is_empty() {
            return Ok(());
        }
        let siblings = staying.map(|secret| (secret.sha256.clone(), secret.stored.clone()));
        self.keys.push(&PlannedKey {
            siblings: depends_on_siblings.then(|| siblings.collect()),
            tenant: key.name.0,
            id: key.name.1,
            writes,
            leaving: key.leaving,
        })
    }
}

impl Fact {
    /// Its tenant and its id.
    fn key(&self) -> (&str, &str) {
        match self {
            Self::Plan { tenant, .. } => (tenant, ""),
            Self::Row(row) => (&row.0.tenant, &row.0.id),
            Self::Secret(secret) => (&secret.record.tenant, &secret.record.id),
            Self::Leaves { tenant, id, .. } => (tenant, id),
        }
    }

    fn add_to(self, facts: &mut Sorter<Self>) -> Result<()> {
        let (tenant, id) = self.key();
        let (kind, distinction) = match &self {
            Self::Plan { .. } => (0, Vec::new()),
            Self::Row(row) => (1, row.0.line.to_be_bytes().into()),
            Self::Secret(secret) => (2, secret.sha256.clone().into()),
            Self::Leaves { sha256, .. } => (3, sha256.clone().into()),
        };
        facts.insert(
            &[tenant.as_bytes(), id.as_bytes(), &[kind], &distinction],
            &self,
        )
    }
}

/// The secrets of one key share their caps, grants and terms, so its rows must not differ on one.
fn check_agreement(rows: &[&Row]) -> Result<()> {
    check_agreement_on("cap of", rows, |row| {
        row.changes.caps.iter().map(|(limit, it)| (limit, it))
    })?;
    check_agreement_on("own cap of", rows, |row| {
        row.changes.own_caps.iter().map(|(limit, it)| (limit, it))
    })?;
    check_agreement_on("grant of", rows, |row| {
        row.changes.grants.iter().map(|(limit, it)| (limit, it))
    })?;
    check_agreement_on("allow for", rows, |row| &row.terms.allow)?;
    check_agreement_on("value of", rows, |row| &row.terms.attributes)
}

fn check_agreement_on<'a, T: PartialEq + 'a, Settings: IntoIterator<Item = (&'a String, &'a T)>>(
    kind: &str,
    rows: &[&'a Row],
    settings_of: impl Fn(&'a Row) -> Settings,
) -> Result<()> {
    let mut first = HashMap::new();
    for row in rows {
        for (name, setting) in settings_of(row) {
            let (earlier, line) = *first.entry(name).or_insert((setting, row.line));
            ensure!(
                earlier == setting,
                "line {}: line {line} gives the same id another {kind} {name}",
                row.line
            );
        }
    }
    Ok(())
}

/// Returns the rows as facts, and the tenants whose other secrets could matter.
fn read_records_of_rows(
    directory: &mut RedisDirectory,
    rows: Sorter<Row>,
) -> Result<(Sorter<Fact>, Sorter<String>)> {
    let bar = progress("checking", Some(rows.count));
    let (mut facts, mut tenants) = (Sorter::default(), Sorter::default());
    let mut previous = (String::new(), 0);
    for rows in in_chunks(bar.wrap_iter(rows.into_rows()?), PIPELINE) {
        let rows = rows?;
        let records = directory.keys(
            &rows
                .iter()
                .map(|row| row.sha256.clone())
                .collect::<Vec<_>>(),
        )?;
        for (row, existing) in rows.into_iter().zip(records) {
            ensure!(
                row.sha256 != previous.0,
                "line {}: the same key as on line {}",
                row.line,
                previous.1
            );
            previous = (row.sha256.clone(), row.line);
            let existing = existing.with_context(|| format!("line {}", row.line))?;
            let old = existing.as_ref().map(|key| &key.record);
            let keeps_its_name = old.is_some_and(|old| old.is_named(&row.tenant, &row.id));
            if let Some(old) = old.filter(|_| !keeps_its_name) {
                Fact::Leaves {
                    tenant: old.tenant.clone(),
                    id: old.id.clone(),
                    sha256: row.sha256.clone(),
                }
                .add_to(&mut facts)?;
            }
            if !keeps_its_name || row.changes_its_key() {
                tenants.insert(&[row.tenant.as_bytes()], &row.tenant)?;
            }
            Fact::Row(Box::new((row, existing))).add_to(&mut facts)?;
        }
    }
    Ok((facts, tenants))
}

fn add_other_secrets(
    directory: &mut RedisDirectory,
    tenants: Sorter<String>,
    facts: &mut Sorter<Fact>,
) -> Result<()> {
    let bar = progress("comparing", None);
    for tenants in in_chunks(tenants.into_rows()?, PIPELINE) {
        let tenants = tenants?;
        for (tenant, record) in tenants.iter().zip(directory.tenants(&tenants)?) {
            if let Some(record) = record?.0 {
                let plan = record.overrides.at(directory.now).1.or(record.plan);
                Fact::Plan {
                    tenant: tenant.clone(),
                    plan,
                }
                .add_to(facts)?;
            }
        }
        directory.for_each_key(&tenants, |secret| {
            bar.inc(1);
            Fact::Secret(secret).add_to(facts)
        })?;
    }
    Ok(())
}
