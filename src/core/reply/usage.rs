//! The answer at `response.usage_path`.

use serde_json::json;

use super::client::Client;
use super::cors;
use super::headers::reset;
use super::id::id_headers;
use super::local_reply::{Content, LocalReply};
use super::refusal::object;
use crate::journal::RequestId;
use crate::limit::{Algorithm, Millis, SECOND};
use crate::policy::{Attribute, Policy, ResponseStyle};
use crate::store::Standing;

/// Tells a caller where it stands with each of these limits. One that is per model has a standing for each.
pub fn usage_reply(
    policy: &Policy,
    standings: &[Standing],
    client: &Client,
    id: RequestId,
) -> LocalReply {
    let style = &policy.response;
    let item = |(place, standing): (usize, &Standing)| {
        let Standing { limit, rate, .. } = standing;
        let model = policy
            .llm
            .models
            .get(place)
            .filter(|_| limit.is_per(Attribute::MODEL));
        let has_window = rate.algorithm != Algorithm::Concurrency;
        let currency = limit.unit.currency();
        if limit.is_balance() {
            return balance(standing, style);
        }
        object([
            ("name", limit.name.as_str().into()),
            ("model", model.map(|model| model.name.as_str()).into()),
            ("limit", limit.unit.json(rate.limit)),
            ("remaining", limit.unit.json(standing.remaining)),
            ("reset", has_window.then(|| reset(style, standing)).into()),
            ("used", limit.unit.json(rate.load(&standing.before))),
            (
                "window",
                has_window.then_some(limit.window_text.as_str()).into(),
            ),
            ("currency", currency.into()),
        ])
    };
    let by_limit = standings.chunk_by(|one, other| one.limit.position == other.limit.position);
    let items: Vec<_> = by_limit
        .flat_map(|standings| standings.iter().enumerate())
        .map(item)
        .collect();
    let body = [br#"{"limits":["#.as_slice(), &items.join(&b','), b"]}"].concat();
    let mut headers = vec![("cache-control".into(), "no-store".into())];
    headers.extend(id_headers(id));
    if let Some(origin) = &client.origin {
        headers.extend(cors::allowing(style.cors.as_ref(), origin));
    }
    LocalReply {
        code: None,
        headers,
        content: Content::Http {
            status: 200,
            content_type: "application/json",
            body,
        },
    }
}

fn balance(standing: &Standing, style: &ResponseStyle) -> Vec<u8> {
    let Standing { limit, rate, .. } = standing;
    let (unit, details) = (limit.unit, standing.details.as_deref());
    let time = |time| {
        reset(
            style,
            &Standing {
                resets_at: time,
                usable_at: time,
                ..standing.clone()
            },
        )
    };
    let allowance = details.filter(|_| rate.limit > 0).map(|details| {
        json!({
            "limit": unit.json(rate.limit),
            "remaining": unit.json(rate.limit.saturating_sub(details.allowance_used)),
            "reset": time(details.allowance_ends_at),
            "used": unit.json(details.allowance_used),
            "window": limit.window_text,
        })
    });
    let lots = details.into_iter().flat_map(|details| &details.expiring);
    let lot = |(amount, ends): &(u64, Millis)| json!({"amount": unit.json(*amount), "expires": ends.div_ceil(SECOND)});
    let expiring: Vec<_> = lots.map(lot).collect();
    let credit = details.map_or(standing.before.balance(), |details| details.balance);
    object([
        ("name", limit.name.as_str().into()),
        ("balance", unit.signed_json(credit)),
        ("remaining", unit.json(standing.remaining)),
        ("currency", unit.currency().into()),
        ("allowance", allowance.into()),
        (
            "expiring",
            (!expiring.is_empty()).then_some(expiring).into(),
        ),
    ])
}
