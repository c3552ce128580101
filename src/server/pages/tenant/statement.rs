//! One billing period of a tenant.

use std::iter;

use anyhow::{Result, ensure};
use maud::{Markup, Render, html};
use tollgate_core::limit::Zone;
use tollgate_core::policy::Attribute;
use tollgate_operations::fault::{Blame, missing};
use tollgate_operations::statement::{
    self, BalanceChange, Breakdown, LimitUsage, Month, Statement, Wanted,
};
use tollgate_operations::view::TenantView;

use super::place::{Answer, Place};
use super::{credit, download};
use crate::pages::look::*;

/// How many hours of history a page reads. The limits that have many histories share them.
const HOURS_FOR_A_PAGE: usize = 120_000;
/// Enough for one history, however many limits there are.
const LEAST_HOURS_OF_A_LIMIT: usize = 5000;
/// Of each limit.
const HOURS_FOR_A_FILE: usize = 1_000_000;
const SHARES_ON_A_PAGE: usize = 10;
const PAYMENTS_ON_A_PAGE: usize = 50;

pub async fn show(place: Place) -> Answer {
    place.show(page).await
}

pub async fn download(place: Place) -> Answer {
    let file = place.download(|place, view| {
        ensure!(has_statements(view), missing("there are no statements"));
        let statement = read(place, view, HOURS_FOR_A_FILE)?;
        let file_name = format!("statement-{}.csv", statement.month);
        Ok(download::csv_file(&file_name, statement.csv().into()))
    });
    file.await
}

fn has_statements(view: &TenantView) -> bool {
    view.limits()
        .any(|limit| limit.history.is_some() || limit.is_balance())
}

fn read(place: &Place, view: &mut TenantView, most_hours: usize) -> Result<Statement> {
    let wanted = Wanted {
        tenant: &view.name,
        month: place
            .get("month")
            .map(str::parse)
            .transpose()
            .blame("month")?,
        for_tenant: place.is_portal(),
        most_hours: Some(most_hours),
        ..Wanted::default()
    };
    statement::read(view.policy, view.link, &wanted)
}

fn page(place: &Place, view: &mut TenantView) -> Result<Page> {
    if !has_statements(view) {
        let remedy = html! { "Give a limit per tenant or key " code { "history: 62d" } ", and each month is added up." };
        return Ok(place.unused_tab(view, "Statements", "There are no statements", remedy));
    }
    let with_history = Vec::from_iter(view.limits().filter(|limit| limit.history.is_some()));
    let with_many = (with_history.iter()).filter(|limit| limit.per != [Attribute::TENANT]);
    let share = HOURS_FOR_A_PAGE / with_many.count().max(1);
    let statement = read(place, view, share.max(LEAST_HOURS_OF_A_LIMIT))?;
    let is_whole =
        (with_history.iter()).all(|limit| statement.usage.iter().any(|it| it.limit == limit.name));
    let of_month = |page: &str, month: Month| place.link(page, &[("month", &month.to_string())]);
    let buttons = html! {
        (button("Earlier", &of_month("statement", statement.month.previous())))
        @if statement.is_over { (button("Later", &of_month("statement", statement.month.next()))) }
        (button("Download CSV", &of_month("statement.csv", statement.month)))
    };
    let zone = Zone::named(&statement.time_zone).unwrap_or(Zone::UTC);
    let (from, to) = (millis_of(&statement.from), millis_of(&statement.to));
    let total = |usage: &LimitUsage| {
        Figure::new(
            &usage.limit,
            glance(unit_named(usage.currency.as_deref()), &usage.total),
        )
    };
    let summary = html! {
        p {
            (day_in(zone, from, "%-d %B %Y")) " to " (day_in(zone, to - 1, "%-d %B %Y")) ", in " (statement.time_zone) " "
            @if !statement.is_over { (badge(Tone::Warn, "Still running")) }
        }
        @if !is_whole { (note(Tone::Warn, "This is only a part, since there is more than one page reads. The download reads more.")) }
        @if !statement.usage.is_empty() { (figures(statement.usage.iter().map(total))) }
        @if statement.usage.iter().filter(|usage| usage.currency.is_some()).count() > 1 {
            (aside("One call can count towards several limits, so these amounts are not to be added up."))
        }
        @if !statement.warnings.is_empty() {
            div { @for warning in &statement.warnings { (aside(with_times(warning))) } }
        }
    };
    let breakdowns = statement
        .usage
        .iter()
        .flat_map(|usage| iter::repeat(usage).zip(&usage.by));
    let cards = (statement.balances.iter().map(balance))
        .chain(breakdowns.map(|(usage, by)| breakdown(usage, by)));
    let body = html! {
        (card(&day_in(zone, from, "%B %Y"), buttons, summary))
        (columns(cards))
        @for balance in statement.balances.iter().filter(|it| !it.payments.is_empty()) { (payments(balance)) }
    };
    Ok(place.tab(view, "Statements", body))
}

fn balance(change: &BalanceChange) -> Markup {
    let unit = unit_named(change.currency.as_deref());
    let lines = [
        ("Opening balance", change.opening.as_ref()),
        ("Paid in", Some(&change.paid)),
        ("Refunded", Some(&change.refunded)),
        ("Used", change.used.as_ref()),
        ("Expired", change.expired.as_ref()),
        ("Closing balance", change.closing.as_ref()),
    ];
    let rows = lines.map(|(label, amount)| {
        [
            label.render(),
            amount.map_or(html! { span.aside { "Not known" } }, |it| {
                decimal(unit, it).render()
            }),
        ]
    });
    let title = format!("Balance: {}", change.limit);
    let body = html! {
        @if let Some(included) = change.from_allowance.as_ref().filter(|it| it.as_f64() > 0.0) {
            (aside(html! { "Besides this, calls took " (decimal(unit, included)) " from the allowance." }))
        }
        (table(&title, [Column::text("Item"), Column::number("Amount")], rows))
    };
    card(&title, html! {}, body)
}

fn breakdown(usage: &LimitUsage, by: &Breakdown) -> Markup {
    let (unit, title) = (
        unit_named(usage.currency.as_deref()),
        format!("{}, by {}", usage.limit, by.attribute),
    );
    let rows = (by.shares.iter().take(SHARES_ON_A_PAGE))
        .map(|share| [name(&share.value), decimal(unit, &share.used).render()]);
    let body = html! {
        @if by.shares.len() > SHARES_ON_A_PAGE { (aside(html! { "The largest " (SHARES_ON_A_PAGE) ". The download has more." })) }
        (table(&title, [Column::text("Name"), Column::number("Used")], rows))
    };
    card(&title, html! {}, body)
}

fn payments(change: &BalanceChange) -> Markup {
    let shown = &change.payments[..change.payments.len().min(PAYMENTS_ON_A_PAGE)];
    let body = html! {
        @if shown.len() < change.payments.len() { (aside(html! { "The first " (shown.len()) ". The download has more." })) }
        (credit::table_of(unit_named(change.currency.as_deref()), shown))
    };
    card(
        &format!("Payments and refunds: {}", change.limit),
        html! {},
        body,
    )
}

/// A warning, with the times in it as every other time is shown.
fn with_times(warning: &str) -> Markup {
    html! {
        @for word in warning.split_inclusive(' ') {
            @let bare = word.trim_end_matches([' ', '.', ',', ';', ':']);
            @if bare.parse::<jiff::Timestamp>().is_ok() { (time_of(bare)) (&word[bare.len()..]) } @else { (word) }
        }
    }
}
