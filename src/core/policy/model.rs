//! A whole policy, once it has been read.

use std::collections::BinaryHeap;
use std::rc::Rc;

use super::attribute::Attribute;
use super::directory::Directory;
use super::identity::Attributes;
use super::index::PathIndex;
use super::journal::JournalSettings;
use super::limits::Limit;
use super::models::Llm;
use super::response::ResponseStyle;
use super::rule::Rule;
use super::store::StoreSettings;
use super::text::{Regexes, Text};
use crate::limit::Millis;

/// Everything that one filter enforces. `docs/policy.md` describes each field.
#[derive(Debug)]
pub struct Policy {
    pub name: String,
    pub store: StoreSettings,
    pub attributes: Attributes,
    pub ipv6_prefix: u8,
    pub directory: Option<Directory>,
    /// `directory.anonymous`.
    pub anonymous: Vec<Rule>,
    /// `directory.required`.
    pub required: Vec<Rule>,
    /// Attributes to tell the upstream, each with its header.
    pub forward: Vec<(Attribute, String)>,
    pub exempt: Vec<Rule>,
    pub limits: Vec<Rc<Limit>>,
    pub llm: Rc<Llm>,
    pub journal: Option<JournalSettings>,
    pub max_request_body: usize,
    /// The fields that sources read from a request's body.
    pub body_paths: Vec<String>,
    /// Whether any limit needs a request's body, and so the holder behind the filter.
    pub reads_bodies: bool,
    /// Whether it can tell every model that a request names, as a key's `allow` may need.
    pub reads_models: bool,
    pub response: ResponseStyle,
    pub index: PathIndex,
    pub regexes: Regexes,
    /// Envoy is asked for the address only if something reads it.
    pub reads_address: bool,
    /// The same for the route's name.
    pub reads_route: bool,
    /// Whether a request gets 503 if its key or the blocks cannot be looked up, though no limit needs them.
    pub fails_closed: bool,
}

impl Policy {
    /// Whether any limit has `history`.
    pub fn keeps_history(&self) -> bool {
        self.limits.iter().any(|limit| limit.history.is_some())
    }

    /// Whether any limit is a balance.
    pub fn has_balance(&self) -> bool {
        self.limits.iter().any(|limit| limit.is_balance())
    }

    /// What it has that only Redis can keep, in words.
    pub fn needs_redis_for(&self) -> Option<&'static str> {
        let for_balance = self.has_balance().then_some("a balance");
        for_balance.or(self.journal.map(|_| "the journal"))
    }

    /// Whether Redis keeps a history or a balance for it, and so the workers' marks without an expiry.
    pub fn keeps_ledger(&self) -> bool {
        self.keeps_history() || self.has_balance()
    }

    /// The longest `wait` of the limits that are enforced, if one has any.
    pub fn longest_wait(&self) -> Option<Millis> {
        let enforced = self.limits.iter().filter(|limit| !limit.shadow);
        enforced.filter_map(|limit| limit.wait).max()
    }

    /// The limit that the store knows as `name`.
    pub fn limit_stored_as(&self, name: &str) -> Option<&Rc<Limit>> {
        self.limits.iter().find(|limit| limit.stored_name == name)
    }

    /// The name of the limit that a record or a counter calls `name`.
    pub fn current_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.limit_stored_as(name).map_or(name, |limit| &limit.name)
    }

    /// The limit called `name`.
    pub fn limit(&self, name: &str) -> Option<&Rc<Limit>> {
        self.limits.iter().find(|limit| limit.name == name)
    }

    /// The plans that limits and rules name, in order.
    pub fn plans(&self) -> Vec<&str> {
        let of_limits = self.limits.iter().flat_map(|limit| limit.plans.keys());
        let in_rules = self.rules().flat_map(|rule| &rule.attributes);
        let in_rules = in_rules
            .filter(|(attribute, _)| *attribute == Attribute::PLAN)
            .flat_map(|(_, plans)| plans);
        let mut plans: Vec<_> = of_limits
            .filter_map(|plan| str::from_utf8(plan).ok())
            .collect();
        plans.extend(in_rules.filter_map(|plan| {
            if let Text::Exact(plan) = plan {
                Some(plan.as_str())
            } else {
                None
            }
        }));
        let mut plans = BinaryHeap::from(plans).into_sorted_vec();
        plans.dedup();
        plans
    }

    /// Every rule of `match`, `except`, `exempt`, `anonymous`, `required` and a cost.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.limits
            .iter()
            .flat_map(|limit| limit.rules())
            .chain(&self.exempt)
            .chain(&self.anonymous)
            .chain(&self.required)
    }
}
