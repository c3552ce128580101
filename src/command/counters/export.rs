//! `tollgate usage --all`: everyone's hourly totals, for billing.

use anyhow::Result;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Policy;
use tollgate_operations::export;
use tollgate_operations::redis_link::Link;
use tollgate_operations::selection::Selection;
use tollgate_operations::spreadsheet::as_cell;
use tollgate_operations::time;

use crate::output::{Output, print_csv, warn};

#[derive(clap::Args)]
pub struct Export {
    /// Export the hourly history of every tenant and key, or of --tenant or --limit
    #[arg(long, conflicts_with_all = ["key", "sha256", "attributes"])]
    pub all: bool,
    /// The first hour to export, as in 2027-01-01 or 2027-01-01T00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time::time, requires = "all")]
    from: Option<Millis>,
    /// The first hour not to export
    #[arg(long, value_name = "TIME", value_parser = time::time, requires = "all")]
    to: Option<Millis>,
    /// Print CSV
    #[arg(long, requires = "all", conflicts_with = "json")]
    csv: bool,
}

impl Export {
    pub fn run(
        &self,
        policy: &Policy,
        link: &mut Link,
        selection: &Selection,
        output: Output,
    ) -> Result<()> {
        let export = export::Export {
            from: self.from,
            to: self.to,
            tenant: selection.tenant.as_deref(),
            limit: selection.limit.as_deref(),
        };
        let exported = export.read(policy, link)?;
        exported.warnings.iter().for_each(|warning| warn(warning));
        let rows = exported.rows.into_rows()?;
        if !self.csv {
            return output.rows(
                ["TENANT", "KEY", "LIMIT", "HOUR", "USED", "PER"],
                rows,
                |row| row.cells(|text| text.into()),
            );
        }
        let headings = ["tenant", "key", "limit", "hour", "used", "per"];
        print_csv(headings, rows.map(|row| Ok(row?.cells(as_cell))))
    }
}
