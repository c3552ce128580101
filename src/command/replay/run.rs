//! Feeds logged requests and their responses to the state machine, and tallies what it decides.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollgate_core::classify::{Identity, Matcher};
use tollgate_core::exchange::{EndedWait, Observer, Offline, Outcome, Response};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, Blocks, Code, CostSource, Limit, Policy};
use tollgate_core::store::{Failure, Fit, Standing, StreamId};
use tollgate_operations::sorter::Sorter;

use super::caller::{Callers, Logged, cost_fields};
use super::log::LogLine;
use super::report::Report;
use crate::open_streams::{Happening, OpenStreams};

pub struct Run<'a> {
    policy: &'a Policy,
    callers: &'a Callers<'a>,
    offline: Offline,
    open: OpenStreams<Replayed>,
    /// The worker bounds how many there are.
    waiting: HashMap<StreamId, Replayed>,
    report: Report,
    verdicts: Option<Sorter<EntryVerdict>>,
}

/// One row of `--verdicts`.
#[derive(Serialize, Deserialize)]
pub struct EntryVerdict {
    pub line: u64,
    pub verdict: String,
    pub limit: Option<String>,
    /// In milliseconds.
    pub waited: Option<Millis>,
}

/// One line, and what has been learnt of it so far.
struct Replayed {
    line: LogLine,
    identity: Identity,
}

/// Hears the decisions about the line at hand, and about those that wait.
struct Tally<'a> {
    policy: &'a Policy,
    callers: &'a Callers<'a>,
    at_hand: Option<(&'a LogLine, &'a mut Identity)>,
    waiting: &'a HashMap<StreamId, Replayed>,
    /// The line that the decisions are about, if that has waited.
    waiter: Option<&'a Replayed>,
    report: &'a mut Report,
    is_out_of_room: bool,
}

impl<'a> Run<'a> {
    pub fn new(
        policy: &'a Rc<Policy>,
        callers: &'a Callers<'a>,
        report: Report,
        lists_verdicts: bool,
    ) -> Self {
        let offline = Offline::new(policy.clone(), Blocks::default());
        Self {
            policy,
            callers,
            offline,
            open: OpenStreams::new(),
            waiting: HashMap::new(),
            report,
            verdicts: lists_verdicts.then(Sorter::default),
        }
    }

    /// Takes the lines in the order of their times.
    pub fn replay(&mut self, line: LogLine) -> Result<()> {
        self.end_streams(line.time)?;
        self.report.requests += 1;
        let mut replayed = Replayed {
            line,
            identity: Identity::default(),
        };
        let headers = self.callers.request(&replayed.line);
        let (id, outcome) = self.observed(
            replayed.line.time,
            &mut replayed,
            |offline, stream, tally| offline.request(headers, stream, tally),
        )?;
        if outcome.is_waiting {
            self.waiting.insert(id, replayed);
            return Ok(());
        }
        self.follow(replayed.line.time, id, replayed, &outcome)
    }

    /// Takes a request's verdict, which it has had at this time.
    fn follow(
        &mut self,
        now: Millis,
        id: StreamId,
        replayed: Replayed,
        outcome: &Outcome,
    ) -> Result<()> {
        if !outcome.goes_on {
            return self.conclude(&replayed.line, outcome);
        }
        // What it has waited in the log was no time of the upstream's.
        let line = &replayed.line;
        let waited = line
            .logged_by_tollgate("waited")
            .and_then(|time| time.parse().ok());
        let takes = line.duration.saturating_sub(waited.unwrap_or(0));
        self.open.insert(now + takes, id, replayed);
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Report, Option<Sorter<EntryVerdict>>)> {
        self.end_streams(Millis::MAX)?;
        Ok((self.report, self.verdicts))
    }

    fn end_streams(&mut self, now: Millis) -> Result<()> {
        while let Some(happening) = self.open.next_event(&mut self.offline, now) {
            match happening {
                Happening::End(at, id, replayed) => self.end_stream(at, id, replayed)?,
                Happening::Alarm(at) => {
                    self.tallied(None, |offline, tally| offline.advance(at, tally))?
                }
                Happening::WaitEnded(EndedWait {
                    at,
                    stream,
                    outcome,
                }) => {
                    if let Some(replayed) = self.waiting.remove(&stream) {
                        self.report.delayed += u64::from(outcome.goes_on);
                        self.follow(at, stream, replayed, &outcome)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn end_stream(&mut self, now: Millis, id: StreamId, mut replayed: Replayed) -> Result<()> {
        let response = response_of(self.policy, &replayed.line);
        let outcome = self.observed(now, &mut replayed, |offline, stream, tally| {
            let outcome = response
                .as_ref()
                .map(|response| offline.respond(id, response, stream, tally));
            let at_end = offline.end(id, response.as_ref(), stream, tally);
            outcome.unwrap_or(at_end)
        })?;
        self.conclude(&replayed.line, &outcome)
    }

    /// Lets the time pass until `now`, and then feeds the worker something of this line's.
    fn observed<T>(
        &mut self,
        now: Millis,
        Replayed { line, identity }: &mut Replayed,
        feed: impl FnOnce(&mut Offline, &Logged, &mut Tally) -> T,
    ) -> Result<T> {
        let (callers, line) = (self.callers, &*line);
        self.tallied(Some((line, identity)), |offline, tally| {
            offline.advance(now, tally);
            tally.waiter = None;
            feed(offline, &Logged { callers, line }, tally)
        })
    }

    fn tallied<T>(
        &mut self,
        at_hand: Option<(&LogLine, &mut Identity)>,
        feed: impl FnOnce(&mut Offline, &mut Tally) -> T,
    ) -> Result<T> {
        let (policy, callers) = (self.policy, self.callers);
        let mut tally = Tally {
            policy,
            callers,
            at_hand: at_hand.map(|(line, identity)| (line, &mut *identity)),
            waiting: &self.waiting,
            waiter: None,
            report: &mut self.report,
            is_out_of_room: false,
        };
        let result = feed(&mut self.offline, &mut tally);
        callers.check_records()?;
        ensure!(
            !tally.is_out_of_room,
            "the log has more than {} live counters at once; replay it in parts",
            Offline::MAX_COUNTERS
        );
        Ok(result)
    }

    fn conclude(&mut self, line: &LogLine, outcome: &Outcome) -> Result<()> {
        match outcome.refusal {
            Some(Code::RateLimited | Code::CostExceedsLimit | Code::InsufficientCredit) => {
                self.report.refused += 1
            }
            Some(code) => *self.report.rejected.entry(code.name()).or_default() += 1,
            None => {}
        }
        let Some(verdicts) = &mut self.verdicts else {
            return Ok(());
        };
        let logged = |name| {
            outcome
                .log_entry
                .as_ref()
                .and_then(|entry| entry.field(name))
                .map(String::from)
        };
        let verdict = EntryVerdict {
            line: line.number,
            verdict: logged("verdict").unwrap_or("free".into()),
            limit: logged("limit"),
            waited: logged("waited").and_then(|time| time.parse().ok()),
        };
        verdicts.insert(&[&line.number.to_be_bytes()], &verdict)
    }
}

/// What the upstream answered, as far as the log says. `None` if the client left first.
fn response_of(policy: &Policy, line: &LogLine) -> Option<Response> {
    // A response that `counts` turned into a 429 had one of the statuses that it counts.
    let blamed = line
        .logged_by_tollgate("limit")
        .filter(|_| {
            line.status == 429
                || line
                    .logged_by_tollgate("verdict")
                    .is_some_and(|verdict| verdict == "rate_limited")
        })
        .and_then(|name| policy.limit(&name));
    let counted = blamed
        .and_then(|limit| limit.counts.as_ref()?.statuses.first())
        .map(|statuses| *statuses.start());
    let status = counted
        .or(Some(line.status))
        .filter(|status| *status != 0)?;
    let (mut headers, mut body) = (vec![(":status", status.to_string())], json!({}));
    for cost in policy
        .limits
        .iter()
        .filter_map(|limit| limit.cost.of_response())
    {
        match &cost.source {
            CostSource::Header(name) | CostSource::Trailer(name) => {
                headers.extend(line.field(name).map(|value| (name.as_str(), value.into())))
            }
            CostSource::Body(fields) => {
                for path in fields.iter().flat_map(|field| &field.0) {
                    if let Some(number) = path
                        .last()
                        .and_then(|name| line.field(name)?.parse::<f64>().ok())
                    {
                        *path.iter().fold(&mut body, field_of) = number.into();
                    }
                }
            }
            CostSource::Metadata(_) | CostSource::Usage(_) => {}
        }
    }
    Some(Response {
        headers: headers.iter().cloned().collect(),
        body: body.to_string().into(),
        trailers: headers.into_iter().collect(),
    })
}

fn field_of<'a>(object: &'a mut Value, name: &String) -> &'a mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

impl Tally<'_> {
    fn lacked(&mut self, limit: &Limit, what: &str) {
        let lacked = &mut self.report.limits[limit.position].lacked;
        match lacked.get_mut(what) {
            Some(requests) => *requests += 1,
            None => lacked.extend([(what.into(), 1)]),
        }
    }
}

impl Observer for Tally<'_> {
    fn classified(&mut self, request: &Matcher) {
        let Some((line, identity)) = &mut self.at_hand else {
            return;
        };
        identity.clone_from(request.identity);
        let line = *line;
        let policy = self.policy;
        for limit in request.matching_limits() {
            // What the limit would have read, and had to do without.
            let reads_plan = !limit.plans.is_empty() && !self.callers.has_records();
            let inputs = [
                reads_plan.then_some(Attribute::PLAN),
                limit.cap_from,
                limit.grant_from,
                limit.billing_day_from,
                limit.cost.attribute(),
            ];
            for attribute in inputs
                .into_iter()
                .flatten()
                .filter(|attribute| request.identity.text(*attribute).is_none())
            {
                self.lacked(limit, policy.attributes.name(attribute));
            }
            let fields = limit
                .cost
                .of_response()
                .map(|cost| cost_fields(&cost.source))
                .unwrap_or_default();
            if let Some(first) = fields.first().filter(|_| {
                fields.iter().all(|name| {
                    line.field(name)
                        .or(line.logged_by_tollgate(name).as_deref())
                        .is_none()
                })
            }) {
                self.lacked(limit, first);
            }
        }
    }

    fn decided(&mut self, standing: &Standing) {
        let limit = &mut self.report.limits[standing.limit.position];
        limit.applied += 1;
        let of_waiter = self.waiter.map(|waiter| (&waiter.line, &waiter.identity));
        let at_hand = self
            .at_hand
            .as_ref()
            .map(|(line, identity)| (*line, &**identity));
        if standing.fit != Fit::Now
            && let Some((line, identity)) = of_waiter.or(at_hand)
        {
            let caller = self.callers.describe(identity, &standing.limit.per, line);
            self.report
                .count_refusal(standing.limit.position, caller, line.time);
        }
    }

    fn turns_to(&mut self, stream: StreamId) {
        self.waiter = self.waiting.get(&stream);
    }

    fn waited(&mut self, limit: &Limit, time: Millis) {
        if let Some(waits) = &mut self.report.limits[limit.position].waits {
            waits.add(time);
        }
    }

    fn had_room(&mut self, standing: &Standing) {
        self.report.limits[standing.limit.position].applied += 1;
    }

    fn skipped(&mut self, limit: &Limit, lacking: Attribute) {
        self.lacked(limit, self.policy.attributes.name(lacking));
    }

    fn store_failed(&mut self, _: &Failure) {
        self.is_out_of_room = true;
    }
}
