//! What every call passes once its token has been checked: the bound on its body, and the line on standard output.

use std::io::Write;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::access::Visitor;
use crate::connections::read_body;
use crate::problem::{MEDIA_TYPE, Problem};

pub async fn pass(visitor: Visitor, request: Request, next: Next) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let body = read_body(body).await?;
    let (method, uri) = (parts.method.clone(), parts.uri.clone());
    let request = Request::from_parts(parts, Body::from(body.clone()));
    // As a task of its own, a change is finished and logged even if its caller hangs up.
    let call = tokio::spawn(async move {
        let response = next.run(request).await;
        // A 503 may have changed the primary. No input holds a secret, and a refused one is not logged.
        if !method.is_safe() && !response.status().is_client_error() {
            let line = json!({
                "time": jiff::Timestamp::now().to_string(),
                "method": method.as_str(),
                "path": uri.to_string(),
                "input": serde_json::from_slice::<Value>(&body).ok(),
                "status": response.status().as_u16(),
                "role": visitor.role(),
                "user": visitor.name(),
            });
            let _ = writeln!(std::io::stdout(), "{line}");
        }
        response
    });
    Ok(as_problem(call.await.map_err(anyhow::Error::from)?).await)
}

/// The framework words its own refusals as plain text.
async fn as_problem(response: Response) -> Response {
    let headers = response.headers();
    let is_problem = (headers.get(header::CONTENT_TYPE)).is_some_and(|kind| kind == MEDIA_TYPE);
    if response.status().is_success() || is_problem {
        return response;
    }
    let allow = headers.get(header::ALLOW).cloned();
    let problem = Problem::of_refusal(response, "/openapi.json describes the routes");
    let mut response = problem.await.into_response();
    response
        .headers_mut()
        .extend(allow.map(|allow| (header::ALLOW, allow)));
    response
}
