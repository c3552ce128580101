//! The pages of the console and the portal, which are rendered here and need no script.
//!
//! All addresses are in one directory and relative, so the pages work under any path prefix.

pub mod look;
mod operator;
mod tenant;

use axum::Router;

use crate::store::Store;
pub use look::asset_routes;
pub use operator::Surroundings;

/// The operator's pages.
pub fn console_routes(surroundings: Surroundings) -> Router<Store> {
    operator::routes(surroundings).merge(tenant::console_routes())
}

/// A tenant's own pages.
pub fn portal_routes() -> Router<Store> {
    tenant::portal_routes()
}
