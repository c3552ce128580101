//! From the response's headers to its last byte.

use super::{Context, Exchange, State};
use std::mem;

use crate::classify::{Headers, Stream};
use crate::exchange::event::{Next, Step};
use crate::exchange::responder::Response;
use crate::reply::refusal_code;

impl Exchange {
    pub(super) fn on_response(
        &mut self,
        headers: &dyn Fn() -> Headers,
        has_body: bool,
        stream: &dyn Stream,
        context: &mut Context,
    ) -> Step {
        let headers = headers();
        let status = self.responder.client.status_of(&headers);
        // A success counts whoever gave it, Envoy's cache for example.
        self.obligations
            .note_service(|| status < 300 || stream.has_reached_upstream());
        let charges = self.obligations.on_response(status, &headers);
        if !has_body {
            // gRPC then sends its trailers as the headers.
            self.end_response(&|| headers.clone());
        }
        if charges.is_empty()
            && let Some(edits) = self.responder.prepared_for(status, &headers)
        {
            if !self.obligations.costs.0.is_empty() {
                self.responder.logged = None;
            }
            self.state = State::Streaming;
            return Next::Respond(edits).into();
        }
        self.responder.logged = None;
        let later = self.responder.later_run(&headers, stream);
        let response = Response {
            headers,
            has_body,
            later,
        };
        if charges.is_empty() {
            return self.on_response_counted(response, context);
        }
        self.ask(charges, |charges| {
            State::CountingResponse(charges, Box::new(response))
        })
    }

    /// The upstream has run, so its response goes out even if it could not be counted.
    pub(super) fn on_response_counted(
        &mut self,
        response: Response,
        context: &mut Context,
    ) -> Step {
        self.state = State::Streaming;
        let Some(code) = refusal_code(&self.responder.standings) else {
            return self.responder.annotate(context.policy, response);
        };
        self.record_refusal(code, context);
        let (mut reply, log_entry) = self
            .responder
            .refusal(context.policy, code, context.observer);
        reply.keep_cors_of(&response.headers);
        let next = if self
            .responder
            .client
            .can_take_rewritten_response(response.has_body)
        {
            let (headers, body) = reply.into_rewrite();
            self.state = State::Rewriting(body);
            Next::RewriteResponse(headers)
        } else {
            Next::Reply(reply)
        };
        Step {
            log_entry: Some(log_entry),
            ..next.into()
        }
    }

    pub(super) fn on_chunk(
        &mut self,
        mut state: State,
        bytes: &dyn Fn() -> Vec<u8>,
        is_last: bool,
    ) -> Step {
        let edited = self.obligations.on_chunk(bytes, is_last);
        if is_last {
            self.end_response(&Headers::default);
        }
        let next = if let State::Rewriting(body) = &mut state {
            Next::RewriteChunk(mem::take(body))
        } else {
            edited.map_or(Next::Pass, Next::RewriteChunk)
        };
        let has_ended_well = is_last && matches!(state, State::Streaming);
        self.state = state;
        Step {
            earlier_entry: self.responder.logged.take_if(|_| has_ended_well),
            ..next.into()
        }
    }

    /// Slots go back now rather than when the stream is over, so that a client's next request is
    /// less likely to overtake the release. No redirect can follow now, so the receipt need not tell.
    pub(super) fn end_response(&mut self, trailers: &dyn Fn() -> Headers) {
        self.obligations.on_response_end(trailers);
        self.obligations.release_slots();
    }

    pub(super) fn release_slots(&mut self) {
        for taken in self.obligations.release_slots() {
            self.receipt.add_release(&taken.limit);
        }
    }
}
