//! Payments into a tenant's balance, refunds from it, and where it stands.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use tollgate_core::charge::{Action, Charge, effective_rate};
use tollgate_core::keyspace;
use tollgate_core::limit::{MAX_AMOUNT, Millis};
use tollgate_core::policy::{Limit, MAX_LABEL_BYTES, Policy, suggest};
use tollgate_core::store::redis::script::{CHECKPOINT, EXPIRING};

use crate::fault::{conflict, invalid, no_such_tenant};
use crate::figures::read_counters;
use crate::known_tenant::KnownTenant;
use crate::payments::{Entry, parse_entry, read_entries};
use crate::redis_link::{Link, command};
use crate::sorter::Sorter;
use crate::time::utc;
use crate::{Decimal, ensure_no_eviction, wait_for_replicas};

/// How many of a tenant's payments can be waiting to expire. Each of its calls goes through them.
const MAX_EXPIRING: usize = 100;

/// One tenant's balance on one limit.
pub struct Credit<'a> {
    link: &'a mut Link,
    tenant: String,
    charge: Charge,
    /// A payment for a misspelt tenant would be lost to the real one.
    is_known: bool,
}

/// Whether money comes in or goes back.
#[derive(Clone, Copy)]
pub enum Direction {
    /// With the time at which what is left of it expires, if it does.
    Payment(Option<Millis>),
    Refund,
}

/// Where a balance stands.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Balance {
    pub tenant: String,
    pub limit: String,
    /// What was paid in, less what was used of it, less what has expired. Below zero it is a debt.
    pub balance: Decimal,
    /// Payments less refunds.
    pub paid: Decimal,
    /// What calls have cost beyond the allowance.
    pub used: Decimal,
    pub expired: Decimal,
    /// What open requests hold of the balance.
    pub held: Decimal,
    /// Absent if the balance counts no money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// Absent if the tenant has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowance: Option<Allowance>,
    /// The parts of the balance that will expire, from the first on.
    pub expiring: Vec<Expiring>,
}

/// What the tenant's plan includes in the current period. It is spent before credit.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Allowance {
    pub limit: Decimal,
    pub used: Decimal,
    pub remaining: Decimal,
    /// When the next period begins.
    pub resets: String,
}

/// What is left of a payment that will expire.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Expiring {
    pub amount: Decimal,
    pub expires: String,
}

/// What became of a payment or a refund.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Receipt {
    pub entry: Entry,
    /// The id was known, so nothing has changed.
    pub repeated: bool,
    #[serde(flatten)]
    pub balance: Balance,
}

impl<'a> Credit<'a> {
    /// `limit` is needed only where the policy has several balances.
    pub fn of(
        policy: &Policy,
        link: &'a mut Link,
        tenant: &str,
        limit: Option<&str>,
    ) -> Result<Self> {
        let limit = balance_named(policy, limit)?;
        let tenant = KnownTenant::find(policy, link, tenant)?;
        // A record that cannot be read must not hold up a payment.
        let caller = tenant.identity(policy);
        let charge = Charge {
            limit: limit.clone(),
            counter: keyspace::counter(policy, limit, &caller)
                .expect("a balance is per tenant alone"),
            // An unlimited tenant's credit is read as that of one with no allowance.
            rate: effective_rate(limit, &caller)
                .or(limit.rate(None, Some(0), None))
                .expect("a grant is a limit"),
            cost: 0,
            action: Action::Read,
            discount: Default::default(),
        };
        // A tenant that was deleted can still be refunded.
        let is_known = tenant.exists || link.ask(command("EXISTS", &charge.counter))?;
        Ok(Self {
            link,
            tenant: tenant.name,
            charge,
            is_known,
        })
    }

    /// Books `amount` under `id`, unless that has been done before.
    pub fn book(&mut self, direction: Direction, id: &str, amount: &str) -> Result<Receipt> {
        let is_label = (1..=MAX_LABEL_BYTES).contains(&id.len()) && !id.contains(char::is_control);
        ensure!(
            is_label,
            invalid(
                "id",
                format!("a payment's id is 1 to {MAX_LABEL_BYTES} bytes on one line")
            )
        );
        let (amount, expires) = match direction {
            Direction::Payment(expires) => (self.read_amount(amount)?, expires),
            Direction::Refund => (-self.read_amount(amount)?, None),
        };
        ensure!(self.is_known, no_such_tenant(&self.tenant));
        ensure_no_eviction(self.link, "nothing was booked")?;
        let names = [
            self.charge.counter.clone(),
            keyspace::payments(&self.charge.counter),
        ];
        let checkpoint = ["local function checkpoint(...)\n", CHECKPOINT, "end\n"].concat();
        let source = with_expiring(&(checkpoint + include_str!("payment.lua")));
        let bounds = (MAX_AMOUNT, expires.unwrap_or(0), MAX_EXPIRING);
        let day = self.charge.limit.billing_zone.day_around(self.link.now()?);
        let script = (source, 2, &names, id, amount, bounds, day.start, day.end);
        let (outcome, stored): (String, String) = self.link.ask(command("EVAL", script))?;
        let unit = self.charge.limit.unit;
        let booked = match outcome.as_str() {
            "full" => bail!(conflict(format!(
                "a balance holds at most {}",
                unit.words(MAX_AMOUNT)
            ))),
            "unpaid" => bail!(conflict("that is more than the tenant has paid in")),
            "past" => bail!(invalid(
                "until",
                "that time is in the past on Redis's clock"
            )),
            "crowded" => bail!(conflict(format!(
                "the tenant has {MAX_EXPIRING} payments that are waiting to expire, which is the most"
            ))),
            _ => parse_entry(&stored)?,
        };
        ensure!(
            // A duration gives another time at each try, so the first try's stands.
            (booked.amount, booked.expires.is_some()) == (amount, expires.is_some()),
            conflict(format!(
                "this id was booked at {} with the amount {}{}; each payment and each refund needs an id of its own",
                utc(booked.time),
                Decimal::signed(unit, booked.amount),
                booked.expires.map_or(String::new(), |time| format!(
                    ", to expire at {}",
                    utc(time)
                ))
            ))
        );
        // Also for a repeat, since the first try may have failed just here.
        wait_for_replicas(self.link)?;
        Ok(Receipt {
            entry: booked.entry(id.into(), unit),
            repeated: outcome == "known",
            balance: self.balance()?,
        })
    }

    pub fn balance(&mut self) -> Result<Balance> {
        ensure!(self.is_known, no_such_tenant(&self.tenant));
        let Charge {
            limit,
            rate,
            counter,
            ..
        } = &self.charge;
        let snapshot = read_counters(self.link, std::slice::from_ref(&self.charge))?.remove(0);
        let fields = (counter, "paid", "used", "forfeited");
        let stored: [Option<i64>; 3] = self.link.ask(command("HMGET", fields))?;
        let [paid, gone, forfeited] = stored.map(Option::unwrap_or_default);
        // Only the script knows what has expired since the tenant's last call.
        let details = snapshot.details.as_deref();
        let (balance, expired) = details.map_or((paid - gone, forfeited), |details| {
            (details.balance, details.expired as i64)
        });
        let (amount, signed) = (
            |amount| Decimal::new(limit.unit, amount),
            |amount| Decimal::signed(limit.unit, amount),
        );
        let allowance = details.filter(|_| rate.limit > 0).map(|details| Allowance {
            limit: amount(rate.limit),
            used: amount(details.allowance_used),
            remaining: amount(rate.limit.saturating_sub(details.allowance_used)),
            resets: utc(details.allowance_ends_at),
        });
        let lots = details.into_iter().flat_map(|details| &details.expiring);
        let expiring = lots.map(|(left, ends)| Expiring {
            amount: amount(*left),
            expires: utc(*ends),
        });
        Ok(Balance {
            tenant: self.tenant.clone(),
            limit: limit.name.clone(),
            balance: signed(balance),
            paid: signed(paid),
            used: signed(paid - balance - expired),
            expired: signed(expired),
            held: amount(details.map_or(snapshot.before.used, |details| details.held)),
            currency: limit.unit.currency().map(String::from),
            allowance,
            expiring: expiring.collect(),
        })
    }

    /// The time on Redis's clock.
    pub fn now(&mut self) -> Result<Millis> {
        self.link.now()
    }

    /// From the oldest on.
    pub fn entries(&mut self) -> Result<Sorter<Entry>> {
        let (balance, unit) = (&self.charge.counter, self.charge.limit.unit);
        read_entries(self.link, balance, |id, booked| booked.entry(id, unit))
    }

    fn read_amount(&self, text: &str) -> Result<i64> {
        let unit = self.charge.limit.unit;
        // Much of the world writes ten thousand as 10.000.
        let number = text.trim_matches(|it: char| !it.is_ascii_digit());
        if let Some((whole, decimals)) = number.split_once('.')
            && matches!(
                (whole.as_bytes(), decimals.as_bytes()),
                ([b'1'..=b'9', ..], [_, _, b'0'])
            )
            && whole.len() <= 3
        {
            bail!(invalid(
                "amount",
                "has a point that some write between thousands; leave out the point, or the last 0"
            ));
        }
        let amount = unit.parse_exactly(text).filter(|amount| *amount > 0);
        let kind = match unit.currency() {
            Some(_) => "an amount with at most six decimals after a point",
            None => "a whole number",
        };
        let most = unit.words(MAX_AMOUNT);
        let cause = format!("expected {kind}, in plain digits, above 0 and up to {most}");
        Ok(amount.ok_or_else(|| invalid("amount", cause))? as i64)
    }
}

/// The time, some fields of a balance, and hashes beside it.
pub(crate) type StoredBalance = (Millis, Vec<Option<String>>, Vec<BTreeMap<String, String>>);

/// Reads a [`StoredBalance`] at one moment.
pub(crate) fn read_balance(balance: &str, fields: &[&str], hashes: &[String]) -> redis::Cmd {
    let script = include_str!("read_balance.lua");
    command("EVAL", (script, 1 + hashes.len(), balance, hashes, fields))
}

/// The script, with the function `open_expiring`.
pub(crate) fn with_expiring(script: &str) -> String {
    [
        "local function open_expiring(...)\n",
        EXPIRING,
        "end\n",
        script,
    ]
    .concat()
}

fn balance_named<'a>(policy: &'a Policy, name: Option<&str>) -> Result<&'a Rc<Limit>> {
    let balances: Vec<_> = policy
        .limits
        .iter()
        .filter(|limit| limit.is_balance())
        .collect();
    let names: Vec<_> = balances.iter().map(|limit| limit.name.as_str()).collect();
    match (name, balances.as_slice()) {
        (_, []) => Err(conflict(
            "the policy has no credit; give it a limit with `algorithm: balance`",
        )),
        (None, [only]) => Ok(only),
        (None, _) => Err(invalid(
            "limit",
            format!(
                "the policy has several balances, so name the limit: {}",
                names.join(", ")
            ),
        )),
        (Some(name), _) => {
            let unknown = || {
                invalid(
                    "limit",
                    format!("no balance is called `{name}`; {}", suggest(name, &names)),
                )
            };
            balances
                .iter()
                .copied()
                .find(|limit| limit.name == name)
                .ok_or_else(unknown)
        }
    }
}
