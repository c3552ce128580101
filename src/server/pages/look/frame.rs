//! What stands around every page: the site's name, the navigation, and the page's heading.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, Render, html};
use tollgate_operations::rights::{Action, Role};

use super::form::{post_button, sign_in_form};
use super::parts::{Tone, button, card, name, note};
use super::words::sentence;
use crate::access::Visitor;
use crate::brand::Brand;

/// The console's parts, by their addresses.
const SECTIONS: [(&str, &str); 5] = [
    ("./", "Overview"),
    ("tenants", "Tenants"),
    ("blocks", "Blocks"),
    ("policy", "Policy"),
    ("changes", "Changes"),
];

/// What a page says after a form, by the `done` in its address. Anyone can write an address, so it holds no text.
const OUTCOMES: [(&str, &str); 11] = [
    (
        "saved",
        "Saved. Proxies follow as soon as their cache of the directory runs out.",
    ),
    ("added", "The tenant has been added."),
    ("revoked", "The key is revoked."),
    ("ended", "Everyone has been signed out of the portal."),
    ("deleted", "Deleted."),
    ("reset", "The counters have been reset."),
    ("booked", "Booked."),
    (
        "repeated",
        "That id had been booked already, so nothing has changed.",
    ),
    ("blocked", "The block is in force."),
    ("lifted", "The block has been lifted."),
    ("unchanged", "There was nothing to change."),
];

/// A page for someone who has a session.
#[derive(Default)]
pub struct Page {
    title: String,
    /// What the browser's tab has before the title.
    part: Option<String>,
    section: &'static str,
    back: Option<(String, String)>,
    lead: Option<Markup>,
    actions: Markup,
    tabs: Markup,
    outcome: Option<&'static str>,
    is_narrow: bool,
    status: StatusCode,
    body: Markup,
}

impl Page {
    /// An empty page with this heading.
    pub fn new(title: &str) -> Self {
        Self {
            title: title.into(),
            ..Self::default()
        }
    }

    /// The address of the part of the console that it belongs to.
    pub fn section(mut self, address: &'static str) -> Self {
        self.section = address;
        self
    }

    /// A link above the heading, to the page that this one is a part of.
    pub fn back(mut self, text: &str, address: &str) -> Self {
        self.back = Some((text.into(), address.into()));
        self
    }

    /// A line below the heading.
    pub fn lead(mut self, lead: impl Render) -> Self {
        self.lead = Some(lead.render());
        self
    }

    /// Buttons beside the heading.
    pub fn actions(mut self, actions: Markup) -> Self {
        self.actions = actions;
        self
    }

    /// Links to the pages that share the heading, each a text and an address. `current` is this one's text.
    pub fn tabs(mut self, tabs: &[(&str, String)], current: &str) -> Self {
        self.part = Some(current.into());
        self.tabs = html! {
            nav.tabs aria-label="Tenant" {
                @for (text, address) in tabs {
                    a href=(address) aria-current=[(*text == current).then_some("page")] { (text) }
                }
            }
        };
        self
    }

    /// Says what the form that led here has done. `done` comes from the page's address.
    pub fn done(mut self, done: Option<&str>) -> Self {
        let mut outcomes = OUTCOMES.into_iter();
        self.outcome = outcomes.find_map(|(name, text)| (Some(name) == done).then_some(text));
        self
    }

    /// As wide as suits a form.
    pub fn narrow(mut self) -> Self {
        self.is_narrow = true;
        self
    }

    /// In the place of 200.
    pub fn status(mut self, status: StatusCode) -> Self {
        self.status = status;
        self
    }

    /// All that follows the heading.
    pub fn body(mut self, body: Markup) -> Self {
        self.body = body;
        self
    }

    /// The page as this visitor gets it.
    pub fn render(self, visitor: &Visitor) -> Response {
        (self.status, self.markup(visitor)).into_response()
    }

    fn markup(self, visitor: &Visitor) -> Markup {
        let title = match &self.part {
            Some(part) => format!("{part} · {}", self.title),
            None => self.title.clone(),
        };
        let main = html! {
            main #main .narrow[self.is_narrow] {
                .heading {
                    div {
                        @if let Some((text, address)) = &self.back {
                            a.back href=(address) { span aria-hidden="true" { "← " } (name(text)) }
                        }
                        h1 { (name(&self.title)) }
                        @if let Some(lead) = &self.lead { .lead { (lead) } }
                    }
                    @if !self.actions.0.is_empty() { .actions { (self.actions) } }
                }
                (self.tabs)
                @if let Some(outcome) = self.outcome { (note(Tone::Good, outcome)) }
                (self.body)
            }
        };
        document(
            visitor.brand(),
            &title,
            navigation(visitor, self.section),
            main,
        )
    }
}

/// Sends the browser on after a form, so that loading the page again sends nothing.
pub fn see_other(address: &str) -> Response {
    Redirect::to(address).into_response()
}

/// A page with one small card, for someone who has no session.
pub fn bare(brand: &Brand, title: &str, body: Markup) -> Markup {
    let main = html! { main #main .alone { h1 { (title) } (card("", html! {}, body)) } };
    document(brand, title, html! {}, main)
}

/// Asks for a token. `hidden` is sent along with it.
pub fn sign_in_page(brand: &Brand, error: Option<&str>, hidden: Markup) -> Markup {
    bare(brand, "Sign in", sign_in_form(error, hidden))
}

/// Says why there is no page to show.
pub fn error_page(
    brand: &Brand,
    visitor: Option<&Visitor>,
    status: StatusCode,
    message: &str,
) -> Markup {
    let title = match status {
        StatusCode::UNAUTHORIZED => "You are not signed in",
        StatusCode::FORBIDDEN => "That is not allowed",
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::TOO_MANY_REQUESTS => "Too many requests",
        _ if status.is_server_error() => "Not available just now",
        _ => "That did not work",
    };
    let message = html! { p { (sentence(message)) } };
    let Some(visitor) = visitor else {
        return bare(brand, title, message);
    };
    let body = html! { (message) .actions { (button("Go to the first page", "./")) } };
    let page = Page::new(title).narrow();
    page.body(card("", html! {}, body)).markup(visitor)
}

fn navigation(visitor: &Visitor, current: &str) -> Markup {
    let is_shown = |address: &str| address != "changes" || visitor.may(Action::ReadChanges);
    let role = match visitor.role() {
        Role::Admin => "Admin",
        Role::Support => "Support",
        Role::Owner => "Owner",
        Role::Viewer | Role::TenantViewer => "Viewer",
    };
    html! {
        @if visitor.own_tenant().is_none() {
            nav.sections aria-label="Console" {
                @for (address, text) in SECTIONS.into_iter().filter(|(address, _)| is_shown(address)) {
                    a href=(address) aria-current=[(address == current).then_some("page")] { (text) }
                }
            }
            form.find action="tenants" role="search" {
                input type="search" name="q" placeholder="Find a tenant" aria-label="Find a tenant"
                    autocapitalize="none" spellcheck="false";
            }
        }
        .who {
            span.aside { @if let Some(person) = visitor.name() { (name(person)) " · " } (role) }
            (post_button(visitor, "sign-out", "Sign out", &[]))
        }
    }
}

fn document(brand: &Brand, title: &str, navigation: Markup, main: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · " (brand.name) }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script src="script.js" defer {}
            }
            body {
                header {
                    a.skip href="#main" { "Skip to the content" }
                    @if let Some(banner) = &brand.banner { p.banner { (banner) } }
                    .top { .bar {
                        a.brand href="./" { img src="icon.svg" alt="" width="24" height="24"; (name(&brand.name)) }
                        (navigation)
                    } }
                }
                (main)
            }
        }
    }
}
