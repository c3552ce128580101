//! One entry of the log of changes.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollgate_core::limit::Millis;

use crate::guarded::unique_token;
use crate::rights::{Actor, Via};

/// Details that are longer as JSON are cut short.
const MAX_DETAILS_BYTES: usize = 2048;

/// What was done, and to whom.
pub struct Deed {
    /// As in `key.rotate`.
    pub action: &'static str,
    pub tenant: Option<String>,
    pub key: Option<String>,
    /// An object, with no secret in it. Fields that are null or empty are left out.
    pub details: Value,
}

/// Who changed what.
#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = LoggedChange)]
pub struct Entry {
    pub id: String,
    /// On Redis's clock.
    pub time: String,
    /// `api`, `console`, `portal` or `command`.
    pub via: String,
    /// `admin`, `support` or `owner`.
    pub role: String,
    /// The person, where one is known.
    pub user: Option<String>,
    /// As in `key.rotate`.
    pub action: String,
    pub tenant: Option<String>,
    /// A key's id.
    pub key: Option<String>,
    /// What was asked for.
    #[schema(value_type = Object)]
    pub details: Value,
    /// Redis's replicas did not confirm the change, so its caller was told that it failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}

impl Deed {
    /// One that is about a tenant, or about one of its keys.
    pub fn new(action: &'static str, tenant: Option<&str>, key: Option<&str>) -> Self {
        Self {
            action,
            tenant: tenant.map(String::from),
            key: key.map(String::from),
            details: json!({}),
        }
    }

    /// The same, with details.
    pub fn with(self, details: Value) -> Self {
        Self { details, ..self }
    }
}

impl Entry {
    pub(crate) fn new(actor: &Actor, deed: Deed, now: Millis) -> Result<Self> {
        // Keeps one process's entries of one millisecond in order.
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed) as u16;
        Ok(Self {
            id: format!("{now:013}-{serial:04x}{}", &unique_token()?[..8]),
            time: format!("{:.3}", jiff::Timestamp::from_millisecond(now as i64)?),
            via: actor.via.name().into(),
            role: actor.role.name().into(),
            user: actor.user.clone(),
            action: deed.action.into(),
            tenant: deed.tenant,
            key: deed.key,
            details: bounded(deed.details),
            unconfirmed: false,
        })
    }

    /// Whether a customer can cause it at will. A backend makes a link for each of their visits.
    pub(super) fn is_of_portal(&self) -> bool {
        self.via == Via::Portal.name() || self.action == "link.create"
    }

    /// What was done, in words, without the tenant and the key: `Rotated the key: grace 24h`.
    pub fn summary(&self) -> String {
        let done = match self.action.as_str() {
            "tenant.put" => "Changed the tenant",
            "tenant.delete" => "Deleted the tenant",
            "key.create" => "Made the key",
            "key.put" => "Added a secret",
            "key.change" => "Changed the key",
            "key.rotate" => "Rotated the key",
            "key.revoke" => "Revoked the key",
            "secret.revoke" => "Revoked a secret",
            "key.delete" => "Deleted the key",
            "keys.import" => "Imported keys",
            "block.set" => "Blocked",
            "block.lift" => "Lifted a block",
            "credit.add" => "Booked a payment",
            "credit.refund" => "Booked a refund",
            "counters.reset" => "Reset counters",
            "link.create" => "Made a link to the portal",
            "links.end" => "Ended the portal's links and sessions",
            "backup.restore" => "Restored a backup",
            other => other,
        };
        let fields = self.details.as_object().into_iter().flatten();
        let details: Vec<_> = fields
            .map(|(name, value)| {
                let name = heck::AsSnakeCase(name).to_string().replace('_', " ");
                match value {
                    Value::Bool(true) => name,
                    value => format!("{name} {}", in_words(value)),
                }
            })
            .collect();
        let unconfirmed = if self.unconfirmed {
            " (unconfirmed)"
        } else {
            ""
        };
        match details.is_empty() {
            true => format!("{done}{unconfirmed}"),
            false => format!("{done}{unconfirmed}: {}", details.join("; ")),
        }
    }
}

fn in_words(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::Null => return "none".into(),
        Value::String(text) => return text.clone(),
        Value::Array(items) => items.iter().map(in_words).collect(),
        Value::Object(fields) => (fields.iter())
            .map(|(name, value)| format!("{name}={}", in_words(value)))
            .collect(),
        other => return other.to_string(),
    };
    parts.join(", ")
}

fn bounded(mut details: Value) -> Value {
    if let Some(fields) = details.as_object_mut() {
        let nothing = [Value::Null, json!({}), json!([]), json!(false)];
        fields.retain(|_, value| !nothing.contains(value));
    }
    let text = details.to_string();
    if text.len() <= MAX_DETAILS_BYTES {
        return details;
    }
    let start = String::from_utf8_lossy(&text.as_bytes()[..MAX_DETAILS_BYTES / 2]);
    json!({"cutShort": start})
}
