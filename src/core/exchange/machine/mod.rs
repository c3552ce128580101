//! One request's states, and the way from each to the next.
//!
//! ```text
//! New ─▶ LookingUp ─▶ Uploading ─▶ Admitting ─▶ Upstream ─▶ CountingResponse ─▶ Streaming ─▶ Done
//!            ├─▶ CountingRejection ─▶ Done                           └─▶ Rewriting ─▶ Done
//!            └─▶ ReadingUsage ─▶ Done
//! ```
//!
//! A state is skipped when it has nothing to ask the store, and a refusal leads straight to `Done`.
//! In each state that has asked, the exchange waits for exactly one answer.

mod journal;
mod lowering;
mod request;
mod response;
mod upload;
mod waiting;

use std::mem;
use std::net::IpAddr;
use std::rc::Rc;

use crate::charge::{Charge, Label, LeaseId};
use crate::classify::{Request, Stream};
use crate::exchange::access::{self, Access, Withdrawal};
use crate::exchange::event::{Event, Next, Step};
use crate::exchange::held_body::HeldBody;
use crate::exchange::obligations::Obligations;
use crate::exchange::observer::Observer;
use crate::exchange::receipt::Receipt;
use crate::exchange::responder::{Responder, Response};
use crate::exchange::senders::Sender;
use crate::exchange::upload::{Ticket, Upload};
use crate::journal::{Recorder, RequestId};
use crate::limit::{Millis, SECOND};
use crate::policy::{Blocks, Code, Limit, Policy};
use crate::reply::{Edit, refusal_code};
use crate::store::{
    Answer, Cause, Charges, Decision, Snapshot, Standing, Store, StreamId, Topic, Uptime, Verdict,
};

/// How long a redirected request's next run of the filter may take to begin.
const REDIRECT_WAIT: Millis = 5 * SECOND;
/// Most clients that get no `100 Continue` send their body after a second. The others get 417 after this.
const CONTINUE_WAIT: Millis = 1500;
/// About what an exchange takes of the worker's memory, and what each charge adds with its verdict.
const BYTES_PER_EXCHANGE: usize = 1024;
const BYTES_PER_CHARGE: usize = 512;

/// One request and its response, from the first header to the last charge.
pub(super) struct Exchange {
    id: StreamId,
    state: State,
    pub slot: LeaseId,
    pub sender: Sender,
    responder: Responder,
    receipt: Receipt,
    pub obligations: Obligations,
    /// For the store to keep, if the request is admitted.
    pub labels: Vec<Label>,
    /// `Some` while a change in the Redis directory could end the stream.
    access: Option<Access>,
    /// `Some` while the holder has the request.
    upload: Option<Box<PendingUpload>>,
    /// An enforced limit has read its body before the stream said that it was over, so no more may follow.
    is_body_closed: bool,
}

struct PendingUpload {
    /// The limits that have waited for the body.
    limits: Vec<Rc<Limit>>,
    /// `None` until the first chunk.
    ticket: Option<Ticket>,
    body: HeldBody,
}

enum State {
    New,
    /// The directory is being asked about the caller. Unless `is_needed`, the request goes on
    /// even if there is no answer.
    LookingUp {
        request: Box<Request>,
        is_needed: bool,
    },
    /// The request's body is being gathered.
    Uploading(Box<Upload>),
    /// The store is being asked whether the request may go on, or the request waits for room.
    Admitting {
        charges: Charges,
        edits: Vec<Edit>,
    },
    /// The directory rejected the key, and that failure is being counted.
    CountingRejection(Charges),
    /// The caller's counters are being read for the usage path.
    ReadingUsage(Charges),
    Upstream,
    /// The response's headers wait while what it cost is counted.
    CountingResponse(Charges, Box<Response>),
    /// The response is on its way to the client.
    Streaming,
    /// The response has become a refusal, and this takes the place of its next chunk.
    Rewriting(Vec<u8>),
    /// The client left while its request was being admitted.
    AdmittingForNoOne(Charges),
    /// The client left while its rejection or its response was being counted.
    CountingForNoOne {
        charges: Charges,
        has_run: bool,
    },
    /// Envoy has begun the request again, and the next run may take over what is deferred.
    Redirected,
    /// Nothing more is expected of the stream.
    Done,
}

/// What every exchange of one worker has in common.
pub(super) struct Context<'a> {
    pub policy: &'a Policy,
    /// `None` until the store has read them.
    pub blocks: Option<&'a Blocks>,
    pub observer: &'a mut dyn Observer,
    /// `Some` if the policy has a journal.
    pub recorder: Option<&'a mut Recorder>,
}

impl Exchange {
    pub fn new(id: StreamId, random: &mut fastrand::Rng) -> Self {
        Self {
            id,
            state: State::New,
            slot: random.u64(..),
            sender: Sender::default(),
            responder: Responder::new(RequestId::random(random)),
            receipt: Receipt::default(),
            obligations: Obligations::default(),
            labels: Vec::new(),
            access: None,
            upload: None,
            is_body_closed: false,
        }
    }

    /// Whether no event can matter any more.
    pub fn is_over(&self) -> bool {
        let is_watched = matches!(self.state, State::Streaming) && self.access.is_some();
        matches!(self.state, State::Done | State::Streaming)
            && !is_watched
            && !self.obligations.follow_the_stream()
    }

    /// Why its stream must end, if that is open and has lost its access.
    pub fn review(
        &mut self,
        store: &mut dyn Store,
        address: impl FnOnce() -> Option<IpAddr>,
        now: Uptime,
    ) -> Option<Withdrawal> {
        let (identity, key) = match (&mut self.state, &mut self.access) {
            (State::Uploading(upload), _) => (&mut upload.request.identity, &upload.key),
            (State::Admitting { .. } | State::Upstream | State::Streaming, Some(access)) => {
                (&mut access.identity, &access.key)
            }
            _ => return None,
        };
        access::review(identity, key.as_ref(), store, address, now)
    }

    /// How long until it wants an [`Event::Timer`].
    pub fn timer(&self) -> Option<Millis> {
        match &self.state {
            State::Redirected => Some(REDIRECT_WAIT),
            State::Uploading(upload) if upload.awaits_continue => Some(CONTINUE_WAIT),
            _ => self.obligations.renewal_interval(),
        }
    }

    /// About how much memory it will hold from here on. `None` once its request has gone upstream.
    pub fn bytes_needed(&self) -> Option<usize> {
        let asked: &[Charge] = match &self.state {
            State::LookingUp { request, .. } => {
                return Some(BYTES_PER_EXCHANGE + request.headers.size());
            }
            State::Uploading(upload) => {
                return Some(
                    BYTES_PER_EXCHANGE + upload.request.headers.size() + upload.body.capacity(),
                );
            }
            State::Admitting { charges, .. }
            | State::CountingRejection(charges)
            | State::ReadingUsage(charges) => charges,
            _ => return None,
        };
        let deferred = self
            .obligations
            .deferred
            .iter()
            .map(|deferred| &deferred.charge);
        let charges = asked
            .iter()
            .chain(deferred)
            .chain(&self.obligations.records);
        let of_charges = charges.map(|charge| BYTES_PER_CHARGE + charge.counter.len());
        Some(BYTES_PER_EXCHANGE + of_charges.sum::<usize>())
    }

    /// What its body takes while it waits for its verdict.
    pub fn bytes_kept(&self) -> usize {
        self.upload.as_ref().map_or(0, |upload| upload.body.bytes())
    }

    pub fn is_uploading(&self) -> bool {
        matches!(self.state, State::Uploading(_))
    }

    /// Takes the exchange from its state to the next.
    pub fn handle(&mut self, event: Event, context: &mut Context) -> Step {
        let receipt_length = self.receipt.0.len();
        let mut step = self.transition(event, context);
        self.obligations.waive_if_unserved();
        if self.receipt.0.len() > receipt_length {
            step.receipt = Some(self.receipt.0.clone());
        }
        if let Next::Respond(edits) = &mut step.next
            && self.obligations.may_edit_response()
        {
            edits.push(Edit::Remove("content-length".into()));
        }
        if mem::take(&mut self.obligations.meter.has_unpriced) {
            context.observer.unpriced();
        }
        // A response that waits gets another entry, which the costs must follow.
        if !matches!(self.state, State::CountingResponse(..)) {
            step.costs = mem::take(&mut self.obligations.costs);
        }
        step
    }

    fn transition(&mut self, event: Event, context: &mut Context) -> Step {
        match (mem::replace(&mut self.state, State::Done), event) {
            (
                State::New,
                Event::Request {
                    headers,
                    has_body,
                    receipt,
                    stream,
                },
            ) => {
                self.receipt = receipt;
                // It has debts already only if an upstream has redirected it.
                self.obligations.note_service(|| true);
                self.on_request(headers, has_body, stream, context)
            }
            (
                State::Uploading(mut upload),
                Event::Upload {
                    bytes,
                    is_last,
                    stream,
                },
            ) => match upload.add(bytes(), is_last, context.policy.max_request_body) {
                Some(outcome) => self.end_upload(*upload, outcome, true, stream, context),
                None if self.find_holder(stream) => Step {
                    upload: Some(Vec::new()),
                    ..self.stay(State::Uploading(upload))
                },
                None => self.fail_for(Cause::NoHolder, context),
            },
            (State::Uploading(upload), Event::UploadTrailers(stream)) => {
                self.end_upload(*upload, Ok(()), false, stream, context)
            }
            (State::Uploading(_), Event::UploadShed(None)) => {
                self.fail_for(Cause::Overloaded, context)
            }
            (State::Uploading(upload), Event::UploadShed(Some(stream))) => {
                context.observer.store_failed(&Cause::Overloaded.into());
                self.end_upload(*upload, Err(Code::Unavailable), true, stream, context)
            }
            (State::Uploading(upload), Event::Timer) if upload.awaits_continue => {
                self.refuse(Code::ExpectationFailed, context)
            }
            (state, Event::Upload { bytes, .. })
                if self.is_body_closed && !bytes().trim_ascii().is_empty() =>
            {
                self.refuse_surplus(state, context)
            }
            (State::Upstream, Event::HolderLost) => self.fail_for(Cause::NoHolder, context),
            (
                state,
                Event::Upload { .. }
                | Event::UploadTrailers(_)
                | Event::UploadShed(_)
                | Event::HolderLost,
            ) => self.stay(state),
            (State::LookingUp { request, is_needed }, Event::Answer(Answer::Directory(lookup))) => {
                self.on_lookup(*request, lookup, is_needed, context)
            }
            (state, Event::Answer(Answer::Verdict(verdict))) => {
                self.on_verdict(state, verdict, context)
            }
            (
                State::Upstream,
                Event::Response {
                    headers,
                    has_body,
                    stream,
                },
            ) => self.on_response(headers, has_body, stream, context),
            // Envoy has answered the client itself while we waited.
            (state, Event::Response { .. }) => self.abandon(state),
            // The body of that answer is not the upstream's, and settles nothing.
            (state @ State::AdmittingForNoOne(_), Event::Chunk { .. } | Event::Trailers(_)) => {
                self.stay(state)
            }
            (state, Event::Chunk { bytes, is_last }) => self.on_chunk(state, bytes, is_last),
            (state, Event::Trailers(trailers)) => {
                self.end_response(trailers);
                self.stay(state)
            }
            (State::Redirected, Event::Timer) => {
                self.obligations.on_end(&None);
                Step::default()
            }
            (state, Event::Timer) => {
                self.obligations.renew_leases();
                self.stay(state)
            }
            (state, Event::Withdrawn(withdrawal)) => self.on_withdrawal(state, withdrawal, context),
            (state, Event::End(stream)) => self.on_end(state, stream),
            (state, Event::Request { .. } | Event::Answer(_)) => self.stay(state),
        }
    }

    /// Waits in a state for the verdict on these charges.
    fn ask(&mut self, charges: Vec<Charge>, state: impl FnOnce(Charges) -> State) -> Step {
        let charges = Charges::from(charges);
        self.state = state(charges.clone());
        Next::Ask(Topic::Admission(charges)).into()
    }

    fn on_verdict(&mut self, state: State, mut verdict: Verdict, context: &mut Context) -> Step {
        match state {
            State::Admitting { charges, edits } => match self.lowered_charges(&charges, &verdict) {
                Some(lowered) => self.ask(lowered, |charges| State::Admitting { charges, edits }),
                None => self.on_admission(&charges, edits, verdict, context),
            },
            State::CountingRejection(charges) => {
                self.obligations.note_count(&charges, &verdict, false);
                for charge in charges.iter() {
                    self.receipt.add(&charge.limit, None);
                }
                let code = refusal_for(&mut verdict, &charges);
                self.responder.note_verdict(verdict, context.observer);
                self.refuse(code.unwrap_or(Code::Unauthorized), context)
            }
            State::ReadingUsage(_) if verdict.decision == Decision::Admitted => {
                verdict
                    .standings
                    .retain(|standing| standing.limit.needs_account());
                self.responder
                    .report_usage(context.policy, &verdict.standings)
            }
            State::ReadingUsage(charges) => {
                // An address that is locked out must learn nothing of the key.
                verdict
                    .standings
                    .retain(|standing| !standing.limit.needs_account());
                let code = refusal_for(&mut verdict, &charges).unwrap_or(Code::Unavailable);
                self.responder.note_verdict(verdict, context.observer);
                self.refuse(code, context)
            }
            State::CountingResponse(charges, response) => {
                self.obligations.note_count(&charges, &verdict, true);
                self.responder.note_verdict(verdict, context.observer);
                self.on_response_counted(*response, context)
            }
            State::AdmittingForNoOne(charges) => {
                self.obligations.cancel(&charges, &verdict);
                Step::default()
            }
            State::CountingForNoOne { charges, has_run } => {
                self.obligations.note_count(&charges, &verdict, has_run);
                Step::default()
            }
            other => self.stay(other),
        }
    }

    fn on_withdrawal(
        &mut self,
        state: State,
        (code, reason): Withdrawal,
        context: &mut Context,
    ) -> Step {
        if !matches!(
            state,
            State::Uploading(_) | State::Admitting { .. } | State::Upstream | State::Streaming
        ) {
            return self.stay(state);
        }
        self.responder.standings.clear();
        self.responder.note_reason(reason);
        let step = self.refuse(code, context);
        match state {
            State::Streaming => Step {
                next: Next::Reset,
                ..step
            },
            State::Admitting { .. } => {
                self.abandon(state);
                step
            }
            _ => step,
        }
    }

    fn on_end(&mut self, state: State, stream: &dyn Stream) -> Step {
        self.release_slots();
        self.obligations
            .note_service(|| stream.has_reached_upstream());
        // An entry waits for the status, and for what the next run costs.
        let has_entry = self.obligations.draft.is_some() && !self.obligations.debts.is_empty();
        let awaits_response =
            matches!(state, State::Upstream) && (has_entry || self.obligations.follow_the_stream());
        if awaits_response && stream.is_redirected() {
            self.receipt.add_redirect(self.id, self.slot);
            return self.stay(State::Redirected);
        }
        self.obligations.on_end(stream);
        self.abandon(state)
    }

    /// No one waits for us any more, but a verdict that is on its way may leave something to settle.
    fn abandon(&mut self, state: State) -> Step {
        self.stay(match state {
            State::Admitting { charges, .. } | State::AdmittingForNoOne(charges) => {
                State::AdmittingForNoOne(charges)
            }
            State::CountingRejection(charges) => State::CountingForNoOne {
                charges,
                has_run: false,
            },
            State::CountingResponse(charges, _) => State::CountingForNoOne {
                charges,
                has_run: true,
            },
            counting @ State::CountingForNoOne { .. } => counting,
            _ => State::Done,
        })
    }

    fn refuse(&mut self, code: Code, context: &mut Context) -> Step {
        // A response that has begun has told the client its id.
        if (self.obligations.draft.as_ref()).is_some_and(|draft| draft.status.is_none()) {
            self.record_refusal(code, context);
        }
        let (reply, log_entry) = self
            .responder
            .refusal(context.policy, code, context.observer);
        Step {
            log_entry: Some(log_entry),
            ..Next::Reply(reply).into()
        }
    }

    fn stay(&mut self, state: State) -> Step {
        self.state = state;
        Step::default()
    }
}

/// Why a request that has not run is refused, if it is.
fn refusal_for(verdict: &mut Verdict, charges: &[Charge]) -> Option<Code> {
    if verdict.decision == Decision::Undecided {
        return Some(Code::Unavailable);
    }
    if verdict.is_incomplete {
        let unread = charges
            .iter()
            .filter(|charge| verdict.standing(&charge.limit).is_none());
        let hopeless: Vec<_> = unread.filter_map(hopeless_standing).collect();
        verdict.standings.extend(hopeless);
    }
    refusal_code(&verdict.standings)
}

/// The standing of a charge that no counter could make room for, such as one on a plan of 0. It is
/// refused even while the store fails open.
fn hopeless_standing(charge: &Charge) -> Option<Standing> {
    let snapshot = Snapshot::new(0, charge.rate.advance(None, 0));
    (charge.can_refuse() && !charge.rate.can_ever_fit(charge.cost))
        .then(|| Standing::new(charge, &snapshot, false))
}
