//! Gathers what was decided about one request, and tells the client and the access log.

use std::mem;
use std::num::NonZeroU64;

use super::event::{Next, Step};
use super::observer::Observer;
use crate::classify::{Headers, Request, Stream};
use crate::journal::{Grounds, RequestId};
use crate::limit::Millis;
use crate::policy::{Code, Limit, Policy};
use crate::reply::{Client, Edit, ID_HEADER, LocalReply, LogEntry, OtherRun, Refusal};
use crate::reply::{annotate, deciding, described, tell_figure, tell_id, usage_reply};
use crate::store::{Decision, Fit, Standing, Verdict};

/// The property that holds the log entry. Envoy keeps it in the filter state, as `wasm.tollgate`.
pub const LOG_PROPERTY: &str = "tollgate";

/// The upstream's response, as it reached this filter.
pub(super) struct Response {
    pub headers: Headers,
    pub has_body: bool,
    /// An instance of the filter between this one and the upstream.
    pub later: Option<OtherRun>,
}

#[derive(Default)]
pub(super) struct Responder {
    pub id: RequestId,
    pub client: Client,
    /// The end of the log entry.
    caller: String,
    /// What a refusal that no limit gave is about.
    reason: String,
    pub standings: Vec<Standing>,
    maximum: Option<NonZeroU64>,
    waited: Option<NonZeroU64>,
    /// The store failed for a limit, and the request or its response went on all the same.
    is_uncounted: bool,
    /// The request goes into a history, so the log must have it even if no limit has a standing.
    pub is_billed: bool,
    /// What to add to an ordinary response. Verdicts come in batches, and working this out for
    /// one after another is much faster than for each response on its own.
    prepared: Option<Vec<Edit>>,
    /// The log entry of its admission, if costs will follow, for as long as nothing can have changed it.
    pub logged: Option<LogEntry>,
}

impl Responder {
    pub fn new(id: RequestId) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    pub fn note_request(&mut self, request: &Request) {
        self.client = Client::of(request);
        self.caller = LogEntry::caller(&request.identity);
    }

    pub fn note_reason(&mut self, reason: &str) {
        self.reason = [" reason=", reason].concat();
    }

    /// The call goes upstream with this maximum in the place of its own.
    pub fn note_maximum(&mut self, tokens: u64) {
        self.maximum = NonZeroU64::new(tokens);
        self.caller
            .extend([" max_tokens=", itoa::Buffer::new().format(tokens)]);
    }

    pub fn note_wait(&mut self, time: Millis) {
        self.waited = NonZeroU64::new(time);
        self.caller
            .extend([" waited=", itoa::Buffer::new().format(time)]);
    }

    pub fn note_verdict(&mut self, verdict: Verdict, observer: &mut dyn Observer) {
        if let Some(failure) = verdict
            .failure
            .as_ref()
            .filter(|_| verdict.decision == Decision::Undecided)
        {
            self.note_reason(failure.cause.name());
        }
        self.is_uncounted |= verdict.is_incomplete;
        for standing in &verdict.standings {
            // A limit that was checked up front and charged afterwards is one decision.
            match self
                .place_of(standing)
                .and_then(|place| self.standings.get(place))
            {
                Some(earlier) if earlier.fit == Fit::Now && standing.fit != Fit::Now => {
                    observer.decided(standing)
                }
                Some(_) => {}
                None if verdict.decision == Decision::Admitted || standing.fit != Fit::Now => {
                    observer.decided(standing)
                }
                None => observer.had_room(standing),
            }
        }
        if self.standings.is_empty() {
            self.standings = verdict.standings;
            return;
        }
        for standing in verdict.standings {
            match self
                .place_of(&standing)
                .and_then(|place| self.standings.get_mut(place))
            {
                Some(earlier) => *earlier = standing,
                None => self.standings.push(standing),
            }
        }
    }

    pub fn standing(&self, limit: &Limit) -> Option<&Standing> {
        self.standings
            .iter()
            .find(|standing| standing.limit.position == limit.position)
    }

    /// Whether there is anything to tell of a request that is not refused.
    pub fn has_news(&self) -> bool {
        self.is_uncounted || self.is_billed || !self.standings.is_empty()
    }

    /// Takes note that the request goes upstream, and returns its log entry as that stands so far.
    pub fn note_admission(&mut self, policy: &Policy) -> Option<LogEntry> {
        let entry = self.log_entry()?;
        let mut edits = annotate(
            &policy.response,
            &self.standings,
            &self.client,
            &Headers::default(),
            None,
        );
        self.tell_figures(policy, &mut edits);
        tell_id(self.id, &self.client, &mut edits);
        for edit in &mut edits {
            if let Edit::Set(header) = edit {
                *edit = Edit::Add(mem::take(header));
            }
        }
        self.prepared = Some(edits);
        let has_cost = |standing: &Standing| standing.limit.cost.of_response().is_some();
        self.logged = self.standings.iter().any(has_cost).then(|| entry.clone());
        Some(entry)
    }

    /// The edits for this response, if it is a private success that has none of their headers yet.
    pub fn prepared_for(&mut self, status: u16, response: &Headers) -> Option<Vec<Edit>> {
        let is_there =
            |edit: &Edit| matches!(edit, Edit::Add((name, _)) if response.first(name).is_some());
        let is_success = status < 400 && !self.client.shares_caches(response);
        self.prepared
            .take_if(|edits| is_success && !edits.iter().any(is_there))
    }

    /// What an instance of the filter between this one and the upstream has decided.
    pub fn later_run(&self, response: &Headers, stream: &dyn Stream) -> Option<OtherRun> {
        let other = OtherRun::of(&LogEntry::read(stream.property(&[LOG_PROPERTY])?)?);
        if self.has_news() {
            return Some(other).filter(|other| other.id != self.id.to_string());
        }
        // We have written none, so it is an earlier instance's unless the response shows otherwise.
        let has_limit_headers = response
            .iter()
            .any(|(name, _)| name.windows(9).any(|word| word == b"ratelimit"));
        (has_limit_headers || other.refusal.is_some()).then_some(other)
    }

    /// Why it is refused with this error, for the journal.
    pub fn grounds(&self, code: Code) -> Grounds<'_> {
        let blamed =
            deciding(&self.standings).filter(|it| it.refuses() && code != Code::Unavailable);
        Grounds {
            code,
            limit: blamed.map(|standing| &*standing.limit),
            reason: self.reason.strip_prefix(" reason=").unwrap_or_default(),
        }
    }

    /// The reply for this error, and its log entry.
    pub fn refusal(
        &self,
        policy: &Policy,
        code: Code,
        observer: &mut dyn Observer,
    ) -> (LocalReply, LogEntry) {
        observer.refused(code);
        let standings = if code == Code::Unavailable {
            &[]
        } else {
            self.standings.as_slice()
        };
        let entry = LogEntry::new(
            self.id,
            code.name(),
            deciding(standings),
            described(standings, None),
            &[self.reason.as_str(), &self.caller].concat(),
        );
        let mut reply = Refusal {
            policy,
            code,
            standings,
            id: self.id,
            reason: self.reason.strip_prefix(" reason=").unwrap_or_default(),
        }
        .reply(&self.client);
        if self.waited.is_some() {
            let mut edits = Vec::new();
            self.tell_figures(policy, &mut edits);
            reply
                .headers
                .extend(edits.into_iter().filter_map(Edit::into_header));
        }
        (reply, entry)
    }

    pub fn report_usage(&self, policy: &Policy, standings: &[Standing]) -> Step {
        let log_entry = Some(LogEntry::new(self.id, "usage", None, None, &self.caller));
        Step {
            log_entry,
            ..Next::Reply(usage_reply(policy, standings, &self.client, self.id)).into()
        }
    }

    /// Lets the response go on, with the rate-limit headers.
    pub fn annotate(&self, policy: &Policy, Response { headers, later, .. }: Response) -> Step {
        let mut edits = annotate(
            &policy.response,
            &self.standings,
            &self.client,
            &headers,
            later.as_ref(),
        );
        self.tell_figures(policy, &mut edits);
        // A later instance knows more about the caller, so its entry stands, and so does its id.
        if self.has_news() && (later.is_none() || headers.first(ID_HEADER).is_none()) {
            tell_id(self.id, &self.client, &mut edits);
        }
        let log_entry = self.log_entry().filter(|_| later.is_none());
        Step {
            log_entry,
            ..Next::Respond(edits).into()
        }
    }

    /// The log entry of a request that was not refused.
    fn log_entry(&self) -> Option<LogEntry> {
        if !self.has_news() {
            return None;
        }
        let would_refuse = self
            .standings
            .iter()
            .find(|standing| standing.fit != Fit::Now);
        let verdict = match would_refuse {
            _ if self.is_uncounted => "uncounted",
            Some(_) => "shadow_refused",
            None => "allowed",
        };
        let shown = described(&self.standings, None);
        let named = would_refuse.or(shown).or_else(|| deciding(&self.standings));
        Some(LogEntry::new(self.id, verdict, named, shown, &self.caller))
    }

    /// Adds the headers for a maximum that was lowered, and for a wait.
    fn tell_figures(&self, policy: &Policy, edits: &mut Vec<Edit>) {
        let mut tell = |name, figure: NonZeroU64| {
            tell_figure(&policy.response, &self.client, (name, figure.get()), edits)
        };
        if let Some(tokens) = self.maximum {
            tell("x-ratelimit-max-tokens", tokens);
        }
        if let Some(time) = self.waited {
            tell("x-ratelimit-waited", time);
        }
    }

    fn place_of(&self, standing: &Standing) -> Option<usize> {
        self.standings
            .iter()
            .position(|earlier| earlier.limit.position == standing.limit.position)
    }
}
