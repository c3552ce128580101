//! An entry as people and programs are shown it.

use std::collections::BTreeMap;

use serde::Serialize;
use tollgate_core::journal::{Field, RequestId};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, Currency, Limit, Policy, Unit};

use crate::Decimal;
use crate::counter_name::{as_text, spelt};

/// One call that was billed, or the refusals of one key for one reason within a second. What does not apply is left out.
#[derive(Clone, Default, Serialize, utoipa::ToSchema)]
#[schema(as = Call)]
pub struct Entry {
    /// As in `X-Tollgate-Id` and the access log. For refusals, that of the first.
    pub id: String,
    /// When the call came, or the first refusal was made.
    pub time: String,
    /// The same as a number.
    #[serde(skip)]
    pub millis: Millis,
    /// The key's id, or without a directory its digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The policy's pattern that matched, and never the path itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// It is left out if the call ended before it had a response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The service tiers, unless they were the ordinary ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    /// Those that are shown, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
    /// By the name of their price, as in `cached_input`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tokens: BTreeMap<String, u64>,
    /// What has a price in a model's `each`, as in `web_search`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, u64>,
    /// What each limit has put in its history, or taken from its balance.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub costs: BTreeMap<String, Decimal>,
    /// For each of those that is in money.
    #[serde(skip)]
    pub currencies: BTreeMap<String, String>,
    /// For a call to a language model, whether some of its usage was not stated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated: Option<bool>,
    /// The error's code, as in the access log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// The limit that refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// As in the access log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many refusals it stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Entry {
    /// What these stored fields say. A key's id that is too long to be stored is still its digest.
    pub(super) fn new(policy: &Policy, id: RequestId, fields: &[Field]) -> Self {
        let time = jiff::Timestamp::from_millisecond(id.time() as i64).unwrap_or_default();
        let mut entry = Self {
            id: id.to_string(),
            time: format!("{time:.3}"),
            millis: id.time(),
            ..Self::default()
        };
        let (mut money, mut costs) = (Unit::Count, BTreeMap::<_, (Unit, u64)>::new());
        for field in fields {
            match *field {
                Field::Key(spelling) => entry.key = Some(as_text(spelling)),
                Field::Method(method) => entry.method = Some(method.into()),
                Field::Path(pattern) => entry.path = Some(pattern.into()),
                Field::Model(spelling) => entry.model = Some(model_name(policy, spelling)),
                Field::Attribute(name, value) => {
                    entry.attributes.insert(name.into(), value.into());
                }
                Field::Status(status) => entry.status = Some(status),
                Field::Used(quantity, amount) => {
                    let of_its_kind = match quantity.is_token() {
                        true => &mut entry.tokens,
                        false => &mut entry.units,
                    };
                    of_its_kind.insert(quantity.field().into(), amount);
                }
                Field::Tier(tier) => {
                    let earlier = entry.tier.map_or(String::new(), |it| it + ",");
                    entry.tier = Some(earlier + tier);
                }
                Field::IsEstimated(is_estimated) => {
                    entry.estimated = Some(is_estimated);
                    for kind in ["input", "output"] {
                        entry.tokens.entry(kind.into()).or_default();
                    }
                }
                Field::Currency(code) => {
                    money = Currency::parse(code).map_or(Unit::Count, Unit::Money)
                }
                Field::Cost(limit, amount) | Field::Money(limit, amount) => {
                    let is_money = matches!(field, Field::Money(..));
                    let unit = if is_money { money } else { Unit::Count };
                    let (_, sum) = costs.entry(policy.current_name(limit)).or_insert((unit, 0));
                    *sum = sum.saturating_add(amount);
                }
                Field::Refused(code) => entry.refused = Some(code.into()),
                Field::Limit(limit) => entry.limit = Some(policy.current_name(limit).into()),
                Field::Reason(reason) => entry.reason = Some(reason.into()),
                Field::Count(count) => entry.count = Some(count),
            }
        }
        for (limit, (unit, amount)) in costs {
            entry.costs.insert(limit.into(), Decimal::new(unit, amount));
            let currency = unit.currency().map(|code| (limit.into(), code.into()));
            entry.currencies.extend(currency);
        }
        entry
    }

    /// Without the costs that are the operator's own business.
    pub fn for_tenant(mut self, policy: &Policy) -> Self {
        self.costs
            .retain(|name, _| policy.limit(name).is_some_and(|it| is_shown_to_tenants(it)));
        self
    }
}

pub(super) fn is_shown_to_tenants(limit: &Limit) -> bool {
    !limit.hidden && !limit.shadow
}

/// A long name is stored as its digest.
fn model_name(policy: &Policy, spelling: &str) -> String {
    let listed = policy.llm.models.iter().map(|model| &model.name);
    let mut candidates = listed.take_while(|_| spelling.starts_with('#'));
    let long = candidates.find(|name| spelt(Attribute::MODEL, name) == spelling);
    long.map_or_else(|| as_text(spelling), String::clone)
}
