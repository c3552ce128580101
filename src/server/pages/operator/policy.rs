//! The policy in force. Whatever it says of requests comes from the document without its secrets.

use axum::Extension;
use axum::response::Response;
use maud::{Markup, html};
use serde_json::Value;
use tollgate_core::limit::Algorithm;
use tollgate_core::policy::{Allowance, Directory, Limit, Policy};

use super::Surroundings;
use super::redaction::{HIDDEN, redacted};
use crate::access::Visitor;
use crate::pages::look::*;
use crate::pages::tenant::gauges::period;
use crate::problem::Problem;
use crate::source::CurrentPolicy;

pub async fn show(
    visitor: Visitor,
    Extension(surroundings): Extension<Surroundings>,
) -> Result<Response, Problem> {
    // It needs no Redis, but a large policy takes too long for the thread that answers everyone.
    let body = tokio::task::spawn_blocking(move || body(&surroundings.policy));
    let body = body.await.map_err(anyhow::Error::from)??;
    Ok(Page::new("Policy")
        .section("policy")
        .lead("As this server has it. To change it, edit its file, and roll that out to the proxies too.")
        .body(body)
        .render(&visitor))
}

fn body(current: &CurrentPolicy) -> anyhow::Result<Markup> {
    let document = current.document();
    let policy = Policy::from_value(&document).expect("it has been loaded before");
    let shown = redacted(&policy, &document);
    let whole = html! {
        (aside(html! { "Whatever could be a secret, or the digest of one, stands as " code { (HIDDEN) } "." }))
        details { summary { "Show the whole policy" } (code_block(&serde_saphyr::to_string(&shown)?)) }
    };
    Ok(html! {
        (card("", html! {}, summary(&policy, &shown)))
        (card("Limits", html! {}, limits(&policy, &shown["limits"])))
        @if let Some(models) = shown["llm"]["models"].as_object() { (card("Models", html! {}, prices(models))) }
        (card("The document", html! {}, whole))
    })
}

fn summary(policy: &Policy, shown: &Value) -> Markup {
    let directory = match &policy.directory {
        None => "None, so each key counts apart and none is checked",
        Some(Directory::Static(_)) => "In the policy",
        Some(Directory::Redis(_)) if policy.attributes.checks_keys() => {
            "Tenants and keys, in Redis"
        }
        Some(Directory::Redis(_)) => "Only tenants, in Redis",
    };
    let on_failure = match shown["on_store_failure"].as_str() {
        Some("allow") => "Requests pass, unless a limit says otherwise",
        _ => "Requests get 503, unless a limit says otherwise",
    };
    let plans = policy.plans().join(", ");
    facts([
        ("Name", name(&policy.name)),
        ("Directory", html! { (directory) }),
        (
            "Plans",
            html! { @if plans.is_empty() { "None" } @else { (name(&plans)) } },
        ),
        (
            "Journal",
            html! { @match policy.journal { Some(journal) => { "Kept for " (duration(journal.keep)) } None => "None" } },
        ),
        ("If Redis fails", html! { (on_failure) }),
        ("Exempt", rules(&shown["exempt"], "No request")),
    ])
}

fn limits(policy: &Policy, shown: &Value) -> Markup {
    let row = |(limit, shown): (&Limit, &Value)| {
        let per = limit
            .per
            .iter()
            .map(|attribute| policy.attributes.name(*attribute));
        let per = Vec::from_iter(per).join(" and ");
        [
            html! {
                strong { (limit.name) }
                @if limit.shadow { " " (badge(Tone::Plain, "Shadow")) }
                @if limit.hidden { " " (badge(Tone::Plain, "Hidden")) }
                (aside(kind(limit)))
            },
            html! { @if per.is_empty() { "Everyone together" } @else { (per) } },
            html! {
                (allowance(limit, limit.allowance))
                @for (plan, given) in &limit.plans {
                    (aside(html! { (name(&String::from_utf8_lossy(plan))) ": " (allowance(limit, *given)) }))
                }
            },
            html! {
                (rules(&shown["match"], "Every request"))
                @if !limit.except.is_empty() { .aside { "Except " (rules(&shown["except"], "")) } }
                @if limit.counts.is_some() { (aside(html! { "Counts answers of " (words(&shown["counts"]["status"])) })) }
            },
            html! {
                @if let Some(history) = limit.history { div { "History for " (duration(history)) } }
                @if !limit.notify.is_empty() { div { "Notices at " (words(&shown["notify"])) } }
                @if let Some(wait) = shown["wait"].as_str() { div { "Waits up to " (wait) } }
            },
        ]
    };
    let shown = shown
        .as_array()
        .into_iter()
        .flatten()
        .filter(|limit| limit.is_object());
    let rows: Vec<_> = policy
        .limits
        .iter()
        .map(|limit| &**limit)
        .zip(shown)
        .map(row)
        .collect();
    let (hidden, headings) = (
        policy.limits.len() - rows.len(),
        [
            Column::text("Limit"),
            Column::text("Per"),
            Column::text("Allows"),
            Column::text("Applies to"),
            Column::text("Also"),
        ],
    );
    html! {
        (table("Limits", headings, rows))
        @if hidden > 0 { (aside(html! { "And " (hidden) " more." })) }
    }
}

fn kind(limit: &Limit) -> &'static str {
    match limit.algorithm {
        Algorithm::FixedWindow => "Fixed window",
        Algorithm::TokenBucket => "Token bucket",
        Algorithm::SlidingWindow => "Sliding window",
        Algorithm::Concurrency => "Concurrency",
        Algorithm::Balance => "Prepaid credit",
    }
}

fn allowance(limit: &Limit, allowance: Allowance) -> String {
    let Allowance::Limited(most) = allowance else {
        return "Unlimited".into();
    };
    let amount = format!("{} {}", amount(limit.unit, most as i64), period(limit));
    match limit.is_balance() {
        true if most == 0 || !limit.has_allowance() => "What was paid in".into(),
        true => format!("{amount}, then credit"),
        false => amount,
    }
}

/// A line for each rule.
fn rules(rules: &Value, if_absent: &str) -> Markup {
    html! {
        @match rules.as_array() {
            Some(rules) => @for rule in rules { div { (name(&rule_in_words(rule))) } },
            None => (if_absent),
        }
    }
}

/// As in `read /api/**; plan: pro`.
fn rule_in_words(rule: &Value) -> String {
    let Some(fields) = rule.as_object() else {
        return words(rule);
    };
    let route = ["methods", "paths"].map(|field| fields.get(field).map(words));
    let route = Vec::from_iter(route.into_iter().flatten()).join(" ");
    let others = fields
        .iter()
        .filter_map(|(field, value)| match field.as_str() {
            "methods" | "paths" => None,
            "attributes" => Some(words(value)),
            _ => Some(format!("{field}: {}", words(value))),
        });
    let parts: Vec<_> = [route]
        .into_iter()
        .chain(others)
        .filter(|part| !part.is_empty())
        .collect();
    if parts.is_empty() {
        "Every request".into()
    } else {
        parts.join("; ")
    }
}

/// Any part of the document on one line.
fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(entries) => Vec::from_iter(entries.iter().map(words)).join(", "),
        Value::Object(fields) => Vec::from_iter(
            fields
                .iter()
                .map(|(name, value)| format!("{name}: {}", words(value))),
        )
        .join("; "),
        other => other.to_string(),
    }
}

fn prices(models: &serde_json::Map<String, Value>) -> Markup {
    let row = |(model, prices): (&String, &Value)| {
        let mut others = prices.clone();
        let [input, output] =
            ["input", "output"].map(|field| others.as_object_mut()?.shift_remove(field));
        let cell = |price: Option<Value>| html! { (words(&price.unwrap_or_default())) };
        [
            name(model),
            cell(input),
            cell(output),
            name(&words(&others)),
        ]
    };
    let headings = [
        Column::text("Model"),
        Column::number("Input"),
        Column::number("Output"),
        Column::wide("Also"),
    ];
    html! {
        (aside("The prices of tokens are for a million."))
        (table("Models", headings, models.iter().map(row)))
    }
}
