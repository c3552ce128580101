//! What is known of one request for its entry, from its headers to its last cost.

use super::format::{self, Entry, Fields};
use super::id::RequestId;
use crate::charge::{Change, Debt};
use crate::classify::{Caller, Identity, Matcher, Request};
use crate::keyspace;
use crate::llm::Metered;
use crate::policy::{Attribute, MAX_LABEL_BYTES, Policy, Unit};

/// Attributes that would take a request's description beyond this are left out.
const MAX_DESCRIPTION_BYTES: usize = 1024;

/// A request's entry, while that is not yet final.
#[derive(Default)]
pub struct Draft {
    /// See [`tenant_of`].
    pub(super) tenant: String,
    pub(super) key: Fields,
    /// The method, the path's pattern, the model and the attributes that are shown.
    pub(super) request: Fields,
    /// What it has used, and what that has cost.
    outcome: Fields,
    /// That of the last cost in money.
    unit: Unit,
    is_billed: bool,
    /// What the client is told, once that is known.
    pub status: Option<u16>,
}

impl Draft {
    /// Notes whose request it is and what it asks for, in the place of what was known before.
    pub fn describe(&mut self, policy: &Policy, request: &Request, matcher: Option<&Matcher>) {
        let (identity, text) = (&request.identity, &mut String::with_capacity(64));
        self.tenant = tenant_of(identity);
        self.key.0.clear();
        self.key.0.reserve(32);
        self.key
            .text(format::KEY, spell(text, identity, Attribute::KEY));

        let fields = &mut self.request;
        fields.0.clear();
        fields.0.reserve(64);
        fields.method(request.headers.method());
        if let Some(pattern) = matcher.and_then(Matcher::closest_pattern) {
            text.clear();
            pattern.write(text);
            fields.text(format::PATH, text);
        }
        if identity.has_listed_model() {
            fields.text(format::MODEL, spell(text, identity, Attribute::MODEL));
        }
        if identity.shown.is_empty() {
            return;
        }
        for (attribute, name, _) in policy.attributes.iter() {
            if let Some(value) = shown_value(identity, attribute)
                && fields.0.len() + name.len() + value.len() < MAX_DESCRIPTION_BYTES
            {
                fields.text(format::ATTRIBUTE, &[name, "=", value].concat());
            }
        }
    }

    /// Notes what a language model has used for it.
    pub fn note_usage(&mut self, metered: &Metered) {
        let (fields, total) = (&mut self.outcome, metered.total());
        fields.0.reserve(64);
        for quantity in total.used() {
            fields.number(format::FIRST_QUANTITY + quantity as u8, total.get(quantity));
        }
        for tier in metered.tiers.special() {
            fields.text(format::TIER, tier.name());
        }
        fields.flag(match metered.is_estimated {
            true => format::ESTIMATED,
            false => format::STATED,
        });
    }

    /// Notes a debt of the request's, if that goes into a history or takes credit.
    pub fn note_debt(&mut self, debt: &Debt) {
        let limit = &debt.limit;
        let takes_credit = limit.is_balance() && debt.is_billed && debt.change != Change::Record;
        if debt.cost == 0 || !(takes_credit || debt.recorded() > 0) {
            return;
        }
        self.is_billed = true;
        let tag = match limit.unit.currency() {
            Some(currency) if limit.unit != self.unit => {
                self.unit = limit.unit;
                self.outcome.text(format::CURRENCY, currency);
                format::MONEY
            }
            Some(_) => format::MONEY,
            None => format::COST,
        };
        self.outcome.amount(tag, &limit.stored_name, debt.cost);
    }

    /// Whether it has had a cost, and so gets an entry.
    pub fn is_billed(&self) -> bool {
        self.is_billed
    }

    /// The entry of a call whose costs are all known.
    pub fn finish(mut self, policy: &Policy, id: RequestId) -> Entry {
        if let Some(status) = self.status {
            self.outcome.number(format::STATUS, status.into());
        }
        Entry {
            list: keyspace::calls(&policy.name, &self.tenant),
            member: Entry::member_of(id, [&self.key, &self.request, &self.outcome]),
            is_refusal: false,
        }
    }
}

/// Whose journal has this caller's entries: its tenant as a counter's name spells it, or `*` if it has none.
pub fn tenant_of(identity: &Identity) -> String {
    let mut tenant = String::with_capacity(32);
    if spell(&mut tenant, identity, Attribute::TENANT).is_empty() {
        tenant.push_str(keyspace::NO_TENANT);
    }
    tenant
}

/// Puts an attribute into `out` as the access log has it. A key that was valid once is still its tenant's.
fn spell<'a>(out: &'a mut String, identity: &Identity, attribute: Attribute) -> &'a str {
    out.clear();
    let former = match &identity.caller {
        Caller::Rejected(rejection) => rejection.record(),
        _ => None,
    };
    match (former, attribute) {
        (Some(key), Attribute::TENANT) => keyspace::push_readable(out, key.tenant.as_bytes()),
        (Some(key), Attribute::KEY) => keyspace::push_readable(out, key.id.as_bytes()),
        _ => drop(keyspace::push_attribute(out, identity, attribute)),
    }
    out
}

/// The value of one of the policy's own attributes, if that is shown and is a short line of text.
fn shown_value(identity: &Identity, attribute: Attribute) -> Option<&str> {
    let is_shown = identity.shown.contains(attribute) && !attribute.is_built_in();
    let value = str::from_utf8(identity.text(attribute).filter(|_| is_shown)?).ok()?;
    (value.len() <= MAX_LABEL_BYTES && !value.contains(char::is_control)).then_some(value)
}
