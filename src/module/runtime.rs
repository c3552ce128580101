//! A worker, joined to Envoy's clock, callouts and metrics.

use std::mem;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use proxy_wasm::hostcalls;
use tollgate_core::bridge::line::Message;
use tollgate_core::classify::Stream;
use tollgate_core::exchange::{Environment, Event, Next, Observer, Step, Ticket, Worker};
use tollgate_core::policy::{OnFailure, Policy, StoreSettings};
use tollgate_core::store::local::{LocalStore, Table};
use tollgate_core::store::redis::{Lines, RedisStore, Turn};
use tollgate_core::store::{Store, StreamId, Uptime};

use crate::callouts::Callouts;
use crate::envoy::{self, Envoy, entropy};
use crate::holder;
use crate::metrics::Metrics;
use crate::notes::Notes;
use crate::queue::Queue;
use crate::steps;
use crate::timer::Timer;
use crate::waker::Waker;

/// Envoy runs deferred local replies nested on its stack, so thousands at once would overflow it.
const STEPS_PER_CALLBACK: usize = 32;

/// What the root and the filters of one policy on one thread share.
pub struct Runtime {
    worker: Worker,
    surroundings: Surroundings,
    lines: Lines,
    /// `None` unless the policy has `wait`. Envoy's timer then only ticks.
    timer: Option<Timer>,
    pub notes: Notes,
}

/// What the worker sees of Envoy.
struct Surroundings {
    /// The cluster that leads to the bridge.
    cluster: String,
    metrics: Metrics,
    waker: Waker,
    started: Instant,
    /// The last reading of the clock, each of which is a host call.
    now: Duration,
    /// Streams that come before the root is awake were already waiting, and share one reading.
    has_read_clock: bool,
    /// Another context than the root's has become Envoy's current one.
    has_left_root: bool,
}

/// Why Envoy has called the root.
pub enum RootCallback {
    Woken,
    Tick,
    CalloutEnd(u32),
}

impl Runtime {
    pub fn start(policy: Policy) -> Result<Self, &'static str> {
        let (store, cluster): (Box<dyn Store>, _) = match &policy.store {
            StoreSettings::Local { max_counters } => {
                let table = Table::open(Rc::new(Envoy), &policy.name, *max_counters, entropy()?);
                (Box::new(LocalStore::new(table)), String::new())
            }
            StoreSettings::Redis(settings) => (
                Box::new(RedisStore::new(
                    &policy,
                    settings,
                    Rc::new(Envoy),
                    u64::from_le_bytes(entropy()?),
                )),
                settings.cluster.clone(),
            ),
        };
        let timer =
            Some(Timer::start(store.tick_period())).filter(|_| policy.longest_wait().is_some());
        let notes = Notes::new(&policy.name);
        log_if_it_fails_open(&policy);
        let queue = Queue::new()?;
        let surroundings = Surroundings {
            cluster,
            metrics: Metrics::new(&policy),
            waker: Waker::new(queue),
            started: Instant::now(),
            now: Duration::ZERO,
            has_read_clock: false,
            has_left_root: false,
        };
        let worker = Worker::new(Rc::new(policy), store, u64::from_le_bytes(entropy()?));
        Ok(Self {
            worker,
            surroundings,
            lines: Lines::new(queue.0),
            timer,
            notes,
        })
    }

    /// Takes an event of a stream, in that stream's own callback, and leaves the step's notes.
    pub fn handle(&mut self, id: u32, event: Event) -> Step {
        self.surroundings.has_read_clock = self.surroundings.waker.is_pending();
        let step = self.worker.handle(id, event, &mut self.surroundings);
        let Surroundings {
            waker,
            now,
            has_read_clock,
            ..
        } = &mut self.surroundings;
        if *has_read_clock {
            self.lines.note_demand(*now);
        }
        let has_asked_store = *has_read_clock && !waker.is_pending();
        if has_asked_store
            && (matches!(step.next, Next::Wait) || self.worker.has_work((*now).into()))
        {
            waker.wake();
        }
        self.notes.leave(id, &step);
        step
    }

    /// The root's work: it releases some of the streams that have their answers, sends what has
    /// gathered, and asks to be woken again if more is left.
    pub fn work(&mut self, root_id: u32, callback: RootCallback) {
        let Self {
            worker,
            surroundings,
            lines,
            timer,
            notes,
        } = self;
        surroundings.now = surroundings.started.elapsed();
        surroundings.has_read_clock = true;
        match callback {
            RootCallback::Woken => {
                if let Some(message) = Message::read(&surroundings.waker.acknowledge()) {
                    lines.receive(message, &mut surroundings.turn(worker));
                }
            }
            RootCallback::CalloutEnd(token) => {
                return lines.end_callout(token, &mut surroundings.turn(worker));
            }
            RootCallback::Tick => {
                if timer
                    .as_mut()
                    .is_none_or(|timer| timer.ring(surroundings.now.into()))
                {
                    surroundings.metrics.flush();
                    lines.tick(&mut surroundings.turn(worker));
                    worker.tick(surroundings);
                }
            }
        }
        let ready = std::iter::from_fn(|| worker.next_step(surroundings));
        let ready: Vec<_> = ready.take(STEPS_PER_CALLBACK).collect();
        for (id, step) in &ready {
            steps::carry_out_and_resume(*id, step, notes);
        }
        if mem::take(&mut surroundings.has_left_root) || !ready.is_empty() {
            let _ = hostcalls::set_effective_context(root_id);
        }
        if let Some(timer) = timer {
            let now = Uptime::from(surroundings.now);
            // The waker sees to an alarm that is due.
            let alarm = worker.next_alarm().filter(|alarm| *alarm > now);
            timer.set(alarm, now);
            if alarm.is_some() {
                lines.note_demand(surroundings.now);
            }
        }
        lines.send(&mut surroundings.turn(worker));
        if worker.has_work(surroundings.now.into()) {
            surroundings.waker.wake();
        }
    }

    /// Whether this stream's further events can matter.
    pub fn follows(&self, id: u32) -> bool {
        self.worker.follows(id)
    }

    pub fn reads_bodies(&self) -> bool {
        self.worker.policy.reads_bodies
    }

    /// Leaves its debts to the next module. Envoy destroys a VM without dropping what is in it.
    pub fn bequeath(&mut self) {
        self.surroundings.has_read_clock = false;
        self.worker.bequeath(&mut self.surroundings);
        self.surroundings.metrics.flush();
    }

    /// Whether it can be dropped with no charge left unanswered.
    pub fn is_idle(&self) -> bool {
        self.worker.is_idle()
    }
}

impl Surroundings {
    fn turn<'a>(&'a mut self, worker: &'a mut Worker) -> Turn<'a, Callouts<'a>> {
        Turn {
            store: &mut *worker.store,
            transport: Callouts {
                cluster: &self.cluster,
                metrics: &mut self.metrics,
            },
            now: self.now,
        }
    }
}

impl Environment for Surroundings {
    fn now(&mut self) -> Uptime {
        if !self.has_read_clock {
            (self.now, self.has_read_clock) = (self.started.elapsed(), true);
        }
        self.now.into()
    }

    fn observer(&mut self) -> &mut dyn Observer {
        &mut self.metrics
    }

    fn address_of(&mut self, stream: StreamId) -> Option<IpAddr> {
        self.has_left_root = true;
        hostcalls::set_effective_context(stream).ok()?;
        Envoy.address()
    }

    fn unreleased(&mut self, released: &[(StreamId, Ticket)]) -> Vec<StreamId> {
        holder::take_back(released)
    }
}

/// Once for each Envoy, though every thread loads the policy.
fn log_if_it_fails_open(policy: &Policy) {
    let fails_open = policy
        .limits
        .iter()
        .any(|limit| limit.on_failure == OnFailure::Allow);
    let topic = format!("tollgate.fails_open.{}", policy.name);
    if envoy::is_news(&topic, &fails_open.to_string()) && fails_open {
        log::warn!(
            "tollgate policy {}: on_store_failure is allow, so requests pass unlimited while the store fails",
            policy.name
        );
    }
}
