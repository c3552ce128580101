//! `tollgate keys delete` and `tollgate tenants delete`.

use anyhow::Result;
use tollgate_operations::delete::Deletion;
use tollgate_operations::editor::Editor;
use tollgate_operations::progress::progress;

use crate::deployment::Deployment;
use crate::output::{Output, count};

#[derive(clap::Args)]
#[command(
    after_help = "The history stays until it ages out, so that it can still be billed.

Example:
  tollgate keys delete --tenant acme --key crm-sync"
)]
pub struct DeleteKey {
    /// The key's tenant
    #[arg(long)]
    tenant: String,
    /// The key's id within the tenant
    #[arg(long, visible_alias = "id", value_name = "ID")]
    key: String,
    /// Delete the history and the journal too
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(
    after_help = "The history stays until it ages out, so that it can still be billed. Credit stays too.

Example:
  tollgate tenants delete acme"
)]
pub struct DeleteTenant {
    tenant: String,
    /// Delete the history, the credit, the payments and the journal too
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    deployment: Deployment,
}

impl DeleteKey {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment.edit(|editor| {
            let deletion = editor.delete_key(&self.tenant, &self.key)?;
            finish(editor, &deletion, self.purge, output)
        })
    }
}

impl DeleteTenant {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment.edit(|editor| {
            let deletion = editor.delete_tenant(&self.tenant)?;
            finish(editor, &deletion, self.purge, output)
        })
    }
}

/// Waits until the proxies have forgotten the records, and deletes the rest.
fn finish(editor: &mut Editor, deletion: &Deletion, purge: bool, output: Output) -> Result<()> {
    const STEPS: u32 = 10;
    for _ in progress("waiting", Some(STEPS.into())).wrap_iter(0..STEPS) {
        std::thread::sleep(deletion.wait / STEPS);
    }
    let deleted = &editor.finish_deletion(deletion, purge)?;
    let (records, counters, blocks) = (
        count(deleted.records, "record"),
        count(deleted.counters, "counter"),
        count(deleted.blocks, "block"),
    );
    output.report(deleted, |_| {
        let of_journal = |entries| format!("Entries deleted from the journal: {entries}.");
        let summary = format!("Deleted {records}, {counters} and {blocks}.");
        [summary]
            .into_iter()
            .chain(deleted.entries.map(of_journal))
            .collect()
    })
}
