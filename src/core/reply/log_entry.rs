//! What Tollgate leaves for Envoy's access log, as one line of `name=value` pairs:
//!
//! ```text
//! id=req_5f0c9d1e7a3b48c2e610 verdict=allowed limit=key.read remaining=599 tenant=acme key=crm-sync
//! ```
//!
//! It is one value because each costs a host call. Costs that a response tells are added as they are
//! learnt, as in `cost.tokens=412`.

use crate::classify::{Caller, Identity};
use crate::journal::RequestId;
use crate::keyspace;
use crate::policy::{Attribute, Limit};
use crate::store::Standing;

/// One request's `name=value` pairs.
#[derive(Clone, Debug)]
pub struct LogEntry(pub String);

/// Pairs to append to an entry, each with the space before it.
#[derive(Debug, Default)]
pub struct LoggedCosts(pub String);

impl LogEntry {
    /// `named` is the limit behind the verdict, and `shown` the one that the headers describe.
    pub fn new(
        id: RequestId,
        verdict: &str,
        named: Option<&Standing>,
        shown: Option<&Standing>,
        caller: &str,
    ) -> Self {
        let mut line = String::with_capacity(160);
        line.push_str("id=");
        id.write(&mut line);
        line.push_str(" verdict=");
        line.push_str(verdict);
        if let Some(named) = named {
            line.push_str(" limit=");
            line.push_str(&named.limit.name);
            line.push_str(" remaining=");
            line.push_str(&named.limit.unit.digits(named.remaining));
        }
        let position = |standing: &Standing| standing.limit.position;
        if named.map(position) != shown.map(position) {
            line.extend([
                " shown=",
                &shown.map_or("none".into(), |shown| {
                    shown.limit.unit.digits(shown.remaining)
                }),
            ]);
        }
        line.push_str(caller);
        Self(line)
    }

    /// An entry as Envoy holds it.
    pub fn read(bytes: Vec<u8>) -> Option<Self> {
        String::from_utf8(bytes).ok().map(Self)
    }

    /// The end of an entry: the tenant, the key's id or digest, and the model.
    pub fn caller(identity: &Identity) -> String {
        let mut caller = String::with_capacity(64);
        if let Caller::Rejected(rejection) = &identity.caller
            && let Some(key) = rejection.record()
        {
            for (label, value) in [(" tenant=", &key.tenant), (" key=", &key.id)] {
                caller.push_str(label);
                keyspace::push_readable(&mut caller, value.as_bytes());
            }
            return caller;
        }
        let has_model = identity.has_listed_model();
        let model = has_model.then_some((" model=", Attribute::MODEL));
        for (label, attribute) in [(" tenant=", Attribute::TENANT), (" key=", Attribute::KEY)]
            .into_iter()
            .chain(model)
        {
            let length = caller.len();
            caller.push_str(label);
            if keyspace::push_attribute(&mut caller, identity, attribute).is_err() {
                caller.truncate(length);
            }
        }
        caller
    }

    /// The value of the pair called `name`.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0
            .split(' ')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

impl LoggedCosts {
    pub fn add(&mut self, limit: &Limit, cost: u64) {
        self.0.push_str(" cost.");
        self.0.push_str(&limit.name);
        self.0.push('=');
        self.0.push_str(&limit.unit.digits(cost));
    }
}
