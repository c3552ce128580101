//! The list of tenants, which is also where a search leads.

use anyhow::Result;
use axum::extract::{Query, State};
use axum::response::Response;
use maud::{Markup, html};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, Block, BlockTarget, Directory, Policy, TenantRecord};
use tollgate_operations::RedisDirectory;
use tollgate_operations::changes::as_shown;
use tollgate_operations::page::PageRequest;
use tollgate_operations::redis_link::Link;
use tollgate_operations::rights::Action;
use tollgate_operations::tenant_list::{self, Listed};

use super::Listing;
use crate::access::Visitor;
use crate::pages::look::*;
use crate::problem::Problem;
use crate::store::Store;

/// One page of the tenants that were sought.
struct Found {
    /// Of all tenants. Without a directory there is none.
    total: Option<u64>,
    rows: Vec<(String, [Markup; 3])>,
    next: Option<Vec<u8>>,
    can_add: bool,
    /// Requests name their own tenant, which then has counters whether it is listed or not.
    has_unlisted: bool,
}

pub async fn list(
    visitor: Visitor,
    State(store): State<Store>,
    Query(listing): Query<Listing>,
) -> Result<Response, Problem> {
    let (store, sought, wanted) = (store.for_reading(), listing.sought(), listing.wanted()?);
    let start = sought.to_string();
    let found = store.run(move |policy, link| Found::read(policy, link, &start, &wanted));
    let found = found.await?;
    if let [(only, _)] = found.rows.as_slice()
        && only == sought
    {
        return Ok(see_other(&page_of(only)));
    }

    let may_add = found.can_add && visitor.may(Action::ChangeTenant);
    let row = |(tenant, [state, plan, terms]): &(String, [Markup; 3])| {
        [
            html! { (link(tenant, &page_of(tenant))) (state) },
            plan.clone(),
            terms.clone(),
        ]
    };
    let headings = [
        Column::text("Tenant"),
        Column::text("Plan"),
        Column::text("Own terms"),
    ];
    let body = html! {
        @if found.rows.is_empty() { (found.nothing(sought)) } @else { (table("Tenants", headings, found.rows.iter().map(row))) }
        @if found.has_unlisted && !sought.is_empty() {
            (aside(html! { "A tenant has counters even if it has no record: see " (link(sought, &page_of(sought))) "." }))
        }
    };
    let page = Page::new("Tenants")
        .section("tenants")
        .done(listing.done.as_deref());
    let page = match (sought, found.total) {
        ("", None) => page,
        ("", Some(total)) => page.lead(format!("{} in all.", count(total))),
        _ => page.lead(
            html! { "Those that begin with “" (name(sought)) "”. " (link("Show all", "tenants")) },
        ),
    };
    Ok(page
        .actions(html! { @if may_add { (primary_button("New tenant", "new-tenant")) } })
        .body(html! { (card("", html! {}, body)) (listing.pager("tenants", found.next)) })
        .render(&visitor))
}

impl Found {
    fn read(policy: &Policy, link: &mut Link, start: &str, wanted: &PageRequest) -> Result<Self> {
        let page = tenant_list::find(policy, link, start, wanted)?;
        let can_add = matches!(policy.directory, Some(Directory::Redis(_)));
        let blocks = match can_add {
            true => RedisDirectory::new(policy, link)?.blocks_in_force()?,
            false => Vec::new(),
        };
        let now = link.now()?;
        let row = |(tenant, record): Listed| {
            let cells = cells(policy, is_blocked(&blocks, &tenant), record, now);
            (tenant, cells)
        };
        let counts_tenants = policy
            .limits
            .iter()
            .any(|limit| limit.is_per(Attribute::TENANT));
        Ok(Self {
            total: tenant_list::count(policy, link)?,
            rows: page.items.into_iter().map(row).collect(),
            next: page.next,
            can_add,
            has_unlisted: counts_tenants && !policy.attributes.checks_keys(),
        })
    }

    fn nothing(&self, sought: &str) -> Markup {
        match (self.total, sought) {
            (None, _) => empty(
                "The policy has no directory",
                sentence(
                    "with `directory: {redis: {}}`, tenants get plans, keys and limits of their own, and are listed here",
                ),
            ),
            (_, "") if self.can_add => empty(
                "No tenants yet",
                "A tenant appears here once it has a record or a key.",
            ),
            (_, "") => empty(
                "No tenants",
                sentence("add keys or tenants to `directory.static` in the policy"),
            ),
            _ => empty(
                "No tenant was found",
                "Search for a whole name, or for its first letters.",
            ),
        }
    }
}

fn page_of(tenant: &str) -> String {
    address("tenant", &[("tenant", tenant)])
}

fn is_blocked(blocks: &[Block], tenant: &str) -> bool {
    (blocks.iter())
        .any(|block| matches!(&block.target, BlockTarget::Tenant(blocked) if blocked == tenant))
}

/// What follows a tenant's name, its plan, and what else its record says.
fn cells(
    policy: &Policy,
    is_blocked: bool,
    record: Option<TenantRecord>,
    now: Millis,
) -> [Markup; 3] {
    let state = html! {
        @if is_blocked { " " (badge(Tone::Bad, "Blocked")) }
        @if record.is_none() { " " (badge(Tone::Bad, "Its record is not valid")) }
    };
    let record = record.unwrap_or_default();
    let (overrides, temporary_plan) = as_shown(policy, &record.overrides).at(now);
    let several = |number: usize, one: &str| match number {
        0 => None,
        1 => Some(format!("1 {one}")),
        _ => Some(format!("{number} {one}s")),
    };
    let terms = [
        several(overrides.grants.len(), "grant"),
        several(overrides.caps.len(), "cap"),
        record
            .discount
            .text()
            .map(|discount| format!("{discount} off")),
    ];
    let plan = html! {
        @match temporary_plan.or(record.plan) {
            Some(plan) => (name(&plan)),
            None => "Default",
        }
    };
    [
        state,
        plan,
        html! { (Vec::from_iter(terms.into_iter().flatten()).join(", ")) },
    ]
}
