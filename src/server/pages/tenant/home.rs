//! A tenant's first page: where it stands with its limits, and where each of its keys does.

use anyhow::Result;
use maud::{Markup, html};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Block, BlockTarget, KeyRecord};
use tollgate_operations::rights::Action;
use tollgate_operations::view::{KeyView, Level, Meters, SomeKeys, TenantView};

use super::place::{Answer, Place};
use super::status::Status;
use super::{calls, forms, gauges};
use crate::pages::look::*;

const KEYS_ON_A_PAGE: usize = 25;
/// What the id of every request begins with.
const REQUEST_PREFIX: &str = "req_";

pub async fn show(place: Place) -> Answer {
    place.ensure_no_secret("q")?;
    place.show(page).await
}

fn page(place: &Place, view: &mut TenantView) -> Result<Page> {
    let (sought, first) = (place.text("q").trim(), place.text("from"));
    let keys = view.keys(sought, first, KEYS_ON_A_PAGE)?;
    if keys.keys.is_empty() && sought.starts_with(REQUEST_PREFIX) {
        return calls::page_of_one(place, view, sought);
    }
    let blocks = view.blocks()?;
    let standing = match (sought, first) {
        ("", "") => standing(place, view)?,
        _ => html! {},
    };
    let list = list_of_keys(place, view, keys, &blocks)?;
    let new_key = html! {
        @if forms::keys::can_make(place, view) { (primary_button("New key", &place.link("new-key", &[]))) }
    };
    let search = Field::text("q", "Find a key, or a request by its id").value(sought);
    let body = html! {
        @for block in blocks.iter().filter(|block| matches!(block.target, BlockTarget::Tenant(_))) {
            (note(Tone::Bad, html! { "All requests are blocked" (until(block.until)) "." }))
        }
        (standing)
        (card("Keys", new_key, html! { (filter("tenant", place.fields([search]), "Find")) (list) }))
    };
    Ok(place.tab(view, "Overview", body))
}

fn standing(place: &Place, view: &mut TenantView) -> Result<Markup> {
    let meters = view.meters()?;
    let is_credit = |level: Level| matches!(level, Level::Credit { .. });
    let others = Vec::from_iter(meters.meters.iter().filter(|meter| !is_credit(meter.level)));
    let limits = html! {
        @if others.is_empty() {
            (empty("No limit is shared by all keys", html! {
                "A key's own limits are on its page."
                @if !place.is_portal() { " A limit with " code { "per: [tenant]" } " in the policy gets a meter here." }
            }))
        } @else {
            (gauges::grid(view.policy, others))
        }
        (gauges::omissions(&meters))
    };
    let headlines = headlines(place, view, &meters);
    Ok(html! {
        @if !headlines.is_empty() { (figures(headlines)) }
        (card("Limits", html! {}, limits))
    })
}

fn headlines(place: &Place, view: &TenantView, meters: &Meters) -> Vec<Figure> {
    let mut figures = Vec::new();
    let counted = (meters.meters.iter())
        .filter(|meter| !meter.limit.shadow && matches!(meter.level, Level::Counted { .. }));
    if let Some(fullest) = counted
        .rev()
        .max_by(|one, other| one.level.share().total_cmp(&other.level.share()))
    {
        let share = fullest.level.share();
        let figure = Figure::new("Fullest limit", percent(share));
        figures.push(
            figure
                .note(name(&gauges::label(fullest)))
                .tone(Tone::of_share(share)),
        );
    }
    for meter in &meters.meters {
        let Level::Credit {
            balance, included, ..
        } = meter.level
        else {
            continue;
        };
        let (unit, address) = (
            meter.limit.unit,
            place.link("credit", &[("limit", &meter.limit.name)]),
        );
        let note = html! {
            (link(&meter.limit.name, &address))
            @if let Some(left @ 1..) = included { ", and " (rounded(unit, left as i64)) " included" }
        };
        let figure = Figure::new("Balance", rounded(unit, balance)).note(note);
        figures.push(figure.tone(Tone::of_share(meter.level.share())));
    }
    if view.plan().is_some() || !view.policy.plans().is_empty() {
        let figure = Figure::new("Plan", name(view.plan().unwrap_or("Default")));
        figures.push(figure.note(link("Settings", &place.link("terms", &[]))));
    }
    figures
}

fn list_of_keys(
    place: &Place,
    view: &mut TenantView,
    keys: SomeKeys,
    blocks: &[Block],
) -> Result<Markup> {
    let (sought, first) = (place.text("q").trim(), place.get("from"));
    if keys.keys.is_empty() && first.is_none() {
        return Ok(no_keys(place, view, sought));
    }
    let meters = view.meters_of(&keys.keys)?;
    let row = |(key, meters): (&KeyView, &Meters)| {
        let (record, status) = (&key.record, Status::of(&key.record, blocks, view.now));
        [
            html! { (link(&record.id, &place.link("key", &[("key", &record.id)]))) (attributes(view, record)) },
            status.badge(),
            record.expires.map_or(html! { "Never" }, time),
            html! { @if status == Status::Active { (binding(meters, view.now)) } },
        ]
    };
    let columns = [
        Column::text("Key"),
        Column::text("Status"),
        Column::text("Expires"),
        Column::wide("Nearest limit"),
    ];
    let from = |id: &str| place.link("tenant", &[("q", sought), ("from", id)]);
    Ok(html! {
        (table("Keys", columns, keys.keys.iter().zip(&meters).map(row)))
        @if meters.iter().any(|meters| meters.is_partial) {
            (aside("Only some of each key's counters were read. A key's own page reads more."))
        }
        (pager(first.map(|_| from("")), keys.next.as_deref().map(from)))
    })
}

fn attributes(view: &TenantView, record: &KeyRecord) -> Markup {
    let shown = view.attributes(&record.attributes);
    let pairs = Vec::from_iter(shown.iter().map(|(name, value)| format!("{name}: {value}")));
    html! { @if !pairs.is_empty() { (aside(name(&pairs.join(", ")))) } }
}

fn binding(meters: &Meters, now: Millis) -> Markup {
    html! {
        @match meters.binding(now) {
            Some(meter) => { (gauges::gauge(meter)) (aside(gauges::owner(meter))) }
            // Whether there is none at all would tell a tenant whether one is hidden.
            None => span.aside { "None with a meter" },
        }
    }
}

fn no_keys(place: &Place, view: &TenantView, sought: &str) -> Markup {
    if !view.policy.attributes.checks_keys() {
        return empty(
            "Keys are not kept here",
            html! {
                "Requests name their tenant themselves."
                @if !place.is_portal() { " With " code { "directory: {redis: {}}" } " in the policy, Tollgate keeps the keys." }
            },
        );
    }
    let (title, remedy) = match sought {
        "" if !view.is_editable() && !place.is_portal() => {
            ("No keys yet", "Add one to the policy's directory.")
        }
        "" if place.may(Action::CreateKey) => (
            "No keys yet",
            "Make one, and its requests are counted here.",
        ),
        "" => (
            "No keys yet",
            "Each key will be here, with the limit that it is nearest to.",
        ),
        _ => (
            "No key's name begins with that",
            "Upper and lower case differ. A request's id begins with req_.",
        ),
    };
    empty(title, remedy)
}
