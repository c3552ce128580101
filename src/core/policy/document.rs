//! Reads a whole policy, and the module's configuration around it.

use std::rc::Rc;

use serde_json::Value;

use super::allow::Part;
use super::attribute::{Attribute, AttributeSet};
use super::coherence;
use super::directory::Directory;
use super::fields;
use super::identity::Attributes;
use super::index::PathIndex;
use super::journal::JournalSettings;
use super::json::{drop_empty_fractions, parse_json};
use super::limits::Limit;
use super::model::Policy;
use super::models::Llm;
use super::node::{Mistakes, Node};
use super::problem::{Problem, Problems, Result};
use super::response::{BodyStyle, ResponseStyle};
use super::rule::{Rule, RuleReader};
use super::store::{OnFailure, StoreSettings};

/// The most JSON that the module takes as its configuration.
pub const MAX_POLICY_BYTES: usize = 4 << 20;

const DEFAULT_REQUEST_BODY: usize = 8 << 20;
/// A quarter of what a worker gives its open requests.
const MAX_REQUEST_BODY: usize = 32 << 20;

/// What the module was configured to be.
#[derive(Debug)]
pub enum Role {
    Filter(Box<Policy>),
    Bridge,
    Holder,
}

impl Role {
    pub fn from_json(configuration: &[u8]) -> std::result::Result<Self, Problems> {
        check_size(configuration.len())?;
        let (mut document, mistakes) = (parse_json(configuration)?, Mistakes::default());
        drop_empty_fractions(&mut document, configuration);
        let root = Node::root(&document, &mistakes);
        for (name, role) in [("bridge", Self::Bridge), ("holder", Self::Holder)] {
            let Some(settings) = root.get(name) else {
                continue;
            };
            if root.entries()?.len() > 1 || !settings.entries()?.is_empty() {
                let cause = format!(
                    r#"the {name} takes no settings: its whole configuration is {{"{name}": {{}}}}"#
                );
                return Err(settings.problem(cause).into());
            }
            return Ok(role);
        }
        let policy = Policy::from_value(&document)?;
        if let (Some(what), StoreSettings::Local { .. }) = (policy.needs_redis_for(), &policy.store)
        {
            let why = " lives only in Redis, so the policy needs `store: {redis: {}}`";
            return Err(Problem::of_document([what, why].concat()).into());
        }
        Ok(Self::Filter(Box::new(policy)))
    }
}

/// The value of the metric `tollgate_policy_digest` while this configuration is in force.
pub fn fingerprint(configuration: &[u8]) -> u32 {
    siphasher::sip::SipHasher13::new().hash(configuration) as u32
}

/// Refuses a configuration of more than [`MAX_POLICY_BYTES`].
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_POLICY_BYTES {
        return Ok(());
    }
    Err(Problem::of_document(format!(
        "the policy is {bytes} bytes and the most is {MAX_POLICY_BYTES}; keep many keys in the Redis directory"
    )))
}

impl Policy {
    /// The policy, or every mistake in it.
    pub fn from_value(document: &Value) -> std::result::Result<Self, Problems> {
        let mistakes = Mistakes::default();
        let root = Node::root(document, &mistakes);
        mistakes.conclude(Self::read(&root).inspect(|policy| coherence::check(policy, &root)))
    }

    fn read(root: &Node) -> Result<Self> {
        root.allow(fields::policy::NAMES)?;
        let store = root
            .optional("store", StoreSettings::read)
            .unwrap_or_default();
        let on_failure = root
            .optional("on_store_failure", OnFailure::read)
            .unwrap_or(OnFailure::Deny);
        let mut attributes = Attributes::read(root)?;
        let mut reader = RuleReader::new(&attributes);
        let llm = Rc::new(Llm::read(root));
        let exempt = reader.read_list(root, "exempt").unwrap_or_default();
        let anonymous = root
            .get("directory")
            .and_then(|directory| reader.read_list(&directory, "anonymous"));
        let anonymous = anonymous.unwrap_or_default();
        let required = root.get("directory").and_then(|directory| {
            directory.optional("required", |it| read_required(it, &mut reader))
        });
        let required = required.unwrap_or_default();
        let limits = root.needed("limits", |list| {
            Limit::read_all(list, &mut reader, on_failure, llm.currency)
        });
        let limits = limits.unwrap_or_default();
        let regexes = reader.regexes.compile()?;
        if root.get("limits").is_some_and(|list| !list.has_mistakes()) {
            let matching = limits
                .iter()
                .flat_map(|limit| limit.matches.iter().flatten());
            root.noting(
                attributes
                    .bind_path_params(&matching.flat_map(|rule| &rule.paths).collect::<Vec<_>>()),
            );
        }
        let forward = root
            .optional("forward", |node| read_forward(node, &attributes))
            .unwrap_or_default();
        let is_forwarded = forward
            .iter()
            .any(|(attribute, _)| *attribute == Attribute::MODEL);
        let mut names: Vec<_> = limits
            .iter()
            .flat_map(|limit| [limit.name.as_str(), &limit.stored_name])
            .collect();
        names.dedup();
        let directory = root.optional("directory", |node| Directory::read(node, &store, &names));
        let is_restricted = |part| directory.as_ref().is_some_and(|it| it.restricts(part));
        let uses_model = is_forwarded
            || is_restricted(Part::Model)
            || limits
                .iter()
                .any(|limit| limit.uses.contains(Attribute::MODEL));
        if !uses_model {
            attributes.forget_model();
        }

        let rules = || {
            limits
                .iter()
                .flat_map(|limit| limit.rules())
                .chain(&exempt)
                .chain(&anonymous)
                .chain(&required)
        };
        // A key that the directory rejects leaves the address to stand in for these.
        let may_lack =
            AttributeSet::ALL.without([Attribute::KEY, Attribute::TENANT].into_iter().collect());
        let needs_address = |limit: &Limit| {
            limit.uses.contains(Attribute::ADDRESS)
                || (attributes.checks_keys()
                    && !limit.needs_account()
                    && limit.uses.overlaps(may_lack))
        };
        let reads_route = rules().any(|rule| !rule.routes.is_empty());
        let reads_address = rules().any(Rule::reads_address)
            || is_restricted(Part::Address)
            || limits.iter().any(|limit| needs_address(limit))
            || forward
                .iter()
                .any(|(attribute, _)| *attribute == Attribute::ADDRESS);
        let response = root
            .optional("response", ResponseStyle::read)
            .unwrap_or_default();
        let reads_bodies = response.body == BodyStyle::Mcp
            || is_restricted(Part::Model)
            || limits.iter().any(|limit| limit.needs_body());
        Ok(Self {
            name: root
                .optional("name", Node::name)
                .unwrap_or("default")
                .into(),
            ipv6_prefix: root
                .optional("ipv6_prefix", |node| node.number(1, 128))
                .unwrap_or(64) as u8,
            directory,
            journal: root.optional("journal", JournalSettings::read),
            index: PathIndex::new(&limits),
            fails_closed: on_failure == OnFailure::Deny && limits.iter().any(|limit| !limit.shadow),
            max_request_body: root
                .optional("max_request_body", read_size)
                .unwrap_or(DEFAULT_REQUEST_BODY),
            body_paths: attributes.body_paths(),
            reads_bodies,
            reads_models: reads_bodies
                && uses_model
                && attributes.find("model") == Some(Attribute::MODEL),
            response,
            llm,
            store,
            attributes,
            forward,
            exempt,
            anonymous,
            required,
            limits,
            regexes,
            reads_address,
            reads_route,
        })
    }
}

fn read_required(node: &Node, reader: &mut RuleReader) -> Result<Vec<Rule>> {
    match node.value {
        all if all == "all" => Ok(vec![Rule::default()]),
        Value::Array(_) => node.nonempty_list(|rule| reader.read(rule, &[])),
        _ => node.fail("expected `all`, or a list of rules"),
    }
}

fn read_forward(section: &Node, attributes: &Attributes) -> Result<Vec<(Attribute, String)>> {
    const NEEDED_BY_HTTP: [&str; 6] = [
        "host",
        "connection",
        "content-length",
        "transfer-encoding",
        "upgrade",
        "te",
    ];
    let mut forward: Vec<(Attribute, String)> = Vec::new();
    for (name, node) in section.entries()? {
        let header = node.header_name()?;
        if header.starts_with(':') || NEEDED_BY_HTTP.contains(&header.as_str()) {
            return node
                .fail("is part of HTTP itself; name a header of your own, as in x-tenant-id");
        }
        if forward.iter().any(|(_, earlier)| *earlier == header) {
            return node.fail("another attribute already goes in this header");
        }
        forward.push((attributes.resolve(name, &node)?, header));
    }
    Ok(forward)
}

fn read_size(node: &Node) -> Result<usize> {
    let text = node.value.as_str().unwrap_or_default();
    let in_unit = |(unit, shift): (&str, u32)| {
        text.strip_suffix(unit)?
            .trim()
            .parse::<usize>()
            .ok()?
            .checked_mul(1 << shift)
    };
    match [("KiB", 10), ("MiB", 20)].into_iter().find_map(in_unit) {
        Some(bytes @ 1..=MAX_REQUEST_BODY) => Ok(bytes),
        _ => node.fail("expected a size from 1KiB to 32MiB, as in 512KiB or 8MiB"),
    }
}
