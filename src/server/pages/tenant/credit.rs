//! A tenant's balance, and the payments into it.

use std::rc::Rc;

use anyhow::Result;
use maud::{Markup, html};
use tollgate_core::policy::{Limit, Unit};
use tollgate_operations::credit::{Balance, Credit};
use tollgate_operations::fault::{conflict, missing};
use tollgate_operations::payments::Entry;
use tollgate_operations::rights::Action;
use tollgate_operations::spreadsheet::as_cell;
use tollgate_operations::view::TenantView;

use super::download;
use super::place::{Answer, Place};
use crate::pages::look::*;

const PAYMENTS_ON_A_PAGE: usize = 50;
/// Redis keeps payments in no order, so a page must read them all.
const MAX_PAYMENTS: usize = 10_000;
const MAX_PAYMENTS_IN_A_FILE: usize = 100_000;

pub async fn show(place: Place) -> Answer {
    place.show(page).await
}

pub async fn download(place: Place) -> Answer {
    let file = place.download(|place, view| {
        let too_many = || {
            conflict("there are too many payments for one file; each month's are in its statement")
        };
        let entries = view.payments(chosen(place, view)?, MAX_PAYMENTS_IN_A_FILE)?;
        let rows = entries.ok_or_else(too_many)?.into_iter().map(|entry| {
            [
                as_cell(&entry.id),
                entry.time,
                entry.amount.to_string(),
                entry.expires.unwrap_or_default(),
            ]
        });
        download::table("payments.csv", ["id", "time", "amount", "expires"], rows)
    });
    file.await
}

/// The balance that the address names, or else the first.
pub fn chosen<'a>(place: &Place, view: &TenantView<'a>) -> Result<&'a Rc<Limit>> {
    let mut balances = view.limits().filter(|limit| limit.is_balance());
    let chosen = balances.find(|limit| place.get("limit").is_none_or(|name| name == limit.name));
    chosen.ok_or_else(|| missing("there is no such balance"))
}

fn page(place: &Place, view: &mut TenantView) -> Result<Page> {
    let names = view.limits().filter(|limit| limit.is_balance());
    let names = Vec::from_iter(names.map(|limit| (&limit.name, &limit.name)));
    if names.is_empty() {
        let remedy = html! { "Give the policy a limit with " code { "algorithm: balance" } ", and tenants can pay in advance." };
        return Ok(place.unused_tab(view, "Credit", "There is no prepaid credit", remedy));
    }
    let limit = chosen(place, view)?;
    let balance = Credit::of(view.policy, view.link, &view.name, Some(&limit.name))?.balance()?;
    let payments = view.payments(limit, MAX_PAYMENTS)?;
    let to = |page: &str| place.link(page, &[("limit", &limit.name)]);
    let buttons = html! {
        @if payments.as_ref().is_none_or(|all| !all.is_empty()) { (button("Download CSV", &to("payments.csv"))) }
        @if place.may(Action::Book) {
            (button("Refund", &to("refund")))
            (primary_button("Add credit", &to("payment")))
        }
    };
    let body = html! {
        @if names.len() > 1 {
            (filter("credit", place.fields([Field::select("limit", "Balance", names).value(&limit.name)]), "Show"))
        }
        (headlines(limit, &balance))
        @if balance.allowance.is_some() || !balance.expiring.is_empty() {
            (columns([allowance(limit, &balance), expiring(limit, &balance)]))
        }
        (card("Payments and refunds", buttons, list(place, limit, payments)))
    };
    Ok(place.tab(view, "Credit", body))
}

fn headlines(limit: &Limit, balance: &Balance) -> Markup {
    let figure = |label: &str, value| Figure::new(label, glance(limit.unit, value));
    let (left, held) = (balance.balance.as_f64(), balance.held.as_f64());
    let is_covered = balance
        .allowance
        .as_ref()
        .is_some_and(|it| it.remaining.as_f64() > 0.0);
    let tone = if left < 0.0 || (left == 0.0 && !is_covered) {
        Tone::Bad
    } else {
        Tone::Plain
    };
    let note = html! {
        @if left < 0.0 { "A debt, which the next payment covers first" }
        @else if held > 0.0 { "Open calls hold " (glance(limit.unit, &balance.held)) }
        @else { "Paid in, less what is used or expired" }
    };
    figures([
        figure("Balance", &balance.balance).tone(tone).note(note),
        figure("Paid in", &balance.paid).note("Less refunds"),
        figure("Used", &balance.used),
        figure("Expired", &balance.expired),
    ])
}

fn allowance(limit: &Limit, balance: &Balance) -> Markup {
    let Some(allowance) = &balance.allowance else {
        return html! {};
    };
    // Once it is spent, calls go on as long as there is credit.
    let body = html! {
        div.harmless[balance.balance.as_f64() > 0.0] {
            .gauge {
                strong { (glance(limit.unit, &allowance.remaining)) " left" }
                span { (glance(limit.unit, &allowance.used)) " of " (glance(limit.unit, &allowance.limit)) " used" }
            }
            (meter("Allowance", allowance.used.as_f64() / allowance.limit.as_f64()))
            (aside(html! { "It is spent before credit, and does not roll over. Resets " (time_of(&allowance.resets)) "." }))
        }
    };
    card("Allowance", html! {}, body)
}

fn expiring(limit: &Limit, balance: &Balance) -> Markup {
    let rows = (balance.expiring.iter()).map(|part| {
        [
            time_of(&part.expires),
            html! { (decimal(limit.unit, &part.amount)) },
        ]
    });
    let table = table(
        "Credit that will expire",
        [Column::text("Expires"), Column::number("Left")],
        rows,
    );
    html! { @if !balance.expiring.is_empty() { (card("Credit that will expire", html! {}, table)) } }
}

fn list(place: &Place, limit: &Limit, payments: Option<Vec<Entry>>) -> Markup {
    let payments = match payments {
        None => {
            return empty(
                "There are too many to list here",
                "Download them, or see each month's in its statement.",
            );
        }
        Some(none) if none.is_empty() => {
            return empty(
                "No payments yet",
                "Each payment and each refund will be here.",
            );
        }
        Some(payments) => payments,
    };
    let skipped = place.text("skip").parse().unwrap_or(0).min(payments.len());
    let end = payments.len().min(skipped + PAYMENTS_ON_A_PAGE);
    let from = |skip: &str| place.link("credit", &[("limit", &limit.name), ("skip", skip)]);
    html! {
        (table_of(limit.unit, &payments[skipped..end]))
        (pager((skipped > 0).then(|| from("")), (end < payments.len()).then(|| from(&end.to_string()))))
    }
}

/// Payments and refunds, as a table.
pub fn table_of(unit: Unit, entries: &[Entry]) -> Markup {
    let rows = entries.iter().map(|entry| {
        [
            html! { (name(&entry.id)) @if entry.amount.as_f64() < 0.0 { " " (badge(Tone::Plain, "Refund")) } },
            time_of(&entry.time),
            entry.expires.as_deref().map(time_of).unwrap_or_default(),
            html! { (decimal(unit, &entry.amount)) },
        ]
    });
    let columns = [
        Column::text("Reference"),
        Column::text("Booked"),
        Column::text("Expires"),
        Column::number("Amount"),
    ];
    table("Payments and refunds", columns, rows)
}
