//! Resetting counters, and deleting a key or a tenant.

use anyhow::{Result, ensure};
use maud::html;
use tollgate_core::policy::Attribute;
use tollgate_operations::fault::invalid;
use tollgate_operations::rights::Action;
use tollgate_operations::selection::Selection;
use tollgate_operations::view::TenantView;

use super::{Answer, Place, Sheet, Task, ensure_editable, result, subject};
use crate::pages::look::{Entered, Field, Tone, address, note, see_other};

/// Clears the counters of the page's key, or else of its tenant.
pub struct Reset;

/// Deletes the page's key, or else its tenant.
pub struct Delete;

impl Task for Reset {
    fn action(_: &Place) -> Action {
        Action::Reset
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        place.key().map(|id| view.key(id)).transpose()?;
        let limits = (view.limits()).filter(|limit| {
            !limit.is_balance() && (place.key().is_none() || limit.is_per(Attribute::KEY))
        });
        let limits = Vec::from_iter(limits);
        let options = [("", "All limits")]
            .into_iter()
            .chain(limits.iter().map(|it| (&*it.name, &*it.name)));
        let mut attributes = limits.iter().flat_map(|limit| &limit.per);
        let further = attributes.find(|it| !it.is_built_in() || **it == Attribute::ADDRESS).map(|it| {
            let name = view.policy.attributes.name(*it);
            let hint = format!("A limit that counts each {name} apart is reset for one at a time, as in {name}=NAME.");
            Field::text("attributes", "Only for").hint(hint)
        });
        let explanation = html! {
            "This gives " (subject(place)) @if place.key().is_none() { " and its keys" }
            " back what is used of the limit. History and credit stay."
        };
        let sheet = Sheet::new("Reset counters?", explanation, "Reset counters").for_good();
        Ok(sheet
            .with([Field::select("limit", "Limit", options)])
            .with(further))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let change = place.change(move |place, editor| {
            let reset = editor.reset(&Selection {
                tenant: Some(place.tenant.clone()),
                key: place.key().map(String::from),
                limit: entered.given("limit").map(String::from),
                attributes: Vec::from_iter(entered.given("attributes").map(String::from)),
                ..Selection::default()
            })?;
            if reset.left_out.is_empty() {
                return Ok(place.to_settings("reset"));
            }
            let body = html! {
                @if reset.has_counters { p { "The other counters have been reset." } }
                @for it in &reset.left_out {
                    (note(Tone::Warn, html! { (it.limit) " was not reset, since it counts each " (it.lacking) " apart." }))
                }
            };
            Ok(result(place, "Not all was reset", body, &place.settings()))
        });
        change.await
    }
}

impl Task for Delete {
    fn action(_: &Place) -> Action {
        Action::Delete
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        if !(view.is_deleted && view.is_editable()) {
            ensure_editable(place, view)?;
        }
        let (title, submit, parts, kept) = match place.key() {
            Some(_) => (
                "Delete the key?",
                "Delete key",
                "secrets, counters and block",
                "its history",
            ),
            None => (
                "Delete the tenant?",
                "Delete tenant",
                "keys, counters and blocks",
                "its history, credit, payments and calls",
            ),
        };
        let fields = [
            Field::check("purge", &format!("Also purge {kept}"))
                .hint("Otherwise that stays, so that you can still bill it."),
            Field::text("name", "Type its name to confirm").required(),
        ];
        let explanation = html! { "This removes " (subject(place)) " with its " (parts) ". It takes a few seconds." };
        Ok(Sheet::new(title, explanation, submit)
            .with(fields)
            .for_good())
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        check_name(place, &entered)?;
        let key = place.key().map(String::from);
        let next = key
            .as_ref()
            .map_or("tenants".into(), |_| place.link("tenant", &[]));
        place
            .visitor
            .delete(place.tenant.clone(), key, entered.is_on("purge"))
            .await?;
        Ok(see_other(&address(&next, &[("done", "deleted")])))
    }
}

fn check_name(place: &Place, entered: &Entered) -> Result<()> {
    let composed = tollgate_operations::spelling::composed;
    ensure!(
        composed(entered.text("name")) == composed(place.key().unwrap_or(&place.tenant).trim()),
        invalid("name", "that is not its name")
    );
    Ok(())
}
