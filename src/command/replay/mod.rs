//! `tollgate replay`: an access log through the filter's own state machine, on the log's clock.

mod caller;
mod log;
mod reading;
mod records;
mod report;
mod run;
mod text_format;

use std::path::PathBuf;

use anyhow::{Result, bail};
use tollgate_core::policy::Directory;
use tollgate_operations::progress::progress;
use tollgate_operations::text_file;

use crate::output::{Output, count, warn};
use crate::policy_file::PolicyFile;
use crate::redis_flags::RedisFlags;
use crate::waits::in_units;
use caller::Callers;
use records::Records;
use report::{Report, UNREAD_DIRECTORY};
use run::Run;

#[derive(clap::Args)]
#[command(
    after_help = "It reads JSON logs and the text formats of Envoy, Istio and nginx, plain or in gzip, with their lines
in any order. A JSON log supplies an attribute through a field of the attribute's name, or of the
header that the policy reads it from. With --redis, the plans, caps and grants of a Redis directory
apply as they are today.

Examples:
  tollgate replay policy.yaml access.log.gz
  cat pod-*.log | tollgate replay policy.yaml - --json"
)]
pub struct Replay {
    /// A YAML or JSON file
    policy: PathBuf,
    /// An access log, or - for standard input
    log: PathBuf,
    /// How many callers to name for each limit
    #[arg(long, default_value_t = 10, value_name = "N")]
    top: usize,
    /// The log is an Istio gateway's, where every request is marked as outbound
    #[arg(long)]
    gateway: bool,
    /// Print each request's line number and verdict, instead of the report
    #[arg(long)]
    verdicts: bool,
    #[command(flatten)]
    redis: RedisFlags,
}

impl Replay {
    pub fn run(self, output: Output) -> Result<()> {
        let policy = PolicyFile::load(&self.policy)?.policy;
        let (mut records, mut report) = (None, Report::new(&policy));
        if matches!(policy.directory, Some(Directory::Redis(_))) {
            report.unread_directory = self.redis.options().endpoints()?.is_empty();
            if !report.unread_directory {
                records = Some(Records::new(policy.clone(), self.redis.connect()?));
            }
        }
        let callers = Callers::new(&policy, records);
        let lines = reading::sorted_lines(
            text_file::open_compressed(&self.log)?,
            &callers,
            self.gateway,
            &mut report,
        )?;
        if lines.count == 0 {
            let cause = match report.first_unreadable {
                _ if report.outbound_lines > 0 => {
                    "its requests are all outbound; if it is a gateway's, add --gateway".into()
                }
                Some(first) => format!("see {first}"),
                None => "it is empty".into(),
            };
            bail!(
                "{} has no request that can be read: {cause}",
                self.log.display()
            );
        }
        let bar = progress("replaying", Some(lines.count));
        let mut run = Run::new(&policy, &callers, report, self.verdicts);
        for line in bar.wrap_iter(lines.into_rows()?) {
            run.replay(line?)?;
        }
        drop(bar);
        let (mut report, verdicts) = run.finish()?;
        if let Some(verdicts) = verdicts {
            if let Some(first) = &report.first_unreadable {
                warn(&format!(
                    "{} left out; see {first}",
                    count(report.unreadable_lines, "unreadable line")
                ));
            }
            if report.unread_directory {
                warn(UNREAD_DIRECTORY);
            }
            let cells = |row: &run::EntryVerdict| {
                [
                    row.line.to_string(),
                    row.verdict.clone(),
                    row.limit.clone().unwrap_or_default(),
                ]
            };
            if policy.longest_wait().is_none() {
                return output.rows(["LINE", "VERDICT", "LIMIT"], verdicts.into_rows()?, cells);
            }
            let with_wait = |row: &run::EntryVerdict| {
                let [line, verdict, limit] = cells(row);
                [
                    line,
                    verdict,
                    limit,
                    row.waited.map(in_units).unwrap_or_default(),
                ]
            };
            let columns = ["LINE", "VERDICT", "LIMIT", "WAITED"];
            return output.rows(columns, verdicts.into_rows()?, with_wait);
        }
        report.keep_top_callers(self.top);
        output.report(&report, Report::lines)
    }
}
