//! Meters, with their figures in words.

use maud::{Markup, html};
use tollgate_core::limit::{Algorithm, HOUR, Window};
use tollgate_core::policy::{Attribute, Cost, Limit, Policy, Unit};
use tollgate_operations::shares::Capacities;
use tollgate_operations::view::{Level, Meter, Meters};

use crate::pages::look::{Tone, aside, badge, count, duration, meter, name, rounded, time};

/// Of one limit's meters, as for its models, only this many of the fullest are shown.
const MAX_PER_LIMIT: usize = 6;

/// A grid of meters.
pub fn grid<'a>(policy: &Policy, meters: impl IntoIterator<Item = &'a Meter>) -> Markup {
    let mut meters = Vec::from_iter(meters);
    meters.sort_by(|one, other| {
        let by_share = other.level.share().total_cmp(&one.level.share());
        one.limit.position.cmp(&other.limit.position).then(by_share)
    });
    let by_limit =
        Vec::from_iter(meters.chunk_by(|one, other| one.limit.position == other.limit.position));
    html! {
        ul.gauges {
            @for meter in by_limit.iter().flat_map(|meters| meters.iter().take(MAX_PER_LIMIT)) {
                li {
                    (gauge(meter))
                    (aside(html! {
                        (terms(meter))
                        @if !Capacities::are_known(policy, &meter.limit) { " A request can carry another limit." }
                    }))
                }
            }
        }
        @for meters in by_limit.iter().filter(|meters| meters.len() > MAX_PER_LIMIT) {
            (aside(html! {
                (meters[0].limit.name) " has " (count(meters.len() as u64)) " meters, of which these are the fullest."
            }))
        }
    }
}

/// Says what has no meter, and why.
pub fn omissions(meters: &Meters) -> Markup {
    html! {
        @for (limit, attribute) in &meters.left_out {
            (aside(html! { (limit.name) " has no meter here, since it counts each " (attribute) " apart." }))
        }
        @if meters.is_partial { (aside("There are more counters than one page reads, so these are only a part.")) }
    }
}

/// One meter's name, figures and bar.
pub fn gauge(of: &Meter) -> Markup {
    let (label, unit) = (label(of), of.limit.unit);
    html! {
        .gauge {
            span {
                strong { (name(&label)) }
                @if of.limit.hidden { " " (badge(Tone::Plain, "Hidden")) }
                @if of.limit.shadow { " " (badge(Tone::Plain, "Shadow")) }
            }
            span {
                @match of.level {
                    Level::Unlimited => "Unlimited",
                    Level::Counted { rate, .. } if rate.capacity == 0 => (badge(Tone::Bad, "No access")),
                    Level::Counted { used, rate, .. } => {
                        (without_currency(unit, used)) " of " (rounded(unit, rate.capacity as i64))
                    }
                    Level::Credit { available: 0, .. } => (badge(Tone::Bad, "Used up")),
                    Level::Credit { available, .. } => { (rounded(unit, available as i64)) " left" }
                }
            }
        }
        @if matches!(of.level, Level::Counted { .. }) { (meter(&label, of.level.share())) }
    }
}

/// As in `tokens · large`.
pub fn label(meter: &Meter) -> String {
    let values = meter.values.iter().map(|(_, value)| value.as_str());
    Vec::from_iter([meter.limit.name.as_str()].into_iter().chain(values)).join(" · ")
}

/// Whose counter a key's meter is.
pub fn owner(meter: &Meter) -> Markup {
    let group = meter
        .values
        .iter()
        .find(|(attribute, _)| attribute != "model");
    html! {
        @match group {
            _ if meter.limit.is_per(Attribute::KEY) => "This key's own",
            Some((attribute, value)) => { "Shared by " (attribute) " " (name(value)) }
            None => "Shared by all keys",
        }
        @if let Level::Counted { rate, .. } = meter.level {
            ", "
            // The meter's top is then the burst.
            @if rate.capacity != rate.limit { "refilled at " (rounded(meter.limit.unit, rate.limit as i64)) " " }
            (period(&meter.limit))
        }
    }
}

/// As in `per minute`.
pub fn period(limit: &Limit) -> String {
    match limit.window {
        _ if limit.algorithm == Algorithm::Concurrency => "at once".into(),
        Window::Every(length) => format!("per {}", duration(length.get()).trim_start_matches("1 ")),
        Window::Month | Window::Calendar(_) => format!("per {}", limit.window_text),
    }
}

/// What a limit counts, as in `Tokens`.
pub fn noun(limit: &Limit) -> &'static str {
    match limit.cost {
        _ if limit.unit != Unit::Count => "Spending",
        _ if limit.cost.measure().is_some() => "Tokens",
        Cost::Fixed(1) => "Requests",
        _ => "Units",
    }
}

fn terms(meter: &Meter) -> Markup {
    let (limit, noun) = (&meter.limit, noun(&meter.limit));
    html! {
        @match meter.level {
            Level::Unlimited => { (noun) " with no limit." }
            Level::Credit { included: None | Some(0), .. } => "Prepaid credit.",
            Level::Credit { included: Some(left), .. } => {
                "Prepaid credit, with " (rounded(limit.unit, left as i64)) " that is still included."
            }
            Level::Counted { rate, .. } if rate.algorithm == Algorithm::TokenBucket => {
                (noun) ", refilled at " (rounded(limit.unit, rate.limit as i64)) " " (period(limit)) "."
            }
            Level::Counted { rate, resets_at, .. } => {
                (noun) " " (period(limit)) "."
                @if rate.algorithm == Algorithm::FixedWindow && rate.window.length_at(resets_at) >= HOUR {
                    " Resets " (time(resets_at)) "."
                }
            }
        }
    }
}

fn without_currency(unit: Unit, amount: u64) -> String {
    let text = rounded(unit, amount as i64);
    text.split('\u{a0}').next().unwrap_or_default().into()
}
