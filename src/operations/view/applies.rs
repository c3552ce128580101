//! Whether a limit can apply to a caller of whom only the records are known.

use tollgate_core::classify::Identity;
use tollgate_core::policy::{Attribute, Limit, Part, Policy, Rule, Text};

/// False only if no request of the caller could match, as when the limit is for another plan.
pub fn may_apply(policy: &Policy, limit: &Limit, caller: &Identity) -> bool {
    let answers = |rule: &Rule| -> Vec<Option<bool>> {
        let conditions = rule.attributes.iter();
        (conditions.map(|(attribute, texts)| holds(policy, caller, *attribute, texts))).collect()
    };
    let may_hold = |rule: &Rule| !answers(rule).contains(&Some(false));
    let must_hold = |rule: &Rule| {
        asks_only_for_attributes(rule) && answers(rule).iter().all(|it| *it == Some(true))
    };
    let allowed_models = (caller.key_record()).and_then(|key| key.allow.as_ref()?.on(Part::Model));
    (limit.matches.as_ref()).is_none_or(|rules| rules.iter().any(may_hold))
        && !limit.except.iter().any(must_hold)
        && allowed_models.is_none_or(|models| may_hold(&models.rule))
}

/// `None` if only a request can tell.
fn holds(policy: &Policy, caller: &Identity, attribute: Attribute, texts: &[Text]) -> Option<bool> {
    let is_recorded = caller.is_readable(attribute) && !attribute.is_built_in();
    let Some(value) = caller.text(attribute) else {
        let is_known_to_lack = match attribute {
            Attribute::PLAN => policy.attributes.checks_keys(),
            _ => is_recorded && caller.key_record().is_some(),
        };
        return is_known_to_lack.then_some(false);
    };
    let matches = |text: &Text| match text {
        Text::Regex { exact, .. } => policy.regexes.matching(value).contains(*exact),
        _ => text.matches_literally(value, <[u8]>::eq),
    };
    // The filter reads a value in several ways, and so may match it in another case.
    let nearly = |text: &Text| text.matches_literally(value, <[u8]>::eq_ignore_ascii_case);
    match texts.iter().any(matches) {
        true => Some(true),
        // A rule may have any of a model's names, and a page knows only the policy's.
        false if attribute == Attribute::MODEL && !texts.iter().all(|it| is_listed(policy, it)) => {
            None
        }
        false => (!texts.iter().any(nearly)).then_some(false),
    }
}

fn is_listed(policy: &Policy, text: &Text) -> bool {
    matches!(text, Text::Exact(name) if policy.llm.models.iter().any(|model| model.name == *name))
}

fn asks_only_for_attributes(rule: &Rule) -> bool {
    rule.methods.is_empty()
        && !rule.has_paths()
        && rule.hosts.is_empty()
        && rule.routes.is_empty()
        && rule.addresses.is_empty()
        && rule.headers.is_empty()
}
