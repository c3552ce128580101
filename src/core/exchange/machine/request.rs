//! From a request's headers to its admission.

use super::{Context, Exchange, PendingUpload, State, refusal_for};
use std::hash::BuildHasher;
use std::net::IpAddr;

use rustc_hash::FxBuildHasher;

use crate::charge::{Bill, Charge, Label};
use crate::classify::{Caller, Headers, Matcher, Permission, Request, Stream};
use crate::exchange::access::Access;
use crate::exchange::event::{Next, Step};
use crate::exchange::held_body::HeldBody;
use crate::exchange::inquiry::{Inquiry, asks_for_usage, blocked_part};
use crate::exchange::obligations::Obligations;
use crate::exchange::upload::{Upload, expects_continue};
use crate::llm::Unpriced;
use crate::policy::{Attribute, Blocks, Code, Digest, Directory, canonical};
use crate::reply::{Edit, request_edits};
use crate::store::{Cause, Decision, Found, Lookup, Topic, Verdict};

impl Exchange {
    pub(super) fn on_request(
        &mut self,
        headers: Headers,
        has_body: bool,
        stream: &dyn Stream,
        context: &mut Context,
    ) -> Step {
        let policy = context.policy;
        let mut request = Request::read(policy, headers, has_body, stream);
        if request.identity.ip.is_none() && context.blocks.is_none_or(Blocks::has_addresses) {
            request.identity.ip = stream.address().map(canonical);
        }
        let identity = &request.identity;
        self.sender.caller = identity
            .key_fingerprint
            .or_else(|| Some(FxBuildHasher.hash_one(identity.text(Attribute::TENANT)?)));
        let Some(Inquiry { query, is_needed }) = Inquiry::of(policy, &request, context.blocks)
        else {
            return self.bill(request, None, context);
        };
        self.state = State::LookingUp {
            request: Box::new(request),
            is_needed,
        };
        Next::Ask(Topic::Directory(query)).into()
    }

    /// Gives a request that waits for the directory its client's address, unless it has that.
    pub fn supply_address(&mut self, address: impl FnOnce() -> Option<IpAddr>) {
        if let State::LookingUp { request, .. } = &mut self.state {
            let ip = &mut request.identity.ip;
            *ip = ip.or_else(|| address().map(canonical));
        }
    }

    pub(super) fn on_lookup(
        &mut self,
        mut request: Request,
        lookup: Lookup,
        is_needed: bool,
        context: &mut Context,
    ) -> Step {
        let key = request.identity.key_to_check().copied();
        match lookup {
            Ok(Found::Key(account)) => request.identity.set_account(account),
            Ok(Found::Tenant(record)) => request.identity.set_tenant_record(record),
            Err(failure) if is_needed => {
                self.responder.note_request(&request);
                self.describe(context.policy, &request, None);
                self.responder.note_reason(failure.cause.name());
                return self.refuse(Code::Unavailable, context);
            }
            Err(_) if request.identity.checks_keys => request.identity.caller = Caller::Anonymous,
            Err(_) | Ok(Found::Nothing) => request.identity.set_tenant_record(None),
        }
        self.bill(request, key, context)
    }

    /// Works out what the request owes, now that its caller is known, and asks the store for it.
    pub(super) fn bill(
        &mut self,
        mut request: Request,
        key: Option<Digest>,
        context: &mut Context,
    ) -> Step {
        let matcher = request.matcher(context.policy);
        let is_exempt = matcher.is_exempt();
        // Such a request needs no key, but the upstream must not be told of one that is not good for it.
        if is_exempt
            && matcher.permission() != Permission::Granted
            && matcher.is_exempt_for_anyone()
        {
            drop(matcher);
            request.identity.forget_account();
            return self.bill(request, None, context);
        }
        let step = self.bill_by(&request, &matcher, is_exempt, context);
        drop(matcher);
        let key = key.filter(|_| request.identity.key_record().is_some());
        if matches!(step.next, Next::ToHolder) {
            self.state = State::Uploading(Box::new(Upload::new(request, key)));
            return step;
        }
        if !is_exempt && matches!(context.policy.directory, Some(Directory::Redis(_))) {
            self.access = Some(Access {
                identity: request.identity,
                key,
            });
        }
        step
    }

    fn bill_by(
        &mut self,
        request: &Request,
        matcher: &Matcher,
        is_exempt: bool,
        context: &mut Context,
    ) -> Step {
        let (policy, identity) = (context.policy, &request.identity);
        let asks_for_usage = asks_for_usage(policy, &request.headers);
        let blocks = context.blocks.filter(|_| asks_for_usage || !is_exempt);
        let blocked = blocks.and_then(|blocks| blocked_part(blocks, identity));
        if !asks_for_usage
            && blocked.is_none()
            && self.upload.is_none()
            && (is_exempt || matcher.is_bare_preflight())
            && matcher.permission() == Permission::Granted
        {
            if self.obligations.follow_the_stream() {
                self.state = State::Upstream;
            }
            return Next::Forward(request_edits(policy, request, &self.obligations.deferred))
                .into();
        }
        context.observer.classified(matcher);
        self.responder.note_request(request);
        self.describe(policy, request, Some(matcher));
        if let Some(part) = blocked {
            self.responder.note_reason(part);
            return self.refuse(Code::Blocked, context);
        }
        // A second name for the tenant must not hide a blocked one.
        let fault = identity.fault_in(Attribute::TENANT.into());
        if let Some(code) = fault.filter(|_| blocks.is_some_and(Blocks::has_callers)) {
            return self.refuse(code, context);
        }
        self.sender.is_verified = request.identity.key_record().is_some();
        let mut bill = if asks_for_usage {
            Bill::for_usage(policy, matcher)
        } else if is_exempt {
            Bill::for_exemption(policy, matcher)
        } else {
            Bill::new(policy, matcher, self.slot)
        };
        self.responder.standings = self.receipt.deduct_from(&mut bill);
        // Such a client may never send a body that we wait for, and a shadow limit must not fail it.
        if !bill.awaiting_body.is_empty()
            && bill.awaiting_body.iter().all(|limit| limit.shadow)
            && expects_continue(request)
        {
            let unjudged = bill.awaiting_body.drain(..);
            bill.skipped
                .extend(unjudged.map(|limit| (limit, Attribute::BODY)));
        }
        let needs_id =
            request.may_have_rpc_id(policy) && bill.upfront.iter().any(Charge::can_refuse);
        match bill.refusal {
            Some(Code::Unauthorized) => {
                self.responder.note_reason(match &identity.caller {
                    Caller::Rejected(rejection) => rejection.name(),
                    _ => "missing",
                });
                self.obligations.note_rejection();
                let charges = bill.for_rejection(&mut self.obligations.debts);
                self.ask(charges, State::CountingRejection)
            }
            Some(code) => {
                if code == Code::Unavailable {
                    self.responder.note_reason(Cause::Overloaded.name());
                } else if let (Code::Unpriced, Some(call)) = (code, &identity.call) {
                    self.responder.note_reason(&Unpriced::names(&call.unpriced));
                } else if let Permission::Denied(part) = matcher.permission() {
                    self.responder.note_reason(part.name());
                } else if let Some(attribute) = bill.faulty {
                    self.responder
                        .note_reason(policy.attributes.name(attribute));
                }
                self.refuse(code, context)
            }
            None if asks_for_usage => self.ask(bill.upfront, State::ReadingUsage),
            None if !bill.awaiting_body.is_empty() || bill.awaits_models || needs_id => {
                self.upload = Some(Box::new(PendingUpload {
                    limits: bill.awaiting_body,
                    ticket: None,
                    body: HeldBody::default(),
                }));
                Next::ToHolder.into()
            }
            None => {
                for (limit, lacking) in &bill.skipped {
                    context.observer.skipped(limit, *lacking);
                }
                for limit in &bill.stood_in {
                    context.observer.stood_in(limit);
                }
                if !policy.attributes.labelled.is_empty() {
                    self.labels = Label::all_of(policy, identity, &bill);
                }
                self.obligations.deferred.extend(bill.deferred);
                self.obligations.records = bill.records;
                let edits = request_edits(policy, request, &self.obligations.deferred);
                self.ask_for_admission(bill.upfront, edits)
            }
        }
    }

    pub(super) fn on_admission(
        &mut self,
        charges: &[Charge],
        mut edits: Vec<Edit>,
        mut verdict: Verdict,
        context: &mut Context,
    ) -> Step {
        // A request that is shed must leave the worker, whatever its limits wait for.
        if verdict.is_shed() {
            let Obligations {
                deferred, records, ..
            } = &mut self.obligations;
            let later = deferred
                .iter()
                .map(|deferred| &deferred.charge)
                .chain(&*records);
            if later.clone().any(|charge| !charge.limit.shadow) {
                verdict.decision = Decision::Undecided;
            }
            deferred.retain(|deferred| deferred.has_run);
        }
        let upload = self.upload.take();
        let refusal = refusal_for(&mut verdict, charges);
        match refusal {
            Some(_) => self.obligations.cancel(charges, &verdict),
            None => self
                .obligations
                .note_admission(charges, &verdict, self.slot),
        }
        self.responder.note_verdict(verdict, context.observer);
        if let Some(code) = refusal {
            return self.refuse(code, context);
        }
        // The last entry on a limit stands, so those with a standing come last.
        for limit in upload.iter().flat_map(|upload| &upload.limits) {
            self.receipt.add(limit, None);
        }
        let deferred = self
            .obligations
            .deferred
            .iter()
            .map(|deferred| &deferred.charge);
        for charge in deferred.chain(&self.obligations.records) {
            self.receipt.add(&charge.limit, None);
        }
        for charge in charges {
            self.receipt
                .add(&charge.limit, self.responder.standing(&charge.limit));
        }
        self.receipt.add_id(self.responder.id);
        self.responder.is_billed = self.obligations.are_billed();
        self.obligations.note_forwarding(charges);
        if self.responder.has_news()
            || self.obligations.follow_the_stream()
            || self.access.is_some()
            || upload.is_some()
        {
            self.state = State::Upstream;
        }
        let lowered = self.obligations.meter.lowered;
        if let Some(output) = lowered {
            self.responder.note_maximum(output);
        }
        let log_entry = self.responder.note_admission(context.policy);
        let next = match upload.and_then(|upload| Some((upload.ticket?, upload.body))) {
            Some((ticket, body)) => {
                let call = self.obligations.call().zip(lowered);
                let lowering = call.map(|(call, output)| call.lowered_to(output));
                body.release(
                    lowering.unwrap_or_default(),
                    context.policy.max_request_body,
                    &mut edits,
                );
                Next::Release(ticket, edits)
            }
            None => Next::Forward(edits),
        };
        Step {
            log_entry,
            ..next.into()
        }
    }
}
