//! The `limits` section: what a limit is, and what it comes to for one caller.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::attribute::{Attribute, AttributeSet};
use super::balance::{check_balance, has_allowance};
use super::code::Code;
use super::cost::Cost;
use super::fields;
use super::identity::Attributes;
use super::money::{Currency, Unit};
use super::node::Node;
use super::notify::read_notify;
use super::problem::Result;
use super::response::{read_header_part, read_message};
use super::rule::{Rule, RuleReader};
use super::store::OnFailure;
use super::window::{read_reservation_lease, read_window};
use crate::limit::{Algorithm, DAY, MAX_AMOUNT, Millis, Rate, Window, Zone, mul_div};

/// The most that `history` can be.
pub const LONGEST_HISTORY: Millis = 90 * DAY;
pub(super) const MAX_LIMITS: usize = 1000;

/// One entry of `limits`. `docs/policy.md` describes each field.
#[derive(Debug)]
pub struct Limit {
    /// Its place in the policy's list.
    pub position: usize,
    pub name: String,
    /// What the store knows it as: its `renamed_from`, or else its name.
    pub stored_name: String,
    pub scope: String,
    /// Sorted by name, so that reordering them keeps the counters.
    pub per: Vec<Attribute>,
    pub if_missing: IfMissing,
    /// `None` is every request.
    pub matches: Option<Vec<Rule>>,
    pub except: Vec<Rule>,
    pub algorithm: Algorithm,
    pub unit: Unit,
    pub allowance: Allowance,
    pub window: Window,
    /// The window as the policy wrote it. A concurrency limit has none, nor has a balance with no allowance.
    pub window_text: String,
    /// How long a hold or a reservation lasts unless it is renewed. On a window of less than a day it is no lease.
    pub reservation_lease: Option<Millis>,
    pub burst: Option<u64>,
    /// How long a worker may hold tokens that it has taken ahead.
    pub prepay: Option<Millis>,
    /// How long a request may wait for room.
    pub wait: Option<Millis>,
    pub plans: BTreeMap<Vec<u8>, Allowance>,
    pub cap_from: Option<Attribute>,
    pub grant_from: Option<Attribute>,
    pub cost: Cost,
    pub counts: Option<Counts>,
    pub shadow: bool,
    pub history: Option<Millis>,
    /// Percentages from the lowest, or for a balance the amounts left from the highest.
    pub notify: Vec<u64>,
    pub message: Option<String>,
    /// What it answers when it is spent, in the place of 429 and `rate_limited`.
    pub status: Option<u16>,
    pub code: Option<String>,
    pub on_failure: OnFailure,
    pub billing_day_from: Option<Attribute>,
    /// The zone of statements, which is the same for all of a policy's limits.
    pub billing_zone: Zone,
    pub header_suffix: Option<String>,
    pub hidden: bool,
    /// The attributes that decide whether it applies, on which counter, and at what rate and cost.
    pub uses: AttributeSet,
}

/// What becomes of a request that lacks an attribute which the limit is per.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    /// Its key stands in, or without one its address.
    Caller,
    Refuse,
    Skip,
}

/// How much a caller may use. Ordered from least to most generous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    Limited(u64),
    Unlimited,
}

/// `counts`: a limit that is charged only for some responses.
#[derive(Debug)]
pub struct Counts {
    pub statuses: Vec<RangeInclusive<u16>>,
    /// `refuses: all`.
    pub refuses_all: bool,
}

impl Limit {
    /// The limit before any cap: the grant, else the plan's, else the policy's.
    pub fn uncapped(&self, plan: Option<&[u8]>, grant: Option<u64>) -> Allowance {
        let planned = || plan.and_then(|plan| self.plans.get(plan)).copied();
        grant
            .map(Allowance::Limited)
            .or_else(planned)
            .unwrap_or(self.allowance)
    }

    /// The effective rate. `None` is unlimited.
    pub fn rate(&self, plan: Option<&[u8]>, grant: Option<u64>, cap: Option<u64>) -> Option<Rate> {
        // A cap is the tenant's own, and has no say in what the operator includes.
        let cap = cap.filter(|_| !self.is_balance());
        let cap = cap.map_or(Allowance::Unlimited, Allowance::Limited);
        let Allowance::Limited(limit) = self.uncapped(plan, grant).min(cap) else {
            return None;
        };
        let capacity = match (self.burst, self.allowance) {
            _ if self.is_balance() => MAX_AMOUNT,
            (Some(burst), Allowance::Limited(base)) if limit > 0 => {
                mul_div(burst, limit, base).0.clamp(1, MAX_AMOUNT)
            }
            _ => limit,
        };
        Some(Rate {
            algorithm: self.algorithm,
            window: self.window,
            limit,
            capacity,
        })
    }

    /// Whether each value of the attribute has a counter of its own.
    pub fn is_per(&self, attribute: Attribute) -> bool {
        self.per.contains(&attribute)
    }

    /// Whether a directory must know the caller before this limit can count.
    pub fn needs_account(&self) -> bool {
        self.is_per(Attribute::KEY) || self.is_per(Attribute::TENANT)
    }

    /// The other attribute of a limit per tenant and one more. A cap or a grant can be for one value of it.
    pub fn beside_tenant(&self) -> Option<Attribute> {
        match *self.per.as_slice() {
            [Attribute::TENANT, other] | [other, Attribute::TENANT] => Some(other),
            _ => None,
        }
    }

    /// Whether what requests take from its counters is reserved, and settled later.
    pub fn has_reservations(&self) -> bool {
        let reserve = self.cost.of_response().and_then(|cost| cost.reserve);
        (reserve.is_some() || self.cost.measure().is_some()) && !self.is_balance()
    }

    /// Whether only time makes room on its counters, so that a wait can be worked out beforehand.
    pub fn is_foreseeable(&self) -> bool {
        !matches!(self.algorithm, Algorithm::Concurrency | Algorithm::Balance)
            && !self.has_reservations()
    }

    /// Whether it is prepaid credit.
    pub fn is_balance(&self) -> bool {
        self.algorithm == Algorithm::Balance
    }

    /// Whether it is a balance with a `limit` and a `window`, which grants can change.
    pub fn has_allowance(&self) -> bool {
        self.is_balance() && !self.window_text.is_empty()
    }

    /// Whether it cannot be judged without the request's body.
    pub fn needs_body(&self) -> bool {
        self.uses.contains(Attribute::BODY)
    }

    /// Whether it has `refuses: all`.
    pub fn is_lockout(&self) -> bool {
        self.counts
            .as_ref()
            .is_some_and(|counts| counts.refuses_all)
    }

    /// Whether a response with this status is charged.
    pub fn counts_status(&self, status: u16) -> bool {
        self.counts
            .as_ref()
            .is_none_or(|counts| counts.statuses.iter().any(|range| range.contains(&status)))
    }

    /// Every rule of `match`, `except` and the cost.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.matches
            .iter()
            .flatten()
            .chain(&self.except)
            .chain(self.cost.rules())
    }

    /// `on_failure` is the policy's, for limits that have none of their own.
    pub(super) fn read_all(
        list: &Node,
        reader: &mut RuleReader,
        on_failure: OnFailure,
        currency: Option<Currency>,
    ) -> Result<Vec<Rc<Self>>> {
        let nodes = list.nonempty_list(|node| Ok(node.clone()))?;
        if nodes.len() > MAX_LIMITS {
            return list.fail(format!(
                "has {} limits and the most is {MAX_LIMITS}",
                nodes.len()
            ));
        }
        let mut limits: Vec<Rc<Self>> = Vec::new();
        for (position, node) in nodes.iter().enumerate() {
            let Some(limit) = list.noting(Self::read(node, position, reader, on_failure, currency))
            else {
                continue;
            };
            if let Some(twin) = limits
                .iter()
                .find(|other| other.name == limit.name && !limit.name.is_empty())
            {
                let cause = format!(
                    "duplicate name: limits[{}] is also called `{}`",
                    twin.position, twin.name
                );
                node.required("name")?.doubt(cause);
            }
            let shares_a_name = |other: &&Rc<Self>| {
                other.name != limit.name
                    && [&other.name, &other.stored_name]
                        .iter()
                        .any(|name| [&limit.name, &limit.stored_name].contains(name))
            };
            if let Some(twin) = limits.iter().find(shares_a_name) {
                node.get("renamed_from")
                    .as_ref()
                    .unwrap_or(node)
                    .doubt(format!(
                        "`{}` has or had the same name, and the two would share what is stored",
                        twin.name
                    ));
            }
            limits.push(Rc::new(limit));
        }
        let zone = billing_zone(&limits);
        for limit in limits.iter_mut().filter_map(Rc::get_mut) {
            limit.billing_zone = zone;
        }
        Ok(limits)
    }

    /// A field with a mistake gets some value, so that the others are still checked.
    fn read(
        node: &Node,
        position: usize,
        reader: &mut RuleReader,
        on_failure: OnFailure,
        currency: Option<Currency>,
    ) -> Result<Self> {
        node.allow(fields::limit::NAMES)?;
        let attributes = reader.attributes;
        let name = node.needed("name", Node::name).unwrap_or_default();
        let named_algorithm = node.optional("algorithm", read_algorithm);
        let algorithm = named_algorithm.unwrap_or(Algorithm::FixedWindow);
        // What the window and the burst may be depends on it.
        let knows_algorithm = named_algorithm.is_some()
            || (node.get("algorithm").is_none() && !node.is_misspelt("algorithm"));
        let unit = read_unit(node, currency);
        let allowance = match algorithm {
            Algorithm::Balance if !has_allowance(node) => Some(Allowance::Limited(0)),
            _ if knows_algorithm => node.needed("limit", |node| Allowance::read(node, unit)),
            _ => node.optional("limit", |node| Allowance::read(node, unit)),
        };
        let allowance = allowance.unwrap_or(Allowance::Limited(MAX_AMOUNT));
        if algorithm == Algorithm::Concurrency {
            for field in ["cost", "counts", "history", "notify", "prepay"]
                .into_iter()
                .filter_map(|field| node.get(field))
            {
                field.doubt(
                    "has no meaning for a concurrency limit, where each stream takes one slot",
                );
            }
        }
        let attribute = |node: &Node| attributes.resolve(node.text()?, node);
        let mode = |node: &Node| node.choice(&[("enforce", false), ("shadow", true)]);
        let if_missing = |node: &Node| {
            node.choice(&[
                ("caller", IfMissing::Caller),
                ("refuse", IfMissing::Refuse),
                ("skip", IfMissing::Skip),
            ])
        };
        let window =
            (knows_algorithm && !node.is_misspelt("window")).then(|| read_window(node, algorithm));
        let burst = |node: &Node| read_burst(node, algorithm, allowance, unit);
        let mut limit = Self {
            position,
            name: name.into(),
            stored_name: node
                .optional("renamed_from", Node::name)
                .unwrap_or(name)
                .into(),
            scope: node.optional("scope", Node::text).unwrap_or(name).into(),
            per: node
                .needed("per", |list| read_per(list, attributes))
                .unwrap_or_default(),
            if_missing: node
                .optional("if_missing", if_missing)
                .unwrap_or(IfMissing::Caller),
            matches: reader.read_list(node, "match"),
            except: reader.read_list(node, "except").unwrap_or_default(),
            algorithm,
            unit,
            allowance,
            window: window
                .and_then(|window| node.noting(window))
                .unwrap_or(Window::Month),
            window_text: node
                .value
                .get("window")
                .and_then(|text| text.as_str())
                .unwrap_or_default()
                .into(),
            reservation_lease: None,
            burst: knows_algorithm
                .then(|| node.optional("burst", burst))
                .flatten(),
            prepay: node.optional("prepay", |node| node.duration("100ms", "1m")),
            wait: node.optional("wait", |node| node.duration("10ms", "5m")),
            plans: node
                .optional("plans", |node| read_plans(node, attributes, unit))
                .unwrap_or_default(),
            cap_from: node.optional("cap_from", attribute),
            grant_from: node.optional("grant_from", attribute),
            cost: node
                .optional("cost", |node| Cost::read(node, reader))
                .unwrap_or(Cost::Fixed(1)),
            counts: node.noting(Counts::read(node)).flatten(),
            shadow: node.optional("mode", mode).unwrap_or(false),
            history: node.optional("history", |node| node.duration("1h", "90d")),
            notify: node
                .optional("notify", |list| read_notify(list, algorithm, unit))
                .unwrap_or_default(),
            message: node.optional("message", read_message),
            status: node.optional("status", read_status),
            code: node.optional("code", Node::name).map(String::from),
            on_failure: node
                .optional("on_store_failure", OnFailure::read)
                .unwrap_or(on_failure),
            billing_day_from: node.optional("billing_day_from", attribute),
            billing_zone: Zone::UTC,
            header_suffix: node.optional("header_suffix", read_header_part),
            hidden: node.optional("hidden", Node::flag).unwrap_or(false),
            uses: AttributeSet::default(),
        };
        let waits_for_response = limit.counts.is_some() || limit.cost.of_response().is_some();
        if let Some(prepay) = node.get("prepay").filter(|_| waits_for_response) {
            prepay.doubt("needs a cost that is known before the request, so no `counts` and no cost from the response");
        }
        let is_charged_late =
            limit.counts.is_some() && limit.cost.of_response().is_none() && !limit.is_balance();
        if let Some(wait) = node.get("wait").filter(|_| is_charged_late) {
            wait.doubt(
                "needs a charge before the request, which a fixed cost with `counts` is not",
            );
        }
        if knows_algorithm {
            limit.reservation_lease =
                read_reservation_lease(node, (algorithm, limit.window), limit.has_reservations());
        }
        if limit.is_balance() {
            check_balance(node, &limit.per, limit.shadow);
        }
        limit.uses = limit.used_attributes();
        if limit.uses.overlaps(attributes.from_body) || limit.cost.measure().is_some() {
            limit.uses = limit.uses.union(Attribute::BODY.into());
        }
        Ok(limit)
    }

    fn used_attributes(&self) -> AttributeSet {
        let plan = (!self.plans.is_empty()).then_some(Attribute::PLAN);
        let inputs = [
            plan,
            self.cap_from,
            self.grant_from,
            self.billing_day_from,
            self.cost.attribute(),
            self.cost.measure().map(|_| Attribute::MODEL),
        ];
        let own = self
            .per
            .iter()
            .copied()
            .chain(inputs.into_iter().flatten())
            .collect();
        self.rules().map(Rule::uses).fold(own, AttributeSet::union)
    }
}

impl Code {
    /// The status and the code that the client gets. A limit that is spent may have its own.
    pub fn as_told(self, blamed: Option<&Limit>) -> (u16, &str) {
        let spent = blamed.filter(|_| self.is_spent());
        (
            spent
                .and_then(|limit| limit.status)
                .unwrap_or(self.status()),
            spent
                .and_then(|limit| limit.code.as_deref())
                .unwrap_or(self.name()),
        )
    }
}

impl Allowance {
    fn read(node: &Node, unit: Unit) -> Result<Self> {
        match node.value.as_str() {
            Some("unlimited") => Ok(Self::Unlimited),
            Some(text)
                if unit == Unit::Count
                    && !text.ends_with(|last: char| last.is_ascii_uppercase()) =>
            {
                node.amount().map(Self::Limited).or_else(|_| {
                    node.fail("expected a whole number in plain digits, or `unlimited`")
                })
            }
            _ => unit.read(node).map(Self::Limited),
        }
    }
}

impl Counts {
    fn read(limit: &Node) -> Result<Option<Self>> {
        let Some(counts) = limit.get("counts") else {
            let refuses = limit
                .get("refuses")
                .filter(|_| !limit.is_misspelt("counts"));
            return refuses.map_or(Ok(None), |node| {
                node.fail("has no meaning without `counts`")
            });
        };
        counts.allow(fields::counts::NAMES)?;
        let refuses = |node: &Node| node.choice(&[("counted", false), ("all", true)]);
        Ok(Some(Self {
            statuses: counts
                .needed("status", |list| list.nonempty_list(read_statuses))
                .unwrap_or_default(),
            refuses_all: limit.optional("refuses", refuses).unwrap_or(false),
        }))
    }
}

/// The zone of the first month per tenant or key that is billed, or else of the first at all.
fn billing_zone(limits: &[Rc<Limit>]) -> Zone {
    let first = |only_billed: bool| {
        let of_accounts = limits.iter().filter(|limit| limit.needs_account());
        of_accounts
            .filter(|limit| !only_billed || limit.history.is_some() || limit.is_balance())
            .find_map(|limit| limit.window.zone_of_month())
    };
    first(true).or(first(false)).unwrap_or(Zone::UTC)
}

fn read_algorithm(node: &Node) -> Result<Algorithm> {
    node.choice(&[
        ("fixed_window", Algorithm::FixedWindow),
        ("token_bucket", Algorithm::TokenBucket),
        ("sliding_window", Algorithm::SlidingWindow),
        ("concurrency", Algorithm::Concurrency),
        ("balance", Algorithm::Balance),
    ])
}

fn read_per(list: &Node, attributes: &Attributes) -> Result<Vec<Attribute>> {
    let mut per = Vec::new();
    for node in list.items()? {
        let attribute = attributes.resolve(node.text()?, &node)?;
        match per.binary_search_by_key(&attributes.name(attribute), |other| attributes.name(*other))
        {
            Ok(_) => return node.fail("is listed twice"),
            Err(at) => per.insert(at, attribute),
        }
    }
    Ok(per)
}

/// One status, or a class such as `4xx`.
fn read_statuses(node: &Node) -> Result<RangeInclusive<u16>> {
    let Some(text) = node
        .value
        .as_str()
        .filter(|text| text.parse::<u16>().is_err())
    else {
        let status = node.number(100, 599)? as u16;
        return Ok(status..=status);
    };
    match text.to_ascii_lowercase().as_bytes() {
        [class @ b'1'..=b'5', b'x', b'x'] => {
            let first = u16::from(class - b'0') * 100;
            Ok(first..=first + 99)
        }
        _ => node.fail("expected a status, as in 401, or a class, as in 4xx"),
    }
}

fn read_burst(node: &Node, algorithm: Algorithm, allowance: Allowance, unit: Unit) -> Result<u64> {
    if algorithm != Algorithm::TokenBucket {
        return node.fail("needs `algorithm: token_bucket`");
    }
    if allowance == Allowance::Unlimited {
        return node.fail(
            "scales with `limit`, so that cannot be `unlimited`; leave it out to make it equal each plan's limit",
        );
    }
    if allowance == Allowance::Limited(0) {
        return node.fail("scales with `limit`, so that cannot be 0; leave it out");
    }
    match unit.read(node)? {
        0 => node.number(1, MAX_AMOUNT),
        burst => Ok(burst),
    }
}

fn read_unit(limit: &Node, of_prices: Option<Currency>) -> Unit {
    if limit.value.get("cost").is_none_or(|cost| cost != "money") {
        return Unit::Count;
    }
    // Missing prices are reported once, at `cost`.
    let of_limit = || Currency::parse(limit.value.get("limit")?.as_str()?.rsplit(' ').next()?);
    of_prices.or_else(of_limit).map_or(Unit::Count, Unit::Money)
}

fn read_status(node: &Node) -> Result<u16> {
    match node.number(402, 429) {
        Ok(status @ (402 | 403 | 429)) => Ok(status as u16),
        _ => node.fail("expected 429, 402 or 403, for the limit's own refusals; to count only some responses, write `counts: {status: […]}`"),
    }
}

fn read_plans(
    node: &Node,
    attributes: &Attributes,
    unit: Unit,
) -> Result<BTreeMap<Vec<u8>, Allowance>> {
    attributes.resolve("plan", node)?;
    let mut plans = BTreeMap::new();
    for (plan, node) in node.entries()? {
        plans.extend(
            node.noting(Allowance::read(&node, unit))
                .map(|allowance| (plan.into(), allowance)),
        );
    }
    Ok(plans)
}
