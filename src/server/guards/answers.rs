//! What every answer to a browser has: the headers that keep it safe, and errors that are pages.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::access::{Site, Visitor};
use crate::pages::look::error_page;
use crate::problem::Problem;

const SAFE_HEADERS: [(&str, &str); 8] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    // A link's address is a secret. Under `no-referrer` a form would come without its `Origin`.
    ("referrer-policy", "strict-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-robots-tag", "noindex"),
];

/// Adds those that the response lacks.
pub async fn with_safe_headers(mut response: Response) -> Response {
    for (name, value) in SAFE_HEADERS {
        let entry = response.headers_mut().entry(name);
        entry.or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Makes a page of each error that is none yet.
pub async fn errors_as_pages(
    State(site): State<Arc<Site>>,
    request: Request,
    next: Next,
) -> Response {
    as_page(&site, None, next.run(request).await).await
}

/// The same for one response. A visitor's page has the navigation.
pub async fn as_page(site: &Site, visitor: Option<&Visitor>, response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    let is_page = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if is_page || response.status().as_u16() < 400 {
        return response;
    }
    let mut headers = response.headers().clone();
    headers.remove(header::CONTENT_TYPE);
    headers.remove(header::CONTENT_LENGTH);
    let problem = Problem::of_refusal(response, "there is no such page").await;
    let page = error_page(&site.brand, visitor, problem.status(), problem.detail());
    (problem.status(), headers, page).into_response()
}
