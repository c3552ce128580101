//! `tollgate statement`.

use std::io::Write;

use anyhow::Result;
use tollgate_operations::Decimal;
use tollgate_operations::statement::{self, BalanceChange, LimitUsage, Month, Statement, Wanted};

use crate::deployment::Deployment;
use crate::output::{Output, table, warn};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollgate statement --tenant acme
  tollgate statement --tenant acme --month 2027-01 --csv > acme-2027-01.csv")]
pub struct StatementFlags {
    /// Whose statement
    #[arg(long)]
    tenant: String,
    /// The month in which the period begins, as in 2027-01 [default: the period that is running]
    #[arg(long)]
    month: Option<Month>,
    /// Begin the period on this day, and not on the tenant's billing day
    #[arg(long, value_name = "DAY", value_parser = clap::value_parser!(u8).range(1..=31))]
    billing_day: Option<u8>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    deployment: Deployment,
}

impl StatementFlags {
    pub fn run(self, output: Output) -> Result<()> {
        let wanted = Wanted {
            tenant: &self.tenant,
            month: self.month,
            billing_day: self.billing_day,
            ..Wanted::default()
        };
        self.deployment.with_store(|policy, link| {
            let statement = statement::read(policy, link, &wanted)?;
            if !self.csv {
                return output.report(&statement, page);
            }
            statement.warnings.iter().for_each(|warning| warn(warning));
            Ok(std::io::stdout().write_all(statement.csv().as_bytes())?)
        })
    }
}

fn page(statement: &Statement) -> Vec<String> {
    let Statement {
        tenant,
        month,
        from,
        to,
        time_zone,
        billing_day,
        ..
    } = statement;
    let head = vec![
        format!("Statement of {tenant} for {month}"),
        format!("From {from} until {to} (billing day {billing_day}, {time_zone})"),
    ];
    let mut parts = vec![[head, statement.warnings.clone()].concat()];
    parts.extend(statement.usage.iter().map(usage));
    parts.extend(statement.balances.iter().map(balance));
    parts.join(&String::new())
}

fn usage(usage: &LimitUsage) -> Vec<String> {
    let (limit, total) = (&usage.limit, &usage.total);
    let mut lines = vec![format!("{limit}: {total}{} used", unit(&usage.currency))];
    for by in &usage.by {
        let shares = by.shares.iter().map(|it| (it.value.clone(), &it.used));
        let others = by.others.iter().map(|used| ("(others)".into(), used));
        let rows = (shares.chain(others)).map(|(value, used)| [value, used.to_string()]);
        lines.extend(indented(table(
            [&by.attribute.to_uppercase(), "USED"],
            rows,
        )));
    }
    lines
}

fn balance(balance: &BalanceChange) -> Vec<String> {
    let line = |(name, amount): (&str, Option<&Decimal>)| {
        let amount = amount.map_or("not known".into(), |amount| {
            format!("{amount}{}", unit(&balance.currency))
        });
        format!("{:16}{amount}", name.replace('_', " "))
    };
    let mut lines = vec![format!("{}: the balance", balance.limit)];
    lines.extend(indented(balance.figures().map(line)));
    if !balance.payments.is_empty() {
        let rows = (balance.payments.iter()).map(|entry| {
            [
                entry.time.clone(),
                entry.id.clone(),
                entry.amount.to_string(),
            ]
        });
        lines.extend(indented(table(["BOOKED", "ID", "AMOUNT"], rows)));
    }
    lines
}

fn unit(currency: &Option<String>) -> String {
    currency.iter().flat_map(|code| [" ", code]).collect()
}

fn indented(lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}
