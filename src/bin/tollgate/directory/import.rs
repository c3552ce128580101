//! `tollgate keys import`: reads everything, checks everything, and only then writes.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tollgate::policy::{Attribute, KeyRecord};

use super::Deployment;
use super::import_rows::{self, Row};
use super::records::{RedisDirectory, StoredKey, validate_key};
use crate::input;
use crate::output::{Output, count, progress};
use crate::redis_link::PIPELINE;

#[derive(clap::Args)]
#[command(after_help = "CSV has a header line with the columns tenant, id, and either sha256 or secret; revoked,
cap:LIMIT and grant:LIMIT are optional. JSON Lines has the same fields, with caps and grants as
objects. What a row leaves out or empty stays as it is in the directory.

Example:
  printf 'tenant,id,secret,cap:key.read\\nacme,crm-sync,s3cret,100\\n' | tollgate keys import -")]
pub struct Import {
    /// A CSV or JSON Lines file, or - for standard input
    file: PathBuf,
    /// Check the file, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    deployment: Deployment,
}

impl Import {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment.with_directory(|directory| {
            let checked = import_rows::read(input::open(&self.file)?)
                .and_then(|rows| Ok((rows.len(), changed_records(directory, rows)?)));
            let (rows, changed) =
                checked.with_context(|| format!("nothing was imported from {}", self.file.display()))?;
            let added = changed.iter().filter(|key| matches!(key.stored.record(), Ok(None))).count();
            if !self.dry_run {
                let bar = progress("writing", Some(changed.len() as u64));
                for chunk in changed.chunks(10 * PIPELINE) {
                    let stopped = || {
                        format!("the import stopped after {}; it is safe to run again", count(bar.position(), "key"))
                    };
                    directory.write_keys(chunk).with_context(stopped)?;
                    bar.inc(chunk.len() as u64);
                }
            }
            let (updated, unchanged) = (changed.len() - added, rows - changed.len());
            output.report(
                &json!({"added": added, "updated": updated, "unchanged": unchanged, "dryRun": self.dry_run}),
                |_| {
                    let verb = if self.dry_run { "Would import" } else { "Imported" };
                    vec![format!(
                        "{verb} {}: {added} new, {updated} updated, {unchanged} unchanged.",
                        count(rows, "key")
                    )]
                },
            )
        })
    }
}

/// Lays each row over the record that Redis holds.
fn changed_records(directory: &mut RedisDirectory, rows: Vec<Row>) -> Result<Vec<StoredKey>> {
    ensure!(!rows.is_empty(), "it has no keys");
    let mut first_lines = HashMap::with_capacity(rows.len());
    for row in &rows {
        if let Some(first) = first_lines.insert(row.digest, row.line) {
            bail!("line {}: the same key as on line {first}", row.line);
        }
    }
    let tenants: BTreeSet<_> =
        rows.iter().filter(|row| !row.changes.caps.is_empty()).map(|row| row.tenant.as_str()).collect();
    let mut plans = HashMap::new();
    for (stored, tenant) in directory.tenants(tenants.iter().copied())?.iter().zip(tenants) {
        plans.insert(tenant, stored.record()?.and_then(|record| record.plan.clone()));
    }

    let bar = progress("checking", Some(rows.len() as u64));
    let mut changed = Vec::new();
    for chunk in rows.chunks(PIPELINE) {
        for (stored, row) in directory.keys(chunk.iter().map(|row| &row.digest))?.into_iter().zip(chunk) {
            let merge = || {
                let old = stored.record()?;
                let mut record = KeyRecord {
                    id: row.id.clone(),
                    tenant: row.tenant.clone(),
                    revoked: row.revoked.unwrap_or(old.is_some_and(|old| old.revoked)),
                    overrides: old.map(|old| old.overrides.clone()).unwrap_or_default(),
                };
                let plan = plans.get(row.tenant.as_str()).and_then(Option::as_deref);
                row.changes.apply(directory.policy, Attribute::KEY, &mut record.overrides, plan)?;
                validate_key(&record)?;
                anyhow::Ok((old != Some(&record)).then_some(record))
            };
            let record = merge().with_context(|| format!("line {}", row.line))?;
            changed.extend(record.map(|record| StoredKey { digest: row.digest, stored, record }));
        }
        bar.inc(chunk.len() as u64);
    }
    Ok(changed)
}
