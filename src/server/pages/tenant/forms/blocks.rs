//! Blocking a tenant or a key, and lifting that.

use anyhow::Result;
use axum::response::Response;
use maud::html;
use tollgate_operations::blocks::{Changed, Targets};
use tollgate_operations::rights::Action;
use tollgate_operations::view::TenantView;

use super::{Answer, Place, Sheet, Task, end_field, ensure_editable, result, subject};
use crate::pages::look::{Entered, Tone, note, sentence};

/// Blocks the page's key, or else its tenant.
pub struct Block;

impl Task for Block {
    fn action(_: &Place) -> Action {
        Action::Block
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        ensure_editable(place, view)?;
        let explanation = html! { "Every request of " (subject(place)) " will get 403, until the block ends or is lifted." };
        Ok(Sheet::new("Block", explanation, "Block").with([end_field(place)]))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let change = place.change(move |place, editor| {
            let changed = editor.block(targets(place), entered.end("until", editor.now)?)?;
            Ok(answer(place, changed, "blocked"))
        });
        change.await
    }
}

/// Lifts that block.
pub async fn lift(place: Place) -> Answer {
    let change =
        place.change(|place, editor| Ok(answer(place, editor.unblock(targets(place))?, "lifted")));
    change.await
}

fn targets(place: &Place) -> Targets {
    Targets {
        addresses: Vec::new(),
        tenant: Some(place.tenant.clone()),
        key: place.key().map(String::from),
    }
}

fn answer(place: &Place, changed: Changed, done: &str) -> Response {
    match changed.caveat {
        Some(caveat) => result(
            place,
            "Another block applies",
            note(Tone::Warn, sentence(&caveat)),
            &place.settings(),
        ),
        None => place.to_settings(done),
    }
}
