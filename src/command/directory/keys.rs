//! `tollgate keys`.

use anyhow::{Result, ensure};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Digest, Policy};
use tollgate_operations::changes::{Amount, Changes};
use tollgate_operations::editor::Editor;
use tollgate_operations::input::{digest_of_secret, sha256};
use tollgate_operations::keys::Key;
use tollgate_operations::records::StoredKey;
use tollgate_operations::secrets::{DEFAULT_GRACE, Minted};
use tollgate_operations::terms::Terms;
use tollgate_operations::time::{self, utc};

use super::cells;
use super::consent::Consent;
use super::delete::DeleteKey;
use super::import::Import;
use super::piped_secret::secret_from_stdin;
use super::terms::KeyTerms;
use crate::deployment::Deployment;
use crate::expiry::Expiry;
use crate::output::{Output, note, warn};

#[derive(clap::Subcommand)]
pub enum Keys {
    /// Make a key with a random secret, and print that once
    Create(Create),
    /// Give a key a new random secret, and end its older ones after a grace
    Rotate(Rotate),
    /// Add a secret of your own, for a new key or for one whose usage, caps and grants it then shares
    Put(Put),
    /// Change what a key may be used for, or its attributes; what is not named stays
    Set(Set),
    /// Lower one of a key's limits
    #[command(after_help = "Examples:
  tollgate keys cap --tenant acme --key crm-sync key.read 100
  tollgate keys cap --tenant acme --key crm-sync key.read none")]
    Cap(Cap),
    /// Give a key its own limit, which may be higher than its plan's
    #[command(
        after_help = "Example:\n  tollgate keys grant --tenant acme --key importer key.write 1000 --for 2d"
    )]
    Grant(Adjust),
    /// Revoke all secrets of a key, or one secret
    Revoke(Revoke),
    /// Remove a key with its secrets, counters and block
    Delete(DeleteKey),
    /// List keys
    List(List),
    /// Add or update many keys from CSV or JSON Lines
    Import(Import),
}

#[derive(clap::Args)]
#[command(
    after_help = "The secret comes from standard input, and only its SHA-256 is stored. --for and --until
end this secret alone. Without them, it ends when the key's longest-lived secret does.

Examples:
  printf %s \"$SECRET\" | tollgate keys put --tenant acme --key crm-sync
  printf %s \"$SECRET\" | tollgate keys put --tenant acme --key trial --for 14d"
)]
pub struct Put {
    #[command(flatten)]
    name: KeyName,
    /// The secret's SHA-256, in place of the secret
    #[arg(long, value_name = "HEX")]
    sha256: Option<String>,
    #[command(flatten)]
    terms: KeyTerms,
    #[command(flatten)]
    expiry: Expiry,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(
    after_help = "Only the secret goes to standard output, and only its SHA-256 is stored.

Examples:
  SECRET=$(tollgate keys create --tenant acme --key crm-sync)
  tollgate keys create --tenant acme --key reports --allow method=read --allow 'path=/v1/**'
  tollgate keys create --tenant acme --key indexer --allow model=small --attr team=search"
)]
pub struct Create {
    #[command(flatten)]
    name: KeyName,
    #[command(flatten)]
    terms: KeyTerms,
    #[command(flatten)]
    expiry: Expiry,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(
    after_help = "The key keeps its usage, caps, grants, --allow and attributes. The new secret lasts as long as
the key would have, or as --for or --until says.

Example:
  SECRET=$(tollgate keys rotate --tenant acme --key crm-sync --grace 24h)"
)]
pub struct Rotate {
    #[command(flatten)]
    name: KeyName,
    /// How long the older secrets stay valid, or 0s
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_GRACE, value_parser = time::grace)]
    grace: Millis,
    /// Give a new secret even to a key that is revoked or has expired, and take away its expiry
    #[arg(long)]
    restore: bool,
    #[command(flatten)]
    expiry: Expiry,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(after_help = "The values for a part take the place of its old ones.

Examples:
  tollgate keys set --tenant acme --key indexer --allow model=small --allow model=large
  tollgate keys set --tenant acme --key indexer --allow model=any --attr team=none")]
pub struct Set {
    #[command(flatten)]
    name: KeyName,
    #[command(flatten)]
    terms: KeyTerms,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
struct KeyName {
    /// The key's tenant
    #[arg(long)]
    tenant: String,
    /// The key's id within the tenant; never the secret
    #[arg(long, visible_alias = "id", value_name = "ID")]
    key: String,
}

#[derive(clap::Args)]
pub struct Cap {
    #[command(flatten)]
    adjust: Adjust,
    /// Change the tenant's own cap, which it can lift, and not the operator's
    #[arg(long)]
    own: bool,
}

#[derive(clap::Args)]
pub struct Adjust {
    #[command(flatten)]
    name: KeyName,
    /// The limit's name
    limit: String,
    /// A number, or `none` to remove it
    amount: Amount,
    #[command(flatten)]
    expiry: Expiry,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(
    after_help = "--tenant and --key revoke every secret of that key. To revoke one, leave them out,
and pipe the secret in or give its --sha256.

Examples:
  tollgate keys revoke --tenant acme --key crm-sync
  printf %s \"$LEAKED\" | tollgate keys revoke"
)]
pub struct Revoke {
    /// The key's tenant
    #[arg(long, requires = "key")]
    tenant: Option<String>,
    /// The key's id within the tenant
    #[arg(long, visible_alias = "id", value_name = "ID", requires = "tenant")]
    key: Option<String>,
    /// One secret's SHA-256
    #[arg(long, value_name = "HEX", conflicts_with = "key")]
    sha256: Option<String>,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollgate keys list --tenant acme --json")]
pub struct List {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    deployment: Deployment,
}

impl Keys {
    pub fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Create(Create {
                name,
                terms,
                expiry,
                deployment,
            }) => deployment.edit(|editor| {
                let minted = editor.create_key(
                    &name.tenant,
                    &name.key,
                    expiry.resolve(editor.now)?,
                    &terms.given()?,
                )?;
                report_secret(output, editor, &minted)
            }),
            Self::Rotate(rotate) => rotate.deployment.edit(|editor| {
                let (name, expires) = (&rotate.name, rotate.expiry.resolve(editor.now)?);
                let minted = editor.rotate_key(
                    (&name.tenant, &name.key),
                    rotate.grace,
                    expires,
                    rotate.restore,
                )?;
                report_secret(output, editor, &minted)
            }),
            Self::Put(put) => change(output, &put.deployment, |editor| put.apply(editor)),
            Self::Set(set) => change(output, &set.deployment, |editor| {
                let (name, terms) = (&set.name, set.terms.given()?);
                ensure!(
                    !terms.is_empty(),
                    "say what to change, with --allow or --attr"
                );
                editor.adjust_key(&name.tenant, &name.key, &Changes::default(), &terms)
            }),
            Self::Cap(Cap { adjust, own }) => {
                change(output, &adjust.deployment, |editor| match own {
                    true => adjust.apply(editor, |changes| &mut changes.own_caps),
                    false => adjust.apply(editor, |changes| &mut changes.caps),
                })
            }
            Self::Grant(grant) => change(output, &grant.deployment, |editor| {
                grant.apply(editor, |changes| &mut changes.grants)
            }),
            Self::Revoke(revoke) => change(output, &revoke.deployment, |editor| {
                match (&revoke.tenant, &revoke.key) {
                    (Some(tenant), Some(id)) => editor.revoke_key(tenant, id),
                    _ => editor.revoke_secret(&given_secret(revoke.sha256.as_deref())?),
                }
            }),
            Self::Delete(delete) => delete.run(output),
            Self::List(list) => list.deployment.with_keys(|directory| {
                let keys = directory.list_keys(list.tenant.as_deref())?;
                report(output, (directory.policy, directory.now), keys.into_rows()?)
            }),
            Self::Import(import) => import.run(output),
        }
    }
}

impl Put {
    fn apply(&self, editor: &mut Editor) -> Result<Vec<StoredKey>> {
        let (secret, expires) = (
            given_secret(self.sha256.as_deref())?,
            self.expiry.resolve(editor.now)?,
        );
        let name = (self.name.tenant.as_str(), self.name.key.as_str());
        let keys = editor.put_secret(
            name,
            secret,
            expires,
            &self.terms.given()?,
            self.consent.given(),
        )?;
        if let Some(inherited) = keys[0]
            .record
            .expires
            .filter(|_| expires.is_none() && keys[0].stored.is_empty())
        {
            warn(&format!(
                "this secret ends at {}, as the key's others do; --restore makes it last",
                utc(inherited)
            ));
        }
        Ok(keys)
    }
}

impl Adjust {
    fn apply(
        &self,
        editor: &mut Editor,
        kind: fn(&mut Changes) -> &mut Vec<(String, Amount)>,
    ) -> Result<Vec<StoredKey>> {
        let mut changes = Changes {
            until: self.expiry.resolve(editor.now)?,
            ..Changes::default()
        };
        kind(&mut changes).push((self.limit.clone(), self.amount.clone()));
        editor.adjust_key(
            &self.name.tenant,
            &self.name.key,
            &changes,
            &Terms::default(),
        )
    }
}

fn given_secret(hex: Option<&str>) -> Result<Digest> {
    hex.map_or_else(|| digest_of_secret(&secret_from_stdin()?), sha256)
}

/// Makes a change, and shows the records that it wrote.
fn change(
    output: Output,
    deployment: &Deployment,
    write: impl FnOnce(&mut Editor) -> Result<Vec<StoredKey>>,
) -> Result<()> {
    deployment.edit(|editor| {
        let keys = write(editor)?;
        report(
            output,
            (editor.policy, editor.now),
            keys.into_iter().map(Ok),
        )
    })
}

fn report_secret(output: Output, editor: &Editor, minted: &Minted) -> Result<()> {
    output.report(&minted.shown(editor.policy, editor.now), |_| {
        let ends = minted.keys.iter().map(|key| key.record.expires.map(utc));
        let ends: Vec<_> = ends.collect();
        if let Some(end) = ends[1..].iter().flatten().max() {
            note(&format!("The key's older secrets end at {end}."));
        }
        let until = ends[0].as_ref().map(|end| format!(" It ends at {end}."));
        note(&format!(
            "This secret cannot be shown again.{}",
            until.unwrap_or_default()
        ));
        vec![minted.secret.clone()]
    })
}

fn report(
    output: Output,
    (policy, now): (&Policy, Millis),
    keys: impl Iterator<Item = Result<StoredKey>>,
) -> Result<()> {
    output.rows_as(
        [
            "TENANT",
            "KEY",
            "STATUS",
            "SHA256",
            "CAPS",
            "GRANTS",
            "ALLOW",
            "ATTRIBUTES",
        ],
        keys,
        |key| Key::new(policy, &key, now),
        |StoredKey { sha256, record, .. }| {
            let status = match record.expires {
                _ if record.revoked => "revoked".into(),
                Some(expires) if expires <= now => "expired".into(),
                Some(expires) => format!("active until {}", utc(expires)),
                None => "active".into(),
            };
            let [_, caps, grants] = cells::settings(policy, None, &record.overrides, now);
            [
                record.tenant.clone(),
                record.id.clone(),
                status,
                sha256.clone(),
                caps,
                grants,
                cells::allow(record.allow.as_deref()),
                cells::attributes(&record.attributes),
            ]
        },
    )
}
