//! `tollgate keys import`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use tollgate_operations::change_log::Deed;
use tollgate_operations::editor::Editor;
use tollgate_operations::import::{self, Summary};
use tollgate_operations::{ensure_no_eviction, text_file};

use super::consent::Consent;
use crate::deployment::{Deployment, actor};
use crate::output::{Output, count, warn};

#[derive(clap::Args)]
#[command(
    after_help = "CSV has a header line with the columns tenant, id, and either sha256 or secret; revoked,
expires, cap:LIMIT, own-cap:LIMIT and grant:LIMIT are optional, and other columns are ignored. JSON Lines has
the same fields, with caps, ownCaps and grants as objects. What a row leaves out or empty stays as it is.

Example:
  printf 'tenant,id,secret,cap:key.read\\nacme,crm-sync,s3cret,100\\n' | tollgate keys import -"
)]
pub struct Import {
    /// A CSV or JSON Lines file, or - for standard input
    file: PathBuf,
    /// Check the file, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    deployment: Deployment,
}

impl Import {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment.with_keys(|directory| {
            // This is told before a large file is read.
            if !self.dry_run {
                ensure_no_eviction(directory.link, "nothing was imported")?;
            }
            let import = text_file::open(&self.file)
                .and_then(|input| import::Import::read(directory, input, self.consent.given()))
                .with_context(|| format!("nothing was imported from {}", self.file.display()))?;
            let summary = import.summary.clone();
            if !summary.ignored_columns.is_empty() {
                let names = Vec::from_iter(summary.ignored_columns.iter().cloned());
                warn(&format!("these columns are ignored: {}", names.join(", ")));
            }
            if !self.dry_run {
                let written = import.write(directory);
                // One that was stopped half way has changed some keys.
                let details = json!({"added": summary.added, "updated": summary.updated, "stopped": written.is_err()});
                let deed = Deed::new("keys.import", None, None).with(details);
                let noted = Editor::new(directory.policy, directory.link, &actor()).and_then(|mut it| it.note(deed));
                written.and(noted)?;
            }
            self.report(output, summary)
        })
    }

    fn report(&self, output: Output, summary: Summary) -> Result<()> {
        let Summary {
            added,
            updated,
            unchanged,
            ignored_columns,
        } = summary;
        let report = json!({
            "added": added,
            "updated": updated,
            "unchanged": unchanged,
            "dryRun": self.dry_run,
            "ignoredColumns": ignored_columns,
        });
        output.report(&report, |_| {
            let verb = if self.dry_run {
                "Would import"
            } else {
                "Imported"
            };
            let keys = count(added + updated + unchanged, "key");
            vec![format!(
                "{verb} {keys}: {added} new, {updated} updated, {unchanged} unchanged."
            )]
        })
    }
}
