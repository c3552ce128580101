//! The API's guard. It checks the token and its role, before any input is looked at.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tollgate_operations::fault::forbidden;
use tollgate_operations::rights::{Action, Actor, Role, Via};

use super::Operators;
use super::answers::as_page;
use crate::access::Visitor;
use crate::access::tokens::Refusal;
use crate::problem::Problem;

pub async fn guard(
    State(operators): State<Arc<Operators>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    route: Option<MatchedPath>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let headers = request.headers();
    let role = match bearer_token(headers).map(|it| operators.tokens.role_of(it, client.ip())) {
        Some(Ok(role)) => role,
        Some(Err(Refusal::TooMany(wait))) => return Ok(wait.into_response()),
        // RFC 6750 names an error only to a client that has tried a token.
        Some(Err(Refusal::Wrong)) => {
            return Ok(unauthorized(
                r#"Bearer realm="tollgate", error="invalid_token""#,
                "the bearer token is not TOLLGATE_ADMIN_TOKEN, nor support's or the viewer's",
            ));
        }
        None if route.is_none() && wants_page(headers) => {
            let missing = StatusCode::NOT_FOUND.into_response();
            return Ok(as_page(&operators.site, None, missing).await);
        }
        None => {
            return Ok(unauthorized(
                r#"Bearer realm="tollgate""#,
                "send TOLLGATE_ADMIN_TOKEN as a bearer token",
            ));
        }
    };
    if !route.is_none_or(|route| may_call(role, request.method(), route.as_str())) {
        let problem = forbidden(format!("the role `{}` may not make this call", role.name()));
        let challenge = r#"Bearer realm="tollgate", error="insufficient_scope""#;
        return Ok((
            [(header::WWW_AUTHENTICATE, challenge)],
            Problem::from(problem),
        )
            .into_response());
    }
    let actor = Actor {
        role,
        via: Via::Api,
        user: operators.user_in(headers),
        tenant: None,
    };
    let visitor = Visitor::new(operators.site.clone(), actor, None);
    request.extensions_mut().insert(visitor);
    Ok(next.run(request).await)
}

/// Whether the role can do anything with this route. One that is not listed is the admin's alone, unless it only reads.
fn may_call(role: Role, method: &Method, route: &str) -> bool {
    match (method.as_str(), route) {
        ("GET" | "HEAD", _) => true,
        ("PUT", "/v1/tenants/{tenant}") | ("PATCH", "/v1/tenants/{tenant}/keys/{id}") => {
            role.may(Action::Grant)
        }
        ("POST" | "DELETE", "/v1/blocks") => role.may(Action::Block),
        _ => role == Role::Admin,
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let value = headers.get(header::AUTHORIZATION)?;
    let (scheme, token) = value.as_bytes().split_at_checked(SCHEME.len())?;
    scheme
        .eq_ignore_ascii_case(SCHEME)
        .then(|| token.trim_ascii())
}

fn wants_page(headers: &HeaderMap) -> bool {
    (headers.get(header::ACCEPT)).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"))
}

fn unauthorized(challenge: &'static str, detail: &str) -> Response {
    let problem = Problem::new(StatusCode::UNAUTHORIZED, detail);
    ([(header::WWW_AUTHENTICATE, challenge)], problem).into_response()
}
