//! Links to the portal.

use anyhow::Result;
use maud::html;
use tollgate_operations::fault::{Blame, conflict, invalid};
use tollgate_operations::rights::{Action, Role};
use tollgate_operations::time;
use tollgate_operations::view::TenantView;

use super::{Answer, Place, Sheet, Task, result, subject};
use crate::pages::look::{Entered, Field, secret, time_of};

/// Makes a link.
pub struct Make;

/// Ends all of a tenant's links and sessions.
pub struct End;

impl Task for Make {
    fn action(_: &Place) -> Action {
        Action::MakeLink
    }

    fn sheet(place: &Place, _: &mut TenantView) -> Result<Sheet> {
        let roles = [
            ("viewer", "Viewer: sees everything"),
            ("owner", "Owner: also manages keys and caps"),
        ];
        let lengths = [
            ("15m", "15 minutes"),
            ("1h", "1 hour"),
            ("8h", "8 hours"),
            ("24h", "24 hours"),
        ];
        let fields = [
            Field::select("role", "Role", roles),
            Field::select("for", "The session lasts", lengths).value("1h"),
        ];
        let explanation = html! { "The link signs one person in to the pages of " (subject(place)) ". It works once, within five minutes." };
        Ok(Sheet::new("Link to the portal", explanation, "Make link").with(fields))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        let role = match entered.text("role") {
            "owner" => Role::Owner,
            "viewer" => Role::TenantViewer,
            _ => return Err(invalid("role", "expected `owner` or `viewer`").into()),
        };
        let lasts = time::duration(entered.text("for")).blame("for")?;
        let portal = place
            .visitor
            .portal()
            .ok_or_else(|| conflict("there is no portal"))?;
        let link = portal
            .link(&place.visitor, &place.tenant, role, lasts)
            .await?;
        let body = html! {
            p { "Whoever opens it first is signed in. It works until " (time_of(&link.expires)) "." }
            (secret(&link.url))
            p { a href=(link.url) rel="noreferrer" { "Open it yourself" } }
        };
        Ok(result(place, "The link is ready", body, &place.settings()))
    }
}

impl Task for End {
    fn action(_: &Place) -> Action {
        Action::MakeLink
    }

    fn sheet(place: &Place, _: &mut TenantView) -> Result<Sheet> {
        let explanation = html! { "All links and portal sessions of " (subject(place)) " will end. Its keys go on working." };
        Ok(Sheet::new("Sign everyone out?", explanation, "Sign everyone out").for_good())
    }

    async fn perform(place: &Place, _: Entered) -> Answer {
        place
            .change(|place, editor| editor.end_links(&place.tenant))
            .await?;
        Ok(place.to_settings("ended"))
    }
}
