//! One key: what holds it back, what it may do, and its secrets.

use std::cmp::Reverse;

use anyhow::Result;
use maud::{Markup, html};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, BlockTarget, KeyRecord};
use tollgate_operations::rights::Action;
use tollgate_operations::terms::allowed_values;
use tollgate_operations::view::{KeyView, Meter, Meters, TenantView};

use super::place::{Answer, Place};
use super::status::{Status, covers};
use super::{gauges, overrides, settings};
use crate::pages::look::*;

const MAX_SECRETS: usize = 20;
/// Enough of a digest to tell secrets apart, and to find one in the access log.
const DIGEST_FOR_OPERATOR: usize = 16;
/// Too little to test guesses at a weak secret with.
const DIGEST_FOR_TENANT: usize = 4;

pub async fn show(place: Place) -> Answer {
    place.show(page).await
}

fn page(place: &Place, view: &mut TenantView) -> Result<Page> {
    let (key, blocks) = (view.key(place.required_key()?)?, view.blocks()?);
    let meters = view.meters_of(std::slice::from_ref(&key))?.remove(0);
    let (record, status) = (&key.record, Status::of(&key.record, &blocks, view.now));
    let actions = html! {
        (button("Usage", &place.here("usage")))
        (button("Calls", &place.here("calls")))
        @if view.is_editable() {
            @if status == Status::Active || !place.is_portal() {
                (place.button(Action::RotateKey, "Rotate", "rotate-key"))
            }
            @if !record.revoked { (place.button(Action::RevokeKey, "Revoke", "revoke-key")) }
        }
    };
    let body = html! {
        @for block in blocks.iter().filter(|block| covers(block, &record.id)) {
            @let whose = if matches!(block.target, BlockTarget::Key { .. }) { "This key's" } else { "All of the tenant's" };
            (note(Tone::Bad, html! { (whose) " requests are blocked" (until(block.until)) "." }))
        }
        (limits(view, &meters, status))
        (overrides::card_of(place, view, &record.overrides))
        (columns([terms(place, view, record), secrets(place, &key, view.now)]))
        (settings::tasks(place, view, &blocks)?)
    };
    let page = Page::new(&record.id).back(&view.name, &place.link("tenant", &[]));
    Ok(page
        .lead(html! { "Key " (status.badge()) })
        .actions(actions)
        .body(body))
}

fn limits(view: &TenantView, meters: &Meters, status: Status) -> Markup {
    let (own, shared): (Vec<&Meter>, Vec<_>) =
        (meters.meters.iter()).partition(|meter| meter.limit.is_per(Attribute::KEY));
    let binding = meters
        .binding(view.now)
        .filter(|_| status == Status::Active);
    let nearest = html! {
        @if let Some(meter) = binding {
            span.aside { "Nearest: " strong { (name(&gauges::label(meter))) } }
        }
    };
    let body = html! {
        @if meters.meters.is_empty() {
            (empty("No limit has a meter for this key", "Limits that count per key or per tenant would be here."))
        }
        @for (title, meters) in [("This key's own", own), ("Shared with other keys", shared)] {
            @if !meters.is_empty() { h3.aside { (title) } (gauges::grid(view.policy, meters)) }
        }
        (gauges::omissions(meters))
    };
    card("Limits", nearest, body)
}

fn terms(place: &Place, view: &TenantView, record: &KeyRecord) -> Markup {
    let allowed = allowed_values(record.allow.as_deref());
    let parts = [
        ("path", "Paths"),
        ("method", "Methods"),
        ("address", "Addresses"),
        ("model", "Models"),
    ];
    let parts = parts.into_iter().filter(|(part, _)| {
        *part != "model" || view.policy.reads_models || allowed.contains_key(*part)
    });
    let restrictions = parts.map(|(part, label)| {
        let values = allowed.get(part);
        (label, html! { @for value in values.into_iter().flatten() { code { (value) } " " } @if values.is_none() { "Any" } })
    });
    let expiry = ("Expires", record.expires.map_or(html! { "Never" }, time));
    let attributes = view.attributes(&record.attributes).into_iter();
    let attributes = attributes.map(|(label, value)| (label, name(value)));
    let edit =
        html! { @if view.is_editable() { (place.button(Action::ChangeKey, "Edit", "edit-key")) } };
    card(
        "Terms",
        edit,
        facts([expiry].into_iter().chain(restrictions).chain(attributes)),
    )
}

fn secrets(place: &Place, key: &KeyView, now: Millis) -> Markup {
    let digits = if place.is_portal() {
        DIGEST_FOR_TENANT
    } else {
        DIGEST_FOR_OPERATOR
    };
    let mut secrets = Vec::from_iter(&key.secrets);
    secrets.sort_by_key(|it| {
        (
            it.record.revoked,
            Reverse(it.record.expires.unwrap_or(Millis::MAX)),
        )
    });
    let rows = secrets.iter().take(MAX_SECRETS).map(|secret| {
        let status = Status::of(&secret.record, &[], now);
        [
            html! { code { (secret.sha256.get(..digits).unwrap_or_default()) } },
            html! { (status.badge()) @if status == Status::Active { span.aside { (until(secret.record.expires)) } } },
        ]
    });
    let body = html! {
        (aside(html! {
            "Only a secret's SHA-256 is kept, so a lost one cannot be shown again."
            @if secrets.len() > MAX_SECRETS { " These are the last " (MAX_SECRETS) " of " (secrets.len()) "." }
        }))
        (table("Secrets", [Column::text("SHA-256 begins with"), Column::text("Status")], rows))
    };
    card("Secrets", html! {}, body)
}
