//! `tollgate credit`.

use std::io::Write;

use anyhow::Result;
use tollgate_operations::credit::{Allowance, Balance, Credit, Direction, Expiring};

use crate::deployment::Deployment;
use crate::expiry::Expiry;
use crate::output::{Output, print_json_list, print_lines};

#[derive(clap::Subcommand)]
pub enum CreditTask {
    /// Book a payment
    #[command(
        after_help = "It is safe to repeat: an id that is known changes nothing.

Examples:
  tollgate credit add --tenant acme --id invoice-1041 25
  tollgate credit add --tenant acme --id welcome --for 30d 5"
    )]
    Add {
        #[command(flatten)]
        booking: Booking,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Book a refund, which can leave a debt
    #[command(
        after_help = "Example:\n  tollgate credit remove --tenant acme --id refund-1041 10.50"
    )]
    Remove(Booking),
    /// Show a tenant's balance, payments and refunds
    #[command(after_help = "Example:\n  tollgate credit list --tenant acme --json")]
    List(Account),
}

#[derive(clap::Args)]
pub struct Booking {
    /// What your payment provider or your books call it
    #[arg(long, value_name = "PAYMENT")]
    id: String,
    /// As in 25, 10.50 or 10.50 USD
    #[arg(required = true, num_args = 1..=2, allow_negative_numbers = true)]
    amount: Vec<String>,
    #[command(flatten)]
    account: Account,
}

#[derive(clap::Args)]
pub struct Account {
    /// Whose credit
    #[arg(long)]
    tenant: String,
    /// The balance, if the policy has several
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    #[command(flatten)]
    deployment: Deployment,
}

impl CreditTask {
    pub fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Add { booking, expiry } => booking.run(Some(expiry), output),
            Self::Remove(booking) => booking.run(None, output),
            Self::List(account) => account.with(|credit| list(credit, output)),
        }
    }
}

impl Booking {
    /// Only a payment has an `expiry`.
    fn run(self, expiry: Option<Expiry>, output: Output) -> Result<()> {
        let (tenant, limit) = (&self.account.tenant, self.account.limit.as_deref());
        self.account.deployment.edit(|editor| {
            let direction = match &expiry {
                Some(expiry) => Direction::Payment(expiry.resolve(editor.now)?),
                None => Direction::Refund,
            };
            output.report(
                &editor.book(tenant, limit, direction, &self.id, &self.amount.join(" "))?,
                |receipt| {
                    let done = if receipt.repeated {
                        "This id was booked before, so nothing has changed."
                    } else {
                        "Booked."
                    };
                    [vec![done.into()], summary(&receipt.balance)].concat()
                },
            )
        })
    }
}

impl Account {
    fn with(&self, work: impl FnOnce(&mut Credit) -> Result<()>) -> Result<()> {
        self.deployment.with_store(|policy, link| {
            work(&mut Credit::of(
                policy,
                link,
                &self.tenant,
                self.limit.as_deref(),
            )?)
        })
    }
}

fn list(credit: &mut Credit, output: Output) -> Result<()> {
    let (balance, entries) = (credit.balance()?, credit.entries()?.into_rows()?);
    if output.json {
        // The entries are as many as they are, so they follow the other fields as they come.
        let fields = serde_json::to_string(&balance)?;
        write!(
            std::io::stdout(),
            "{},\"entries\": ",
            &fields[..fields.len() - 1]
        )?;
        print_json_list(entries)?;
        return Ok(writeln!(std::io::stdout(), "}}")?);
    }
    output.rows(["TIME", "ID", "AMOUNT", "EXPIRES"], entries, |entry| {
        [
            entry.time.clone(),
            entry.id.clone(),
            entry.amount.to_string(),
            entry.expires.clone().unwrap_or("-".into()),
        ]
    })?;
    print_lines(summary(&balance).into_iter().map(Ok))
}

fn summary(credit: &Balance) -> Vec<String> {
    let Balance {
        tenant,
        balance,
        paid,
        used,
        expired,
        held,
        ..
    } = credit;
    let currency = credit
        .currency
        .as_ref()
        .map_or(String::new(), |code| format!(" {code}"));
    let expired = match expired.as_f64() > 0.0 {
        true => format!(" and {expired} expired"),
        false => String::new(),
    };
    let mut lines = vec![format!(
        "The balance of {tenant} is {balance}{currency}: {paid} paid in, less {used} used{expired}. Open requests hold {held}."
    )];
    for Expiring { amount, expires } in &credit.expiring {
        lines.push(format!("Of that, {amount}{currency} expires at {expires}."));
    }
    if let Some(Allowance {
        limit,
        remaining,
        resets,
        ..
    }) = &credit.allowance
    {
        lines.push(format!(
            "Calls first take from an allowance of {limit}{currency}, of which {remaining} is left until {resets}."
        ));
    }
    lines
}
