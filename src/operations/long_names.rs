//! What the digests in a counter's name stand for. The directory has a long tenant or key id, and a
//! label has a value that is shown.

use std::collections::HashMap;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tollgate_core::keyspace;
use tollgate_core::policy::{Attribute, Directory, Policy};

use crate::counter_name::{CounterName, as_text, spelt};
use crate::records::{List, RedisDirectory};
use crate::redis_link::{Link, command};

/// The most names that are remembered at once.
const MAX_NAMES: usize = 100_000;

/// Asks the directory about each digest that turns up.
pub struct LongNames<'a> {
    policy: &'a Policy,
    /// By the digest or the label's name, and for a key's id its tenant.
    known: HashMap<(String, Option<String>), Option<String>>,
    /// A tenant's digest was in no record.
    pub has_unknown_tenant: bool,
}

/// The attributes in a counter's name. Those that it lacks are empty.
#[derive(Clone)]
pub struct Caller {
    pub tenant: String,
    pub key: String,
    /// The others, as in `model=large`.
    pub per: String,
}

impl<'a> LongNames<'a> {
    /// One that knows no name yet.
    pub fn new(policy: &'a Policy) -> Self {
        Self {
            policy,
            known: HashMap::new(),
            has_unknown_tenant: false,
        }
    }

    /// The name that this part of a counter's name stands for.
    pub fn resolve(
        &mut self,
        link: &mut Link,
        counter: &CounterName,
        attribute: Attribute,
        spelling: &str,
    ) -> Result<String> {
        if self.policy.attributes.labelled.contains(attribute) {
            return self.label(link, attribute, spelling);
        }
        let is_in_directory = attribute == Attribute::TENANT
            || (attribute == Attribute::KEY && self.policy.attributes.checks_keys());
        if !is_in_directory || keyspace::parse_short_digest(spelling).is_none() {
            return Ok(as_text(spelling));
        }
        let tenant = match counter.values.first() {
            Some(owner) if attribute == Attribute::KEY => {
                Some(self.resolve(link, counter, Attribute::TENANT, owner)?)
            }
            _ => None,
        };
        self.in_directory(link, spelling, tenant.as_deref())
    }

    /// The tenant that is spelt so, or the id of a key of `tenant`.
    pub fn in_directory(
        &mut self,
        link: &mut Link,
        spelling: &str,
        tenant: Option<&str>,
    ) -> Result<String> {
        if keyspace::parse_short_digest(spelling).is_none() {
            return Ok(as_text(spelling));
        }
        let question = (spelling.to_string(), tenant.map(String::from));
        if !self.known.contains_key(&question) {
            let name = self.look_up(link, spelling, tenant)?;
            self.remember(question.clone(), name);
        }
        let name = self.known[&question].clone();
        self.has_unknown_tenant |= name.is_none() && tenant.is_none();
        Ok(name.unwrap_or_else(|| spelling.into()))
    }

    /// Whose counter this is.
    pub fn caller_of(&mut self, link: &mut Link, name: &CounterName) -> Result<Caller> {
        let policy = self.policy;
        let mut text = |attribute, value: Option<&str>| {
            value.map_or(Ok(String::new()), |value| {
                self.resolve(link, name, attribute, value)
            })
        };
        let [tenant, key] = [Attribute::TENANT, Attribute::KEY];
        let others = name
            .caller()
            .filter(|(attribute, _)| name.limit.is_some() && ![tenant, key].contains(attribute));
        let mut pairs = Vec::new();
        for (attribute, value) in others {
            let value = text(attribute, Some(value))?;
            pairs.push(format!("{}={value}", policy.attributes.name(attribute)));
        }
        let (tenant, key) = match name.values.as_slice() {
            _ if name.limit.is_some() => (
                text(tenant, name.value(tenant))?,
                text(key, name.value(key))?,
            ),
            // The limit has left the policy, so the name must speak for itself. A key with no id is a digest.
            [owner, ..] if owner.starts_with('#') && !policy.attributes.checks_keys() => {
                let values: Vec<_> = name.values.iter().map(|value| as_text(value)).collect();
                (String::new(), values.join(":"))
            }
            [owner, others @ ..] => {
                let others: Result<Vec<_>> =
                    others.iter().map(|other| text(key, Some(other))).collect();
                (text(tenant, Some(owner))?, others?.join(":"))
            }
            [] => Default::default(),
        };
        Ok(Caller {
            tenant,
            key,
            per: pairs.join(" "),
        })
    }

    /// The value that is shown for this digest, or the digest if it has no label.
    fn label(&mut self, link: &mut Link, attribute: Attribute, spelling: &str) -> Result<String> {
        if keyspace::parse_short_digest(spelling).is_none() {
            return Ok(as_text(spelling));
        }
        let attribute = self.policy.attributes.name(attribute);
        let question = (
            keyspace::label(&self.policy.name, attribute, spelling),
            None,
        );
        if !self.known.contains_key(&question) {
            let found: Vec<Option<String>> = link.run([command("GET", &question.0)])?;
            // A client chose it, so it must not pass for another's digest.
            let escaped =
                |value: &str| as_text(&utf8_percent_encode(value, NON_ALPHANUMERIC).to_string());
            self.remember(question.clone(), found[0].as_deref().map(escaped));
        }
        Ok(self.known[&question]
            .clone()
            .unwrap_or_else(|| spelling.into()))
    }

    fn remember(&mut self, question: (String, Option<String>), name: Option<String>) {
        if self.known.len() == MAX_NAMES {
            self.known.clear();
        }
        self.known.insert(question, name);
    }

    /// The tenant with this digest, or the id of a key of `tenant`.
    fn look_up(
        &self,
        link: &mut Link,
        digest: &str,
        tenant: Option<&str>,
    ) -> Result<Option<String>> {
        match &self.policy.directory {
            Some(Directory::Static(directory)) => {
                let mut names = directory
                    .keys
                    .values()
                    .flat_map(|key| [&key.tenant, &key.id]);
                Ok(names
                    .find(|name| spelt(Attribute::TENANT, name) == digest)
                    .cloned())
            }
            Some(Directory::Redis(_)) => {
                let list = tenant.map_or(List::Tenants, List::KeysOf);
                RedisDirectory::new(self.policy, link)?.name_of_digest(list, digest)
            }
            None => Ok(None),
        }
    }
}
