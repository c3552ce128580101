//! Who changed what.

use axum::extract::{Query, State};
use axum::response::Response;
use maud::html;
use tollgate_operations::change_log::{self, Entry};
use tollgate_operations::rights::Action;

use super::Listing;
use super::callers::caller;
use crate::access::Visitor;
use crate::pages::look::*;
use crate::problem::Problem;
use crate::store::Store;

pub async fn list(
    visitor: Visitor,
    State(store): State<Store>,
    Query(listing): Query<Listing>,
) -> Result<Response, Problem> {
    visitor.role().require(Action::ReadChanges)?;
    let (store, wanted) = (store.for_reading(), listing.wanted()?);
    let tenant = Some(listing.sought().to_string()).filter(|tenant| !tenant.is_empty());
    let changes =
        store.run(move |policy, link| change_log::page(policy, link, tenant.as_deref(), &wanted));
    let changes = changes.await?;

    let row = |entry: &Entry| {
        let key = entry.key.as_deref().unwrap_or_default();
        [
            name(&entry.summary()),
            html! { @if let Some(tenant) = &entry.tenant { (caller(tenant, key, "")) } },
            html! {
                @if let Some(user) = &entry.user { (name(user)) ", as " }
                (entry.role) (aside(html! { "through the " (entry.via.replace("api", "API")) }))
            },
            exact_time(millis_of(&entry.time)),
        ]
    };
    let headings = [
        Column::text("What"),
        Column::text("Whose"),
        Column::text("By"),
        Column::number("When"),
    ];
    let search = Field::text("q", "Only this tenant").value(listing.sought());
    let body = html! {
        (filter("changes", [search], "Filter"))
        @match (changes.items.as_slice(), &changes.next) {
            ([], None) => (empty("No changes", "What is changed through the console, the portal, the API or the command appears here.")),
            ([], Some(_)) => (empty("None among these changes", "The next page looks further back.")),
            (entries, _) => (table("Changes", headings, entries.iter().map(row))),
        }
    };
    Ok(Page::new("Changes")
        .section("changes")
        .lead("Who changed what, the newest first.")
        .body(html! { (card("", html! {}, body)) (listing.pager("changes", changes.next)) })
        .render(&visitor))
}
