//! The caps and the grants of a tenant or a key.

use std::collections::BTreeMap;

use maud::{Markup, html};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Figure, Overrides, Setting, Temporary, limit_and_value};
use tollgate_operations::changes::as_shown;
use tollgate_operations::rights::Role;
use tollgate_operations::view::TenantView;
use tollgate_operations::{own_caps, support};

use super::forms::amounts::{self, Kind};
use super::gauges;
use super::place::Place;
use crate::pages::look::{Column, amount, button, card, empty, name, post_button, table, until};

/// The figures that are set under each name, with their ends. Lifting takes all of one name away.
type Settings = BTreeMap<(String, Kind), Vec<(Figure, Option<Millis>)>>;

/// A card with those in a record, and the buttons that change them.
pub fn card_of(place: &Place, view: &TenantView, overrides: &Overrides) -> Markup {
    let (policy, settings) = (view.policy, settings(view, overrides));
    let of_support = support::grants_in(policy, overrides);
    let may_lift = |name: &str, kind: Kind| {
        let is_support_s = |it: &Temporary| {
            view.now < it.until && matches!(&it.setting, Setting::Grant(its, _) if its == name)
        };
        view.is_editable()
            && place.may(kind.action(place))
            && (place.visitor.role() != Role::Support || of_support.iter().any(is_support_s))
    };
    let rows = settings.iter().map(|((whole_name, kind), figures)| {
        let limit = policy.limit(limit_and_value(whole_name).0);
        let fields = [("kind", kind.name()), ("limit", whole_name.as_str())];
        [
            name(&whole_name.replacen(':', " · ", 1)),
            html! { (kind_in_words(place, *kind)) },
            html! {
                @for (figure, end) in figures { div {
                    @match limit {
                        Some(limit) => { (amount(limit.unit, figure.of(limit.unit) as i64)) " " (gauges::period(limit)) }
                        None => { (figure) ", on a limit that the policy lacks" }
                    }
                    span.aside { (until(*end)) }
                } }
            },
            html! { @if may_lift(whole_name, *kind) { (post_button(&place.visitor, &place.here("lift"), "Lift", &fields)) } },
        ]
    });
    let columns = [
        Column::text("Limit"),
        Column::text("Kind"),
        Column::text("Amount"),
        Column::actions(),
    ];
    let body = match settings.is_empty() {
        true => empty(
            "No caps or grants",
            "A cap lowers a limit. A grant takes the place of what the plan gives.",
        ),
        false => table("Caps and grants", columns, rows),
    };
    let forms = [
        (Kind::cap_of(place), "Set a cap", "cap"),
        (Kind::Grant, "Give a grant", "grant"),
    ];
    let buttons = html! {
        @for (kind, text, page) in forms {
            @if amounts::can_set(place, view, kind) { (button(text, &place.here(page))) }
        }
    };
    card("Caps and grants", buttons, body)
}

fn settings(view: &TenantView, overrides: &Overrides) -> Settings {
    let (shown, own) = (
        as_shown(view.policy, overrides),
        own_caps::of(view.policy, overrides),
    );
    let lasting = [
        (Kind::Cap, shown.caps),
        (Kind::Grant, shown.grants),
        (Kind::OwnCap, own),
    ];
    let lasting = (lasting.into_iter()).flat_map(|(kind, amounts)| {
        amounts
            .into_iter()
            .map(move |(name, figure)| (name, kind, figure, None))
    });
    let in_force = shown.temporary.into_iter().filter(|it| view.now < it.until);
    let temporary = in_force.filter_map(|Temporary { setting, until }| match setting {
        Setting::Cap(name, figure) => Some((name, Kind::Cap, figure, Some(until))),
        Setting::Grant(name, figure) => Some((name, Kind::Grant, figure, Some(until))),
        Setting::Plan(_) => None,
    });
    let mut settings = Settings::new();
    for (name, kind, figure, end) in lasting.chain(temporary) {
        if view
            .audience
            .sees_named(view.policy, limit_and_value(&name).0)
        {
            // The last that was set is the one in force, so it comes first.
            settings
                .entry((name, kind))
                .or_default()
                .insert(0, (figure, end));
        }
    }
    settings
}

fn kind_in_words(place: &Place, kind: Kind) -> String {
    match (kind, place.is_portal()) {
        (Kind::Grant, _) => "Grant".into(),
        (Kind::Cap, false) => "Cap".into(),
        (Kind::Cap, true) => format!("Cap set by {}", place.visitor.brand().name),
        (Kind::OwnCap, false) => "The tenant's own cap".into(),
        (Kind::OwnCap, true) => "Your cap".into(),
    }
}
