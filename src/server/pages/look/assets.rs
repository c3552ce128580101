//! The style sheet, the script and the icon, which are part of the command.

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use tollgate_core::classify::digest;

use crate::brand::Brand;
use crate::store::Store;

/// They need no session.
pub fn asset_routes(brand: &Brand) -> Router<Store> {
    let style = [include_str!("style.css"), &brand.style()].concat();
    let script = include_str!("script.js").into();
    Router::new()
        .route("/style.css", asset("text/css; charset=utf-8", style))
        .route(
            "/script.js",
            asset("text/javascript; charset=utf-8", script),
        )
        .route("/icon.svg", asset("image/svg+xml", brand.icon()))
}

fn asset(media_type: &'static str, text: String) -> MethodRouter<Store> {
    let tag = format!("\"{}\"", hex::encode(&digest(text.as_bytes())[..8]));
    let bytes = Bytes::from(text);
    get(move |request: HeaderMap| async move {
        let is_unchanged = (request.get(header::IF_NONE_MATCH)).is_some_and(|known| *known == tag);
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CACHE_CONTROL, "max-age=60"),
            (header::ETAG, &tag),
        ];
        match is_unchanged {
            true => (StatusCode::NOT_MODIFIED, headers).into_response(),
            false => (headers, bytes).into_response(),
        }
    })
}
