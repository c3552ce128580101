//! The payments and refunds that are booked on a balance.

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Unit;

use crate::Decimal;
use crate::redis_link::{Link, command};
use crate::sorter::Sorter;
use crate::time::utc;

/// A payment, or with an amount below zero a refund.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Entry {
    pub id: String,
    pub amount: Decimal,
    pub time: String,
    /// When what is left of it expires, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// An entry as Redis holds it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Booked {
    pub amount: i64,
    pub time: Millis,
    pub expires: Option<Millis>,
}

impl Booked {
    pub fn entry(self, id: String, unit: Unit) -> Entry {
        Entry {
            id,
            amount: Decimal::signed(unit, self.amount),
            time: utc(self.time),
            expires: self.expires.map(utc),
        }
    }
}

/// What `row` makes of each id and entry of this balance, from the oldest on.
pub(crate) fn read_entries<T: Serialize + DeserializeOwned>(
    link: &mut Link,
    balance: &str,
    row: impl Fn(String, Booked) -> T,
) -> Result<Sorter<T>> {
    let (name, mut rows, mut cursor) = (keyspace::payments(balance), Sorter::default(), 0_u64);
    loop {
        let page: Vec<(String, String)>;
        (cursor, page) = link.ask(command("HSCAN", (&name, cursor, "COUNT", 500)))?;
        for (id, stored) in page {
            let booked = parse_entry(&stored)?;
            let order = [&booked.time.to_be_bytes(), id.as_bytes()];
            rows.insert(&order, &row(id.clone(), booked))?;
        }
        if cursor == 0 {
            return Ok(rows);
        }
    }
}

pub(crate) fn parse_entry(stored: &str) -> Result<Booked> {
    let mut words = stored.split(' ');
    let mut parse = || {
        Some(Booked {
            amount: words.next()?.parse().ok()?,
            time: words.next()?.parse().ok()?,
            expires: words.next().map(str::parse).transpose().ok()?,
        })
    };
    parse().context("Redis holds a payment that cannot be read")
}
