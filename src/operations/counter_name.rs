//! Reads back the names that the filter gives its counters. `docs/storage.md` has the format.

use std::rc::Rc;

use percent_encoding::percent_decode_str;
use tollgate_core::classify::{Identity, Value};
use tollgate_core::keyspace;
use tollgate_core::policy::{Attribute, Currency, Limit, Policy, Unit};

/// A counter's name, or that of something that is kept beside a counter.
pub struct CounterName<'a> {
    /// As the policy has it now.
    pub limit_name: &'a str,
    pub unit: Unit,
    /// `None` if the policy has no such limit, or one that is per something else now.
    pub limit: Option<&'a Rc<Limit>>,
    /// As the name spells them, the owner first.
    pub values: Vec<&'a str>,
    attributes: Vec<Attribute>,
    /// What follows a `/`: `h` for the history, `s` for slots, and so on.
    pub suffix: &'a str,
}

impl<'a> CounterName<'a> {
    /// `None` unless the name belongs to one of this policy's counters.
    pub fn parse(policy: &'a Policy, name: &'a str) -> Option<Self> {
        let rest = name
            .strip_prefix(keyspace::PREFIX)?
            .strip_prefix(&policy.name)?
            .strip_prefix(":{")?;
        let (owner_value, rest) = rest.split_once("}:")?;
        let (rest, suffix) = rest.split_once('/').unwrap_or((rest, ""));
        let mut parts = rest.split(':');
        let marked = parts.next()?;
        let (limit_name, currency) = marked.split_once('=').unwrap_or((marked, ""));
        let unit = Currency::parse(currency).map_or(Unit::Count, Unit::Money);
        let values: Vec<_> = [owner_value]
            .into_iter()
            .filter(|value| *value != "*")
            .chain(parts)
            .collect();
        let limit = policy
            .limit_stored_as(limit_name)
            .filter(|limit| limit.unit == unit);
        let owner = limit.and_then(|limit| keyspace::owner(limit, policy.attributes.checks_keys()));
        let others = limit
            .into_iter()
            .flat_map(|limit| limit.per.iter().copied())
            .filter(|attribute| Some(*attribute) != owner);
        let attributes: Vec<_> = owner.into_iter().chain(others).collect();
        Some(Self {
            limit_name: policy.current_name(limit_name),
            unit,
            limit: limit.filter(|_| attributes.len() == values.len()),
            values,
            attributes,
            suffix,
        })
    }

    /// The limit, if this is its counter or its balance, and nothing that is kept beside one.
    pub fn counted_limit(&self) -> Option<&'a Limit> {
        let limit = self.limit?;
        (self.suffix == keyspace::ending(limit).trim_start_matches('/')).then_some(limit)
    }

    /// An attribute's value as the name spells it.
    pub fn value(&self, attribute: Attribute) -> Option<&'a str> {
        self.values
            .get(
                self.attributes
                    .iter()
                    .position(|known| *known == attribute)?,
            )
            .copied()
    }

    /// Each attribute with its value as the name spells it.
    pub fn caller(&self) -> impl Iterator<Item = (Attribute, &'a str)> {
        self.attributes
            .iter()
            .copied()
            .zip(self.values.iter().copied())
    }
}

/// A value from a counter's name as text. It stays escaped where it could pass for another value: if
/// it is not UTF-8, or looks like a digest or a stand-in, or like one of those when escaped.
pub fn as_text(spelling: &str) -> String {
    let Ok(text) = percent_decode_str(spelling).decode_utf8() else {
        return spelling.into();
    };
    let is_like_an_escape = || percent_decode_str(&text).ne(text.bytes()) && as_text(&text) == text;
    let is_like_a_stand_in = text.starts_with(keyspace::STAND_IN) && spelling.starts_with('%');
    if keyspace::parse_short_digest(&text).is_some() || is_like_a_stand_in || is_like_an_escape() {
        return spelling.into();
    }
    text.into()
}

/// How a counter's name spells this value.
pub fn spelt(attribute: Attribute, value: &str) -> String {
    let (mut identity, mut text) = (Identity::default(), String::new());
    identity.set(attribute, Value::Single(value.into()));
    keyspace::push_attribute(&mut text, &identity, attribute).expect("it has just been set");
    text
}
