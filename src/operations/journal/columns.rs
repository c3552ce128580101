//! Entries as the rows of a spreadsheet.

use std::fmt::Display;

use tollgate_core::policy::Policy;

use super::entry::{Entry, is_shown_to_tenants};
use crate::spreadsheet::as_cell;

const BEFORE_COSTS: [&str; 13] = [
    "id",
    "time",
    "key",
    "method",
    "path",
    "status",
    "model",
    "tier",
    "attributes",
    "input_tokens",
    "output_tokens",
    "other_usage",
    "estimated",
];
const AFTER_COSTS: [&str; 5] = ["other_costs", "refused", "limit", "reason", "count"];

/// The columns of one policy's entries. Each limit that bills has its own, so that it can be added up.
pub struct Columns {
    limits: Vec<String>,
}

impl Columns {
    /// With `for_tenant`, it is for entries that have been through [`Entry::for_tenant`].
    pub fn new(policy: &Policy, for_tenant: bool) -> Self {
        let billing = policy.limits.iter().filter(|limit| {
            (limit.history.is_some() || limit.is_balance())
                && (!for_tenant || is_shown_to_tenants(limit))
        });
        Self {
            limits: billing.map(|limit| limit.name.clone()).collect(),
        }
    }

    pub fn headings(&self) -> Vec<String> {
        let costs = self.limits.iter().map(|limit| format!("cost.{limit}"));
        let before = BEFORE_COSTS.map(String::from).into_iter();
        before
            .chain(costs)
            .chain(AFTER_COSTS.map(String::from))
            .collect()
    }

    /// What users have named stays text in a spreadsheet.
    pub fn cells(&self, entry: &Entry) -> Vec<String> {
        let text = |text: &Option<String>| as_cell(text.as_deref().unwrap_or_default());
        let is_plain = |kind: &str| kind == "input" || kind == "output";
        let other_tokens = entry.tokens.iter().filter(|(kind, _)| !is_plain(kind));
        let before = [
            entry.id.clone(),
            entry.time.clone(),
            text(&entry.key),
            text(&entry.method),
            text(&entry.path),
            figure(entry.status),
            text(&entry.model),
            text(&entry.tier),
            pairs(&entry.attributes),
            figure(entry.tokens.get("input")),
            figure(entry.tokens.get("output")),
            pairs(other_tokens.chain(&entry.units)),
            figure(entry.estimated),
        ];
        let costs = self.limits.iter().map(|it| figure(entry.costs.get(it)));
        let after = [
            pairs(
                entry
                    .costs
                    .iter()
                    .filter(|(it, _)| !self.limits.contains(it)),
            ),
            text(&entry.refused),
            text(&entry.limit),
            text(&entry.reason),
            figure(entry.count),
        ];
        before.into_iter().chain(costs).chain(after).collect()
    }
}

fn figure(figure: Option<impl Display>) -> String {
    figure.map(|it| it.to_string()).unwrap_or_default()
}

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, impl Display)>) -> String {
    let pair = |(name, value)| format!("{name}={value}");
    as_cell(&Vec::from_iter(pairs.into_iter().map(pair)).join(" "))
}
