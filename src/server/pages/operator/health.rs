//! Whether Redis and the webhooks are well.

use anyhow::Result;
use maud::{Markup, html};
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::Policy;
use tollgate_operations::feed::{self, FeedStatus};
use tollgate_operations::health::{Ailment, NoticeDelivery, RedisHealth};
use tollgate_operations::redis_link::Link;

use crate::pages::look::{Figure, Tone, card, count, figures, sentence, time};
use crate::problem::Problem;

/// A notice that has waited this long is late.
const PATIENCE: Millis = 60 * SECOND;

/// The states of Redis, the webhook for notices and the usage feed.
pub struct Health {
    pub card: Markup,
    pub needs_attention: bool,
}

/// One part's state, and whether that is good.
type State = (Figure, Tone);

/// If this server has the webhook for notices, `webhook` has why its last try failed, if it did.
pub fn read(policy: &Policy, link: &mut Link, webhook: Option<Option<String>>) -> Result<Health> {
    let states = [
        redis(&RedisHealth::read(link)?),
        notices(&NoticeDelivery::read(policy, link)?, webhook, link.now()?),
        usage_feed(feed::status(policy, link)?),
    ];
    Ok(Health {
        needs_attention: (states.iter()).any(|(_, tone)| matches!(tone, Tone::Warn | Tone::Bad)),
        card: card(
            "Health",
            html! {},
            figures(states.map(|(figure, _)| figure)),
        ),
    })
}

/// What stands in its place while Redis cannot be read.
pub fn unreachable(problem: &Problem) -> Markup {
    figures([state("Redis", "Failing", Tone::Bad, sentence(problem.detail())).0])
}

fn state(part: &str, state: &str, tone: Tone, details: Markup) -> State {
    (Figure::new(part, state).tone(tone).note(details), tone)
}

fn redis(health: &RedisHealth) -> State {
    let (word, tone) = match health.ailments.first() {
        None => ("Healthy", Tone::Good),
        Some(Ailment::CannotSave) => ("Cannot save", Tone::Bad),
        Some(Ailment::NearlyFull) => ("Nearly full", Tone::Bad),
        Some(Ailment::MayEvict) => ("May evict", Tone::Warn),
    };
    let advice = |ailment: &Ailment| match ailment {
        Ailment::CannotSave => "its last write to disk failed, so look at its log",
        Ailment::NearlyFull => "over 90% of `maxmemory` is in use",
        Ailment::MayEvict => {
            "set `maxmemory-policy` to `noeviction`, or a full Redis drops counters"
        }
    };
    let details = html! {
        @for ailment in &health.ailments { (sentence(advice(ailment))) " " }
        "It answers in " (format!("{:.1}", 1000.0 * health.round_trip.as_secs_f64())) "\u{a0}ms, and holds "
        (count(health.used_bytes.div_ceil(1 << 20))) "\u{a0}MiB"
        @if health.primaries > 1 { " on " (health.primaries) " primaries" }
        "."
    };
    state("Redis", word, tone, details)
}

fn notices(delivery: &NoticeDelivery, webhook: Option<Option<String>>, now: Millis) -> State {
    let waiting = |since| html! { "Notices have waited since " (time(since)) "." };
    let (word, tone, details) = match (webhook, delivery.waiting_since) {
        (None, _) if !delivery.has_webhook => (
            "Not set up",
            Tone::Plain,
            sentence("with `--webhook`, each notice goes to your backend"),
        ),
        (Some(Some(failure)), Some(since)) => (
            "Failing",
            Tone::Bad,
            html! { (sentence(&failure)) " " (waiting(since)) },
        ),
        (_, Some(since)) if since + PATIENCE < now => ("Behind", Tone::Warn, waiting(since)),
        _ => ("Healthy", Tone::Good, html! { "No notice is late." }),
    };
    state("Webhook for notices", word, tone, details)
}

fn usage_feed(status: Option<FeedStatus>) -> State {
    let Some(status) = status else {
        let details = sentence("with `--usage-webhook`, usage goes to your billing");
        return state("Usage feed", "Not set up", Tone::Plain, details);
    };
    let (word, tone) = match status {
        FeedStatus {
            is_running: false, ..
        } => ("Stopped", Tone::Warn),
        FeedStatus {
            is_failing: true, ..
        } => ("Failing", Tone::Bad),
        _ => ("Healthy", Tone::Good),
    };
    let details = html! {
        @if let Some(error) = status.error.filter(|_| status.is_failing) { (sentence(&error)) " " }
        @if status.waiting > 0 { "Events waiting: " (count(status.waiting)) ". " }
        @match status.delivered {
            Some(delivered) => { "Last delivered on " (time(delivered)) "." }
            None => "Nothing has been delivered yet.",
        }
    };
    state("Usage feed", word, tone, details)
}
