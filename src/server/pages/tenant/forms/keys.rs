//! Making, changing, rotating and revoking keys.

use anyhow::{Result, ensure};
use axum::response::Response;
use maud::{Markup, html};
use tollgate_core::policy::{KeyRecord, Policy};
use tollgate_operations::changes::Changes;
use tollgate_operations::fault::{Blame, conflict, invalid};
use tollgate_operations::rights::Action;
use tollgate_operations::secrets::{DEFAULT_GRACE, Minted};
use tollgate_operations::terms::{Terms, allowed_values};
use tollgate_operations::time;
use tollgate_operations::view::TenantView;

use super::terms::{attribute_fields, changed_attributes};
use super::{Answer, Place, Sheet, Task, ensure_editable, result, subject};
use crate::pages::look::{Entered, Field, Tone, name, note, secret};
use crate::pages::tenant::status::Status;

/// How many of its keys a tenant is offered as the model for a new one.
const MAX_MODELS: usize = 200;
/// The parts of `allow`, each with its label and how a value is written.
const PARTS: [(&str, &str, &str); 4] = [
    ("path", "Allowed paths", "as in /v1/**"),
    ("method", "Allowed methods", "as in GET or read"),
    ("address", "Allowed addresses", "as in 10.0.0.0/8"),
    ("model", "Allowed models", "by its name in the policy"),
];

/// Makes a key. A tenant's is a copy of one that it has.
pub struct New;

/// Changes a key's `allow` and attributes.
pub struct Edit;

/// Gives a key a new secret.
pub struct Rotate;

/// Ends all of a key's secrets.
pub struct Revoke;

/// Whether to offer the visitor a new key.
pub fn can_make(place: &Place, view: &TenantView) -> bool {
    view.is_editable()
        && !view.is_deleted
        && view.policy.attributes.checks_keys()
        && place.may(New::action(place))
}

impl Task for New {
    fn action(place: &Place) -> Action {
        if place.is_portal() {
            Action::CopyKey
        } else {
            Action::CreateKey
        }
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        ensure_editable(place, view)?;
        let id = Field::text("id", "Name")
            .hint("What it is for, as in billing-app. It appears in logs, and is no secret.");
        let sheet = Sheet::new(
            "New key",
            "Its secret is shown once, on the next page.",
            "Make key",
        );
        let sheet = sheet
            .with([id.required()])
            .back_to(place.link("tenant", &[]));
        if !place.is_portal() {
            let terms = terms_fields(view.policy, &KeyRecord::default());
            return Ok(sheet.with([Field::end("until", "Expires")]).with(terms));
        }
        let (keys, blocks, most) = (
            view.keys("", "", MAX_MODELS)?.keys,
            view.blocks()?,
            place.visitor.most_keys(),
        );
        let live = keys
            .iter()
            .filter(|key| Status::of(&key.record, &blocks, view.now) == Status::Active);
        let live = Vec::from_iter(live.map(|key| (&key.record.id, &key.record.id)));
        ensure!(
            !live.is_empty(),
            conflict("a new key takes its terms from an active one, and there is none")
        );
        let hint = format!(
            "It gets that key's restrictions and expiry, and no grant. Keys can be made here until there are {most}, revoked ones included."
        );
        Ok(sheet.with([Field::select("like", "On the terms of", live).hint(hint)]))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let id = entered.required("id")?.to_string();
        // The operation refuses this too, but names no field.
        let check = place.read(move |_, view| match view.key(&id) {
            Ok(_) => Err(invalid("id", "the tenant has a key of that name already")),
            Err(_) => Ok(()),
        });
        check.await?;
        let change = place.change(move |place, editor| {
            let (tenant, id) = (&place.tenant, entered.required("id")?);
            let minted = match place.is_portal() {
                true => editor.copy_key(
                    tenant,
                    id,
                    entered.required("like")?,
                    place.visitor.most_keys(),
                ),
                false => editor.create_key(
                    tenant,
                    id,
                    entered.end("until", editor.now)?,
                    &changed_terms(&entered)?,
                ),
            };
            Ok(show_secret(place, "The key is ready", &minted?, html! {}))
        });
        change.await
    }
}

impl Task for Edit {
    fn action(_: &Place) -> Action {
        Action::ChangeKey
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        ensure_editable(place, view)?;
        let key = view.key(place.required_key()?)?;
        let explanation = "A request outside what is allowed gets 403. To change when the key expires, rotate it.";
        Ok(Sheet::new("Edit the key's terms", explanation, "Save")
            .with(terms_fields(view.policy, &key.record)))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let change = place.change(move |place, editor| {
            let terms = changed_terms(&entered)?;
            if terms.is_empty() {
                return Ok(place.to_settings("unchanged"));
            }
            editor.adjust_key(
                &place.tenant,
                place.required_key()?,
                &Changes::default(),
                &terms,
            )?;
            Ok(place.to_settings("saved"))
        });
        change.await
    }
}

impl Task for Rotate {
    fn action(_: &Place) -> Action {
        Action::RotateKey
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        ensure_editable(place, view)?;
        let key = view.key(place.required_key()?)?;
        let graces = [
            ("0s", "At once"),
            ("1h", "In an hour"),
            (DEFAULT_GRACE, "In 24 hours"),
            ("7d", "In 7 days"),
            ("30d", "In 30 days"),
        ];
        let grace = Field::select("grace", "The old secret stops working", graces)
            .hint("Leave time to put the new one in its place, unless the old one has leaked.")
            .value(DEFAULT_GRACE);
        let explanation = html! { "This gives " (subject(place)) " a new secret. Its name, usage and limits stay." };
        let sheet = Sheet::new("Rotate the key", explanation, "Rotate key")
            .with([grace])
            .for_good();
        if place.is_portal() {
            return Ok(sheet);
        }
        let until = Field::end("until", "The new secret expires")
            .hint("A duration such as 90d, or a day such as 2027-01-31. Empty is when the key would have.");
        let ends = |record: &KeyRecord| record.revoked || record.expires.is_some();
        let restore = key.secrets.iter().any(|secret| ends(&secret.record)).then(|| {
            Field::check("restore", "Restore the key")
                .hint("It works again even if it is revoked or has expired, and loses its former expiry.")
        });
        Ok(sheet.with([until]).with(restore))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let change = place.change(move |place, editor| {
            let grace = time::grace(entered.given("grace").unwrap_or(DEFAULT_GRACE)).blame("grace")?;
            let (key, until) = ((&*place.tenant, place.required_key()?), entered.end("until", editor.now)?);
            let minted = editor.rotate_key(key, grace, until, entered.is_on("restore"))?;
            let older = minted.keys.iter().skip(1).filter_map(|secret| secret.record.expires);
            let older = html! {
                @match older.max().filter(|end| *end > editor.now) {
                    Some(end) => p { "The old secret works until " (crate::pages::look::time(end)) "." },
                    None => p { "The old secret no longer works." },
                }
            };
            Ok(show_secret(place, "The key has a new secret", &minted, older))
        });
        change.await
    }
}

impl Task for Revoke {
    fn action(_: &Place) -> Action {
        Action::RevokeKey
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        place.required_key()?;
        ensure_editable(place, view)?;
        let explanation = html! {
            "Every request with " (subject(place)) " will get 401, whichever of its secrets it has. Its usage stays on record."
        };
        Ok(Sheet::new("Revoke the key?", explanation, "Revoke key").for_good())
    }

    async fn perform(place: &Place, _: Entered) -> Answer {
        let change = place.change(|place, editor| {
            editor.revoke_key(&place.tenant, place.required_key()?)?;
            Ok(place.to_settings("revoked"))
        });
        change.await
    }
}

fn terms_fields(policy: &Policy, record: &KeyRecord) -> Vec<Field> {
    let allowed = allowed_values(record.allow.as_deref());
    let is_offered =
        |part: &str| part != "model" || policy.reads_models || allowed.contains_key(part);
    let field = |(part, label, example): (&str, &str, &str)| {
        Field::lines(&format!("allow.{part}"), label)
            .hint(format!("One on each line, {example}. Empty allows any."))
            .holding(
                allowed
                    .get(part)
                    .map(|values| values.join("\n"))
                    .unwrap_or_default(),
            )
    };
    let mut fields = attribute_fields(
        policy,
        &record.attributes,
        "Empty takes the tenant's, if it has one.",
    );
    fields.extend(
        PARTS
            .into_iter()
            .filter(|(part, ..)| is_offered(part))
            .map(field),
    );
    fields
}

fn changed_terms(entered: &Entered) -> Result<Terms> {
    let mut terms = Terms {
        attributes: changed_attributes(entered),
        ..Terms::default()
    };
    for (part, ..) in PARTS {
        let Some(text) = entered.changed(&format!("allow.{part}")) else {
            continue;
        };
        for value in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            terms.add_allowed(part, value)?;
        }
        terms.allow.entry(part.into()).or_insert(None);
    }
    Ok(terms)
}

fn show_secret(place: &Place, title: &str, minted: &Minted, more: Markup) -> Response {
    let id = &minted.keys[0].record.id;
    let body = html! {
        p { "This is the secret of the key " strong { (name(id)) } "." }
        (secret(&minted.secret))
        (note(Tone::Warn, "Copy it now. It is not stored, and cannot be shown again."))
        (more)
    };
    result(place, title, body, &place.link("key", &[("key", id)]))
}
