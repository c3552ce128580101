//! Who may do what: tokens, sessions and links, and the bounds on each.
//!
//! Each route stands behind one of three guards, which finds out who the [`Visitor`] is. What that role may
//! change is decided by the operations' editor, for the API and the pages alike.

mod answers;
mod bearer;
mod console;
mod deletion;
mod forms;
mod links;
mod portal;
mod session;
mod signing;
mod throttle;
mod tokens;
mod visitor;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, HeaderName};
use axum::middleware::{from_fn_with_state, map_response};

pub use links::{Portal, PortalLink};
pub use portal::PortalSettings;
pub use tokens::Tokens;
pub use visitor::Visitor;

use crate::pages::look::Brand;
use crate::store::Store;
use crate::{api, pages};

/// The most of a person's name that is kept.
const MAX_USER_BYTES: usize = 256;

/// What all requests to one listener share.
pub struct Site {
    pub store: Store,
    pub brand: Brand,
    /// On the admin's listener, the way to make links if there is one.
    pub portal: Option<Portal>,
    /// How many keys a tenant can have before the portal makes no more.
    pub most_keys: usize,
}

/// What the API and the console share.
struct Operators {
    site: Arc<Site>,
    tokens: Tokens,
    user_header: Option<HeaderName>,
}

/// The API, and the console with these pages.
pub fn admin_routes(
    site: Site,
    tokens: Tokens,
    user_header: Option<HeaderName>,
    console_pages: Router<Store>,
) -> Router {
    let operators = Arc::new(Operators {
        site: site.into(),
        tokens,
        user_header,
    });
    let site = operators.site.clone();
    let for_people = console::routes(operators.clone(), console_pages)
        .merge(pages::asset_routes(&site.brand))
        .route_layer(from_fn_with_state(site.clone(), answers::errors_as_pages));
    api::routes()
        .layer(from_fn_with_state(operators, bearer::guard))
        .merge(for_people)
        .layer(map_response(answers::with_safe_headers))
        .with_state(site.store.clone())
}

/// The portal, which has no admin route.
pub fn portal_routes(site: Site, portal: Portal) -> Router {
    let site = Arc::new(site);
    portal::routes(site.clone(), portal, pages::portal_routes())
        .merge(pages::asset_routes(&site.brand))
        .fallback(async || axum::http::StatusCode::NOT_FOUND)
        .layer(from_fn_with_state(site.clone(), answers::errors_as_pages))
        .layer(map_response(answers::with_safe_headers))
        .with_state(site.store.clone())
}

impl Operators {
    /// The person that single sign-on has named. A proxy that adds its header to the client's puts it last.
    fn user_in(&self, headers: &HeaderMap) -> Option<String> {
        let value = headers
            .get_all(self.user_header.as_ref()?)
            .iter()
            .next_back()?;
        let bytes = value.as_bytes().trim_ascii();
        let name = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_USER_BYTES)]);
        Some(name.replace(char::is_control, " ")).filter(|name| !name.is_empty())
    }
}
