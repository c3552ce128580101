//! Adding a tenant, and changing its plan, billing day, discount and attributes.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::response::Response;
use maud::html;
use tollgate_core::policy::{Attribute, Policy, Recorded};
use tollgate_operations::RedisDirectory;
use tollgate_operations::changes::Changes;
use tollgate_operations::fault::invalid;
use tollgate_operations::rights::Action;
use tollgate_operations::tenants::TenantChanges;
use tollgate_operations::terms::AttributeChanges;
use tollgate_operations::view::TenantView;

use super::{Answer, Place, Sheet, Task, ensure_editable};
use crate::access::Visitor;
use crate::pages::look::{Entered, Field, Page, Submit, address, card, form, see_other};
use crate::problem::Problem;
use crate::store::Store;

const NONE: &str = "none";

/// Changes the plan, for good or for a while.
pub struct Plan;

/// Changes the rest of the record.
pub struct Edit;

impl Task for Plan {
    fn action(_: &Place) -> Action {
        Action::ChangeTenant
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        ensure_editable(place, view)?;
        let explanation = "What the tenant has used stays counted. A plan with an end gives way to the present one again.";
        let fields = [
            plan_field(view.policy, view.plan()),
            Field::end("until", "Ends"),
        ];
        Ok(Sheet::new("Change the plan", explanation, "Save").with(fields))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let change = place.change(move |place, editor| {
            let changes = TenantChanges {
                plan: Some(entered.given("plan").unwrap_or(NONE).into()),
                amounts: Changes {
                    until: entered.end("until", editor.now)?,
                    ..Changes::default()
                },
                ..TenantChanges::default()
            };
            editor.put_tenant(&place.tenant, &changes)?;
            Ok(place.to_settings("saved"))
        });
        change.await
    }
}

impl Task for Edit {
    fn action(_: &Place) -> Action {
        Action::ChangeTenant
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        ensure_editable(place, view)?;
        let (policy, record) = (view.policy, &view.record);
        let day = Field::text("billingDay", "Billing day")
            .hint("The day of the month, from 1 to 31, on which monthly limits and statements begin. Empty is the 1st.")
            .holding(record.billing_day.map(|day| day.to_string()).unwrap_or_default());
        let discount = record.discount.text();
        let discount = (discount.is_some() || policy.why_no_discount().is_none()).then(|| {
            Field::text("discount", "Discount")
                .hint("What is taken off each cost in money, as in 20%. Empty is none.")
                .holding(discount.unwrap_or_default())
        });
        let attributes = attribute_fields(
            policy,
            &record.attributes,
            "For keys that have none of their own.",
        );
        let sheet = Sheet::new(
            "Edit the terms",
            "What you leave as it is stays as it is.",
            "Save",
        );
        Ok(sheet.with([day]).with(discount).with(attributes))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let change = place.change(move |place, editor| {
            let day = |text: &str| match text {
                "" => Ok(None),
                _ => (text.parse().map(Some))
                    .map_err(|_| invalid("billingDay", "expected a day from 1 to 31")),
            };
            let discount = entered.changed("discount");
            let changes = TenantChanges {
                billing_day: entered.changed("billingDay").map(day).transpose()?,
                discount: discount.map(|text| if text.is_empty() { NONE } else { text }.into()),
                attributes: changed_attributes(&entered),
                ..TenantChanges::default()
            };
            if changes.billing_day.is_none() && discount.is_none() && changes.attributes.is_empty()
            {
                return Ok(place.to_settings("unchanged"));
            }
            editor.put_tenant(&place.tenant, &changes)?;
            Ok(place.to_settings("saved"))
        });
        change.await
    }
}

/// Shows the form that adds a tenant.
pub async fn show_new(visitor: Visitor, State(store): State<Store>) -> Answer {
    let plan = field_for_new(&visitor, store, String::new()).await?.0;
    Ok(new_page(&visitor, &Entered::default(), plan))
}

/// Adds a tenant, unless there is one of that name.
pub async fn add(visitor: Visitor, State(store): State<Store>, entered: Entered) -> Answer {
    let (plan, exists) = field_for_new(&visitor, store, entered.text("tenant").into()).await?;
    let given = entered.clone();
    let added = visitor.change(move |editor| {
        ensure!(
            !exists,
            invalid("tenant", "there is a tenant of that name already")
        );
        let changes = TenantChanges {
            plan: given
                .given("plan")
                .filter(|plan| *plan != NONE)
                .map(String::from),
            ..TenantChanges::default()
        };
        Ok(editor.put_tenant(given.required("tenant")?, &changes)?.0)
    });
    Ok(match added.await {
        Ok(tenant) => see_other(&address(
            "tenant",
            &[("tenant", &tenant), ("done", "added")],
        )),
        Err(problem) => new_page(&visitor, &entered.refused(problem), plan),
    })
}

/// The field for the plan, and whether `tenant` exists.
async fn field_for_new(
    visitor: &Visitor,
    store: Store,
    tenant: String,
) -> Result<(Field, bool), Problem> {
    visitor.role().require(Action::ChangeTenant)?;
    let read = move |directory: &mut RedisDirectory| {
        let tenant = directory.spelling_of_tenant(&tenant)?;
        Ok((
            plan_field(directory.policy, None),
            directory.has_tenant(&tenant)?,
        ))
    };
    store.for_reading().in_directory(read).await
}

fn new_page(visitor: &Visitor, entered: &Entered, plan: Field) -> Response {
    let name = Field::text("tenant", "Name")
        .hint("It appears in logs and on statements, and cannot be changed later.");
    let submit = Submit::primary("Add tenant").or_cancel("tenants");
    let form = form(
        visitor,
        "new-tenant",
        entered,
        [name.required(), plan],
        submit,
    );
    let page = Page::new("New tenant")
        .section("tenants")
        .back("Tenants", "tenants")
        .narrow();
    page.status(entered.status())
        .body(card("", html! {}, form))
        .render(visitor)
}

fn plan_field(policy: &Policy, present: Option<&str>) -> Field {
    let mut plans = BTreeSet::from_iter(policy.plans());
    let is_forwarded = policy.forward.iter().any(|(it, _)| *it == Attribute::PLAN);
    if plans.is_empty()
        && (is_forwarded || policy.limits.iter().any(|it| it.is_per(Attribute::PLAN)))
    {
        let field =
            Field::text("plan", "Plan").hint("No limit depends on it, so it is only a label.");
        return field.value(present.unwrap_or_default());
    }
    plans.extend(present);
    let options = [(NONE, "Default")]
        .into_iter()
        .chain(plans.iter().map(|plan| (*plan, *plan)));
    Field::select("plan", "Plan", options).value(present.unwrap_or(NONE))
}

/// A field for each attribute that the policy reads from records, or that the record has.
pub fn attribute_fields(policy: &Policy, present: &Recorded, hint: &str) -> Vec<Field> {
    let read = policy
        .attributes
        .from_records
        .iter()
        .flat_map(|it| it.names());
    let names = BTreeSet::from_iter(read.chain(present.keys().map(String::as_str)));
    let field = |name: &str| {
        let field = Field::text(&format!("attributes.{name}"), &format!("Attribute: {name}"));
        field
            .hint(hint)
            .holding(present.get(name).cloned().unwrap_or_default())
    };
    names.into_iter().map(field).collect()
}

/// What was changed in those fields. One that was emptied is removed.
pub fn changed_attributes(entered: &Entered) -> AttributeChanges {
    let change = |field: &str| {
        let (name, value) = (field.strip_prefix("attributes.")?, entered.changed(field)?);
        Some((name.into(), (!value.is_empty()).then(|| value.into())))
    };
    entered.names().filter_map(change).collect()
}
