//! The blocks in force, and the forms that add and lift them.

use anyhow::Result;
use axum::extract::{Query, State};
use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;
use tollgate_core::policy::{Block, BlockTarget, Directory};
use tollgate_operations::RedisDirectory;
use tollgate_operations::blocks::{Changed, Targets, describe, range};
use tollgate_operations::fault::Blame;
use tollgate_operations::page::{self, PageRequest};
use tollgate_operations::rights::{Action, Role};

use super::Listing;
use super::callers::caller;
use crate::access::Visitor;
use crate::pages::look::*;
use crate::problem::Problem;
use crate::store::Store;

/// Whom the form for a new block begins with.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Suggested {
    tenant: String,
    key: String,
}

pub async fn list(
    visitor: Visitor,
    State(store): State<Store>,
    Query(listing): Query<Listing>,
) -> Result<Response, Problem> {
    let (store, sought, wanted) = (
        store.for_reading(),
        listing.sought().to_string(),
        listing.wanted()?,
    );
    let (role, may_block) = (visitor.role(), visitor.may(Action::Block));
    let found = store.run(move |policy, link| {
        if !matches!(policy.directory, Some(Directory::Redis(_))) {
            return Ok(None);
        }
        let mut directory = RedisDirectory::new(policy, link)?;
        let page = page_of(directory.blocks_in_force()?, &sought, &wanted);
        let liftable = match role {
            Role::Support => directory.blocks_of_support()?,
            _ if may_block => page.items.clone(),
            _ => Vec::new(),
        };
        Ok(Some((page, liftable)))
    });
    let page = Page::new("Blocks")
        .section("blocks")
        .done(listing.done.as_deref());
    let page = page.lead("A blocked address, tenant or key gets 403, whatever its limits.");
    let Some((blocks, liftable)) = found.await? else {
        let remedy =
            sentence("with `directory: {redis: {}}` in the policy, you can block callers here");
        let body = empty("Blocks need a directory in Redis", remedy);
        return Ok(page.body(card("", html! {}, body)).render(&visitor));
    };

    let row = |block: &Block| {
        let until = block.until.map_or(html! { "When it is lifted" }, time);
        let lift =
            html! { @if liftable.contains(block) { (lift_button(&visitor, &block.target)) } };
        let (kind, who) = kind_and_name(&block.target);
        [who, html! { (kind) }, until, lift]
    };
    let headings = [
        Column::text("Who"),
        Column::text("Kind"),
        Column::text("Ends"),
        Column::actions(),
    ];
    let search = Field::text("q", "Address, tenant or key").value(listing.sought());
    let body = match (blocks.items.as_slice(), listing.sought()) {
        ([], "") => empty(
            "No one is blocked",
            "Blocks appear here until they end, or are lifted.",
        ),
        (rows, _) => html! {
            (filter("blocks", [search], "Search"))
            @if rows.is_empty() {
                (empty("No block was found", "Search for an address, or for a part of a name."))
            } @else {
                (table("Blocks", headings, rows.iter().map(row)))
            }
        },
    };
    Ok(page
        .actions(html! { @if may_block { (primary_button("New block", "block")) } })
        .body(html! { (card("", html! {}, body)) (listing.pager("blocks", blocks.next)) })
        .render(&visitor))
}

pub async fn ask(
    visitor: Visitor,
    Query(suggested): Query<Suggested>,
) -> Result<Response, Problem> {
    visitor.role().require(Action::Block)?;
    Ok(new_block(&visitor, &Entered::default(), &suggested))
}

pub async fn add(visitor: Visitor, entered: Entered) -> Result<Response, Problem> {
    visitor.role().require(Action::Block)?;
    let given = entered.clone();
    let changed = visitor.change(move |editor| {
        let until = given.end("until", editor.now)?;
        editor.block(targets(&given)?, until)
    });
    Ok(match changed.await {
        Ok(changed) => conclude(&visitor, changed, "blocked"),
        Err(problem) => new_block(&visitor, &entered.refused(problem), &Suggested::default()),
    })
}

pub async fn lift(visitor: Visitor, entered: Entered) -> Result<Response, Problem> {
    let changed = visitor.change(move |editor| editor.unblock(targets(&entered)?));
    Ok(conclude(&visitor, changed.await?, "lifted"))
}

/// The blocks that name `sought`, or that hold it if it is an address, in the order of their descriptions.
fn page_of(blocks: Vec<Block>, sought: &str, wanted: &PageRequest) -> page::Page<Block> {
    let (addresses, in_lower_case) = (range(sought).ok(), sought.to_lowercase());
    let is_sought = |text: &str, target: &BlockTarget| match (target, addresses) {
        (BlockTarget::Addresses(blocked), Some(sought)) => {
            blocked.contains(&sought) || sought.contains(blocked)
        }
        _ => text.to_lowercase().contains(&in_lower_case),
    };
    let described = blocks
        .into_iter()
        .map(|block| (describe(&block.target), block));
    let mut found: Vec<_> = described
        .filter(|(text, block)| {
            Some(text.as_bytes()) > wanted.after.as_deref() && is_sought(text, &block.target)
        })
        .collect();
    found.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    let has_more = found.len() > wanted.size;
    found.truncate(wanted.size);
    page::Page {
        next: found
            .last()
            .filter(|_| has_more)
            .map(|(text, _)| text.clone().into()),
        items: found.into_iter().map(|(_, block)| block).collect(),
    }
}

fn kind_and_name(target: &BlockTarget) -> (&'static str, Markup) {
    match target {
        BlockTarget::Addresses(range) => ("Addresses", html! { (range) }),
        BlockTarget::Tenant(tenant) => ("Tenant", caller(tenant, "", "")),
        BlockTarget::Key { tenant, id } => ("Key", caller(tenant, id, "")),
    }
}

fn lift_button(visitor: &Visitor, target: &BlockTarget) -> Markup {
    let button = |values: &[(&str, &str)]| post_button(visitor, "lift-block", "Lift", values);
    match target {
        BlockTarget::Addresses(range) => button(&[("address", &range.to_string())]),
        BlockTarget::Tenant(tenant) => button(&[("tenant", tenant)]),
        BlockTarget::Key { tenant, id } => button(&[("tenant", tenant), ("key", id)]),
    }
}

fn new_block(visitor: &Visitor, entered: &Entered, suggested: &Suggested) -> Response {
    let until = match visitor.role() {
        Role::Support => (Field::text("until", "Ends").required().value("1d"))
            .hint("A duration such as 2h, of up to 7d."),
        _ => Field::end("until", "Ends"),
    };
    let fields = [
        Field::lines("address", "Addresses")
            .hint("Addresses or ranges such as 203.0.113.0/24, one on each line."),
        Field::text("tenant", "Or a tenant").value(&suggested.tenant),
        Field::text("key", "Only this key of the tenant")
            .value(&suggested.key)
            .hint("Its id, not its secret."),
        until,
    ];
    let form = form(
        visitor,
        "block",
        entered,
        fields,
        Submit::danger("Block").or_cancel("blocks"),
    );
    let page = Page::new("New block")
        .section("blocks")
        .back("Blocks", "blocks")
        .narrow();
    (page.status(entered.status()).body(card("", html! {}, form))).render(visitor)
}

fn targets(entered: &Entered) -> Result<Targets> {
    let addresses = entered
        .text("address")
        .split(|it: char| it.is_whitespace() || [',', ';'].contains(&it));
    let read = |text| range(text).map_err(|error| format!("`{text}`: {error}"));
    let addresses: Result<_, _> = addresses
        .filter(|text| !text.is_empty())
        .map(read)
        .collect();
    Ok(Targets {
        addresses: addresses.blame("address")?,
        tenant: entered.given("tenant").map(String::from),
        key: entered.given("key").map(String::from),
    })
}

/// Goes back to the list, unless there is more to say than that it is done.
fn conclude(visitor: &Visitor, changed: Changed, done: &str) -> Response {
    let Some(caveat) = changed.caveat else {
        return see_other(&address("blocks", &[("done", done)]));
    };
    let body = html! { (note(Tone::Warn, sentence(&caveat))) .actions { (button("Back to the blocks", "blocks")) } };
    Page::new("Blocks")
        .section("blocks")
        .done(Some(done))
        .body(body)
        .render(visitor)
}
