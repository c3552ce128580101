//! The file of cases. `docs/testing.md` describes each field.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Amounts, Code, Figure, Policy};
use tollgate_operations::terms::{AllowChanges, AttributeChanges};
use tollgate_operations::{text_file, time};

use crate::policy_file;

const MAX_FILE_BYTES: u64 = 8 << 20;

/// One request, or several that are alike, and what should become of them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: Option<String>,
    /// The time, which never goes back.
    pub at: Option<String>,
    /// The time since the last request.
    pub after: Option<String>,
    /// As in `GET /orders`.
    pub request: String,
    pub key: Option<String>,
    #[serde(default)]
    pub headers: Texts,
    /// Text, or anything else as JSON.
    pub body: Option<Value>,
    /// The model that it calls, in the place of a body.
    pub model: Option<String>,
    pub address: Option<IpAddr>,
    pub route: Option<String>,
    #[serde(default)]
    pub attributes: Texts,
    /// What the Redis directory holds for the caller.
    pub record: Option<Record>,
    /// What the tenant's balances are set to before it.
    pub credit: Option<Figure>,
    pub repeat: Option<u32>,
    /// The time between repeats.
    pub every: Option<String>,
    #[serde(default)]
    pub response: UpstreamResponse,
    expect: Value,
}

/// Names, and values that may be written without quotes.
#[derive(Default, Deserialize)]
pub struct Texts(BTreeMap<String, Value>);

/// A key's record and its tenant's, in one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub tenant: Option<String>,
    pub id: Option<String>,
    pub plan: Option<String>,
    pub billing_day: Option<u8>,
    #[serde(default)]
    pub caps: Amounts,
    #[serde(default)]
    pub grants: Amounts,
    #[serde(default)]
    pub allow: AllowChanges,
    #[serde(default)]
    pub attributes: AttributeChanges,
    pub discount: Option<String>,
}

/// What the upstream answers, if the request gets that far.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamResponse {
    pub status: Option<u16>,
    pub headers: Texts,
    /// Text, or anything else as JSON.
    pub body: Value,
    pub trailers: Texts,
    /// The number at a cost's `response_metadata`.
    pub metadata: Option<u64>,
    /// How long the stream stays open.
    pub takes: Option<String>,
}

/// What the client should get. With `repeat`, `status` and `error` hold for every request, and the
/// rest for the last.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectation {
    pub status: Option<u16>,
    pub error: Option<String>,
    /// The limit that decides.
    pub limit: Option<String>,
    pub remaining: Option<f64>,
    pub retry_after: Option<u64>,
    /// How long it has waited for room, as in `500ms`.
    pub waited: Option<String>,
    pub headers: Texts,
}

/// The cases, each with its line.
pub fn load(path: &Path) -> Result<Vec<(u64, Case)>> {
    let mut text = String::new();
    text_file::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)
        .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "{} is larger than 8 MiB",
        path.display()
    );
    let cases: Vec<Spanned<Case>> =
        serde_saphyr::from_str_with_options(&text, policy_file::options()).map_err(|error| {
            anyhow!(
                "{}: {}",
                path.display(),
                error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
            )
        })?;
    ensure!(!cases.is_empty(), "{} has no cases", path.display());
    Ok(cases
        .into_iter()
        .map(|case| (case.referenced.line(), case.value))
        .collect())
}

impl Case {
    /// `expect` may also be a status alone, or an error's code alone.
    pub fn expectation(&self, policy: &Policy) -> Result<Expectation> {
        let expectation = match &self.expect {
            Value::Number(_) => Expectation {
                status: serde_json::from_value(self.expect.clone())?,
                ..Default::default()
            },
            Value::String(status) if status.parse::<u16>().is_ok() => Expectation {
                status: status.parse().ok(),
                ..Default::default()
            },
            Value::String(code) => Expectation {
                error: Some(code.clone()),
                ..Default::default()
            },
            Value::Object(fields) if fields.values().any(expects_something) => {
                serde_json::from_value(self.expect.clone())?
            }
            _ => bail!("expected a status, an error's code, or fields such as status and limit"),
        };
        expectation.waited().context("waited")?;
        let of_limits = policy
            .limits
            .iter()
            .filter_map(|limit| limit.code.as_deref());
        let codes: Vec<_> = Code::ALL
            .map(Code::name)
            .into_iter()
            .chain(of_limits)
            .collect();
        if let Some(code) = expectation
            .error
            .as_deref()
            .filter(|code| !codes.contains(code))
        {
            bail!(
                "no error has this code; {}",
                tollgate_core::policy::suggest(code, &codes)
            );
        }
        Ok(expectation)
    }
}

impl Expectation {
    pub fn waited(&self) -> Result<Option<Millis>> {
        self.waited.as_deref().map(time::grace).transpose()
    }
}

impl Texts {
    pub fn pairs(&self) -> Vec<(String, String)> {
        self.0
            .iter()
            .map(|(name, value)| (name.clone(), as_text(value)))
            .collect()
    }
}

fn expects_something(field: &Value) -> bool {
    !field.is_null() && field.as_object().is_none_or(|headers| !headers.is_empty())
}

/// Text as it is, and anything else as JSON.
pub fn as_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}
