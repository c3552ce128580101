//! The rate-limit headers, and which limit each set of them describes.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::client::Client;
use super::cors;
use super::edits::{Edit, Header};
use super::other_run::OtherRun;
use crate::classify::{Headers, comma_separated};
use crate::limit::{Algorithm, Millis, SECOND};
use crate::policy::{Code, ResetStyle, ResponseStyle, Unit};
use crate::store::{Fit, Standing};

const USUAL_NAMES: [&str; 3] = [
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
];

/// The limit behind the verdict: the spent one with the longest wait, or else the one with the
/// least remaining. Shadow limits have no say.
pub fn deciding(standings: &[Standing]) -> Option<&Standing> {
    tightest(standings.iter().filter(|standing| !standing.limit.shadow))
}

/// The limit that the three headers with this `header_suffix` describe.
pub fn described<'a>(standings: &'a [Standing], suffix: Option<&str>) -> Option<&'a Standing> {
    let has_figures = |standing: &&Standing| match standing.rate.algorithm {
        Algorithm::Concurrency => standing.refuses(),
        Algorithm::Balance => suffix.is_some(),
        _ => true,
    };
    tightest(
        shown(standings)
            .filter(has_figures)
            .filter(|standing| standing.limit.header_suffix.as_deref() == suffix),
    )
}

/// Why these standings refuse the request, if they do.
pub fn refusal_code(standings: &[Standing]) -> Option<Code> {
    let deciding = deciding(standings)?;
    match deciding.fit {
        Fit::Now => None,
        _ if deciding.limit.is_balance() => Some(Code::InsufficientCredit),
        Fit::After(_) => Some(Code::RateLimited),
        Fit::Never => Some(Code::CostExceedsLimit),
    }
}

/// What to add to a response that is not ours. `later` is an instance of the
/// filter that stands between us and the upstream, and has set headers of its own.
pub fn annotate(
    style: &ResponseStyle,
    standings: &[Standing],
    client: &Client,
    response: &Headers,
    later: Option<&OtherRun>,
) -> Vec<Edit> {
    if later.is_some_and(|later| later.refusal == Some(Code::Unavailable))
        || client.shares_caches(response)
    {
        return Vec::new();
    }
    let is_outranked = later
        .zip(described(standings, None))
        .is_some_and(|(later, ours)| later.outranks(ours));
    let is_first = !later.is_some_and(|later| later.has_headers);
    let mut headers = x_ratelimit_headers(style, standings, !is_outranked);
    for (name, mut items) in ietf_items(style, standings) {
        if let Some(theirs) = response.first(name).filter(|_| !is_first) {
            // The same policy twice over would list its limits twice.
            let label = |item: &[u8]| item.split(|byte| *byte == b';').next().map(<[u8]>::to_vec);
            let ours: Vec<_> = items.iter().map(|item| label(item.as_bytes())).collect();
            let others = comma_separated(theirs).filter(|item| !ours.contains(&label(item)));
            items.extend(others.map(|item| String::from_utf8_lossy(item).into()));
        }
        headers.push((name.into(), items.join(", ")));
    }
    // Ours would tell the client to go on, where the upstream tells it to stop.
    let is_upstream_s_refusal = is_first && client.status_of(response) == 429;
    let is_about_limits = |name: &[u8]| {
        let name = String::from_utf8_lossy(name);
        name.contains("ratelimit")
            || name.contains("rate-limit")
            || headers.iter().any(|(ours, _)| *ours == name)
    };
    // Envoy's own mark on a 429 tells the client nothing.
    if is_upstream_s_refusal
        && response
            .iter()
            .any(|(name, _)| name != b"x-envoy-ratelimited" && is_about_limits(name))
    {
        headers.clear();
    }
    let is_exposed = is_first && client.origin.is_some() && shown(standings).next().is_some();
    let exposure = is_exposed.then(|| cors::exposing(headers.iter().map(|(name, _)| &**name)));
    headers
        .into_iter()
        .map(Edit::Set)
        .chain(exposure.map(Edit::Add))
        .collect()
}

/// Adds a header that only some responses have, given by its usual name, and lets a browser read it.
pub fn tell_figure(
    style: &ResponseStyle,
    client: &Client,
    (name, figure): (&'static str, u64),
    edits: &mut Vec<Edit>,
) {
    let name = header_name(name, style.header_prefix.as_deref(), None);
    let exposure = client
        .origin
        .as_ref()
        .map(|_| cors::exposing([&*name].into_iter()));
    edits.push(Edit::Set((name, digits(figure))));
    edits.extend(exposure.map(Edit::Add));
}

/// All the rate-limit headers for a reply of our own.
pub(super) fn rate_limit_headers(style: &ResponseStyle, standings: &[Standing]) -> Vec<Header> {
    let mut headers = x_ratelimit_headers(style, standings, true);
    headers
        .extend(ietf_items(style, standings).map(|(name, items)| (name.into(), items.join(", "))));
    headers
}

/// The number that tells a client of a standing's reset.
pub(super) fn reset(style: &ResponseStyle, standing: &Standing) -> u64 {
    match style.reset {
        ResetStyle::UnixTime => standing.resets_at.div_ceil(SECOND),
        ResetStyle::SecondsFromNow => seconds_until(standing.resets_at, standing),
    }
}

pub(super) fn digits(number: u64) -> String {
    itoa::Buffer::new().format(number).into()
}

fn shown(standings: &[Standing]) -> impl Iterator<Item = &Standing> {
    standings
        .iter()
        .filter(|standing| standing.refuses() || !(standing.limit.shadow || standing.limit.hidden))
}

fn tightest<'a>(standings: impl Iterator<Item = &'a Standing>) -> Option<&'a Standing> {
    standings.min_by_key(|standing| {
        (
            Reverse(standing.fit),
            standing.remaining,
            Reverse(standing.resets_at),
        )
    })
}

/// Three headers for each `header_suffix`, and if `has_plain`, three for the limits without one.
fn x_ratelimit_headers(
    style: &ResponseStyle,
    standings: &[Standing],
    has_plain: bool,
) -> Vec<Header> {
    let mut headers = Vec::with_capacity(8);
    if !style.x_ratelimit {
        return headers;
    }
    let mut suffixes = Vec::new();
    for suffix in standings
        .iter()
        .filter_map(|standing| standing.limit.header_suffix.as_deref())
    {
        if !suffixes.contains(&suffix) {
            suffixes.push(suffix);
        }
    }
    for suffix in has_plain
        .then_some(None)
        .into_iter()
        .chain(suffixes.into_iter().map(Some))
    {
        let Some(standing) = described(standings, suffix) else {
            continue;
        };
        let unit = standing.limit.unit;
        let numbers = [
            unit.digits(standing.rate.limit),
            unit.digits(standing.remaining),
            digits(reset(style, standing)),
        ];
        let names =
            USUAL_NAMES.map(|usual| header_name(usual, style.header_prefix.as_deref(), suffix));
        let all = names.into_iter().zip(numbers);
        if standing.limit.is_balance() {
            // It has no limit and no reset.
            headers.extend(all.skip(1).take(1));
        } else {
            headers.extend(all);
        }
    }
    headers
}

fn header_name(
    usual: &'static str,
    prefix: Option<&str>,
    suffix: Option<&str>,
) -> Cow<'static, str> {
    let name = match prefix {
        Some(prefix) => usual.replacen("x-ratelimit", prefix, 1).into(),
        None => Cow::from(usual),
    };
    match suffix {
        Some(suffix) => {
            let mut whole = String::with_capacity(name.len() + 1 + suffix.len());
            whole.push_str(&name);
            whole.push('-');
            whole.push_str(suffix);
            whole.into()
        }
        None => name,
    }
}

/// The two IETF headers, each with one item for each limit. They can show no money and no balance.
/// A limit's name needs no escaping.
fn ietf_items(
    style: &ResponseStyle,
    standings: &[Standing],
) -> impl Iterator<Item = (&'static str, Vec<String>)> {
    let (mut policies, mut states) = (Vec::new(), Vec::new());
    for standing in shown(standings).filter(|standing| {
        style.ietf && standing.limit.unit == Unit::Count && !standing.limit.is_balance()
    }) {
        let Standing {
            limit,
            rate,
            remaining,
            now,
            usable_at,
            ..
        } = standing;
        let (name, wait) = (&limit.name, seconds_until(*usable_at, standing));
        if rate.algorithm == Algorithm::Concurrency {
            policies.push(format!(
                "\"{name}\";q={};qu=\"concurrent-requests\"",
                rate.limit
            ));
            states.push(format!("\"{name}\";r={remaining}"));
        } else {
            // A quota with no unit is one of requests.
            let unit = limit.cost.measure().map_or("", |_| ";qu=\"tokens\"");
            policies.push(format!(
                "\"{name}\";q={}{unit};w={}",
                rate.limit,
                rate.window.length_at(*now) / SECOND
            ));
            states.push(format!("\"{name}\";r={remaining};t={wait}"));
        }
    }
    [("ratelimit-policy", policies), ("ratelimit", states)]
        .into_iter()
        .filter(|(_, items)| !items.is_empty())
}

fn seconds_until(time: Millis, standing: &Standing) -> u64 {
    time.saturating_sub(standing.now).div_ceil(SECOND)
}
