//! What the requests of one policy on one thread share.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use proxy_wasm::hostcalls;

use super::envoy::Envoy;
use super::exchange::Exchange;
use super::metrics::Metrics;
use super::uplink::Uplink;
use crate::classify::Charge;
use crate::limit::Millis;
use crate::policy::{Digest, Policy, StoreSettings};
use crate::store::Verdict;
use crate::store::local::LocalStore;
use crate::store::redis::{Lookup, tick_period};

const METRICS_PERIOD: Millis = 100;

/// A paused request. It is gone once its client is.
pub type Ticket = Weak<RefCell<Exchange>>;

pub struct Worker {
    pub policy: Rc<Policy>,
    pub metrics: Metrics,
    pub random: fastrand::Rng,
    store: Store,
}

enum Store {
    Local(LocalStore<Envoy>),
    Redis(Box<Uplink>),
}

impl Worker {
    pub fn start(policy: Policy) -> Result<Self, String> {
        let (store, tick) = match &policy.store {
            StoreSettings::Local { max_counters } => {
                (Store::Local(LocalStore::open(Envoy, &policy.name, *max_counters, entropy()?)), METRICS_PERIOD)
            }
            StoreSettings::Redis(settings) => {
                (Store::Redis(Box::new(Uplink::new(&policy, settings, entropy()?)?)), tick_period(settings.timeout))
            }
        };
        let _ = hostcalls::set_tick_period(Duration::from_millis(tick));
        if policy.fails_open {
            log::warn!(
                "tollgate policy {}: on_store_failure is allow, so requests pass unlimited while the store fails",
                policy.name
            );
        }
        let random = fastrand::Rng::with_seed(u64::from_le_bytes(entropy()?));
        Ok(Self { metrics: Metrics::new(&policy), policy: Rc::new(policy), random, store })
    }

    /// Returns the verdict, or else answers the ticket later. The first wait sets `deadline`.
    pub fn charge(&mut self, ticket: &Ticket, charges: Vec<Charge>, deadline: &mut Option<Millis>) -> Option<Verdict> {
        match &mut self.store {
            _ if charges.is_empty() => Some(Verdict::default()),
            Store::Local(store) => {
                let verdict = store.charge(&charges);
                verdict.failure.iter().for_each(|failure| self.metrics.count_failure(failure));
                Some(verdict)
            }
            Store::Redis(uplink) => {
                uplink.ask(deadline, |store, deadline, now| store.charge(ticket.clone(), charges.into(), deadline, now))
            }
        }
    }

    /// Returns the key's account, or else answers the ticket later.
    pub fn look_up(&mut self, ticket: &Ticket, key: Digest, deadline: &mut Option<Millis>) -> Option<Lookup> {
        let Some(uplink) = self.uplink() else { return Some(Ok(None)) };
        let lookup = uplink.ask(deadline, |store, deadline, now| store.look_up(ticket.clone(), key, deadline, now))?;
        Some(lookup.inspect_err(|failure| self.metrics.count_failure(failure)))
    }

    pub fn uplink(&mut self) -> Option<&mut Uplink> {
        match &mut self.store {
            Store::Local(_) => None,
            Store::Redis(uplink) => Some(uplink),
        }
    }

    pub fn send(&mut self) {
        if let Store::Redis(uplink) = &mut self.store {
            uplink.send(&mut self.metrics);
        }
    }

    pub fn receive(&mut self, token: u32, header_count: usize, body_size: usize) {
        if let Store::Redis(uplink) = &mut self.store {
            uplink.receive(token, header_count, body_size, &mut self.metrics);
        }
    }

    pub fn tick(&mut self) {
        self.metrics.flush();
        self.uplink().into_iter().for_each(Uplink::tick);
    }
}

fn entropy<const N: usize>() -> Result<[u8; N], String> {
    let mut bytes = [0; N];
    getrandom::getrandom(&mut bytes).map_err(|error| format!("the host gives no random numbers: {error}"))?;
    Ok(bytes)
}
