//! Connects the Redis store to Envoy: callouts to the bridge, a clock, and the bell that wakes the
//! root context.

use std::time::{Duration, Instant};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};

use super::envoy;
use super::metrics::Metrics;
use super::worker::Ticket;
use crate::limit::Millis;
use crate::policy::{Policy, RedisSettings};
use crate::store::Cause;
use crate::store::redis::framing::COUNT_HEADER;
use crate::store::redis::{Callout, RedisStore, resp};

pub struct Uplink {
    pub store: RedisStore<Ticket>,
    settings: RedisSettings,
    started: Instant,
    /// A shared queue that only this worker uses. Unlike a tick, it wakes the root without delay.
    bell: u32,
    is_ringing: bool,
    /// The last reading of the clock, each of which is a host call.
    now: Duration,
    calls: Vec<Call>,
}

struct Call {
    token: u32,
    id: u64,
    sent_at: Duration,
    timeout: Duration,
}

impl Uplink {
    /// `bell_name` must be random: workers start in the same microsecond, and two that share a
    /// queue hang one of them.
    pub fn new(policy: &Policy, settings: &RedisSettings, bell_name: [u8; 16]) -> Result<Self, String> {
        let bell =
            hostcalls::register_shared_queue(&hex::encode(bell_name)).map_err(|_| "the host gives no shared queue")?;
        let store = RedisStore::new(policy, settings);
        Ok(Self {
            store,
            settings: settings.clone(),
            started: Instant::now(),
            bell,
            is_ringing: false,
            now: Duration::ZERO,
            calls: Vec::new(),
        })
    }

    /// Puts a question to the store, with the request's deadline and the time.
    pub fn ask<A>(
        &mut self,
        deadline: &mut Option<Millis>,
        question: impl FnOnce(&mut RedisStore<Ticket>, Millis, Millis) -> A,
    ) -> A {
        // Requests that come before the bell is answered were all waiting when it was rung.
        let now = millis(if self.is_ringing { self.now } else { self.read_clock() });
        let answer = question(&mut self.store, *deadline.get_or_insert(now + self.settings.timeout), now);
        self.ring_if_needed();
        answer
    }

    pub fn answer_bell(&mut self) {
        let _ = hostcalls::dequeue_shared_queue(self.bell);
        self.is_ringing = false;
        self.read_clock();
    }

    pub fn send(&mut self, metrics: &mut Metrics) {
        let now = self.now;
        while let Some(callout) = self.store.next_callout(millis(now)) {
            metrics.count_call(callout.jobs);
            // Envoy takes a timeout of 0 for none.
            let timeout = Duration::from_millis(callout.timeout.max(1));
            match self.dispatch(&callout, timeout) {
                Some(token) => self.calls.push(Call { token, id: callout.id, sent_at: now, timeout }),
                None => self.store.receive(callout.id, Err(Cause::NoBridge.into()), millis(now)),
            }
        }
        self.ring_if_needed();
    }

    pub fn receive(&mut self, token: u32, header_count: usize, body_size: usize, metrics: &mut Metrics) {
        let Some(position) = self.calls.iter().position(|call| call.token == token) else { return };
        let call = self.calls.swap_remove(position);
        let now = self.read_clock();
        let latency = now.saturating_sub(call.sent_at);
        metrics.record_latency(latency);
        let body = envoy::buffer(BufferType::HttpCallResponseBody, body_size);
        // Envoy's own errors are words, so a reply that starts as Redis's do spares reading the status.
        // A callout that was reset has no headers, and asking for one traps.
        let status =
            || (header_count > 0).then(|| envoy::header(MapType::HttpCallResponseHeaders, ":status")).flatten();
        let replies = match body.first() {
            Some(kind) if resp::KINDS.contains(kind) => Ok(body.as_slice()),
            _ if latency >= call.timeout || status().is_some_and(|status| status == b"504") => {
                Err(Cause::Timeout.into())
            }
            _ => Err(Cause::NoBridge.into()),
        };
        self.store.receive(call.id, replies, millis(now));
    }

    pub fn tick(&mut self) {
        let now = self.read_clock();
        self.calls.retain(|call| now < call.sent_at + call.timeout + Duration::from_secs(60));
        self.store.tick(millis(now));
    }

    fn read_clock(&mut self) -> Duration {
        self.now = self.started.elapsed();
        self.now
    }

    fn dispatch(&self, callout: &Callout, timeout: Duration) -> Option<u32> {
        let mut digits = itoa::Buffer::new();
        let headers = vec![
            (":method", "POST"),
            (":path", "/"),
            (":authority", "tollgate"),
            (COUNT_HEADER, digits.format(callout.commands)),
        ];
        hostcalls::dispatch_http_call(&self.settings.cluster, headers, Some(&callout.body), Vec::new(), timeout).ok()
    }

    fn ring_if_needed(&mut self) {
        if !self.is_ringing && self.store.has_work() {
            self.is_ringing = hostcalls::enqueue_shared_queue(self.bell, None).is_ok();
        }
    }
}

fn millis(duration: Duration) -> Millis {
    duration.as_secs() * 1000 + Millis::from(duration.subsec_millis())
}
