//! `tollgate calls`: a tenant's journal.

use anyhow::Result;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Policy;
use tollgate_operations::journal::{self, Columns, Entry};
use tollgate_operations::page::PageRequest;
use tollgate_operations::redis_link::Link;
use tollgate_operations::time;

use crate::deployment::Deployment;
use crate::output::{Output, note, print_csv, print_json_lines};

const PAGE: usize = 1000;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("whose").required(true),
    after_help = "The policy needs `journal`. The newest entry comes first, and --json prints one on each line.

Examples:
  tollgate calls --tenant acme --refused --from 2027-01-04T14:00Z
  tollgate calls --tenant acme --id req_01a2dff84bb45f0c9d1e7a3b
  tollgate calls --tenant acme --key app --csv > calls.csv"
)]
pub struct Calls {
    #[arg(long, group = "whose")]
    tenant: Option<String>,
    /// List the callers who have no tenant, such as those whose key is unknown
    #[arg(long, group = "whose")]
    no_tenant: bool,
    /// Only this key's entries, by its id
    #[arg(long, value_name = "ID")]
    key: Option<String>,
    /// Only the entry of the response with this X-Tollgate-Id
    #[arg(long)]
    id: Option<String>,
    /// Only refusals
    #[arg(long)]
    refused: bool,
    /// The earliest time, as in 2027-01-04 or 2027-01-04T14:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time::time)]
    from: Option<Millis>,
    /// The first time not to list
    #[arg(long, value_name = "TIME", value_parser = time::time)]
    to: Option<Millis>,
    /// Print CSV, with a column for each limit's costs
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    deployment: Deployment,
}

impl Calls {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment.with_store(|policy, link| {
            let mut entries = self.entries(policy, link)?.peekable();
            if entries.peek().is_none() {
                note(self.why_none());
            }
            if output.json {
                return print_json_lines(entries);
            }
            if self.csv {
                let columns = Columns::new(policy, false);
                let rows = entries.map(|entry| Ok(columns.cells(&entry?)));
                return print_csv(columns.headings(), rows);
            }
            let headings = ["TIME", "ID", "KEY", "REQUEST", "STATUS", "USED", "OUTCOME"];
            output.rows(headings, entries, cells)
        })
    }

    /// All that are wanted, read as they are needed. A mistake in the flags is told before anything is printed.
    fn entries(
        &self,
        policy: &Policy,
        link: &mut Link,
    ) -> Result<impl Iterator<Item = Result<Entry>>> {
        let wanted = journal::Calls {
            tenant: self.tenant.as_deref(),
            key: self.key.as_deref(),
            id: self.id.as_deref(),
            refused: self.refused,
            from: self.from,
            to: self.to,
        };
        let mut read = move |after| wanted.page(policy, link, &PageRequest { after, size: PAGE });
        let first = read(None)?;
        let (mut items, mut next) = (first.items.into_iter(), first.next);
        Ok(std::iter::from_fn(move || {
            while items.len() == 0 {
                match read(Some(next.take()?)) {
                    Ok(page) => (items, next) = (page.items.into_iter(), page.next),
                    Err(error) => return Some(Err(error)),
                }
            }
            items.next().map(Ok)
        }))
    }

    fn why_none(&self) -> &'static str {
        match (&self.id, self.no_tenant) {
            (Some(_), false) => {
                "No entry has that id. A call that cost nothing has none, a call gets its entry once its cost is \
                 known, and the oldest are dropped. If the key was unknown, try --no-tenant."
            }
            (Some(_), true) => "No entry has that id among the callers who have no tenant.",
            (None, _) => "The journal has no such entries.",
        }
    }
}

fn cells(entry: &Entry) -> [String; 7] {
    let named = [&entry.method, &entry.path, &entry.model, &entry.tier];
    let attributes = entry
        .attributes
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let request = named.into_iter().flatten().cloned().chain(attributes);
    let used = entry
        .tokens
        .iter()
        .chain(&entry.units)
        .map(|(kind, amount)| format!("{amount} {kind}"));
    let estimate = (entry.estimated == Some(true)).then(|| "estimated".into());
    [
        entry.time.clone(),
        entry.id.clone(),
        entry.key.clone().unwrap_or_default(),
        Vec::from_iter(request).join(" "),
        entry.status.map(|it| it.to_string()).unwrap_or_default(),
        Vec::from_iter(used.chain(estimate)).join(", "),
        outcome(entry),
    ]
}

/// As in `budget 0.003861 USD`, or `refused 14 times: rate_limited by requests`.
fn outcome(entry: &Entry) -> String {
    let Some(code) = &entry.refused else {
        let cost = |(limit, amount)| match entry.currencies.get(limit) {
            Some(currency) => format!("{limit} {amount} {currency}"),
            None => format!("{limit} {amount}"),
        };
        return Vec::from_iter(entry.costs.iter().map(cost)).join(", ");
    };
    let times = entry
        .count
        .filter(|count| *count > 1)
        .map(|count| format!(" {count} times"));
    let limit = entry.limit.as_ref().map(|limit| format!(" by {limit}"));
    let reason = entry.reason.as_ref().map(|reason| format!(" ({reason})"));
    let [times, limit, reason] = [times, limit, reason].map(Option::unwrap_or_default);
    format!("refused{times}: {code}{limit}{reason}")
}
