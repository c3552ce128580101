//! Envoy stats, and the log of store failures.
//!
//! Stats have no labels, so labels are spelled into the name the way Istio does it, and Envoy's
//! `stats_tags` take them out again. Counts gather here and go to Envoy on the tick, which spares
//! each request the host calls.

use std::time::{Duration, Instant};

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;
use tollgate_core::charge::Debt;
use tollgate_core::exchange::Observer;
use tollgate_core::journal::Shortage;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, Code, Limit, OnFailure, Policy, fingerprint};
use tollgate_core::store::{Cause, Failure, Fit, Standing};

/// The least time between two log lines about one cause, in one worker.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const OUTCOMES: [&str; 4] = ["allowed", "refused", "shadow_refused", "attribute_missing"];

/// One worker's share of a policy's metrics.
pub struct Metrics {
    policy: String,
    fails_open: bool,
    /// Each counter's id and what it has gathered: by limit and outcome, then the rest.
    counters: Vec<(Option<u32>, i64)>,
    /// The counters that have gathered something.
    dirty: Vec<usize>,
    first_stand_in: usize,
    first_reply: usize,
    first_failure: usize,
    /// Only a policy with a journal has those counters.
    first_dropped: usize,
    calls: usize,
    lost: usize,
    evictions: usize,
    unpriced: usize,
    batch_size: Option<u32>,
    latency: Option<u32>,
    /// By limit.
    waits: Vec<Option<u32>>,
    logged_at: [Option<Instant>; Cause::ALL.len()],
    dropping_logged_at: [Option<Instant>; Shortage::ALL.len()],
}

impl Metrics {
    pub fn new(policy: &Policy) -> Self {
        let define = |kind, name: &str, labels: &[(&str, &str)]| {
            let labels = [("policy", policy.name.as_str())]
                .into_iter()
                .chain(labels.iter().copied());
            let labels: String = labels
                .map(|(label, value)| format!("{label}=.={value};.;"))
                .collect();
            hostcalls::define_metric(kind, &format!("{labels}tollgate_{name}")).ok()
        };
        let counter =
            |name, labels: &[(&str, &str)]| (define(MetricType::Counter, name, labels), 0);
        let mut counters = Vec::new();
        for limit in &policy.limits {
            counters.extend(OUTCOMES.map(|outcome| {
                counter(
                    "decisions_total",
                    &[("limit", &limit.name), ("outcome", outcome)],
                )
            }));
        }
        let first_stand_in = counters.len();
        counters.extend(
            policy
                .limits
                .iter()
                .map(|limit| counter("stand_ins_total", &[("limit", &limit.name)])),
        );
        let first_reply = counters.len();
        counters.extend(Code::ALL.map(|code| counter("replies_total", &[("error", code.name())])));
        let first_failure = counters.len();
        counters.extend(
            Cause::ALL.map(|cause| counter("store_failures_total", &[("cause", cause.name())])),
        );
        let names = [
            "store_calls_total",
            "lost_charges_total",
            "store_evictions_total",
            "unpriced_total",
        ];
        let [calls, lost, evictions, unpriced] = names.map(|name| {
            counters.push(counter(name, &[]));
            counters.len() - 1
        });
        let mut waits = Vec::new();
        for limit in &policy.limits {
            let labels = [("limit", limit.name.as_str())];
            let histogram = |_| define(MetricType::Histogram, "wait_milliseconds", &labels);
            waits.push(limit.wait.and_then(histogram));
        }
        let first_dropped = counters.len();
        for why in Shortage::ALL.iter().filter(|_| policy.journal.is_some()) {
            counters.push(counter("journal_dropped_total", &[("cause", why.name())]));
        }
        Self {
            waits,
            policy: policy.name.clone(),
            fails_open: policy
                .limits
                .iter()
                .any(|limit| limit.on_failure == OnFailure::Allow),
            counters,
            dirty: Vec::new(),
            first_stand_in,
            first_reply,
            first_failure,
            first_dropped,
            calls,
            lost,
            evictions,
            unpriced,
            batch_size: define(MetricType::Histogram, "store_batch_size", &[]),
            latency: define(MetricType::Histogram, "store_latency_microseconds", &[]),
            logged_at: Default::default(),
            dropping_logged_at: Default::default(),
        }
    }

    /// A call with no jobs is a probe, and no batch.
    pub fn count_call(&mut self, jobs: usize) {
        self.count(self.calls);
        record(self.batch_size.filter(|_| jobs > 0), jobs as u64);
    }

    pub fn record_latency(&self, latency: Duration) {
        record(self.latency, latency.as_micros() as u64);
    }

    pub fn flush(&mut self) {
        for position in self.dirty.drain(..) {
            if let Some((Some(id), gathered)) = self.counters.get_mut(position) {
                let _ = hostcalls::increment_metric(*id, std::mem::take(gathered));
            }
        }
    }

    fn count(&mut self, position: usize) {
        self.add(position, 1);
    }

    fn add(&mut self, position: usize, amount: u32) {
        if let Some((_, gathered)) = self.counters.get_mut(position) {
            if *gathered == 0 {
                self.dirty.push(position);
            }
            *gathered += i64::from(amount);
        }
    }
}

impl Observer for Metrics {
    fn decided(&mut self, standing: &Standing) {
        let outcome = match standing.fit {
            Fit::Now => 0,
            _ if standing.limit.shadow => 2,
            _ => 1,
        };
        self.count(standing.limit.position * OUTCOMES.len() + outcome);
    }

    fn skipped(&mut self, limit: &Limit, _: Attribute) {
        self.count(limit.position * OUTCOMES.len() + 3);
    }

    fn stood_in(&mut self, limit: &Limit) {
        self.count(self.first_stand_in + limit.position);
    }

    fn waited(&mut self, limit: &Limit, time: Millis) {
        record(self.waits.get(limit.position).copied().flatten(), time);
    }

    fn refused(&mut self, code: Code) {
        self.count(self.first_reply + code as usize);
    }

    fn lost(&mut self, debt: &Debt, why: &str) {
        if !debt.only_concerns_a_lease() {
            self.lost_bequest(&debt.in_words(), why);
        }
    }

    fn lost_bequest(&mut self, charge: &str, why: &str) {
        self.count(self.lost);
        log::error!(
            "tollgate policy {}: lost a charge of {charge}, because {why}",
            self.policy
        );
    }

    fn unpriced(&mut self) {
        self.count(self.unpriced);
    }

    fn dropped(&mut self, entries: u64, why: Shortage) {
        let entries = entries.try_into().unwrap_or(u32::MAX);
        self.add(self.first_dropped + why as usize, entries);
        if is_time_to_log(self.dropping_logged_at.get_mut(why as usize)) {
            let (policy, why) = (&self.policy, why.in_words());
            log::warn!("tollgate policy {policy}: the journal drops entries, because {why}");
        }
    }

    fn evicted(&mut self, keys: u64) {
        self.add(self.evictions, keys.try_into().unwrap_or(u32::MAX));
        log::error!(
            "tollgate policy {}: Redis has evicted {keys} keys, and a caller whose counter is among them starts afresh; give it more memory",
            self.policy
        );
    }

    fn store_failed(&mut self, failure: &Failure) {
        self.count(self.first_failure + failure.cause as usize);
        if is_time_to_log(self.logged_at.get_mut(failure.cause as usize)) {
            let effect = if self.fails_open {
                "; requests pass uncounted where on_store_failure is allow"
            } else {
                ""
            };
            log::error!(
                "tollgate policy {}: store failure [{}]: {failure}{effect}",
                self.policy,
                failure.cause.name()
            );
        }
    }
}

/// A replaced policy's last counts would otherwise be lost.
impl Drop for Metrics {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Shows which configuration is in force, since Envoy's dump also shows one that was refused.
pub fn show_in_force(policy: &str, configuration: &[u8]) {
    let name = format!("policy=.={policy};.;tollgate_policy_digest");
    record(
        hostcalls::define_metric(MetricType::Gauge, &name).ok(),
        fingerprint(configuration).into(),
    );
}

/// Says whether a line that was last logged then may be again, and notes that it is.
fn is_time_to_log(logged_at: Option<&mut Option<Instant>>) -> bool {
    let now = Instant::now();
    let due = logged_at.filter(|at| at.is_none_or(|at| now.duration_since(at) >= LOG_INTERVAL));
    due.map(|at| *at = Some(now)).is_some()
}

fn record(metric: Option<u32>, value: u64) {
    if let Some(id) = metric {
        let _ = hostcalls::record_metric(id, value);
    }
}
