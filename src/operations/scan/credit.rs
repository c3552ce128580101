//! Reads many balances at once, without the filter's script and without their tenants' records.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tollgate_core::limit::Millis;

use crate::redis_link::{Link, command};

/// What a balance holds.
#[derive(Serialize, Deserialize)]
pub struct Funds {
    balance: i64,
    last_payment: u64,
    allowance_used: u64,
}

impl Funds {
    /// What the tenant had after its last payment, with its allowance, and what it has now.
    pub fn whole_and_left(&self, allowance: u64) -> (u64, i64) {
        let allowance_left = allowance.saturating_sub(self.allowance_used) as i64;
        // The allowance pays no earlier debt.
        let left = match allowance_left {
            0 => self.balance,
            _ => self.balance.max(0).saturating_add(allowance_left),
        };
        (allowance.saturating_add(self.last_payment), left)
    }
}

/// The balances with these names, as they stand at `now`.
pub fn read_funds(link: &mut Link, names: &[&str], now: Millis) -> Result<Vec<Funds>> {
    const FIELDS: [&str; 5] = ["paid", "used", "last", "included", "expiring"];
    let stored: Vec<[Option<String>; 5]> =
        link.run(names.iter().map(|name| command("HMGET", (name, &FIELDS))))?;
    let funds = |fields: [Option<String>; 5]| {
        let [paid, used, last, included, expiring] = fields.map(Option::unwrap_or_default);
        let number = |text: &str| text.parse::<i64>().unwrap_or(0);
        let (paid, used) = (number(&paid), number(&used));
        // Credit that is due is written off only at the tenant's next call.
        let lots = expiring.split(';').filter_map(two_numbers);
        let due = lots.filter(|(ends, _)| (1..=now).contains(ends));
        let due: i64 = due.map(|(_, amount)| amount as i64).sum();
        let balance = paid.saturating_sub(used);
        Funds {
            balance: balance - due.min(balance.max(0)),
            last_payment: last.parse().unwrap_or(paid.max(0) as u64),
            allowance_used: two_numbers(&included)
                .filter(|(_, ends)| *ends > now)
                .map_or(0, |(used, _)| used),
        }
    };
    Ok(stored.into_iter().map(funds).collect())
}

fn two_numbers(text: &str) -> Option<(u64, u64)> {
    let mut numbers = text.split(' ').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
