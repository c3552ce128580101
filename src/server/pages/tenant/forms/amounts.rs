//! Setting and lifting caps and grants, on a tenant or a key.

use anyhow::{Result, ensure};
use maud::html;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Allowance, Attribute, Limit, limit_and_value};
use tollgate_operations::changes::{Amount, Changes};
use tollgate_operations::editor::Editor;
use tollgate_operations::fault::{Blame, conflict, invalid};
use tollgate_operations::rights::{Action, Role};
use tollgate_operations::support;
use tollgate_operations::tenants::TenantChanges;
use tollgate_operations::terms::Terms;
use tollgate_operations::view::TenantView;

use super::{Answer, Place, Sheet, Task, ensure_editable, require, subject};
use crate::pages::look::{Entered, Field, amount};
use crate::pages::tenant::gauges;

/// Whose setting it is, and what it does to a limit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Grant,
    Cap,
    /// One that the tenant has set for itself.
    OwnCap,
}

/// Sets a cap: in the console the operator's, and in the portal the tenant's own.
pub struct Cap;

/// Gives a grant.
pub struct Grant;

impl Kind {
    /// The kind of cap that is set on this site.
    pub fn cap_of(place: &Place) -> Self {
        if place.is_portal() {
            Self::OwnCap
        } else {
            Self::Cap
        }
    }

    /// As operations call the field that holds it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Grant => "grants",
            Self::Cap => "caps",
            Self::OwnCap => "ownCaps",
        }
    }

    /// The right that it takes to set or lift one here.
    pub fn action(self, place: &Place) -> Action {
        match (self, place.key()) {
            (Self::Grant, _) => Action::Grant,
            (Self::OwnCap, _) => Action::SetOwnCaps,
            (Self::Cap, Some(_)) => Action::ChangeKey,
            (Self::Cap, None) => Action::ChangeTenant,
        }
    }
}

impl Task for Cap {
    fn action(place: &Place) -> Action {
        Kind::cap_of(place).action(place)
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        let explanation = html! { "A cap lowers a limit for " (subject(place)) ". It can be lifted at any time." };
        let fields = fields(place, view, Kind::cap_of(place))?;
        Ok(Sheet::new("Set a cap", explanation, "Set cap").with(fields))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        set(place, entered, Kind::cap_of(place)).await
    }
}

impl Task for Grant {
    fn action(_: &Place) -> Action {
        Action::Grant
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        let explanation = html! { "A grant takes the place of the plan's limit for " (subject(place)) ". A cap still lowers it." };
        let fields = fields(place, view, Kind::Grant)?;
        Ok(Sheet::new("Give a grant", explanation, "Give grant").with(fields))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        set(place, entered, Kind::Grant).await
    }
}

/// Whether the visitor has any limit to set one of this kind on.
pub fn can_set(place: &Place, view: &TenantView, kind: Kind) -> bool {
    view.is_editable() && place.may(kind.action(place)) && !limits(place, view, kind).is_empty()
}

/// Takes away all that is set under one name.
pub async fn lift(place: Place, entered: Entered) -> Answer {
    let mut kinds = [Kind::Grant, Kind::Cap, Kind::OwnCap].into_iter();
    let kind = kinds.find(|kind| kind.name() == entered.text("kind"));
    let kind = kind.ok_or_else(|| invalid("kind", "expected grants, caps or ownCaps"))?;
    require(&place, kind.action(&place))?;
    place.read(ensure_editable).await?;
    let change = place.change(move |place, editor| {
        let name = entered.required("limit")?;
        ensure!(
            place.audience().sees_named(editor.policy, name),
            no_such_limit()
        );
        let removal = (name.into(), "none".parse()?);
        write(place, editor, kind, removal, None)?;
        Ok(place.to_settings("saved"))
    });
    change.await
}

fn limits<'a>(place: &Place, view: &TenantView<'a>, kind: Kind) -> Vec<&'a Limit> {
    let is_offered = |limit: &&Limit| {
        let is_refused = place.visitor.role() == Role::Support
            && support::why_no_grant(view.policy, limit, view.plan()).is_some();
        let has_effect = !limit.is_balance() || (limit.has_allowance() && kind == Kind::Grant);
        limit.is_per(owner(place)) && has_effect && !is_refused
    };
    view.limits()
        .map(|limit| &**limit)
        .filter(is_offered)
        .collect()
}

/// It is the same for a limit that is hidden, so that guessing names tells a tenant nothing.
fn no_such_limit() -> anyhow::Error {
    invalid("limit", "there is no such limit")
}

fn owner(place: &Place) -> Attribute {
    place.key().map_or(Attribute::TENANT, |_| Attribute::KEY)
}

fn fields(place: &Place, view: &mut TenantView, kind: Kind) -> Result<Vec<Field>> {
    ensure_editable(place, view)?;
    let limits = limits(place, view, kind);
    ensure!(
        !limits.is_empty(),
        conflict("there is no limit on which you could set one")
    );
    let option = |limit: &&Limit| {
        let planned = match limit.uncapped(view.plan().map(str::as_bytes), None) {
            Allowance::Limited(most) => format!(
                "{} {}",
                amount(limit.unit, most as i64),
                gauges::period(limit)
            ),
            Allowance::Unlimited => format!("no limit {}", gauges::period(limit)),
        };
        (
            limit.name.clone(),
            format!("{} (the plan gives {planned})", limit.name),
        )
    };
    let mut fields = vec![Field::select("limit", "Limit", limits.iter().map(option))];
    let by_value = limits.iter().filter_map(|limit| {
        let attribute = view.policy.attributes.name(limit.beside_tenant()?);
        Some(format!("one {attribute} on {}", limit.name))
    });
    let by_value = Vec::from_iter(by_value.take(3));
    if !by_value.is_empty() && place.key().is_none() && kind != Kind::OwnCap {
        let hint = format!(
            "To set it for {}, give its name. Leave it empty for the whole limit.",
            by_value.join(" or ")
        );
        fields.push(Field::text("value", "Only for").hint(hint));
    }
    let hint = "The whole limit in plain digits, as in 5000, or in money 20.50.";
    fields.push(
        Field::text("amount", "Amount")
            .hint(hint)
            .blamed_for(kind.name())
            .required(),
    );
    fields.extend((kind != Kind::OwnCap).then(|| super::end_field(place)));
    Ok(fields)
}

async fn set(place: &Place, entered: Entered, kind: Kind) -> Answer {
    let change = place.change(move |place, editor| {
        let (policy, name) = (editor.policy, entered.required("limit")?);
        let limit = policy
            .limit(name)
            .filter(|limit| place.audience().sees(limit));
        let limit = limit.ok_or_else(no_such_limit)?;
        let name = entered
            .given("value")
            .map_or(name.into(), |value| format!("{name}:{value}"));
        let value = limit_and_value(&name).1;
        if let Some(cause) =
            value.and_then(|value| policy.fault_in_value(limit, owner(place), value))
        {
            return Err(invalid("value", cause));
        }
        let amount = entered.required("amount")?.parse().blame("amount")?;
        write(
            place,
            editor,
            kind,
            (name, amount),
            entered.end("until", editor.now)?,
        )?;
        Ok(place.to_settings("saved"))
    });
    change.await
}

fn write(
    place: &Place,
    editor: &mut Editor,
    kind: Kind,
    setting: (String, Amount),
    until: Option<Millis>,
) -> Result<()> {
    let mut amounts = Changes {
        until,
        ..Changes::default()
    };
    match kind {
        Kind::Grant => amounts.grants.push(setting),
        Kind::Cap => amounts.caps.push(setting),
        Kind::OwnCap => amounts.own_caps.push(setting),
    }
    if let Some(id) = place.key() {
        return editor
            .adjust_key(&place.tenant, id, &amounts, &Terms::default())
            .map(drop);
    }
    let changes = TenantChanges {
        amounts,
        ..TenantChanges::default()
    };
    editor.put_tenant(&place.tenant, &changes).map(drop)
}
