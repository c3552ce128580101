//! A tenant's latest calls and refusals, and one of them.

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use maud::{Markup, Render, html};
use tollgate_core::journal::RequestId;
use tollgate_core::policy::Unit;
use tollgate_operations::fault::{Blame, conflict, invalid, missing};
use tollgate_operations::journal::{Calls, Columns, Entry};
use tollgate_operations::page::{self, PageRequest};
use tollgate_operations::time;
use tollgate_operations::view::{Audience, TenantView};

use super::place::{Answer, Place};
use super::{download, refusals};
use crate::pages::look::*;

const CALLS_ON_A_PAGE: usize = 50;
const MAX_CALLS_IN_A_FILE: usize = 20_000;
/// The parameters that choose entries.
const FILTERS: [&str; 4] = ["key", "only", "from", "to"];

pub async fn show(place: Place) -> Answer {
    place.ensure_no_secret("key")?;
    place.show(page).await
}

pub async fn show_one(place: Place) -> Answer {
    place
        .show(|place, view| page_of_one(place, view, place.text("id").trim()))
        .await
}

pub async fn download(place: Place) -> Answer {
    let file = place.download(|place, view| {
        ensure!(view.policy.journal.is_some(), missing("no calls are kept"));
        let wanted = PageRequest {
            after: None,
            size: MAX_CALLS_IN_A_FILE,
        };
        let entries = read(view, chosen(place)?, &wanted)?;
        // A file that lacked some rows would be taken for the whole.
        ensure!(
            entries.next.is_none(),
            conflict("that is too much for one file; choose a shorter period")
        );
        let columns = Columns::new(view.policy, place.is_portal());
        download::table(
            "calls.csv",
            columns.headings(),
            entries.items.iter().map(|it| columns.cells(it)),
        )
    });
    file.await
}

fn page(place: &Place, view: &mut TenantView) -> Result<Page> {
    let Some(journal) = view.policy.journal else {
        return Ok(without_journal(place, view));
    };
    let kinds = [("", "Calls and refusals"), ("refused", "Only refusals")];
    let fields = [
        Field::select("only", "Show", kinds).value(place.text("only")),
        Field::text("key", "Key").value(place.text("key")),
        Field::day("from", "From (UTC)").value(place.text("from")),
        Field::day("to", "Before (UTC)").value(place.text("to")),
    ];
    let filters = FILTERS.map(|name| (name, place.text(name)));
    let (list, file) = match chosen(place) {
        Ok(calls) => list(place, view, calls)?,
        Err(fault) => (note(Tone::Bad, sentence(&fault.to_string())), false),
    };
    let file = html! { @if file { (button("Download CSV", &place.link("calls.csv", &filters))) } };
    let kept = html! {
        "The last " (count(journal.per_tenant.into())) " billed calls are kept, and as many refusals, for up to "
        (duration(journal.keep)) "."
    };
    let body = html! {
        (filter("calls", place.fields(fields), "Show"))
        (card("Latest calls", file, html! { (aside(kept)) (list) }))
    };
    Ok(place.tab(view, "Calls", body))
}

/// The page of the request with this id.
pub fn page_of_one(place: &Place, view: &mut TenantView, id: &str) -> Result<Page> {
    if view.policy.journal.is_none() {
        return Ok(without_journal(place, view));
    }
    let page = Page::new("Request")
        .back(&view.name, &place.link("calls", &[]))
        .narrow();
    // What is no id is not repeated, since it may be a secret.
    if !RequestId::parse(id).is_some_and(|id| id.is_timed()) {
        let remedy = "A response has its id in the header X-Tollgate-Id: req_ and 24 hex digits.";
        let body = card("", html! {}, empty("That is no request's id", remedy));
        return Ok(page.status(StatusCode::NOT_FOUND).body(body));
    }
    let calls = Calls {
        id: Some(id),
        ..Calls::default()
    };
    let entries = read(
        view,
        calls,
        &PageRequest {
            after: None,
            size: CALLS_ON_A_PAGE,
        },
    )?
    .items;
    let page = page.lead(html! { code { (id) } });
    if entries.is_empty() {
        let remedy =
            "It may be too old, still running, another tenant's, or a call that nothing bills.";
        let body = card(
            "",
            html! {},
            empty("There is no record of this request", remedy),
        );
        return Ok(page.status(StatusCode::NOT_FOUND).body(body));
    }
    Ok(page.body(html! { @for entry in &entries { (details(place, view, entry)) } }))
}

fn without_journal(place: &Place, view: &TenantView) -> Page {
    let remedy = html! { "Give the policy " code { "journal: 7d" } ", and each tenant's latest calls and refusals are kept." };
    place.unused_tab(view, "Calls", "No calls are kept", remedy)
}

fn chosen(place: &Place) -> Result<Calls<'_>> {
    let read = |name: &str| place.get(name).map(time::time).transpose().blame(name);
    let (from, to) = (read("from")?, read("to")?);
    ensure!(
        from.zip(to).is_none_or(|(from, to)| from < to),
        invalid("from", "the period must begin before it ends")
    );
    Ok(Calls {
        key: place.key().map(str::trim),
        refused: place.get("only").is_some(),
        from,
        to,
        ..Calls::default()
    })
}

/// The entries as the view's audience may see them.
fn read(view: &mut TenantView, calls: Calls, wanted: &PageRequest) -> Result<page::Page<Entry>> {
    let (policy, tenant) = (view.policy, Some(view.name.as_str()));
    let mut entries = Calls { tenant, ..calls }.page(policy, view.link, wanted)?;
    if view.audience == Audience::Tenant {
        let shown = |mut entry: Entry| {
            entry.attributes.retain(|name, _| {
                (policy.attributes.find(name))
                    .is_some_and(|it| Audience::Tenant.sees_attribute(policy, it))
            });
            let limit =
                (entry.limit.clone()).filter(|name| Audience::Tenant.sees_named(policy, name));
            Entry {
                limit,
                ..entry.for_tenant(policy)
            }
        };
        entries.items = entries.items.into_iter().map(shown).collect();
    }
    Ok(entries)
}

/// The list, and whether it has any entry.
fn list(place: &Place, view: &mut TenantView, calls: Calls) -> Result<(Markup, bool)> {
    let after = place
        .get("after")
        .map(hex::decode)
        .transpose()
        .blame("after")?;
    let entries = read(
        view,
        calls,
        &PageRequest {
            after,
            size: CALLS_ON_A_PAGE,
        },
    )?;
    let filters = FILTERS.map(|name| (name, place.text(name)));
    let first = place.link("calls", &filters);
    let next = entries
        .next
        .map(|next| address(&first, &[("after", &hex::encode(next))]));
    let rows = entries.items.iter().map(|entry| {
        [
            html! { a href=(place.link("call", &[("id", &entry.id)])) { (exact_time(entry.millis)) } },
            key(place, view, entry),
            html! { (request(entry)) @if let Some(model) = &entry.model { " " span.aside { (name(model)) } } },
            html! { (outcome(entry)) " " (summary(entry)) },
            price(entry),
        ]
    });
    let columns = [
        Column::text("Time"),
        Column::text("Key"),
        Column::text("Request"),
        Column::wide("Outcome"),
        Column::number("Cost"),
    ];
    let list = html! {
        @if !entries.items.is_empty() {
            (table("Calls and refusals", columns, rows))
        } @else if next.is_some() {
            (empty("None among these", "The next page looks further back."))
        } @else if filters.iter().any(|(_, value)| !value.is_empty()) {
            (empty("Nothing matches", link("Show all calls and refusals", &place.link("calls", &[]))))
        } @else {
            (empty("No calls yet", "Each refusal will be here, and each call that goes into a history or takes credit."))
        }
        (pager(place.get("after").map(|_| first), next))
    };
    Ok((list, !entries.items.is_empty()))
}

fn details(place: &Place, view: &TenantView, entry: &Entry) -> Markup {
    let optional = [("Model", &entry.model), ("Service tier", &entry.tier)];
    let optional =
        (optional.into_iter()).filter_map(|(label, value)| Some((label, name(value.as_deref()?))));
    let attributes = (entry.attributes.iter()).map(|(label, value)| (label.as_str(), name(value)));
    let code = entry
        .refused
        .as_ref()
        .map(|it| ("Error code", html! { code { (it) } }));
    let cause = entry.reason.as_ref().filter(|_| !place.is_portal());
    let all = [
        ("Outcome", outcome(entry)),
        ("Time", exact_time(entry.millis)),
        ("Key", key(place, view, entry)),
        ("Request", request(entry)),
    ];
    let all = (all
        .into_iter()
        .chain(optional)
        .chain(attributes)
        .chain(code))
    .chain(cause.map(|it| ("Reason", html! { code { (it) } })));
    let used = (entry
        .tokens
        .iter()
        .map(|(kind, used)| (format!("{kind} tokens"), used)))
    .chain(entry.units.iter().map(|(kind, used)| (kind.clone(), used)));
    let used = Vec::from_iter(
        used.map(|(kind, used)| [kind.replace('_', " ").render(), count(*used).render()]),
    );
    let costs = (entry.costs.iter())
        .map(|(limit, cost)| [name(limit), decimal(unit_of(entry, limit), cost).render()]);
    html! {
        @if entry.refused.is_some() {
            (note(Tone::Warn, html! {
                (refusals::why(entry)) " It was not billed."
                @if let Some(count @ 2..) = entry.count { " It is one of " (count) " such refusals within a second." }
            }))
        }
        (card("", html! {}, facts(all)))
        @if !used.is_empty() {
            (card("What it used", html! {}, html! {
                @if entry.estimated == Some(true) { (aside("The answer did not state all of its usage, so some is estimated.")) }
                (table("What it used", [Column::text("Kind"), Column::number("Amount")], used))
            }))
        }
        @if !entry.costs.is_empty() {
            (card("What it counted towards", html! {}, table("Costs", [Column::text("Limit"), Column::number("Amount")], costs)))
        }
    }
}

fn key(place: &Place, view: &TenantView, entry: &Entry) -> Markup {
    html! {
        @match &entry.key {
            Some(id) if view.policy.attributes.checks_keys() => (link(id, &place.link("key", &[("key", id)]))),
            Some(digest) => code { (digest) },
            None => span.aside { "None" },
        }
    }
}

fn request(entry: &Entry) -> Markup {
    name(
        &Vec::from_iter(
            [&entry.method, &entry.path]
                .into_iter()
                .flatten()
                .map(String::as_str),
        )
        .join(" "),
    )
}

fn outcome(entry: &Entry) -> Markup {
    let status = entry
        .status
        .map(|status| format!(" {status}"))
        .unwrap_or_default();
    match (&entry.refused, entry.status) {
        (Some(_), _) => badge(Tone::Bad, &format!("Refused{status}")),
        (None, Some(..400)) => badge(Tone::Good, &format!("Answered{status}")),
        (None, Some(_)) => badge(Tone::Warn, &format!("Failed{status}")),
        (None, None) => badge(Tone::Warn, "Ended early"),
    }
}

fn summary(entry: &Entry) -> Markup {
    let tokens = entry
        .tokens
        .values()
        .fold(0_u64, |sum, it| sum.saturating_add(*it));
    html! {
        @if entry.refused.is_some() {
            (refusals::why(entry))
            @if let Some(count @ 2..) = entry.count { " " span.aside { (count) " times" } }
        } @else if tokens > 0 {
            span.aside { (count(tokens)) " tokens" @if entry.estimated == Some(true) { ", estimated" } }
        }
    }
}

/// Several limits count the same money, so their costs are not added up.
fn price(entry: &Entry) -> Markup {
    let in_money = (entry.costs.iter()).filter(|(limit, _)| entry.currencies.contains_key(*limit));
    let dearest = in_money.max_by(|one, other| one.1.as_f64().total_cmp(&other.1.as_f64()));
    html! { @if let Some((limit, cost)) = dearest { (decimal(unit_of(entry, limit), cost)) } }
}

fn unit_of(entry: &Entry, limit: &str) -> Unit {
    unit_named(entry.currencies.get(limit).map(String::as_str))
}
