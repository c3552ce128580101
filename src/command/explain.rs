//! `tollgate explain`: what the filter does with one request, on counters that are unused.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tollgate_core::charge::{Action, Charge, Skip, assess, discount_for};
use tollgate_core::classify::{Headers, Matcher, Mismatch, Permission, Request};
use tollgate_core::exchange::{Offline, Unobserved};
use tollgate_core::journal::tenant_of;
use tollgate_core::keyspace;
use tollgate_core::limit::{Algorithm, Millis};
use tollgate_core::policy::{
    Attribute, Blocks, Code, CostSource, Directory, KeyVerdict, Limit, Place, Policy,
};
use tollgate_operations::RedisDirectory;
use tollgate_operations::input::Assignment;
use tollgate_operations::notices::threshold;

use crate::described_request::{Circumstances, call_to, request_headers};
use crate::output::{Output, table};
use crate::policy_file::PolicyFile;
use crate::redis_flags::RedisFlags;
use crate::reservation::Reservation;
use crate::waits::in_units;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollgate explain policy.yaml GET /api/v1/guests -H 'Authorization: Bearer demo_acme_1'
  tollgate explain policy.yaml GET /api/v1/guests --tenant acme --key crm-sync
  tollgate explain policy.yaml POST /v1/chat --attr key=client-7 --attr tenant=acme --attr plan=pro
  tollgate explain policy.yaml POST /v1/messages --tenant acme --key app --body @request.json")]
pub struct Explain {
    /// A YAML or JSON file
    policy: PathBuf,
    method: String,
    /// A path, with its query if it has one, or a whole URL
    path: String,
    /// A request header, as `Name: value`
    #[arg(short = 'H', long = "header")]
    headers: Vec<String>,
    /// The request's body, or @FILE
    #[arg(short = 'd', long, value_name = "TEXT")]
    body: Option<String>,
    /// The model that it calls, in the place of a body
    #[arg(long, value_name = "NAME", conflicts_with = "body")]
    model: Option<String>,
    /// With --key, a caller in the directory, for when you do not have its secret
    #[arg(long, requires = "key")]
    tenant: Option<String>,
    /// The id of that tenant's key
    #[arg(long, value_name = "ID", requires = "tenant")]
    key: Option<String>,
    /// The client's address
    #[arg(long, default_value = "192.0.2.1")]
    address: IpAddr,
    /// An attribute that would come from metadata or from Envoy
    #[arg(long = "attr", value_name = "NAME=VALUE")]
    attributes: Vec<String>,
    /// The name of the route that Envoy would choose
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    #[command(flatten)]
    redis: RedisFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    /// `limited`, `free`, `usage`, or the code of the refusal.
    outcome: &'static str,
    summary: String,
    limits: Vec<Entry>,
    /// What a call to a language model reserves in money.
    #[serde(skip_serializing_if = "Option::is_none")]
    reservation: Option<Reservation>,
    /// What its maximum is lowered to, since a limit could not hold more.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    /// The headers that the upstream gets from Tollgate.
    forward: BTreeMap<String, String>,
    /// The journal's list that its entry goes to, if it gets one.
    #[serde(skip_serializing_if = "Option::is_none")]
    journal: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    applies: bool,
    reason: String,
    counter: Option<String>,
    limit: Option<serde_json::Value>,
}

impl Explain {
    pub fn run(self, output: Output) -> Result<()> {
        let policy = PolicyFile::load(&self.policy)?.policy;
        output.report(&self.explain(&policy)?, |explanation| {
            let rows = explanation.limits.iter().map(|entry| {
                let applies = if entry.applies { "yes" } else { "no" };
                [
                    entry.name.clone(),
                    applies.into(),
                    entry.reason.clone(),
                    entry.counter.clone().unwrap_or_default(),
                ]
            });
            let mut lines = vec![explanation.summary.clone()];
            if !explanation.limits.is_empty() {
                lines.extend(table(["LIMIT", "APPLIES", "", "COUNTER"], rows));
            }
            let lowered = |tokens| format!("Its maximum is lowered to {tokens} tokens.");
            lines.extend(explanation.max_tokens.map(lowered));
            lines.extend(
                explanation
                    .reservation
                    .iter()
                    .flat_map(Reservation::describe),
            );
            let recorded = |list| format!("Its entry in the journal goes to {list}.");
            lines.extend(explanation.journal.as_ref().map(recorded));
            lines.extend(
                explanation
                    .forward
                    .iter()
                    .map(|(name, value)| format!("The upstream gets {name}: {value}")),
            );
            lines
        })
    }

    fn explain(&self, policy: &Rc<Policy>) -> Result<Explanation> {
        let given = self
            .headers
            .iter()
            .map(|header| header.split_once(':').context("-H takes `Name: value`"));
        let body = self.body(policy)?;
        let headers = request_headers(
            &self.method,
            &self.path,
            given.collect::<Result<Vec<_>>>()?,
            body.is_some(),
        )?;
        let attributes = self
            .attributes
            .iter()
            .map(|text| Assignment::parse(policy, text))
            .collect::<Result<_>>()?;
        let mut circumstances = Circumstances {
            policy,
            address: self.address,
            route: self.route.clone(),
            attributes,
            body,
            account: self.named_account(policy)?,
            tenant: None,
        };
        let blocks = self.consult_redis(&headers, &mut circumstances)?;

        let mut offline = Offline::new(policy.clone(), blocks);
        offline.advance(
            jiff::Timestamp::now().as_millisecond() as Millis,
            &mut Unobserved,
        );
        let (_, result) = offline.request(headers.clone(), &circumstances, &mut Unobserved);
        let request = Request::read(policy, headers, false, &circumstances);
        let matcher = request.matcher(policy);
        let is_settled_without_limits = matcher.is_free()
            || matches!(result.refusal, Some(Code::Blocked | Code::NotAllowed))
            || (!result.goes_on && result.refusal.is_none());
        let limits = policy.limits.iter().filter(|_| !is_settled_without_limits);
        let limits: Vec<_> = limits
            .map(|limit| entry(policy, limit, &request.headers, &matcher, result.refusal))
            .collect();
        let applying = limits.iter().filter(|entry| entry.applies).count();
        let (outcome, summary) = match result.refusal {
            Some(code) => (code.name(), format!("Refused with {} {}{}.", code.status(), code.name(), cause_of(code, &matcher))),
            None if !result.goes_on => ("usage", "Tollgate answers with the caller's usage, and charges nothing.".into()),
            None if matcher.is_free() => ("free", "No limit applies: the request is exempt, or a CORS preflight without a credential.".into()),
            None => (if applying > 0 { "limited" } else { "free" }, format!("Limits that apply: {applying} of {}.", limits.len())),
        };
        let max_tokens = result
            .log_entry
            .as_ref()
            .and_then(|entry| entry.field("max_tokens")?.parse().ok());
        let is_priced =
            matches!(result.refusal, None | Some(Code::Unpriced)) && !is_settled_without_limits;
        let in_money = matcher
            .matching_limits()
            .find(|limit| is_priced && limit.unit.currency().is_some());
        let reservation = request
            .identity
            .call
            .as_ref()
            .zip(in_money)
            .and_then(|(call, limit)| {
                let discount = discount_for(limit, &request.identity);
                let output = max_tokens.unwrap_or(call.demand.output);
                Reservation::of(call, output, limit.unit, discount)
            });
        let bills = |entry: &Entry| {
            let limit = policy.limit(&entry.name);
            entry.applies && limit.is_some_and(|it| it.history.is_some() || it.is_balance())
        };
        let list = match result.refusal {
            Some(_) => Some(keyspace::refusals as fn(&str, &str) -> String),
            None => limits.iter().any(bills).then_some(keyspace::calls as _),
        };
        let journal = (policy.journal.and(list))
            .map(|list| list(&policy.name, &tenant_of(&request.identity)));
        let forward = result
            .headers
            .into_iter()
            .filter(|_| result.goes_on)
            .map(|(name, value)| (name.into(), value))
            .collect();
        Ok(Explanation {
            outcome,
            summary,
            limits,
            reservation,
            max_tokens,
            forward,
            journal,
        })
    }

    fn body(&self, policy: &Policy) -> Result<Option<Vec<u8>>> {
        let Some(path) = self.body.as_ref().and_then(|body| body.strip_prefix('@')) else {
            return Ok(self
                .body
                .clone()
                .map(Vec::from)
                .or(self.model.as_deref().map(call_to)));
        };
        let mut body = Vec::new();
        let file = std::fs::File::open(path).with_context(|| format!("cannot read {path}"))?;
        file.take(policy.max_request_body as u64 + 1)
            .read_to_end(&mut body)?;
        Ok(Some(body))
    }

    /// The directory's answer for the key that `--tenant` and `--key` name, if they were given.
    fn named_account(&self, policy: &Policy) -> Result<Option<KeyVerdict>> {
        let (Some(tenant), Some(id)) = (&self.tenant, &self.key) else {
            return Ok(None);
        };
        ensure!(
            policy.attributes.checks_keys(),
            "without a directory of keys a key has no id; describe the caller with -H or --attr"
        );
        // One for each of the key's secrets.
        let mut accounts = Vec::new();
        if let Some(Directory::Static(directory)) = &policy.directory {
            for (digest, key) in &directory.keys {
                if key.tenant == *tenant && key.id == *id {
                    accounts.push(directory.account(digest));
                }
            }
        } else {
            let mut link = self.redis.connect()?;
            let mut directory = RedisDirectory::new(policy, &mut link)?;
            for secret in directory.secrets_of(tenant, id)? {
                accounts.push(directory.account_of(secret)?);
            }
        }
        ensure!(!accounts.is_empty(), "tenant {tenant:?} has no key {id:?}");
        Ok(accounts.into_iter().min_by_key(Result::is_err))
    }

    /// Reads the caller's records into `circumstances`, and returns the blocks.
    fn consult_redis(
        &self,
        headers: &Headers,
        circumstances: &mut Circumstances,
    ) -> Result<Blocks> {
        let policy = circumstances.policy;
        let request = Request::read(policy, headers.clone(), false, circumstances);
        let (identity, matcher) = (&request.identity, request.matcher(policy));
        let from_directory = policy.attributes.from_directory;
        let needs_record =
            |limit: &Rc<Limit>| limit.needs_account() || limit.uses.overlaps(from_directory);
        let is_needed = identity.awaits_directory()
            && !matcher.is_free()
            && (matcher.requires_key() || matcher.matching_limits().any(needs_record));
        let is_given = !self.redis.options().endpoints()?.is_empty();
        if !matches!(policy.directory, Some(Directory::Redis(_))) || !(is_needed || is_given) {
            return Ok(Blocks::default());
        }
        let mut link = self
            .redis
            .connect()
            .context("the caller's record is in the Redis directory")?;
        let mut directory = RedisDirectory::new(policy, &mut link)?;
        if let Some(digest) = identity.key_to_check() {
            circumstances.account = Some(directory.account(digest)?);
        }
        if let Some(tenant) = identity.tenant_to_check() {
            circumstances.tenant = directory.tenant_in_force(tenant)?;
        }
        Ok(Blocks::new(&directory.blocks_in_force()?, directory.now))
    }
}

/// What the directory has against the request, where no limit's row would say that.
fn cause_of(code: Code, matcher: &Matcher) -> String {
    match (code, matcher.permission()) {
        (Code::NotAllowed, Permission::Denied(part)) => {
            format!(": its {} is outside the key's `allow`", part.name())
        }
        (Code::Unauthorized, _) if matcher.requires_key() => {
            ": `directory.required` asks for a valid key".into()
        }
        _ => String::new(),
    }
}

fn entry<'a>(
    policy: &Policy,
    limit: &'a Rc<Limit>,
    headers: &Headers,
    matcher: &Matcher<'a>,
    refusal: Option<Code>,
) -> Entry {
    let name = limit.name.clone();
    let is_still_charged = |charge: &Charge| match refusal {
        None => true,
        Some(Code::Unauthorized) => limit.counts.is_some() && limit.counts_status(401),
        Some(Code::CostExceedsLimit) => !charge.rate.can_ever_fit(charge.cost),
        Some(_) => false,
    };
    let reason = match (matcher.mismatch(limit), assess(policy, limit, matcher)) {
        (Some(Mismatch::NoRuleHolds), _) if matcher.needs_key_for(limit) => format!(
            "a rule of `match` asks about the key, which is missing, unknown or revoked{}",
            unread_credential(policy, headers)
        ),
        (Some(Mismatch::NoRuleHolds), _) => "no rule of `match` holds".into(),
        (Some(Mismatch::Excepted), _) => "a rule of `except` holds".into(),
        (None, Ok(charge)) if charge.action == Action::Unlimited => {
            "it is unlimited for this caller, whose use is only counted".into()
        }
        (None, Ok(charge)) if is_still_charged(&charge) => {
            return Entry {
                name,
                applies: true,
                reason: terms(&charge) + &stand_in(policy, limit, headers, matcher),
                limit: (!limit.is_balance() || limit.has_allowance()).then(|| limit.unit.json(charge.rate.limit)),
                counter: Some(charge.counter),
            };
        }
        (None, Ok(_)) => "a refused request costs nothing".into(),
        (None, Err(Skip::NoCall | Skip::AwaitsBody)) => {
            "a request with no body, or one that only counts tokens, costs nothing; give --body or --model".into()
        }
        (None, Err(Skip::Unlimited)) => "it is unlimited for this caller".into(),
        (None, Err(Skip::Refuses(Code::Unauthorized, _))) => format!(
            "the key is missing, unknown or revoked{}",
            unread_credential(policy, headers)
        ),
        (None, Err(Skip::Refuses(Code::MissingAttribute, Some(attribute)))) => {
            format!(
                "it refuses a request that has no `{}`",
                policy.attributes.name(attribute)
            )
        }
        (None, Err(Skip::Refuses(code, _))) => {
            format!("it cannot count this request: {}", code.name())
        }
        (None, Err(Skip::Missing(attribute))) => {
            format!("it matches, but {}", lack_of(attribute, policy, headers))
        }
    };
    Entry {
        name,
        applies: false,
        reason,
        counter: None,
        limit: None,
    }
}

/// Says who is counted in the place of an attribute that the request lacks, if it lacks one.
fn stand_in(policy: &Policy, limit: &Limit, headers: &Headers, matcher: &Matcher) -> String {
    let identity = matcher.identity;
    let has = |attribute| keyspace::push_attribute(&mut String::new(), identity, attribute).is_ok();
    let Some(lacking) = limit.per.iter().find(|attribute| !has(**attribute)) else {
        return String::new();
    };
    let caller = if has(Attribute::KEY) {
        "key"
    } else {
        "address"
    };
    format!(
        ", counted by {caller}, since {}",
        lack_of(*lacking, policy, headers)
    )
}

fn lack_of(attribute: Attribute, policy: &Policy, headers: &Headers) -> String {
    let hint = (attribute == Attribute::KEY).then(|| unread_credential(policy, headers));
    format!(
        "the request has no `{}`{}",
        policy.attributes.name(attribute),
        hint.unwrap_or_default()
    )
}

/// Names the source that would read a credential which the policy does not.
fn unread_credential(policy: &Policy, headers: &Headers) -> String {
    let scheme = headers
        .first("authorization")
        .filter(|value| value.contains(&b' '))
        .and_then(|value| value.split(|byte| *byte == b' ').next());
    let (place, source) = match scheme.map(<[u8]>::to_ascii_lowercase).as_deref() {
        Some(b"basic") => (
            Place::BasicUser("authorization".into()),
            "{basic_user: authorization} or {basic_password: authorization}",
        ),
        Some(b"bearer") => (
            Place::Bearer("authorization".into()),
            "{bearer: authorization}",
        ),
        Some(_) => (
            Place::Header("authorization".into()),
            "{header: authorization}",
        ),
        None if headers.first("x-api-key").is_some() => {
            (Place::Header("x-api-key".into()), "{header: x-api-key}")
        }
        None => return String::new(),
    };
    if policy
        .attributes
        .sources(Attribute::KEY)
        .iter()
        .any(|known| known.place == place)
    {
        return String::new();
    }
    format!("; to read this one, add {source} to identity.key")
}

fn terms(
    Charge {
        limit,
        rate,
        cost,
        discount,
        ..
    }: &Charge,
) -> String {
    let mut terms = Vec::new();
    if rate.capacity == 0 {
        terms.push("no access: the limit is 0".into());
    } else if rate.algorithm == Algorithm::Concurrency {
        terms.push(format!("{} at a time", rate.limit));
    } else {
        terms.push(if limit.is_balance() && rate.limit > 0 {
            let allowance = limit.unit.words(rate.limit);
            format!(
                "from an allowance of {allowance} per {}, and then from the tenant's credit",
                limit.window_text
            )
        } else if limit.is_balance() {
            "from the tenant's credit".into()
        } else {
            format!("{} per {}", limit.unit.words(rate.limit), limit.window_text)
        });
        terms.extend(
            (rate.algorithm == Algorithm::TokenBucket)
                .then(|| format!("burst {}", limit.unit.words(rate.capacity))),
        );
        terms.push(match limit.cost.of_response().map(|cost| &cost.source) {
            Some(CostSource::Header(name) | CostSource::Trailer(name)) => {
                format!("cost from the response's {name}")
            }
            Some(CostSource::Body(_)) => "cost from the response's body".into(),
            Some(CostSource::Metadata(_)) => "cost from the response's metadata".into(),
            Some(CostSource::Usage(_)) => format!(
                "cost from the model's usage, {} reserved",
                limit.unit.words(*cost)
            ),
            None => format!("cost {cost}"),
        });
    }
    terms.extend(
        limit
            .cost
            .of_response()
            .and_then(|cost| cost.reserve)
            .map(|amount| format!("{amount} reserved")),
    );
    let discount = discount.text().filter(|_| limit.unit.currency().is_some());
    terms.extend(discount.map(|discount| format!("{discount} off")));
    if let Some(counts) = &limit.counts {
        let spelt = |range: &std::ops::RangeInclusive<u16>| {
            if range.len() > 1 {
                format!("{}xx", range.start() / 100)
            } else {
                range.start().to_string()
            }
        };
        terms.push(format!(
            "only on status [{}]",
            counts
                .statuses
                .iter()
                .map(spelt)
                .collect::<Vec<_>>()
                .join(", ")
        ));
    }
    if !limit.notify.is_empty() {
        let figures: Vec<_> = limit
            .notify
            .iter()
            .map(|figure| threshold(*figure, limit.is_balance(), limit.unit))
            .collect();
        terms.push(format!("notices at {}", figures.join(" and ")));
    }
    terms.extend(
        (limit.stored_name != limit.name).then(|| format!("stored as {}", limit.stored_name)),
    );
    let wait = limit.wait.filter(|_| !limit.shadow && rate.capacity > 0);
    terms.extend(wait.map(|wait| format!("waits up to {} for room", in_units(wait))));
    let flags = [
        (limit.prepay.is_some(), "taken ahead in batches"),
        (limit.hidden, "hidden"),
        (limit.shadow, "shadow"),
    ];
    terms.extend(
        flags
            .into_iter()
            .filter(|(is_set, _)| *is_set)
            .map(|(_, word)| word.into()),
    );
    terms.join(", ")
}
