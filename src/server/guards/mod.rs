//! The two listeners' routes. Each stands behind one of three guards, which finds out who the visitor is, and bounds their calls.

mod answers;
mod bearer;
mod console;
mod forms;
mod portal;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, HeaderName};
use axum::middleware::{from_fn_with_state, map_response};

pub use portal::PortalSettings;

use crate::access::{MAX_USER_BYTES, Portal, Site, Tokens};
use crate::store::Store;
use crate::{api, pages};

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
