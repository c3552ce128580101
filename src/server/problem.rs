//! Errors, as RFC 9457 has them.

use std::collections::BTreeMap;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use tollgate_operations::fault::{Fault, Kind};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};
use utoipa::{IntoResponses, ToSchema};

pub const MEDIA_TYPE: &str = "application/problem+json";

/// Why a call failed. After a 4xx nothing has changed. After a 503 the call is safe to repeat.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    /// The part of the input that is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: detail.into(),
            field: None,
        }
    }

    /// All that a customer is told of a failure. Its cause may name the operator's servers.
    pub fn for_customers() -> Self {
        let detail = "this is not available just now; try again in a moment";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// The problem that a response was made from, or else one with the framework's own words, or else with these.
    pub async fn of_refusal(mut response: Response, detail: &str) -> Self {
        if let Some(problem) = response.extensions_mut().remove::<Self>() {
            return problem;
        }
        let status = response.status();
        let text = axum::body::to_bytes(response.into_body(), 64 << 10).await;
        match text.ok().filter(|text| !text.is_empty()) {
            Some(text) => Self::new(status, String::from_utf8_lossy(&text)),
            None => Self::new(status, detail),
        }
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).expect("it was made from one")
    }

    /// The cause, in words.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// The part of the input that is wrong, if one is.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        let detail = format!("{error:#}");
        match error.downcast_ref::<Fault>().map(|fault| &fault.kind) {
            Some(Kind::Invalid(field)) => {
                let detail = if detail.starts_with(&format!("{field}:")) {
                    detail
                } else {
                    format!("{field}: {detail}")
                };
                Self {
                    field: Some(field.clone()),
                    ..Self::new(StatusCode::BAD_REQUEST, detail)
                }
            }
            Some(Kind::Missing) => Self::new(StatusCode::NOT_FOUND, detail),
            Some(Kind::Conflict) => Self::new(StatusCode::CONFLICT, detail),
            Some(Kind::Forbidden) => Self::new(StatusCode::FORBIDDEN, detail),
            None => {
                log::error!("{detail}");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
            }
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (kind, itself) = (
            [(header::CONTENT_TYPE, MEDIA_TYPE)],
            Extension(self.clone()),
        );
        (self.status(), kind, itself, Json(self)).into_response()
    }
}

impl IntoResponses for Problem {
    fn responses() -> BTreeMap<String, RefOr<openapi::Response>> {
        let meanings = [
            ("400", "The input is wrong"),
            ("401", "The token is missing or wrong"),
            ("403", "The token's role may not do this"),
            ("404", "There is no such tenant, key or block"),
            ("408", "The body did not come in time"),
            (
                "409",
                "The call is at odds with the policy, or with what is stored",
            ),
            ("413", "The body is over 64 KiB"),
            ("429", "Too many wrong tokens have come from this address"),
            (
                "503",
                "Redis has failed, or its replicas have not confirmed the change",
            ),
        ];
        let response = |(status, meaning): (&str, &str)| {
            let content = Content::new(Some(Ref::from_schema_name("Problem")));
            (
                status.into(),
                ResponseBuilder::new()
                    .description(meaning)
                    .content(MEDIA_TYPE, content)
                    .build()
                    .into(),
            )
        };
        meanings.into_iter().map(response).collect()
    }
}
