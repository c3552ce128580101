//! The admin API: the operations over HTTP, for the operator's own backend.

mod billing;
mod blocks;
mod calls;
mod changes;
mod declared;
mod gate;
pub mod input;
mod keys;
mod links;
mod statements;
mod tenants;

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router, middleware};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;

use crate::problem::Problem;
use crate::store::Store;

#[derive(OpenApi)]
#[openapi(
    info(title = "Tollgate", description = "Manages one policy's tenants, keys, blocks and credit."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Api;

/// All routes, and the answer to any other path. A call must have its visitor by now.
pub fn routes() -> Router<Store> {
    let (router, mut document) = OpenApiRouter::with_openapi(Api::openapi())
        .merge(tenants::routes())
        .merge(keys::routes())
        .merge(blocks::routes())
        .merge(billing::routes())
        .merge(calls::routes())
        .merge(statements::routes())
        .merge(links::routes())
        .merge(changes::routes())
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    let document = serde_json::json!(document);
    router
        .route_layer(middleware::from_fn_with_state(
            Arc::new(document.clone()),
            declared::check,
        ))
        .route("/openapi.json", get(Json(document)))
        .fallback(async || axum::http::StatusCode::NOT_FOUND)
        .layer(middleware::from_fn(gate::pass))
}
