//! Amounts of money, which are counted in millionths, and the figures of caps and grants, which may be money.

use std::fmt;

use serde_json::Value;

use super::node::Node;
use super::problem::Result;
use crate::limit::{MAX_AMOUNT, parse_amount};

const MILLION: u64 = 1_000_000;
const DECIMALS: usize = 6;
/// The most that one image, search or the like can cost.
const MAX_UNIT_PRICE: u64 = 10_000_000;

/// A currency's code, as in `USD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Currency([u8; 3]);

/// What a limit's amounts are of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    #[default]
    Count,
    /// Millionths of this.
    Money(Currency),
}

/// A cap or a grant as people write it, with at most two decimals. Its limit's [`Unit`] says what it is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Figure {
    hundredths: u64,
}

impl Currency {
    pub fn parse(code: &str) -> Option<Self> {
        let code: [u8; 3] = code.as_bytes().try_into().ok()?;
        code.iter()
            .all(u8::is_ascii_uppercase)
            .then_some(Self(code))
    }

    pub fn code(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl Unit {
    /// An amount as a plain decimal number.
    pub fn digits(self, amount: u64) -> String {
        match self {
            Self::Count => itoa::Buffer::new().format(amount).into(),
            Self::Money(_) => decimal(amount, MILLION),
        }
    }

    /// The same, with any currency after it.
    pub fn words(self, amount: u64) -> String {
        match self {
            Self::Count => self.digits(amount),
            Self::Money(currency) => [&self.digits(amount), " ", currency.code()].concat(),
        }
    }

    pub fn json(self, amount: u64) -> Value {
        match self {
            Self::Count => amount.into(),
            Self::Money(_) => as_json(amount, MILLION),
        }
    }

    /// The same for a balance, which can be a debt.
    pub fn signed_json(self, amount: i64) -> Value {
        match self {
            Self::Money(_) if amount % MILLION as i64 != 0 => {
                (amount as f64 / MILLION as f64).into()
            }
            Self::Money(_) => (amount / MILLION as i64).into(),
            Self::Count => amount.into(),
        }
    }

    /// Its currency's code, if it is money.
    pub fn currency(&self) -> Option<&str> {
        match self {
            Self::Money(currency) => Some(currency.code()),
            Self::Count => None,
        }
    }

    /// Reads a number that an attribute carries.
    pub fn parse(self, text: &[u8]) -> Option<u64> {
        let amount = match self {
            Self::Count => parse_amount(text)?,
            Self::Money(currency) => {
                let text = str::from_utf8(text).ok()?.trim();
                scaled(
                    text.strip_suffix(currency.code()).unwrap_or(text).trim(),
                    DECIMALS,
                )?
            }
        };
        Some(amount.min(MAX_AMOUNT))
    }

    /// Reads a payment: `20`, or in money also `20.000001` or `20.50 USD`. `None` if it is no amount in this unit.
    pub fn parse_exactly(self, text: &str) -> Option<u64> {
        let amount = match (self, split_currency(text)) {
            (Self::Count, (number, None)) => {
                scaled(number, 2).filter(|it| it.is_multiple_of(100))? / 100
            }
            (Self::Money(ours), (number, theirs)) if theirs.is_none_or(|it| it == ours) => {
                scaled(number, DECIMALS)?
            }
            _ => return None,
        };
        (amount <= MAX_AMOUNT).then_some(amount)
    }

    /// Reads a limit, a plan's limit or a burst.
    pub(super) fn read(self, node: &Node) -> Result<u64> {
        let has_currency = node
            .value
            .as_str()
            .is_some_and(|text| split_currency(text).1.is_some());
        match self {
            Self::Count if has_currency => node.fail("is money, so the limit needs `cost: money`"),
            Self::Count => node.amount(),
            Self::Money(_) if node.amount() == Ok(0) => Ok(0),
            Self::Money(currency) => read_money(node, 2, &mut Some(currency)),
        }
    }
}

impl Figure {
    /// Reads `20`, `20.50` or `20.50 USD`.
    pub fn parse(text: &str) -> Option<(Self, Option<Currency>)> {
        let (number, currency) = split_currency(text);
        let hundredths = scaled(number, 2).filter(|hundredths| *hundredths <= 100 * MAX_AMOUNT)?;
        Some((Self { hundredths }, currency))
    }

    /// What it comes to on a counter.
    pub fn of(self, unit: Unit) -> u64 {
        match unit {
            Unit::Count => self.hundredths / 100,
            Unit::Money(_) => self
                .hundredths
                .saturating_mul(MILLION / 100)
                .min(MAX_AMOUNT),
        }
    }

    /// Why it cannot be an amount in this unit, if it cannot. `currency` is what was written after it.
    pub fn misfit(self, currency: Option<Currency>, unit: Unit) -> Option<String> {
        match unit {
            Unit::Count if currency.is_some() || !self.hundredths.is_multiple_of(100) => {
                Some("expected a whole number, since the limit is not in money".into())
            }
            Unit::Money(ours)
                if currency.is_some_and(|theirs| theirs != ours)
                    || self.hundredths > MAX_AMOUNT / (MILLION / 100) =>
            {
                Some(format!(
                    "expected an amount of at most {}",
                    unit.words(MAX_AMOUNT)
                ))
            }
            _ => None,
        }
    }

    /// As a record holds it.
    pub fn json(self) -> Value {
        as_json(self.hundredths, 100)
    }

    pub(super) fn read(node: &Node) -> Result<Self> {
        let text = node
            .value
            .as_str()
            .map_or_else(|| node.value.to_string(), String::from);
        match Self::parse(&text) {
            Some((figure, currency))
                if currency.is_some() || !figure.hundredths.is_multiple_of(100) =>
            {
                Ok(figure)
            }
            _ => node.amount().map(Self::from),
        }
    }
}

impl From<u64> for Figure {
    fn from(whole: u64) -> Self {
        Self {
            hundredths: whole.min(MAX_AMOUNT) * 100,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&decimal(self.hundredths, 100))
    }
}

impl serde::Serialize for Figure {
    fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        self.json().serialize(out)
    }
}

impl<'de> serde::Deserialize<'de> for Figure {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), String::from);
        let (figure, _) = Self::parse(&text).ok_or_else(|| {
            serde::de::Error::custom("expected a number with at most two decimals")
        })?;
        Ok(figure)
    }
}

/// Reads `3.75 USD` as millionths. The first amount of a policy sets its `currency`.
pub(super) fn read_money(
    node: &Node,
    decimals: usize,
    currency: &mut Option<Currency>,
) -> Result<u64> {
    let number = read_number(node, currency)?;
    match scaled(number, DECIMALS).filter(|_| scaled(number, decimals).is_some()) {
        Some(amount @ ..=MAX_AMOUNT) => Ok(amount),
        _ => node.fail(expected_number(MAX_AMOUNT / MILLION, decimals)),
    }
}

/// Reads the price of one of something as that of a million, in millionths.
pub(super) fn read_unit_price(node: &Node, currency: &mut Option<Currency>) -> Result<u64> {
    let price = scaled(read_number(node, currency)?, 2 * DECIMALS);
    match price.filter(|price| *price <= MAX_UNIT_PRICE * MILLION * MILLION) {
        Some(price) => Ok(price),
        None => node.fail(expected_number(MAX_UNIT_PRICE, 2 * DECIMALS)),
    }
}

fn expected_number(most: u64, decimals: usize) -> String {
    format!("expected a number up to {most}, in plain digits with at most {decimals} after a point")
}

/// The number in `3.75 USD`.
fn read_number<'a>(node: &Node<'a>, currency: &mut Option<Currency>) -> Result<&'a str> {
    let example = currency.as_ref().map_or("USD", Currency::code);
    let (number, Some(written)) = split_currency(node.value.as_str().unwrap_or_default()) else {
        return node.fail(format!(
            "expected a number and a currency's code, as in 2.50 {example}"
        ));
    };
    if currency.is_some_and(|ours| ours != written) {
        return node.fail(format!(
            "the policy's other amounts are in {example}, and it can have only one currency"
        ));
    }
    *currency = Some(written);
    Ok(number)
}

fn split_currency(text: &str) -> (&str, Option<Currency>) {
    let text = text.trim();
    let parts = text.split_at_checked(text.len().saturating_sub(3));
    let with_currency =
        parts.and_then(|(number, code)| Some((number.trim_end(), Some(Currency::parse(code)?))));
    with_currency.unwrap_or((text, None))
}

/// A decimal number with its point moved this far to the right, if that leaves it whole.
pub(super) fn scaled(number: &str, decimals: usize) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let padding = "0".repeat(decimals.checked_sub(fraction.len())?);
    let digits = [whole, fraction, &padding].concat();
    let is_plain = !whole.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

fn decimal(amount: u64, scale: u64) -> String {
    let mut text = String::from(itoa::Buffer::new().format(amount / scale));
    if !amount.is_multiple_of(scale) {
        text.push('.');
        text.extend(
            itoa::Buffer::new()
                .format(scale + amount % scale)
                .trim_end_matches('0')
                .get(1..),
        );
    }
    text
}

fn as_json(amount: u64, scale: u64) -> Value {
    if amount.is_multiple_of(scale) {
        (amount / scale).into()
    } else {
        (amount as f64 / scale as f64).into()
    }
}
