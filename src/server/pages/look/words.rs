//! Numbers, amounts, times and addresses as pages write them.

use jiff::Timestamp;
use maud::{Markup, html};
use tollgate_core::limit::{DAY, HOUR, Millis, SECOND, Zone};
use tollgate_core::policy::{Currency, Unit};
use tollgate_operations::Decimal;

/// A relative address. Names go in the query, where `..` and `a/b` mean nothing. Empty values are left out.
pub fn address(page: &str, query: &[(&str, &str)]) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish();
    match query.as_str() {
        "" => page.into(),
        _ if page.contains('?') => format!("{page}&{query}"),
        _ => format!("{page}?{query}"),
    }
}

/// As in `1,200`.
pub fn count(number: u64) -> String {
    grouped(&number.to_string())
}

/// A share from 0 to 1, rounded down so that only the whole shows as 100%.
pub fn percent(share: f64) -> String {
    match (100.0 * share + 1e-9).floor() {
        0.0 if share > 0.0 => "<1%".into(),
        100.0 if share < 1.0 => "99%".into(),
        whole => format!("{whole}%"),
    }
}

/// An amount as a counter holds it, as in `1,200` or `20.50 USD`. No digit is rounded away.
pub fn amount(unit: Unit, amount: i64) -> String {
    let sign = if amount < 0 { "-" } else { "" };
    in_unit(unit, &[sign, &unit.digits(amount.unsigned_abs())].concat())
}

/// The same for an amount that an operation has given.
pub fn decimal(unit: Unit, amount: &Decimal) -> String {
    in_unit(unit, &amount.to_string())
}

/// An amount for a glance. Money has two decimals, or below one unit four, and is rounded towards zero.
pub fn rounded(unit: Unit, exact: i64) -> String {
    let step = match exact.unsigned_abs() {
        _ if unit == Unit::Count => 1,
        1_000_000.. => 10_000,
        100.. => 100,
        _ => 1,
    };
    amount(unit, exact - exact % step)
}

/// The same for an amount that an operation has given. The exact one is its tooltip.
pub fn glance(unit: Unit, amount: &Decimal) -> Markup {
    let digits = amount.to_string();
    let size = unit
        .parse(digits.trim_start_matches('-').as_bytes())
        .unwrap_or_default() as i64;
    let signed = if digits.starts_with('-') { -size } else { size };
    html! { span title=(in_unit(unit, &digits)) { (rounded(unit, signed)) } }
}

/// Money in this currency, or with none a count.
pub fn unit_named(currency: Option<&str>) -> Unit {
    currency
        .and_then(Currency::parse)
        .map_or(Unit::Count, Unit::Money)
}

/// As in `7 days`, in the longest unit that leaves it whole.
pub fn duration(length: Millis) -> String {
    let units = [
        (DAY, "day"),
        (HOUR, "hour"),
        (60 * SECOND, "minute"),
        (SECOND, "second"),
    ];
    let whole = units
        .into_iter()
        .find(|(unit, _)| length.is_multiple_of(*unit));
    let (unit, word) = whole.unwrap_or((1, "millisecond"));
    format!(
        "{} {word}{}",
        length / unit,
        if length == unit { "" } else { "s" }
    )
}

fn in_unit(unit: Unit, digits: &str) -> String {
    let (sign, digits) = (digits.strip_prefix('-')).map_or(("", digits), |rest| ("\u{2212}", rest));
    let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
    match unit.currency() {
        Some(currency) => format!("{sign}{}.{decimals:0<2}\u{a0}{currency}", grouped(whole)),
        None => format!("{sign}{}", grouped(whole)),
    }
}

fn grouped(digits: &str) -> String {
    let mut text = String::new();
    for (position, digit) in digits.char_indices() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A time to the minute. It is in UTC until the script puts it in the reader's zone.
pub fn time(time: Millis) -> Markup {
    local(timestamp(time), "minute", "%-d %b %Y, %H:%M UTC")
}

/// The same to the second.
pub fn exact_time(time: Millis) -> Markup {
    local(timestamp(time), "second", "%-d %b %Y, %H:%M:%S UTC")
}

/// As in ` until 31 Jan 2027, 18:00`, or nothing for what has no end.
pub fn until(end: Option<Millis>) -> Markup {
    html! { @if let Some(end) = end { " until " (time(end)) } }
}

/// A time that an operation has given as text, to the minute.
pub fn time_of(text: &str) -> Markup {
    time(millis_of(text))
}

/// Reads a time that an operation has given as text.
pub fn millis_of(text: &str) -> Millis {
    let time = text.parse::<Timestamp>().unwrap_or_default();
    time.as_millisecond().try_into().unwrap_or_default()
}

/// A time in UTC, in a format of `strftime`.
pub fn in_utc(time: Millis, format: &str) -> String {
    timestamp(time).strftime(format).to_string()
}

/// The day of a zone that a time lies in, in a format of `strftime`.
pub fn day_in(zone: Zone, time: Millis, format: &str) -> String {
    in_utc(zone.on_its_clocks(time), format)
}

fn timestamp(time: Millis) -> Timestamp {
    let time = i64::try_from(time).ok();
    (time.and_then(|time| Timestamp::from_millisecond(time).ok())).unwrap_or(Timestamp::MAX)
}

fn local(time: Timestamp, precision: &str, format: &str) -> Markup {
    html! { time datetime=(format!("{time:.3}")) data-local=(precision) { (time.strftime(format)) } }
}

/// An operation's message as a sentence, with what it has between backticks as code.
pub fn sentence(message: &str) -> Markup {
    let mut text = message.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if !text.ends_with(['.', '?']) {
        text.push('.');
    }
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (position, part) in text.split('`').enumerate() {
                @if position % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else { (text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_keep_their_digits_and_a_glance_never_rounds_up() {
        let usd = Unit::Money(Currency::parse("USD").unwrap());
        let plain = |text: String| text.replace('\u{a0}', " ").replace('\u{2212}', "-");
        for (millionths, exact, glance) in [
            (0, "0.00 USD", "0.00 USD"),
            (7, "0.000007 USD", "0.000007 USD"),
            (3_861, "0.003861 USD", "0.0038 USD"),
            (4_999_999, "4.999999 USD", "4.99 USD"),
            (-1_234_500_000, "-1,234.50 USD", "-1,234.50 USD"),
        ] {
            assert_eq!(plain(amount(usd, millionths)), exact);
            assert_eq!(plain(rounded(usd, millionths)), glance);
        }
        assert_eq!(rounded(Unit::Count, 1_234_567), "1,234,567");
    }
}
