//! What every page of a tenant begins with: who is asking about whom, and the heading with its tabs.

use anyhow::{Result, ensure};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;
use maud::{Markup, Render, html};
use tokio::sync::Semaphore;
use tollgate_operations::editor::Editor;
use tollgate_operations::fault::invalid;
use tollgate_operations::rights::Action;
use tollgate_operations::secrets;
use tollgate_operations::view::{Audience, TenantView};

use crate::access::Visitor;
use crate::pages::look::{Field, Page, Tone, address, button, card, empty, note, see_other};
use crate::problem::Problem;
use crate::store::Store;

/// A page, or why there is none.
pub type Answer = Result<Response, Problem>;

/// A request for one of a tenant's pages.
#[derive(Clone)]
pub struct Place {
    pub visitor: Visitor,
    /// In the portal it is always the visitor's own.
    pub tenant: String,
    store: Store,
    query: Vec<(String, String)>,
}

impl FromRequestParts<Store> for Place {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, store: &Store) -> Result<Self, Problem> {
        let visitor = Visitor::from_request_parts(parts, store).await?;
        let query = parts.uri.query().unwrap_or_default().as_bytes();
        let mut place = Self {
            visitor,
            tenant: String::new(),
            store: store.clone().for_reading(),
            query: form_urlencoded::parse(query).into_owned().collect(),
        };
        place.tenant = place.visitor.tenant(place.get("tenant"))?;
        Ok(place)
    }
}

impl Place {
    /// A parameter of the address, unless it is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.query.iter().find(|(known, _)| known == name)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// The same, or nothing.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// Fails if a search is for a key's secret, which the page would repeat.
    pub fn ensure_no_secret(&self, name: &str) -> Result<()> {
        let is_secret = self.text(name).trim().starts_with(secrets::PREFIX);
        ensure!(
            !is_secret,
            invalid(name, "that is a key's secret; search for a name")
        );
        Ok(())
    }

    /// The key that the page is about, if it is about one.
    pub fn key(&self) -> Option<&str> {
        self.get("key")
    }

    /// The same for a page that must be.
    pub fn required_key(&self) -> Result<&str> {
        self.key()
            .ok_or_else(|| invalid("key", "the address names no key"))
    }

    /// The same request, as one about the tenant alone.
    pub fn without_key(mut self) -> Self {
        self.query.retain(|(name, _)| name != "key");
        self
    }

    /// Whether the visitor is the tenant itself.
    pub fn is_portal(&self) -> bool {
        self.visitor.own_tenant().is_some()
    }

    /// Who is looking, and so which limits they see.
    pub fn audience(&self) -> Audience {
        if self.is_portal() {
            Audience::Tenant
        } else {
            Audience::Operator
        }
    }

    /// Whether the visitor's role allows this.
    pub fn may(&self, action: Action) -> bool {
        self.visitor.may(action)
    }

    /// The address of one of this tenant's pages.
    pub fn link(&self, page: &str, query: &[(&str, &str)]) -> String {
        address(page, &[&[("tenant", self.named_tenant())], query].concat())
    }

    /// The same, about the same key too if there is one.
    pub fn here(&self, page: &str) -> String {
        self.link(page, &[("key", self.text("key"))])
    }

    /// The page that shows the settings of the key, or else of the tenant.
    pub fn settings(&self) -> String {
        self.here(self.key().map_or("terms", |_| "key"))
    }

    /// Goes there after a form, and says what was `done`.
    pub fn to_settings(&self, done: &str) -> Response {
        see_other(&address(&self.settings(), &[("done", done)]))
    }

    /// What a filter needs to stay on this tenant's pages, and then these fields.
    pub fn fields(&self, fields: impl IntoIterator<Item = Field>) -> Vec<Field> {
        let tenant = (!self.is_portal()).then(|| Field::hidden("tenant", &self.tenant));
        tenant.into_iter().chain(fields).collect()
    }

    /// A button to a form, for those who may use it.
    pub fn button(&self, action: Action, text: &str, page: &str) -> Markup {
        html! { @if self.may(action) { (button(text, &self.here(page))) } }
    }

    /// Reads from Redis, on a thread that has the policy.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut TenantView) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let place = self.clone();
        let read = self.store.run(move |policy, link| {
            work(
                &place,
                &mut TenantView::open(policy, link, &place.tenant, place.audience())?,
            )
        });
        read.await
    }

    /// Answers with the file that `make` makes. That can take a second, so downloads wait for each other,
    /// and leave the other threads to pages and forms.
    pub async fn download(&self, make: fn(&Self, &mut TenantView) -> Result<Response>) -> Answer {
        static IN_PORTAL: Semaphore = Semaphore::const_new(1);
        static IN_CONSOLE: Semaphore = Semaphore::const_new(2);
        let turns = if self.is_portal() {
            &IN_PORTAL
        } else {
            &IN_CONSOLE
        };
        let turn = turns.acquire().await;
        // The thread keeps the turn, even if the visitor leaves.
        let file = self.read(move |place, view| {
            let _turn = turn;
            make(place, view)
        });
        file.await
    }

    /// Answers with the page that `build` makes.
    pub async fn show(self, build: fn(&Self, &mut TenantView) -> Result<Page>) -> Answer {
        let page = self.read(build).await?.section("tenants");
        Ok(page.done(self.get("done")).render(&self.visitor))
    }

    /// Makes a change in the visitor's name.
    pub async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut Editor) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let place = self.clone();
        self.visitor
            .change(move |editor| work(&place, editor))
            .await
    }

    /// One of the pages that share the tenant's heading. `tab` is its name among them.
    pub fn tab(&self, view: &TenantView, tab: &str, body: Markup) -> Page {
        let tabs = [
            ("Overview", "tenant"),
            ("Usage", "usage"),
            ("Calls", "calls"),
            ("Credit", "credit"),
            ("Statements", "statement"),
            ("Settings", "terms"),
        ];
        let tabs = tabs.map(|(text, page)| (text, self.link(page, &[])));
        Page::new(&view.name).tabs(&tabs, tab).body(html! {
            @if view.is_deleted {
                (note(Tone::Warn, "This tenant has been deleted. Its history and its credit are kept until it is purged."))
            }
            (body)
        })
    }

    /// The same for a page that the policy leaves empty. Only the operator is told the `remedy`, since only they can apply it.
    pub fn unused_tab(
        &self,
        view: &TenantView,
        tab: &str,
        title: &str,
        remedy: impl Render,
    ) -> Page {
        let remedy = match self.is_portal() {
            true => html! { "It will be here if " (self.visitor.brand().name) " turns it on." },
            false => remedy.render(),
        };
        self.tab(view, tab, card("", html! {}, empty(title, remedy)))
    }

    /// The portal's addresses need not name it.
    fn named_tenant(&self) -> &str {
        if self.is_portal() { "" } else { &self.tenant }
    }
}
