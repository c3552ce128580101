//! Mistakes that take the whole policy to see. Each would switch a limit off, or put it in clients' hands.

use super::attribute::Attribute;
use super::cost::Cost;
use super::coverage::Coverage;
use super::digest::read_digest;
use super::directory::Directory;
use super::limits::Limit;
use super::model::Policy;
use super::money::Figure;
use super::node::Node;
use super::overrides::limit_and_value;
use super::rule::Rule;
use super::source::Place;
use super::spelling::{meant_by, suggest};
use super::terms::unlisted_model;
use super::text::Text;
use crate::llm::Measure;

/// Notes them at `root`, the document that `policy` was read from.
pub(super) fn check(policy: &Policy, root: &Node) {
    for (attribute, name, _) in policy.attributes.iter() {
        check_trust(
            policy,
            attribute,
            &items_of(root.get("identity").as_ref(), name),
        );
    }
    check_store(root.get("journal"), root);
    let nodes = items_of(Some(root), "limits");
    // A rule that has lost a value to another mistake may seem to say what it does not.
    let is_whole = |node: Option<Node>| node.is_none_or(|node| !node.has_mistakes());
    let (is_directory_whole, is_exempt_whole) = (
        is_whole(root.get("directory")),
        is_whole(root.get("exempt")),
    );
    let exempt = Coverage::new(&policy.exempt);
    for limit in &policy.limits {
        let Some(node) = nodes.get(limit.position) else {
            continue;
        };
        if is_exempt_whole && is_whole(node.get("match")) && is_whole(node.get("except")) {
            check_matching(limit, &exempt, node);
            let rules = limit
                .matches
                .iter()
                .flatten()
                .zip(items_of(Some(node), "match"));
            for (rule, node) in rules.filter(|_| is_directory_whole) {
                check_attributes(policy, rule, &node);
            }
        }
        check_settings(policy, limit, node, root);
        if is_whole(root.get("llm")) {
            check_prices(policy, limit, node);
        }
    }
    let early_rules = items_of(Some(root), "exempt")
        .into_iter()
        .chain(items_of(root.get("directory").as_ref(), "anonymous"))
        .chain(items_of(root.get("directory").as_ref(), "required"));
    for (name, node) in early_rules
        .filter_map(|rule| rule.get("attributes")?.entries().ok())
        .flatten()
    {
        let is_in_body = |attribute| {
            policy.attributes.from_body.contains(attribute)
                || (attribute == Attribute::MODEL
                    && policy.attributes.sources(attribute).is_empty())
        };
        if policy.attributes.find(name).is_some_and(is_in_body) {
            node.doubt(
                "can never hold: this is decided before the body is read; use a limit's `except`",
            );
        }
    }
    if let Some(directory) = root.get("directory") {
        check_directory(policy, &directory);
    }
}

fn check_prices(policy: &Policy, limit: &Limit, node: &Node) {
    let Some(cost) = node
        .get("cost")
        .filter(|_| limit.cost.measure() == Some(Measure::Money))
    else {
        return;
    };
    match policy
        .llm
        .models
        .iter()
        .find(|model| model.prices.is_none())
    {
        Some(model) => cost.doubt(format!(
            "needs a price for each model, and `{}` has none; give it `input`, if only 0",
            model.name
        )),
        None if policy.llm.models.is_empty() => cost
            .doubt("needs prices; list the models in `llm.models`, each with `input` and `output`"),
        None => {}
    }
}

fn items_of<'a>(parent: Option<&Node<'a>>, field: &str) -> Vec<Node<'a>> {
    parent
        .and_then(|parent| parent.get(field)?.items().ok())
        .unwrap_or_default()
}

fn check_trust(policy: &Policy, attribute: Attribute, nodes: &[Node]) {
    let any = |uses: &dyn Fn(&Limit) -> Option<Attribute>| {
        policy
            .limits
            .iter()
            .any(|limit| uses(limit) == Some(attribute))
    };
    let gain = match attribute {
        _ if policy.attributes.is_of_account(attribute) => return,
        Attribute::TENANT => "get a fresh counter or spend another tenant's",
        Attribute::PLAN => "choose its plan",
        _ if any(&|limit| limit.grant_from) => "raise its own limit",
        _ if any(&|limit| limit.cost.attribute()) => "name its own cost",
        _ if any(&|limit| limit.billing_day_from) => "begin a new month at will",
        _ => return,
    };
    for (source, node) in policy.attributes.sources(attribute).iter().zip(nodes) {
        if source.place.is_client_written() && !source.is_trusted {
            node.doubt(format!(
                "is a part of the request that clients can write, so a client could {gain}; use verified \
                 metadata, or add `trusted: true` if an earlier filter or the upstream vouches for it"
            ));
        }
    }
}

/// Whether `except` and `exempt` leave the limit, or one of its rules, nothing to match.
fn check_matching(limit: &Limit, exempt: &Coverage, node: &Node) {
    let everything = [Rule::default()];
    let rules = limit.matches.as_deref().unwrap_or(&everything);
    let excepted = Coverage::new(&limit.except);
    let is_idle = |rule| excepted.includes(rule) || exempt.includes(rule);
    let reason = if rules.is_empty() {
        "`match` has no rule; leave it out to match every request"
    } else if rules.iter().all(|rule| excepted.includes(rule)) {
        "`except` takes out all that it matches"
    } else if rules.iter().all(is_idle) {
        "all that it matches is exempt"
    } else {
        for (_, rule) in rules
            .iter()
            .zip(items_of(Some(node), "match"))
            .filter(|(rule, _)| is_idle(rule))
        {
            rule.doubt("can never hold: `except` or `exempt` takes out all that it matches");
        }
        return;
    };
    node.get("match")
        .as_ref()
        .unwrap_or(node)
        .doubt(format!("`{}` can never match: {reason}", limit.name));
}

fn check_attributes(policy: &Policy, rule: &Rule, node: &Node) {
    for (attribute, values) in &rule.attributes {
        let field = node
            .get("attributes")
            .and_then(|all| all.get(policy.attributes.name(*attribute)));
        if let Some((field, reason)) =
            field.zip(why_it_never_holds(policy, rule, *attribute, values))
        {
            field.doubt(format!("can never hold: {reason}"));
        }
    }
}

/// Why no request can give the rule one of these values for the attribute, if none can.
pub fn why_it_never_holds(
    policy: &Policy,
    rule: &Rule,
    attribute: Attribute,
    values: &[Text],
) -> Option<String> {
    lacking_parameter(policy, rule, attribute)
        .or_else(|| unknown_to_directory(policy, attribute, values))
        .or_else(|| unlisted_model(policy, values).filter(|_| attribute == Attribute::MODEL))
}

/// An attribute that only a path supplies, in a rule about other paths.
fn lacking_parameter(policy: &Policy, rule: &Rule, attribute: Attribute) -> Option<String> {
    let [source] = policy.attributes.sources(attribute) else {
        return None;
    };
    let Place::PathParam { name, patterns } = &source.place else {
        return None;
    };
    let could_have_it = rule.paths.iter().any(|path| {
        path.param_position(name).is_some() || patterns.iter().any(|pattern| pattern.overlaps(path))
    });
    let is_lacking = !rule.paths.is_empty() && rule.path_texts.is_empty() && !could_have_it;
    is_lacking.then(|| format!("none of the rule's paths has {{{name}}}"))
}

fn unknown_to_directory(policy: &Policy, attribute: Attribute, values: &[Text]) -> Option<String> {
    let Some(Directory::Static(directory)) = &policy.directory else {
        return None;
    };
    let known: Vec<&str> = match attribute {
        Attribute::KEY => directory.keys.values().map(|key| key.id.as_str()).collect(),
        Attribute::TENANT => directory
            .keys
            .values()
            .map(|key| key.tenant.as_str())
            .collect(),
        Attribute::PLAN => directory
            .tenants
            .values()
            .filter_map(|tenant| tenant.plan.as_deref())
            .collect(),
        _ => return None,
    };
    let unknown = |value: &Text| match value {
        Text::Exact(text) if !known.contains(&text.as_str()) => Some(text.clone()),
        _ => None,
    };
    let unknown: Vec<_> = values.iter().map(unknown).collect::<Option<_>>()?;
    Some(format!(
        "no key in the directory has this {}; {}",
        policy.attributes.name(attribute),
        suggest(unknown.first()?, &known)
    ))
}

/// For a field that needs Redis, if it is there.
fn check_store(field: Option<Node>, root: &Node) {
    let insists_on_local = root
        .get("store")
        .is_some_and(|store| store.get("local").is_some());
    if let Some(field) = field.filter(|_| insists_on_local) {
        field.doubt(
            "is kept only in Redis, and this policy's store is local; take out one of the two",
        );
    }
}

fn check_settings(policy: &Policy, limit: &Limit, node: &Node, root: &Node) {
    let balance = node.get("algorithm").filter(|_| limit.is_balance());
    for field in [node.get("history"), node.get("notify"), balance] {
        check_store(field, root);
    }
    let least_cost = match &limit.cost {
        Cost::Fixed(cost) => *cost,
        Cost::FromResponse(cost) => cost.reserve.unwrap_or(0),
        Cost::ByRule { .. } | Cost::Attribute { .. } => 0,
    };
    let can_be_raised =
        !limit.plans.is_empty() || limit.grant_from.is_some() || policy.directory.is_some();
    let is_too_small = limit
        .rate(None, None, None)
        .is_some_and(|rate| (1..least_cost).contains(&rate.capacity));
    if let Some(cost) = node.get("cost").filter(|_| is_too_small && !can_be_raised) {
        cost.doubt("is more than the limit, so no request could pass; to close the route, write `limit: 0`");
    }
}

fn check_directory(policy: &Policy, directory: &Node) {
    let about_keys = ["anonymous", "required"].map(|name| directory.get(name));
    for field in about_keys
        .iter()
        .flatten()
        .filter(|_| !policy.attributes.checks_keys())
    {
        field.doubt("has no meaning under `only: tenants`, which checks no keys");
    }
    let rules = items_of(Some(directory), "required");
    for (name, node) in rules
        .iter()
        .filter_map(|rule| rule.get("attributes")?.entries().ok())
        .flatten()
    {
        let attributes = &policy.attributes;
        if attributes
            .find(name)
            .is_some_and(|it| attributes.from_directory.contains(it))
        {
            node.doubt(
                "can never hold: it comes from the directory, so a request with no key lacks it",
            );
        }
    }
    let fixed = directory.get("static");
    let tenants = fixed
        .as_ref()
        .and_then(|fixed| fixed.get("tenants")?.entries().ok())
        .unwrap_or_default();
    let (keys, plans) = (items_of(fixed.as_ref(), "keys"), policy.plans());
    for (_, tenant) in &tenants {
        // A plan that no limit names gets the defaults, and may be meant to.
        if let Some(node) = tenant.get("plan")
            && let Some(plan) = node.value.as_str().filter(|plan| !plans.contains(plan))
            && let Some(meant) = meant_by(plan, &plans)
        {
            node.doubt(format!(
                "no limit names this plan; write `{meant}`, or add this one to a limit's `plans`"
            ));
        }
    }
    let tenants = tenants
        .iter()
        .map(|(_, record)| (Attribute::TENANT, record));
    for (owner, record) in keys
        .iter()
        .map(|record| (Attribute::KEY, record))
        .chain(tenants)
    {
        check_terms(policy, owner, record);
        let amounts = ["caps", "grants"].into_iter().flat_map(|field| {
            let entries = record.get(field).and_then(|amounts| amounts.entries().ok());
            entries
                .into_iter()
                .flatten()
                .map(move |entry| (field, entry))
        });
        for (field, (name, node)) in amounts {
            let (name, value) = limit_and_value(name);
            if let Some((limit, value)) = policy.limit(name).zip(value)
                && let Some(cause) = policy.fault_in_value(limit, owner, value)
            {
                node.doubt(cause);
            }
            let written = node
                .value
                .as_str()
                .map_or_else(|| node.value.to_string(), String::from);
            if let Some(((figure, currency), limit)) =
                Figure::parse(&written).zip(policy.limit(name))
                && let Some(cause) = figure.misfit(currency, limit.unit)
            {
                node.doubt(cause);
            }
            let is_fixed =
                |limit: &Limit| limit.is_balance() && !(limit.has_allowance() && field == "grants");
            if policy.limit(name).is_some_and(|limit| is_fixed(limit)) {
                node.doubt("is a balance, which only `tollgate credit` and a grant on its allowance change");
            } else if policy.limit(name).is_some_and(|limit| !limit.is_per(owner)) {
                let kind = policy.attributes.name(owner);
                node.doubt(format!(
                    "`{name}` is not counted per {kind}, so a {kind}'s record cannot change it"
                ));
            }
        }
    }
}

/// What a static record says besides its caps and grants.
fn check_terms(policy: &Policy, owner: Attribute, record: &Node) {
    let attributes = record.get("attributes").and_then(|all| all.entries().ok());
    for (name, node) in attributes.unwrap_or_default() {
        if let Some(cause) = policy.why_unread(name) {
            node.doubt(cause);
        }
    }
    let discount = record
        .get("discount")
        .filter(|_| owner == Attribute::TENANT);
    if let Some((node, cause)) = discount.zip(policy.why_no_discount()) {
        node.doubt(cause);
    }
    let fault_in_models = || {
        let Some(Directory::Static(directory)) = &policy.directory else {
            return None;
        };
        let key = directory
            .keys
            .get(&read_digest(&record.get("sha256")?).ok()?)?;
        record
            .get("allow")?
            .get("model")
            .zip(policy.fault_in_models(key.allow.as_ref()?))
    };
    if let Some((node, cause)) = fault_in_models() {
        node.doubt(cause);
    }
}
