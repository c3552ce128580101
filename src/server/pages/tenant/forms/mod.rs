//! The forms that change a tenant. Each has a page of its own, which a refusal shows again.

pub mod amounts;
pub mod blocks;
pub mod keys;
pub mod links;
pub mod money;
pub mod removal;
pub mod terms;

use anyhow::{Result, ensure};
use axum::http::Uri;
use axum::response::Response;
use maud::{Markup, Render, html};
use tollgate_operations::fault::{conflict, forbidden};
use tollgate_operations::rights::{Action, Role};
use tollgate_operations::view::TenantView;

use super::place::{Answer, Place};
use crate::pages::look::{Entered, Field, Page, Submit, button, card, form};
use crate::problem::Problem;

/// One thing that can be done to a tenant or a key.
pub trait Task: 'static {
    /// The right that it takes. The operation has the last word.
    fn action(place: &Place) -> Action;

    /// The form, as it is first shown.
    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet>;

    /// Does what the form says.
    fn perform(place: &Place, entered: Entered) -> impl Future<Output = Answer> + Send;
}

/// What a form's page says.
pub struct Sheet {
    title: &'static str,
    /// What will happen.
    explanation: Markup,
    fields: Vec<Field>,
    submit: &'static str,
    is_final: bool,
    /// Where to go instead. By default it is the page of the settings.
    back: Option<String>,
}

impl Sheet {
    fn new(title: &'static str, explanation: impl Render, submit: &'static str) -> Self {
        Self {
            title,
            explanation: explanation.render(),
            fields: Vec::new(),
            submit,
            is_final: false,
            back: None,
        }
    }

    fn with(mut self, fields: impl IntoIterator<Item = Field>) -> Self {
        self.fields.extend(fields);
        self
    }

    /// It cannot be undone, and says so.
    fn for_good(mut self) -> Self {
        self.is_final = true;
        self
    }

    fn back_to(mut self, address: String) -> Self {
        self.back = Some(address);
        self
    }

    fn render(self, place: &Place, uri: &Uri, entered: &Entered) -> Response {
        let own_address = uri
            .path_and_query()
            .map_or("", |it| it.as_str().trim_start_matches('/'));
        let back = self.back.unwrap_or_else(|| place.settings());
        let submit = match self.is_final {
            true => Submit::danger(self.submit),
            false => Submit::primary(self.submit),
        };
        let body = html! {
            p { (self.explanation) @if self.is_final { " " strong { "This cannot be undone." } } }
            (form(&place.visitor, own_address, entered, self.fields, submit.or_cancel(&back)))
        };
        framed(place, self.title, &back, body)
            .status(entered.status())
            .render(&place.visitor)
    }
}

/// Shows the form.
pub async fn show<T: Task>(place: Place, uri: Uri) -> Answer {
    Ok(sheet_for::<T>(&place)
        .await?
        .render(&place, &uri, &Entered::default()))
}

/// Does what the form says, or shows it again with the reason why not.
pub async fn submit<T: Task>(place: Place, uri: Uri, entered: Entered) -> Answer {
    // This also keeps a form from making its tenant anew, if that has been deleted meanwhile.
    let sheet = sheet_for::<T>(&place).await?;
    let outcome = T::perform(&place, entered.clone()).await;
    Ok(outcome.unwrap_or_else(|problem| sheet.render(&place, &uri, &entered.refused(problem))))
}

async fn sheet_for<T: Task>(place: &Place) -> Result<Sheet, Problem> {
    require(place, T::action(place))?;
    place.read(T::sheet).await
}

fn require(place: &Place, action: Action) -> Result<()> {
    place.visitor.role().require(action)?;
    ensure!(place.may(action), forbidden("this is not turned on"));
    Ok(())
}

/// Fails unless the page's tenant, and its key if it has one, have records that can be changed.
fn ensure_editable(place: &Place, view: &mut TenantView) -> Result<()> {
    ensure!(
        view.is_editable(),
        conflict("this is set in the policy, and cannot be changed here")
    );
    ensure!(!view.is_deleted, conflict("this tenant has been deleted"));
    place.key().map_or(Ok(()), |id| view.key(id).map(drop))
}

/// The page that answers a form whose result is shown only this once.
fn result(place: &Place, title: &str, body: Markup, next: &str) -> Response {
    let body = html! { (body) .actions { (button("Done", next)) } };
    framed(place, title, next, body).render(&place.visitor)
}

fn framed(place: &Place, title: &str, back: &str, body: Markup) -> Page {
    let subject = place.key().map_or(place.tenant.clone(), |id| {
        format!("{} / {id}", place.tenant)
    });
    let page = Page::new(title).section("tenants").narrow();
    page.back(&subject, back).body(card("", html! {}, body))
}

/// As in `the key app`, or `the tenant acme`.
fn subject(place: &Place) -> Markup {
    let (kind, name) = place
        .key()
        .map_or(("tenant", &*place.tenant), |id| ("key", id));
    html! { "the " (kind) " " strong { bdi { (name) } } }
}

/// When a grant, a cap or a block ends. Support's must.
fn end_field(place: &Place) -> Field {
    let field = Field::end("until", "Ends");
    match place.visitor.role() {
        Role::Support => field
            .hint("A duration such as 2h, of at most 7d.")
            .value("24h")
            .required(),
        _ => field,
    }
}
