//! An error, in the form that its client reads: JSON, gRPC or gRPC-Web.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::client::{Client, Protocol};
use super::cors;
use super::edits::Header;
use super::headers::{deciding, digits, rate_limit_headers};
use super::id::id_headers;
use super::local_reply::{Content, LocalReply};
use super::message::message;
use crate::journal::RequestId;
use crate::limit::{Millis, SECOND};
use crate::policy::{Attribute, BodyStyle, Code, Place, Policy, Source};
use crate::store::{Fit, Standing};

/// SDKs sleep for as long as `Retry-After` says, unless they are told not to retry.
const LONGEST_SLEEP: Millis = 60 * SECOND;

/// Why one request is turned away.
pub struct Refusal<'a> {
    pub policy: &'a Policy,
    pub code: Code,
    /// Where the caller stands. A 503 has none.
    pub standings: &'a [Standing],
    pub id: RequestId,
    /// As in the access log.
    pub reason: &'a str,
}

impl Refusal<'_> {
    /// The reply that tells this client so.
    pub fn reply(&self, client: &Client) -> LocalReply {
        let style = &self.policy.response;
        let mut message = message(self.policy, self.code, self.blamed(), self.retry_after());
        if self.code == Code::Unpriced {
            message = message.replace("{price}", &self.reason.replace(',', ", "));
        }
        let mut headers = rate_limit_headers(style, self.standings);
        let content = match client.protocol {
            Protocol::Http | Protocol::LooseGrpc => match &client.rpc_id {
                Some(id) if self.blamed().is_some() => self.json_rpc(id, message),
                _ => self.json(client, message),
            },
            Protocol::Grpc => {
                headers.extend(self.pushback());
                Content::Grpc {
                    status: grpc_status(self.code),
                    message,
                }
            }
            Protocol::GrpcWeb { is_text } => {
                let trailers = self.grpc_web_trailers(&message);
                let content = grpc_web_content(&trailers, is_text);
                headers.extend(trailers);
                content
            }
        };
        headers.extend(id_headers(self.id));
        if style.body == BodyStyle::Anthropic {
            headers.push(("request-id".into(), self.id.to_string()));
        }
        if let Some(origin) = &client.origin {
            headers.push(cors::exposing(headers.iter().map(|(name, _)| &**name)));
            headers.extend(cors::allowing(style.cors.as_ref(), origin));
        }
        headers.push(("cache-control".into(), "no-store".into()));
        headers.extend(
            self.retry_after()
                .map(|seconds| ("retry-after".into(), digits(seconds))),
        );
        headers.extend(
            self.challenge(client)
                .map(|challenge| ("www-authenticate".into(), challenge)),
        );
        if self.wait().is_none_or(|wait| wait > LONGEST_SLEEP) {
            headers.push(("x-should-retry".into(), "false".into()));
        }
        if self.code == Code::RateLimited {
            // An Envoy in front of this one does not retry what has this header.
            headers.push(("x-envoy-ratelimited".into(), "true".into()));
        }
        LocalReply {
            code: Some(self.code),
            headers,
            content,
        }
    }

    fn blamed(&self) -> Option<&Standing> {
        deciding(self.standings).filter(|standing| standing.refuses())
    }

    fn status_and_name(&self) -> (u16, &str) {
        self.code
            .as_told(self.blamed().map(|standing| &*standing.limit))
    }

    fn wait(&self) -> Option<Millis> {
        match (self.code, self.blamed().map(|standing| standing.fit)) {
            (Code::Unavailable, _) => Some(SECOND),
            (_, Some(Fit::After(wait))) => Some(wait.max(1)),
            _ => None,
        }
    }

    fn retry_after(&self) -> Option<u64> {
        self.wait().map(|wait| wait.div_ceil(SECOND))
    }

    fn pushback(&self) -> Option<Header> {
        // gRPC's clients read this as a 32-bit number.
        self.wait().map(|wait| {
            (
                "grpc-retry-pushback-ms".into(),
                digits(wait.min(i32::MAX as u64)),
            )
        })
    }

    /// As RFC 6750 has it: a request that sent no key is told of no error.
    fn challenge(&self, client: &Client) -> Option<String> {
        let error = match self.code {
            Code::Unauthorized if client.sent_key => ", error=\"invalid_token\"",
            Code::Unauthorized => "",
            Code::AmbiguousCredentials => ", error=\"invalid_request\"",
            _ => return None,
        };
        let realm = &self.policy.name;
        let sources = self.policy.attributes.sources(Attribute::KEY);
        let is_basic =
            |source: &Source| matches!(source.place, Place::BasicUser(_) | Place::BasicPassword(_));
        // Some clients send Basic credentials only once they are asked to.
        Some(
            match sources.iter().filter(|source| is_basic(source)).count() {
                0 => format!("Bearer realm=\"{realm}\"{error}"),
                basic if basic == sources.len() => format!("Basic realm=\"{realm}\""),
                _ => format!("Bearer realm=\"{realm}\"{error}, Basic realm=\"{realm}\""),
            },
        )
    }

    fn grpc_web_trailers(&self, message: &str) -> Vec<Header> {
        const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
        let status = ("grpc-status".into(), digits(grpc_status(self.code).into()));
        let message = (
            "grpc-message".into(),
            utf8_percent_encode(message, ESCAPED).to_string(),
        );
        [status, message]
            .into_iter()
            .chain(self.pushback())
            .collect()
    }

    /// MCP's clients take any other status for a failure of their connection.
    fn json_rpc(&self, id: &str, message: String) -> Content {
        let (status, code) = self.status_and_name();
        let data = object([
            ("code", code.into()),
            ("retryAfterSeconds", self.retry_after().into()),
        ]);
        let (message, data) = (Value::from(message), String::from_utf8_lossy(&data));
        let error = format!(r#"{{"code":{status},"message":{message},"data":{data}}}"#);
        Content::Http {
            status: 200,
            content_type: "application/json",
            body: format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).into(),
        }
    }

    fn json(&self, client: &Client, message: String) -> Content {
        let (style, (mut status, code)) = (&self.policy.response, self.status_and_name());
        // On this status, clients that would like a WebSocket fall back to HTTP.
        if self.code == Code::Unmetered && client.wants_socket {
            status = 426;
        }
        let docs = style.docs.as_ref().map(|docs| docs.replace("{code}", code));
        let details = [
            ("retryAfterSeconds", self.retry_after().into()),
            (
                "scope",
                self.blamed()
                    .map(|standing| standing.limit.scope.as_str())
                    .into(),
            ),
            (
                "limit",
                self.blamed()
                    .filter(|standing| !standing.limit.is_balance())
                    .map(|standing| standing.limit.unit.json(standing.rate.limit))
                    .into(),
            ),
        ];
        let (name, text, id) = (
            Value::from(code),
            Value::from(message),
            Value::from(self.id.to_string()),
        );
        let body = match style.body {
            BodyStyle::Flat | BodyStyle::Mcp => object(
                [("error", name), ("message", text)]
                    .into_iter()
                    .chain(details)
                    .chain([("docs", docs.into()), ("requestId", id)]),
            ),
            BodyStyle::Nested => [
                b"{\"error\":",
                object([("code", name), ("message", text)]).as_slice(),
                b"}",
            ]
            .concat(),
            BodyStyle::OpenAi => {
                let kind = if code == "insufficient_quota" {
                    code
                } else {
                    error_type(status)
                };
                let error = json!({"message": text, "type": kind, "param": null, "code": name});
                json!({"error": error}).to_string().into()
            }
            BodyStyle::Anthropic => {
                let error = json!({"type": error_type(status), "message": text, "code": name});
                json!({"type": "error", "error": error, "request_id": id})
                    .to_string()
                    .into()
            }
            BodyStyle::Problem => {
                let kind = docs.unwrap_or_else(|| "about:blank".into());
                let standard = [
                    ("type", kind.into()),
                    ("title", title(status).into()),
                    ("status", status.into()),
                    ("detail", text),
                    ("code", name),
                ];
                object(
                    standard
                        .into_iter()
                        .chain(details)
                        .chain([("requestId", id)]),
                )
            }
        };
        let content_type = if style.body == BodyStyle::Problem {
            "application/problem+json"
        } else {
            "application/json"
        };
        Content::Http {
            status,
            content_type,
            body,
        }
    }
}

/// A body that is one frame of trailers. Envoy drops the content type of a reply with no body, and
/// clients insist on it.
fn grpc_web_content(trailers: &[Header], is_text: bool) -> Content {
    let lines: String = trailers
        .iter()
        .map(|(name, value)| format!("{name}:{value}\r\n"))
        .collect();
    let frame = [
        [0x80].as_slice(),
        &(lines.len() as u32).to_be_bytes(),
        lines.as_bytes(),
    ]
    .concat();
    if is_text {
        Content::Http {
            status: 200,
            content_type: "application/grpc-web-text+proto",
            body: BASE64_STANDARD.encode(frame).into(),
        }
    } else {
        Content::Http {
            status: 200,
            content_type: "application/grpc-web+proto",
            body: frame,
        }
    }
}

fn grpc_status(code: Code) -> u8 {
    match code.status() {
        402 | 429 => 8,
        503 => 14,
        401 => 16,
        403 => 7,
        _ => 3,
    }
}

fn title(status: u16) -> &'static str {
    match status {
        402 => "Payment Required",
        413 => "Content Too Large",
        426 => "Upgrade Required",
        429 => "Too Many Requests",
        503 => "Service Unavailable",
        401 => "Unauthorized",
        403 => "Forbidden",
        414 => "URI Too Long",
        417 => "Expectation Failed",
        431 => "Request Header Fields Too Large",
        _ => "Bad Request",
    }
}

/// The kinds of error that Anthropic's API has. OpenAI's SDKs go by the status alone.
fn error_type(status: u16) -> &'static str {
    match status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "api_error",
        _ => "invalid_request_error",
    }
}

/// A JSON object in the order given, without the fields that are null.
pub(super) fn object(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Vec<u8> {
    use serde::Serializer;
    let mut body = Vec::with_capacity(256);
    let present = fields.into_iter().filter(|(_, value)| !value.is_null());
    // Writing JSON values to memory cannot fail.
    let _ = serde_json::Serializer::new(&mut body).collect_map(present);
    body
}
