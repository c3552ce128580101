//! Sends the cases through the filter's own state machine, and compares what comes out.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tollgate_core::charge::Charge;
use tollgate_core::classify::{Headers, Request, Stream};
use tollgate_core::exchange::{Offline, Outcome, Response, Unobserved};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{
    Account, Attribute, Blocks, Directory, Figure, KeyRecord, Overrides, Place, Policy, Rejection,
    TenantRecord, limit_and_value,
};
use tollgate_operations::input::{Assignment, unknown_limit};
use tollgate_operations::tenants::read_discount;
use tollgate_operations::terms::Terms;
use tollgate_operations::time;
use tollgate_operations::time::utc;

use super::file::{Case, Expectation, as_text};
use crate::described_request::{Circumstances, call_to, request_headers};
use crate::open_streams::{Happening, OpenStreams};
use crate::waits::in_units;

/// 2029-01-01T00:00:00Z, a Monday, when every calendar window begins.
const START: Millis = 1_861_920_000_000;
const MAX_REPEATS: u32 = 1_000_000;
const DEFAULT_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// A case whose request did not get what was expected.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    file: String,
    line: u64,
    case: String,
    /// Which of the case's requests, counted from 1.
    request: u32,
    time: String,
    expected: String,
    got: String,
    deciding_limit: Option<String>,
}

struct Run<'a> {
    policy: &'a Policy,
    offline: Offline,
    /// `None` before the first case.
    now: Option<Millis>,
    open: OpenStreams<Ending>,
    /// The worker bounds how many there are.
    waiting: HashMap<u32, Sent<'a>>,
    file: &'a Path,
    /// The first of each case, by the case's place in the file.
    failures: BTreeMap<usize, Failure>,
}

/// One of a case's requests, until it has its verdict.
struct Sent<'a> {
    place: usize,
    line: u64,
    case: &'a Case,
    /// Counted from 1.
    request: u32,
    at: Millis,
    expectation: Rc<Expectation>,
    ending: Ending,
    takes: Millis,
}

/// The rest of a response whose headers have gone out.
#[derive(Clone)]
struct Ending {
    response: Rc<Response>,
    metadata: Option<u64>,
}

pub fn all(policy: &Rc<Policy>, cases: &[(u64, Case)], file: &Path) -> Result<Vec<Failure>> {
    let mut run = Run {
        policy,
        offline: Offline::new(policy.clone(), Blocks::default()),
        now: None,
        open: OpenStreams::new(),
        waiting: HashMap::new(),
        file,
        failures: BTreeMap::new(),
    };
    for (place, (line, case)) in cases.iter().enumerate() {
        run.case(place, *line, case)
            .with_context(|| format!("{}:{line}", file.display()))?;
    }
    run.advance(run.now.unwrap_or(START) + policy.longest_wait().unwrap_or(0));
    Ok(run.failures.into_values().collect())
}

impl<'a> Run<'a> {
    /// Sends all its requests, so that one failure does not upset the later cases.
    fn case(&mut self, place: usize, line: u64, case: &'a Case) -> Result<()> {
        let expectation = case.expectation(self.policy).context("expect")?;
        if let Some(name) = &expectation.limit {
            self.policy
                .limit(name)
                .with_context(|| unknown_limit(self.policy, name))?;
        }
        let duration = |field: &'static str, text: &Option<String>| {
            text.as_deref().map_or(Ok(0), time::duration).context(field)
        };
        let (every, takes) = (
            duration("every", &case.every)?,
            duration("takes", &case.response.takes)?,
        );
        let at = case
            .at
            .as_deref()
            .map(time::time)
            .transpose()
            .context("at")?;
        ensure!(
            at.is_none() || at >= self.now,
            "at: the clock already reads {}, and never goes back",
            utc(self.now.unwrap_or(0))
        );
        let first = at.or(self.now).unwrap_or(START) + duration("after", &case.after)?;
        let repeat = case.repeat.unwrap_or(1);
        ensure!(
            (1..=MAX_REPEATS).contains(&repeat),
            "repeat: must be from 1 to {MAX_REPEATS}"
        );

        let (headers, circumstances) =
            (headers_of(case, self.policy)?, self.circumstances_of(case)?);
        let upstream_status = case.response.status.unwrap_or(200);
        let ending = Ending {
            response: Rc::new(response_of(case, upstream_status)),
            metadata: case.response.metadata,
        };
        if let Some(credit) = case.credit {
            self.advance(first);
            self.set_credit(
                credit,
                Request::read(self.policy, headers.clone(), false, &circumstances),
            )
            .context("credit")?;
        }
        let expectation = Rc::new(expectation);
        for request in 1..=repeat {
            let at = first + u64::from(request - 1) * every;
            self.advance(at);
            let (id, outcome) =
                self.offline
                    .request(headers.clone(), &circumstances, &mut Unobserved);
            let sent = Sent {
                place,
                line,
                case,
                request,
                at,
                expectation: expectation.clone(),
                ending: ending.clone(),
                takes,
            };
            if outcome.is_waiting {
                self.waiting.insert(id, sent);
            } else {
                self.judge(at, id, sent, outcome);
            }
        }
        Ok(())
    }

    /// Takes a request's verdict, which it has had at this time.
    fn judge(&mut self, now: Millis, id: u32, sent: Sent, mut outcome: Outcome) {
        let Sent { case, ending, .. } = &sent;
        let passed_with = match case.response.status {
            Some(status) if outcome.goes_on => status,
            _ => 200,
        };
        if outcome.goes_on {
            outcome = self
                .offline
                .respond(id, &ending.response, ending, &mut Unobserved);
        }
        self.open.insert(now + sent.takes, id, ending.clone());
        let deciding_limit = outcome
            .log_entry
            .as_ref()
            .and_then(|entry| entry.field("limit"));
        let blamed = deciding_limit.and_then(|name| self.policy.limit(name));
        let told = outcome
            .refusal
            .map(|code| code.as_told(blamed.map(|limit| &**limit)));
        let reply = told.map_or((passed_with, None), |(status, code)| (status, Some(code)));
        let is_last = sent.request == case.repeat.unwrap_or(1);
        // A request that has waited is judged after later ones.
        if self
            .failures
            .get(&sent.place)
            .is_some_and(|first| first.request < sent.request)
        {
            return;
        }
        if let Some((expected, got)) = difference(&sent.expectation, &outcome, reply, is_last) {
            // A query can hold a key.
            let request_line = || case.request.split('?').next().unwrap_or_default().into();
            let failure = Failure {
                file: self.file.display().to_string(),
                line: sent.line,
                case: case.name.clone().unwrap_or_else(request_line),
                request: sent.request,
                time: utc(sent.at),
                expected,
                got,
                deciding_limit: deciding_limit.map(String::from),
            };
            self.failures.insert(sent.place, failure);
        }
    }

    fn set_credit(&mut self, credit: Figure, request: Request) -> Result<()> {
        ensure!(
            self.policy.has_balance(),
            "the policy has no limit with `algorithm: balance`"
        );
        ensure!(
            request.identity.text(Attribute::TENANT).is_some(),
            "this request has no tenant"
        );
        for limit in self.policy.limits.iter().filter(|limit| limit.is_balance()) {
            if let Ok(Some(charge)) = Charge::new(self.policy, limit, &request.identity) {
                self.offline.set_balance(&charge, credit.of(limit.unit));
            }
        }
        Ok(())
    }

    fn advance(&mut self, now: Millis) {
        while let Some(happening) = self.open.next_event(&mut self.offline, now) {
            match happening {
                Happening::End(at, id, ending) => {
                    self.offline.advance(at, &mut Unobserved);
                    self.offline
                        .end(id, Some(&ending.response), &ending, &mut Unobserved);
                }
                Happening::Alarm(at) => self.offline.advance(at, &mut Unobserved),
                Happening::WaitEnded(ended) => {
                    if let Some(sent) = self.waiting.remove(&ended.stream) {
                        self.judge(ended.at, ended.stream, sent, ended.outcome);
                    }
                }
            }
        }
        self.offline.advance(now, &mut Unobserved);
        self.now = Some(now);
    }

    fn circumstances_of(&self, case: &Case) -> Result<Circumstances<'a>> {
        let policy = self.policy;
        let attributes = case
            .attributes
            .pairs()
            .into_iter()
            .chain(case.key.clone().map(|key| ("key".into(), key)))
            .map(|(name, value)| Assignment::new(policy, &name, &value))
            .collect::<Result<_>>()?;
        ensure!(
            case.body.is_none() || case.model.is_none(),
            "model: stands in for a body, so name it in `body` instead"
        );
        let address = case.address.unwrap_or(DEFAULT_ADDRESS);
        let mut circumstances = Circumstances {
            policy,
            address,
            route: case.route.clone(),
            attributes,
            body: case
                .body
                .as_ref()
                .map(|body| as_text(body).into())
                .or(case.model.as_deref().map(call_to)),
            account: None,
            tenant: None,
        };
        let has_redis_directory = matches!(policy.directory, Some(Directory::Redis(_)));
        let Some(record) = &case.record else {
            let sends_key = case.key.is_some() || !case.headers.pairs().is_empty();
            circumstances.account =
                (has_redis_directory && policy.attributes.checks_keys() && sends_key)
                    .then_some(Err(Rejection::Unknown));
            return Ok(circumstances);
        };
        ensure!(
            has_redis_directory,
            "record: stands in for the Redis directory, which this policy does not have"
        );
        if let Some(name) = record
            .caps
            .keys()
            .chain(record.grants.keys())
            .map(|name| limit_and_value(name).0)
            .find(|name| policy.limit(name).is_none())
        {
            bail!("record: {}", unknown_limit(policy, name));
        }
        ensure!(
            record.billing_day.is_none_or(|day| (1..=31).contains(&day)),
            "record: billing_day must be from 1 to 31"
        );
        let overrides = Overrides {
            caps: record.caps.clone(),
            grants: record.grants.clone(),
            temporary: Vec::new(),
        };
        let terms = Terms {
            allow: record.allow.clone(),
            attributes: record.attributes.clone(),
        };
        let mut key = KeyRecord::default();
        terms.apply(policy, &mut key).context("record")?;
        let discount = record.discount.as_deref().unwrap_or("none");
        let tenant = Some(Rc::new(TenantRecord {
            discount: read_discount(policy, discount).context("record")?,
            attributes: key.attributes.clone(),
            plan: record.plan.clone(),
            billing_day: record.billing_day,
            overrides: overrides.clone(),
        }));
        match (
            policy.attributes.checks_keys(),
            record.tenant.clone(),
            record.id.clone(),
        ) {
            (true, Some(name), Some(id)) => {
                let key = Rc::new(KeyRecord {
                    id,
                    tenant: name,
                    overrides,
                    ..key
                });
                circumstances.account = Some(Ok(Account { key, tenant }));
            }
            (true, ..) => bail!("record: needs a tenant and an id"),
            (false, ..) if key.allow.is_some() => {
                bail!("record: under `only: tenants`, no key has an `allow`")
            }
            (false, None, None) => circumstances.tenant = tenant,
            (false, ..) => bail!("record: under `only: tenants`, name the tenant in `attributes`"),
        }
        Ok(circumstances)
    }
}

fn headers_of(case: &Case, policy: &Policy) -> Result<Headers> {
    let [method, target] = case.request.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("request: expected a method and a path, as in GET /orders")
    };
    let mut headers = case.headers.pairs();
    // A key that is read from anywhere else is given as an attribute alone.
    let key_header = |key: &String| match &policy.attributes.sources(Attribute::KEY).first()?.place
    {
        Place::Bearer(name) => Some((name.clone(), format!("Bearer {key}"))),
        Place::Header(name) => Some((name.clone(), key.clone())),
        _ => None,
    };
    headers.extend(case.key.as_ref().and_then(key_header));
    request_headers(
        method,
        target,
        headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str())),
        case.body.is_some() || case.model.is_some(),
    )
    .context("request")
}

fn response_of(case: &Case, status: u16) -> Response {
    let response = &case.response;
    Response {
        headers: [(":status".into(), status.to_string())]
            .into_iter()
            .chain(response.headers.pairs())
            .collect(),
        body: as_text(&response.body).into(),
        trailers: response.trailers.pairs().into_iter().collect(),
    }
}

/// What was expected and what came, if those differ.
fn difference(
    expectation: &Expectation,
    outcome: &Outcome,
    (status, error): (u16, Option<&str>),
    is_last: bool,
) -> Option<(String, String)> {
    let logged = |name| {
        outcome
            .log_entry
            .as_ref()
            .and_then(|entry| entry.field(name))
            .map(String::from)
    };
    let header = |name: &str| outcome.header(name).map(String::from);
    let digits = |number: Option<u64>| number.map(|number| number.to_string());
    let mut pairs = vec![
        (
            "status".to_string(),
            digits(expectation.status.map(u64::from)),
            Some(status.to_string()),
        ),
        (
            "error".into(),
            expectation.error.clone(),
            error.map(String::from),
        ),
    ];
    if is_last {
        pairs.push(("limit".into(), expectation.limit.clone(), logged("limit")));
        pairs.push((
            "remaining".into(),
            expectation.remaining.map(|number| number.to_string()),
            logged("remaining"),
        ));
        pairs.push((
            "retry_after".into(),
            digits(expectation.retry_after),
            header("retry-after"),
        ));
        let waited = logged("waited").and_then(|time| time.parse().ok());
        pairs.push((
            "waited".into(),
            expectation.waited().ok().flatten().map(in_units),
            Some(in_units(waited.unwrap_or(0))),
        ));
        pairs.extend(
            expectation
                .headers
                .pairs()
                .into_iter()
                .map(|(name, value)| (name.clone(), Some(value), header(&name))),
        );
    }
    pairs.retain(|(_, expected, got)| expected.is_some() && expected != got);
    let spelt = |name: &String, value: &Option<String>| {
        value
            .as_ref()
            .map_or(format!("no {name}"), |value| format!("{name} {value}"))
    };
    let (expected, got): (Vec<_>, Vec<_>) = pairs
        .iter()
        .map(|(name, expected, got)| (spelt(name, expected), spelt(name, got)))
        .unzip();
    (!pairs.is_empty()).then(|| (expected.join(", "), got.join(", ")))
}

impl Stream for Ending {
    fn address(&self) -> Option<IpAddr> {
        None
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        self.metadata
            .filter(|_| path.first() == Some(&"metadata"))
            .map(|cost| cost.to_string().into())
    }
}

impl Failure {
    pub fn lines(&self) -> [String; 4] {
        let Self {
            file,
            line,
            case,
            request,
            time,
            expected,
            got,
            deciding_limit,
        } = self;
        [
            format!("{file}:{line}: {case}: request {request}, at {time}"),
            format!("  expected: {expected}"),
            format!("  got: {got}"),
            format!(
                "  deciding limit: {}",
                deciding_limit.as_deref().unwrap_or("none")
            ),
        ]
    }
}
