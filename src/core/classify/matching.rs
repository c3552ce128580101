//! Whether rules hold for a request.
//!
//! Backends read one request in different ways, and doubt always counts against the caller: a
//! limit applies if any reading matches, and an exception applies only if every reading does.
//! Each part of the request is read once, however many rules ask about it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::headers::{Headers, bare_host, comma_separated};
use super::identity::{Caller, Identity, Value};
use super::paths::PathReadings;
use super::readings::{Reading, Readings};
use crate::policy::{
    Attribute, AttributeSet, Code, Limit, Method, PathPattern, Place, Policy, RegexMatches, Rule,
    Segments, Source, Strictness, Text,
};

/// Frameworks take the method from these, for clients that can send only GET and POST.
const METHOD_HEADERS: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];
const METHOD_PARAMETER: &str = "_method";

/// Holds a policy's rules against one request.
pub struct Matcher<'a> {
    pub policy: &'a Policy,
    headers: &'a Headers,
    pub identity: &'a Identity,
    /// Why the path has no readings, if it has none.
    pub path_fault: Option<Code>,
    paths: Vec<Segments<'a>>,
    /// For each reading of the path: what it matches itself, and then what its shortened forms match.
    path_regexes: OnceCell<Vec<Vec<RegexMatches>>>,
    route: Option<&'a [u8]>,
    read: RefCell<FxHashMap<Field<'a>, Rc<Readings<'a>>>>,
}

/// Why a limit does not match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    NoRuleHolds,
    Excepted,
}

/// A part of a request that a rule can ask about, other than its path and its address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Field<'a> {
    Method,
    Host,
    Route,
    Header(&'a str),
    Attribute(usize),
}

impl<'a> Matcher<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        headers: &'a Headers,
        identity: &'a Identity,
        paths: &'a PathReadings,
        route: Option<&'a [u8]>,
    ) -> Self {
        Self {
            policy,
            headers,
            identity,
            path_fault: if let PathReadings::Unreadable(code) = paths {
                Some(*code)
            } else {
                None
            },
            paths: paths.iter(headers.path()).map(Segments::of).collect(),
            path_regexes: OnceCell::new(),
            route,
            read: RefCell::default(),
        }
    }

    /// Whether no limit applies: the request is exempt, or a browser's CORS preflight.
    pub fn is_free(&self) -> bool {
        self.is_exempt() || self.is_bare_preflight()
    }

    pub fn is_exempt(&self) -> bool {
        self.holds_for_every_reading(&self.policy.exempt)
    }

    /// Whether `directory.anonymous` lets the request come with no key.
    pub fn may_be_anonymous(&self) -> bool {
        self.holds_for_every_reading(&self.policy.anonymous)
    }

    /// A browser sends a preflight with no credential, no body and no other method in it.
    pub fn is_bare_preflight(&self) -> bool {
        let (headers, identity) = (self.headers, self.identity);
        if !headers.is_preflight() {
            return false;
        }
        let has_more = METHOD_HEADERS
            .iter()
            .chain(&["authorization", "transfer-encoding"])
            .any(|name| headers.first(name).is_some())
            || headers.query_values(METHOD_PARAMETER).next().is_some()
            || headers
                .first("content-length")
                .is_some_and(|length| length != b"0");
        let names_a_caller = |(attribute, _, sources): (Attribute, &str, &[Source])| {
            let tells = |source: &Source| match source.place {
                Place::Host | Place::PathParam { .. } | Place::Query(_) => false,
                Place::Metadata(_) => !identity.checks_keys,
                _ => attribute == Attribute::TENANT,
            };
            (identity.value(attribute).is_some() || identity.fault_in(attribute.into()).is_some())
                && sources.iter().any(tells)
        };
        !has_more
            && matches!(identity.caller, Caller::Anonymous)
            && identity.fault_in(Attribute::KEY.into()).is_none()
            && !self.policy.attributes.iter().any(names_a_caller)
    }

    /// The limits that match, in the policy's order. Until the directory has answered, these are
    /// the limits that could.
    pub fn matching_limits(&self) -> impl Iterator<Item = &'a Rc<Limit>> {
        self.candidates()
            .filter(|limit| self.mismatch(limit).is_none())
    }

    /// Whether the request has no valid key, and needs one for `directory.required` or
    /// [for a limit's rule](Self::needs_key_for).
    pub fn lacks_needed_key(&self) -> bool {
        self.identity.is_stranger()
            && (self.requires_key() || self.candidates().any(|limit| self.needs_key_for(limit)))
    }

    /// Whether `directory.required` demands a key, and `directory.anonymous` does not waive that.
    pub fn requires_key(&self) -> bool {
        let mut rules = self.policy.required.iter();
        rules.any(|rule| self.holds_for_some_reading(rule)) && !self.may_be_anonymous()
    }

    /// Whether this limit could match if only the request had a valid key, which must then be
    /// demanded: sending none would be a way to miss a rule on the key, its tenant or its plan.
    pub fn needs_key_for(&self, limit: &'a Limit) -> bool {
        let given = self.policy.attributes.from_directory;
        let could_hold = |rule: &'a Rule| {
            rule.uses().overlaps(given)
                && self.some_path_holds(rule)
                && self.holds_but_for(given, rule, Strictness::Lenient)
        };
        self.identity.is_stranger()
            && !limit.shadow
            && limit.matches.iter().flatten().any(could_hold)
            && !self.holds_for_every_reading(&limit.except)
            && !self.may_be_anonymous()
    }

    /// Of the patterns in limits' `match` and costs that the path has, the one that says most about it.
    pub fn closest_pattern(&self) -> Option<&'a PathPattern> {
        let rules = |limit: &'a Rc<Limit>| limit.matches.iter().flatten().chain(limit.cost.rules());
        let patterns = self.candidates().flat_map(rules).flat_map(|it| &it.paths);
        let path = self.paths.first()?;
        patterns
            .filter(|pattern| pattern.matches(path, Strictness::Lenient))
            .max_by_key(|pattern| pattern.closeness())
    }

    /// The limits that the path does not rule out.
    fn candidates(&self) -> impl Iterator<Item = &'a Rc<Limit>> {
        let limits = &self.policy.limits;
        let candidates = match self.path_fault {
            Some(_) => (0..limits.len()).collect(),
            None => self.policy.index.candidates(&self.paths),
        };
        candidates
            .into_iter()
            .filter_map(|position| limits.get(position))
    }

    /// Why this limit does not match, if it does not.
    pub fn mismatch(&self, limit: &'a Limit) -> Option<Mismatch> {
        if limit
            .matches
            .as_ref()
            .is_some_and(|rules| !rules.iter().any(|rule| self.holds_for_some_reading(rule)))
        {
            return Some(Mismatch::NoRuleHolds);
        }
        self.holds_for_every_reading(&limit.except)
            .then_some(Mismatch::Excepted)
    }

    pub fn holds_for_some_reading(&self, rule: &'a Rule) -> bool {
        self.some_path_holds(rule) && self.holds_but_for_its_paths(rule, Strictness::Lenient)
    }

    /// Different rules may hold for different readings of the path.
    pub fn holds_for_every_reading(&self, rules: impl IntoIterator<Item = &'a Rule>) -> bool {
        if let [_] = self.paths.as_slice() {
            return rules.into_iter().any(|rule| {
                (!rule.has_paths() || self.path_holds(rule, 0, Strictness::Exact))
                    && self.holds_but_for_its_paths(rule, Strictness::Exact)
            });
        }
        let holding: Vec<_> = rules
            .into_iter()
            .filter(|rule| self.holds_but_for_its_paths(rule, Strictness::Exact))
            .collect();
        if holding.iter().any(|rule| !rule.has_paths()) {
            return true;
        }
        let is_covered = |reading| {
            holding
                .iter()
                .any(|rule| self.path_holds(rule, reading, Strictness::Exact))
        };
        self.path_fault.is_none() && (0..self.paths.len()).all(is_covered)
    }

    fn some_path_holds(&self, rule: &Rule) -> bool {
        !rule.has_paths()
            || self.path_fault.is_some()
            || (0..self.paths.len())
                .any(|reading| self.path_holds(rule, reading, Strictness::Lenient))
    }

    fn path_holds(&self, rule: &Rule, reading: usize, strictness: Strictness) -> bool {
        let Some(path) = self.paths.get(reading) else {
            return false;
        };
        let text_holds = |text: &Text| match (text, strictness) {
            (Text::Regex { exact, .. }, Strictness::Exact) => self
                .regex_matches(reading)
                .first()
                .is_some_and(|matches| matches.contains(*exact)),
            (Text::Regex { lenient, .. }, Strictness::Lenient) => self
                .regex_matches(reading)
                .iter()
                .any(|matches| matches.contains(*lenient)),
            (_, Strictness::Exact) => text.matches_literally(path.path, <[u8]>::eq),
            (_, Strictness::Lenient) => path
                .shortened()
                .into_iter()
                .chain([path.path])
                .any(|path| text.matches_literally(path, <[u8]>::eq_ignore_ascii_case)),
        };
        rule.paths
            .iter()
            .any(|pattern| pattern.matches(path, strictness))
            || rule.path_texts.iter().any(text_holds)
    }

    fn regex_matches(&self, reading: usize) -> &[RegexMatches] {
        let read = |path: &Segments| {
            let [bare, stem] = path.shortened();
            let mut forms = vec![path.path, bare, stem];
            forms.dedup();
            forms
                .into_iter()
                .map(|form| self.policy.regexes.matching(form))
                .collect()
        };
        self.path_regexes
            .get_or_init(|| self.paths.iter().map(read).collect())
            .get(reading)
            .map_or(&[], Vec::as_slice)
    }

    fn holds_but_for_its_paths(&self, rule: &'a Rule, strictness: Strictness) -> bool {
        self.holds_but_for(AttributeSet::default(), rule, strictness)
    }

    /// Whether the rule holds, apart from its paths and from what it says of the `ignored` attributes.
    fn holds_but_for(&self, ignored: AttributeSet, rule: &'a Rule, strictness: Strictness) -> bool {
        let field_holds = |field, wanted: &[Text]| {
            let is_wanted = |reading: &Reading| {
                wanted
                    .iter()
                    .any(|text| reading.matches(text, &self.policy.regexes))
            };
            wanted.is_empty() || self.readings(field).hold(strictness, is_wanted)
        };
        let has_address =
            |network: &ipnet::IpNet| self.identity.ip.is_some_and(|ip| network.contains(&ip));
        (rule.methods.is_empty() || self.method_holds(&rule.methods, strictness))
            && (rule.addresses.is_empty() || rule.addresses.iter().any(has_address))
            && field_holds(Field::Host, &rule.hosts)
            && field_holds(Field::Route, &rule.routes)
            && rule
                .headers
                .iter()
                .all(|(name, wanted)| field_holds(Field::Header(name), wanted))
            && rule
                .attributes
                .iter()
                .filter(|(attribute, _)| !ignored.contains(*attribute))
                .all(|(attribute, wanted)| field_holds(Field::Attribute(attribute.0), wanted))
    }

    fn method_holds(&self, wanted: &[Method], strictness: Strictness) -> bool {
        let is_wanted = |sent: &[u8]| wanted.iter().any(|method| method.includes(sent));
        let (headers, sent) = (self.headers, self.headers.method());
        let may_have_other_readings = sent.eq_ignore_ascii_case(b"head")
            || headers.has_query()
            || METHOD_HEADERS
                .iter()
                .any(|name| headers.first(name).is_some());
        if may_have_other_readings {
            self.readings(Field::Method)
                .hold(strictness, |reading| is_wanted(&reading.text))
        } else {
            is_wanted(sent)
        }
    }

    fn readings(&self, field: Field<'a>) -> Rc<Readings<'a>> {
        let read = || match field {
            Field::Method => self.read_method(),
            Field::Host | Field::Header("host") => self.read_host(),
            Field::Route => Readings::of(self.route),
            Field::Header(name) => Readings::of(self.headers.all(name))
                .or_possibly(self.headers.all(name).flat_map(comma_separated)),
            Field::Attribute(attribute) => self.read_attribute(Attribute(attribute)),
        };
        self.read
            .borrow_mut()
            .entry(field)
            .or_insert_with(|| Rc::new(read()))
            .clone()
    }

    fn read_method(&self) -> Readings<'a> {
        let in_headers = METHOD_HEADERS
            .into_iter()
            .flat_map(|name| self.headers.all(name))
            .flat_map(comma_separated);
        let in_query = self
            .headers
            .query_values(METHOD_PARAMETER)
            .map(|value| value.as_bytes().to_vec().into());
        let sent = self.headers.method();
        let readings = Readings::of(
            [sent]
                .into_iter()
                .chain(in_headers)
                .map(std::borrow::Cow::from)
                .chain(in_query),
        );
        // Most frameworks answer HEAD by running the handler of GET.
        let has_head = readings.hold(Strictness::Lenient, |method| {
            method.text.eq_ignore_ascii_case(b"head")
        });
        readings.or_possibly(has_head.then_some(b"GET".as_slice()))
    }

    fn read_host(&self) -> Readings<'a> {
        let forwarded = self
            .headers
            .all("x-forwarded-host")
            .flat_map(comma_separated)
            .map(bare_host);
        Readings::of(
            [self.headers.host()]
                .into_iter()
                .chain(forwarded)
                .map(<[u8]>::to_ascii_lowercase),
        )
    }

    fn read_attribute(&self, attribute: Attribute) -> Readings<'a> {
        let identity = self.identity;
        let awaits_directory = identity.awaits_directory()
            && self.policy.attributes.from_directory.contains(attribute);
        if awaits_directory
            || identity.unread.contains(attribute)
            || identity.fault_in(attribute.into()).is_some()
        {
            return Readings::unknown();
        }
        // Any of the models that a request names may be the one that runs.
        if let Some(call) = identity
            .call
            .as_ref()
            .filter(|_| attribute == Attribute::MODEL)
            && call.named_models().nth(1).is_some()
        {
            return Readings::of(call.named_models().map(|model| model.name.as_bytes()));
        }
        let is_joinable = self
            .policy
            .attributes
            .sources(attribute)
            .iter()
            .any(|source| source.place.header().is_some());
        let items = |text: &'a [u8]| comma_separated(text).filter(move |_| is_joinable);
        match (identity.value(attribute), identity.unchecked_key()) {
            (_, Some(digest)) if attribute == Attribute::KEY => {
                Readings::of([hex::encode(digest).into_bytes()])
            }
            (Some(Value::List { elements, .. }), _) => Readings::of_list(elements),
            (Some(Value::Repeated(texts)), _) => Readings::of(texts.iter().map(Vec::as_slice))
                .or_possibly(texts.iter().flat_map(|text| items(text))),
            (Some(Value::Single(text)), _) => {
                Readings::of([text.as_slice()]).or_possibly(items(text))
            }
            (None, _) => Readings::of(identity.text(attribute)),
        }
    }
}
