//! `tollgate backup` and `tollgate restore`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tollgate_operations::backup::{Restored, restore, save};
use tollgate_operations::change_log::Deed;
use tollgate_operations::editor::Editor;

use crate::deployment::{Deployment, actor};

use crate::output::{Output, count};

#[derive(clap::Args)]
#[command(
    after_help = "It holds records, blocks, credit, history, notices, and the counters of windows of a day or longer.
It holds no secret, only their digests. Proxies can go on meanwhile. A name that ends in .gz is compressed.

Example:
  tollgate backup 2027-01-31.jsonl.gz"
)]
pub struct Backup {
    file: PathBuf,
    /// Save the journal too
    #[arg(long)]
    journal: bool,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(
    after_help = "The Redis must be new, or have come back empty, wholly or on some shards. Proxies can go on meanwhile: the
backup's use is added to what they have written since. Live records win, but a revocation on either side holds.
The whole file is checked before anything is written. If it is interrupted, run it again.

Example:
  tollgate restore 2027-01-31.jsonl.gz"
)]
pub struct Restore {
    file: PathBuf,
    #[command(flatten)]
    deployment: Deployment,
}

impl Backup {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment.with_store(|policy, link| {
            let items = save(policy, link, &self.file, self.journal)?;
            output.report(&json!({"items": items}), |_| {
                vec![format!("Saved {}.", count(items, "item"))]
            })
        })
    }
}

impl Restore {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment.with_store(|policy, link| {
            let Restored { items, kept } = restore(policy, link, &self.file)?;
            let deed = Deed::new("backup.restore", None, None).with(json!({"items": items}));
            Editor::new(policy, link, &actor())?.note(deed)?;
            output.report(&json!({"items": items, "kept": kept}), |_| {
                let left_out = format!(
                    "Left out {}, whose hash slots have lost nothing.",
                    count(kept, "item")
                );
                let restored = format!("Restored {}.", count(items, "item"));
                [restored]
                    .into_iter()
                    .chain((kept > 0).then_some(left_out))
                    .collect()
            })
        })
    }
}
