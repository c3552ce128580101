//! `tollgate reset`.

use anyhow::{Result, ensure};
use serde_json::json;
use tollgate_operations::reset;

use super::selection::{SelectionFlags, notes};
use crate::output::{Output, count, print_json_object, print_lines};

#[derive(clap::Args)]
#[command(
    after_help = "A counter that others share, as a key shares its tenant's, is cleared only if --limit names it.
History and credit are kept.

Examples:
  tollgate reset --tenant acme --key crm-sync
  tollgate reset --attr address=203.0.113.7 --limit auth.failures"
)]
pub struct Reset {
    #[command(flatten)]
    selection: SelectionFlags,
}

impl Reset {
    pub fn run(self, output: Output) -> Result<()> {
        let (deployment, selection) = (&self.selection.deployment, self.selection.selection());
        deployment.edit(|editor| Self::report(editor.reset(&selection)?, output))
    }

    fn report(done: reset::Reset, output: Output) -> Result<()> {
        let (cleared, notes) = (done.cleared, notes(&done.left_out));
        ensure!(
            done.has_counters,
            "no limit is counted per just that. {}",
            notes.join(" ")
        );
        if output.json {
            return print_json_object("cleared", cleared.into_rows()?, "notCleared", &json!(notes));
        }
        let summary = format!(
            "Cleared {}. Proxies notice within a second.",
            count(cleared.count, "counter")
        );
        print_lines([summary].into_iter().chain(notes).map(Ok))
    }
}
