//! Refuses input that a route does not take. Ignored, `?grace=0s` or `?form=` would do the wrong thing in silence.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use serde_json::Value;
use tollgate_operations::fault::invalid;

use crate::problem::Problem;

/// `document` is the OpenAPI document. The gate has bounded the body.
pub async fn check(
    State(document): State<Arc<Value>>,
    path: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let route = &document["paths"][path.as_str()][request.method().as_str().to_ascii_lowercase()];
    if route.is_null() {
        return Ok(next.run(request).await);
    }
    let parameters = route["parameters"].as_array().into_iter().flatten();
    let is_declared = |name: &str| {
        parameters
            .clone()
            .any(|known| known["in"] == "query" && known["name"] == name)
    };
    let mut given = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    if let Some((name, _)) = given.find(|(name, _)| !is_declared(name)) {
        return Err(invalid(&name, "this route takes no such parameter").into());
    }
    if route.get("requestBody").is_some() {
        return Ok(next.run(request).await);
    }
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX)
        .await
        .map_err(anyhow::Error::from)?;
    if !matches!(body.trim_ascii(), b"" | b"{}") {
        return Err(invalid("body", "this route takes none").into());
    }
    Ok(next
        .run(Request::from_parts(parts, Default::default()))
        .await)
}
