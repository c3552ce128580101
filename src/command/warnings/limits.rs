//! Settings that are needless, or that refuse more than they seem to. None lets a request pass uncounted.

use tollgate_core::policy::{
    Attribute, Cost, CostSource, FieldPath, Limit, Policy, Problem, Rule, why_it_never_holds,
};

use crate::policy_file::PolicyFile;

pub fn warnings(file: &PolicyFile) -> Vec<Problem> {
    let policy = &*file.policy;
    let root = FieldPath::default();
    let mut found = Vec::new();
    for limit in &policy.limits {
        let path = root.field("limits").index(limit.position);
        found.extend(of_exceptions(policy, &limit.except, &path.field("except")));
        found.extend(of_settings(file, limit).map(|(field, cause)| Problem {
            path: path.field(field),
            cause: cause.into(),
        }));
    }
    found.extend(of_exceptions(policy, &policy.exempt, &root.field("exempt")));
    if policy.journal.is_some() && !policy.keeps_ledger() {
        found.push(Problem {
            path: root.field("journal"),
            cause: "keeps only refusals, since no limit has `history` or is a balance".into(),
        });
    }
    for attribute in [Attribute::TENANT, Attribute::PLAN] {
        let name = policy.attributes.name(attribute);
        if policy.attributes.checks_keys() && !policy.attributes.sources(attribute).is_empty() {
            found.push(Problem {
                path: root.field("identity").field(name),
                cause: format!("is ignored, because the directory alone supplies `{name}`"),
            });
        }
    }
    found
}

fn of_exceptions(policy: &Policy, rules: &[Rule], path: &FieldPath) -> Vec<Problem> {
    let mut found = Vec::new();
    for (position, rule) in rules.iter().enumerate() {
        for (attribute, values) in &rule.attributes {
            let path = path
                .index(position)
                .field("attributes")
                .field(policy.attributes.name(*attribute));
            let reason = why_it_never_holds(policy, rule, *attribute, values);
            found.extend(reason.map(|reason| Problem {
                path,
                cause: format!("can never hold: {reason}"),
            }));
        }
    }
    found
}

fn of_settings(
    file: &PolicyFile,
    limit: &Limit,
) -> impl Iterator<Item = (&'static str, &'static str)> {
    let upfront_cost = match &limit.cost {
        Cost::Fixed(cost) => *cost,
        Cost::FromResponse(cost) => cost.reserve.unwrap_or(0),
        Cost::ByRule { rules, default } => {
            rules.iter().map(|(_, cost)| *cost).fold(*default, u64::max)
        }
        Cost::Attribute { .. } => 0,
    };
    let capacity = limit
        .rate(None, None, None)
        .map_or(u64::MAX, |rate| rate.capacity);
    let is_too_small = |plan: &Vec<u8>| {
        limit
            .rate(Some(plan), None, None)
            .is_some_and(|rate| (1..upfront_cost).contains(&rate.capacity))
    };
    let is_local = file.insists_on_local_store();
    let is_price = |path: &Vec<String>| path.len() > 1 && path[0] == "usage" && path[1] == "cost";
    let reads_price = limit.cost.of_response().is_some_and(|cost| {
        matches!(&cost.source, CostSource::Body(fields) if fields.iter().flat_map(|field| &field.0).any(is_price))
    });
    let checks = [
        (
            reads_price,
            "cost",
            "is rounded up to a whole number, so a price of 0.001 costs 1; for a budget, write `cost: money`",
        ),
        (
            capacity > 0 && upfront_cost > capacity,
            "cost",
            "is more than the limit, so requests get 403 unless a plan or a grant raises it",
        ),
        (
            limit.plans.keys().any(is_too_small),
            "plans",
            "has a plan that is less than the cost or the reservation, so its requests get 403",
        ),
        (
            is_local && limit.prepay.is_some(),
            "prepay",
            "spares trips to Redis, and this policy's store is local",
        ),
    ];
    checks
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, field, cause)| (field, cause))
}
