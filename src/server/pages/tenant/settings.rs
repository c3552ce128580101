//! A tenant's plan and terms, and what else can be done to it or to one of its keys.

use anyhow::Result;
use maud::{Markup, Render, html};
use tollgate_core::policy::{Block, BlockTarget, Setting};
use tollgate_operations::RedisDirectory;
use tollgate_operations::rights::{Action, Role};
use tollgate_operations::view::TenantView;

use super::overrides;
use super::place::{Answer, Place};
use crate::pages::look::*;

pub async fn show(place: Place) -> Answer {
    place.without_key().show(page).await
}

fn page(place: &Place, view: &mut TenantView) -> Result<Page> {
    let blocks = view.blocks()?;
    let body = html! {
        @if !view.is_editable() && !place.is_portal() {
            (note(Tone::Plain, html! {
                "Plans, caps, grants and keys can be changed here once the policy has " code { "directory: {redis: {}}" } "."
            }))
        }
        @if !view.is_deleted {
            (terms(place, view))
            (overrides::card_of(place, view, &view.record.overrides))
        }
        (tasks(place, view, &blocks)?)
    };
    Ok(place.tab(view, "Settings", body))
}

fn terms(place: &Place, view: &TenantView) -> Markup {
    let record = &view.record;
    let in_force = record
        .overrides
        .temporary
        .iter()
        .filter(|it| view.now < it.until);
    let plan = html! {
        @for temporary in in_force.rev() {
            @if let Setting::Plan(plan) = &temporary.setting { (name(plan)) (until(Some(temporary.until))) ", then " }
        }
        (name(record.plan.as_deref().unwrap_or("Default")))
    };
    let day = html! { "Day " (record.billing_day.unwrap_or(1)) " of the month" };
    let discount = record
        .discount
        .text()
        .map(|discount| ("Discount", discount.render()));
    let attributes = view.attributes(&record.attributes).into_iter();
    let attributes = attributes.map(|(label, value)| (label, name(value)));
    let all = [("Plan", plan), ("Billing day", day)]
        .into_iter()
        .chain(discount)
        .chain(attributes);
    let buttons = html! {
        @if view.is_editable() {
            (place.button(Action::ChangeTenant, "Change plan", "plan"))
            (place.button(Action::ChangeTenant, "Edit terms", "edit-terms"))
        }
    };
    card("Plan and terms", buttons, facts(all))
}

/// The rarer things that the visitor may do to the page's key, or else to its tenant.
pub fn tasks(place: &Place, view: &mut TenantView, blocks: &[Block]) -> Result<Markup> {
    let (mut tasks, what) = (Vec::new(), place.key().map_or("tenant", |_| "key"));
    let mut offer = |title: &'static str, text: Markup, button: Markup| {
        tasks.extend((!button.0.is_empty()).then_some((title, text, button)));
    };
    if place.key().is_none() && place.visitor.portal().is_some() && !view.is_deleted {
        let buttons = html! {
            (place.button(Action::MakeLink, "Make a link", "portal-link"))
            (place.button(Action::MakeLink, "Sign everyone out", "end-links"))
        };
        offer(
            "Portal",
            html! { "A link takes someone to this tenant's own pages." },
            buttons,
        );
    }
    if place.key().is_none() {
        let changes = html! { @if place.may(Action::ReadChanges) { (button("See changes", &place.link("changes", &[]))) } };
        offer(
            "Changes",
            html! { "Who has changed what about this tenant." },
            changes,
        );
    }
    if view.is_editable() && !view.is_deleted {
        let is_its_own = |block: &&Block| match &block.target {
            BlockTarget::Key { id, .. } => place.key() == Some(id),
            _ => place.key().is_none(),
        };
        match blocks.iter().find(is_its_own) {
            Some(block) => offer(
                "Blocked",
                html! { "Its requests get 403" (until(block.until)) "." },
                lift(place, view, block)?,
            ),
            None => {
                let text = html! { "Refuse all of this " (what) "'s requests, for a while or until the block is lifted." };
                offer(
                    "Block",
                    text,
                    place.button(Action::Block, "Block", "block-tenant"),
                );
            }
        }
    }
    if !view.is_deleted {
        let text = html! { "Give back what this " (what) " has used of its limits. History and credit stay." };
        offer("Reset", text, place.button(Action::Reset, "Reset", "reset"));
    }
    if view.is_editable() {
        let text = html! { "Remove this " (what) " for good, with or without its history." };
        offer(
            "Delete",
            text,
            place.button(Action::Delete, "Delete", "delete"),
        );
    }
    let list = html! {
        ul.tasks {
            @for (title, text, buttons) in &tasks {
                li { div { h3 { (title) } (aside(text)) } .actions { (buttons) } }
            }
        }
    };
    Ok(html! { @if !tasks.is_empty() { (card("Manage", html! {}, list)) } })
}

fn lift(place: &Place, view: &mut TenantView, block: &Block) -> Result<Markup> {
    let may = match place.visitor.role() {
        Role::Support => RedisDirectory::new(view.policy, view.link)?
            .blocks_of_support()?
            .contains(block),
        _ => place.may(Action::Block),
    };
    Ok(
        html! { @if may { (post_button(&place.visitor, &place.here("unblock-tenant"), "Lift the block", &[])) } },
    )
}
