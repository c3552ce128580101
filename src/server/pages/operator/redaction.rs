//! A policy's document as everyone who can sign in may see it.

use serde_json::{Map, Value};
use tollgate_core::policy::{Attribute, Policy};

/// What stands in the place of a value that may be a secret, or the digest of one.
pub const HIDDEN: &str = "(hidden)";
/// The most entries of one list or map that are shown.
const MOST_ENTRIES: usize = 100;

/// The document without its secrets, and with its long lists cut short.
pub fn redacted(policy: &Policy, document: &Value) -> Value {
    let mut shown = shortened(document);
    let static_keys = shown.pointer_mut("/directory/static/keys");
    for key in entries(static_keys).filter_map(Value::as_object_mut) {
        key.insert("sha256".into(), HIDDEN.into());
    }
    for list in ["/exempt", "/directory/anonymous", "/directory/required"] {
        entries(shown.pointer_mut(list)).for_each(|rule| hide_values(policy, rule));
    }
    for limit in entries(shown.get_mut("limits")) {
        for list in ["/match", "/except", "/cost/by"] {
            entries(limit.pointer_mut(list)).for_each(|rule| hide_values(policy, rule));
        }
    }
    shown
}

/// A rule can let a caller in by a header or an attribute that only the two of them know.
fn hide_values(policy: &Policy, rule: &mut Value) {
    let is_public = |attribute: Attribute| match attribute {
        Attribute::KEY => policy.attributes.checks_keys(),
        _ if policy.attributes.may_be_secret(attribute) => false,
        _ => {
            attribute.is_built_in()
                || policy.attributes.labelled.contains(attribute)
                || is_from_records(policy, attribute)
        }
    };
    for field in ["headers", "attributes"] {
        for (name, values) in rule
            .get_mut(field)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            if field == "headers" || !policy.attributes.find(name).is_some_and(is_public) {
                entries(Some(values))
                    .filter(|value| **value != "*" && !value.is_boolean())
                    .for_each(|value| *value = HIDDEN.into());
            }
        }
    }
}

fn is_from_records(policy: &Policy, attribute: Attribute) -> bool {
    let sources = policy.attributes.from_records.as_ref();
    sources.is_some_and(|sources| sources.alone.contains(attribute))
}

/// The entries of a list. Anything else is its own only entry.
fn entries(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.into_iter().flat_map(|list| match list {
        Value::Array(entries) => entries.iter_mut(),
        other => std::slice::from_mut(other).iter_mut(),
    })
}

fn shortened(value: &Value) -> Value {
    let rest = |length: usize| {
        (length > MOST_ENTRIES).then(|| format!("and {} more", length - MOST_ENTRIES))
    };
    match value {
        Value::Array(entries) => {
            let first = entries.iter().take(MOST_ENTRIES).map(shortened);
            first.chain(rest(entries.len()).map(Value::from)).collect()
        }
        Value::Object(fields) => {
            let first = fields
                .iter()
                .take(MOST_ENTRIES)
                .map(|(name, value)| (name.clone(), shortened(value)));
            let last = rest(fields.len()).map(|rest| ("…".into(), rest.into()));
            first.chain(last).collect::<Map<_, _>>().into()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(document: &Value) -> String {
        redacted(&Policy::from_value(document).unwrap(), document).to_string()
    }

    #[test]
    fn no_rule_and_no_static_key_shows_a_secret_or_a_digest() {
        let digest = "ab".repeat(32);
        let rule = json!({
            "headers": {"x-internal": ["s3cret", {"prefix": "s3cret"}, 31337], "x-any": ["*"]},
            "attributes": {"session": ["s3cret"], "region": ["eu"], "address": ["192.0.2.1"]},
        });
        let (mut costed, mut narrower) = (rule.clone(), rule.clone());
        narrower["methods"] = json!(["read"]);
        costed["cost"] = 2.into();
        let mut document = json!({
            "identity": {
                "session": [{"cookie": "session"}],
                "region": [{"header": "x-region", "shown": true}],
            },
            "exempt": [narrower, {"attributes": {"key": [digest]}}],
            "limits": [{
                "name": "calls", "per": ["key"], "limit": 5, "window": "1m",
                "match": [rule], "except": [narrower], "cost": {"by": [costed]},
            }],
        });
        let without_directory = shown(&document);

        document["exempt"][1] = json!({"attributes": {"key": ["monitor"]}});
        document["directory"] = json!({
            "static": {"keys": [{"id": "monitor", "tenant": "acme", "sha256": digest}]},
            "anonymous": [rule],
            "required": [rule],
        });
        let with_directory = shown(&document);
        assert!(with_directory.contains(r#""key":["monitor"]"#));

        for text in [without_directory, with_directory] {
            for secret in ["s3cret", "31337", "abab"] {
                assert!(!text.contains(secret), "{secret} in {text}");
            }
            for kept in [
                r#""x-any":["*"]"#,
                r#""region":["eu"]"#,
                r#""address":["192.0.2.1"]"#,
            ] {
                assert!(text.contains(kept), "no {kept} in {text}");
            }
        }
    }

    #[test]
    fn a_long_list_says_how_much_is_left_out() {
        let paths = Vec::from_iter((0..130).map(|number| format!("/p{number}")));
        let limit = json!({"name": "calls", "per": [], "limit": 5, "window": "1m", "match": [{"paths": paths}]});
        assert!(shown(&json!({"limits": [limit]})).contains(r#""/p99","and 30 more"]"#));
    }
}
