//! The usual set-up: one Envoy between the test and an upstream, on either store.

use std::ops::Deref;

use serde_json::{Value, json};

use super::{Cluster, Envoy, Redis, Tollgate, Upstream, render};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Local,
    Redis,
    Cluster,
}

pub struct Gate {
    pub envoy: Envoy,
    pub upstream: Upstream,
    /// Redis's servers, and the flags that lead `render` to them.
    pub nodes: Vec<Redis>,
    pub flags: String,
}

impl Store {
    pub const ALL: [Self; 3] = [Self::Local, Self::Redis, Self::Cluster];

    /// The flags for `render`, and the servers.
    pub fn start(self) -> (String, Vec<Redis>) {
        match self {
            Self::Local => (String::new(), Vec::new()),
            Self::Redis => {
                let redis = Redis::start();
                (redis.flag(), vec![redis])
            }
            Self::Cluster => {
                let cluster = Cluster::start();
                (cluster.flags(), cluster.nodes)
            }
        }
    }
}

impl Gate {
    pub fn start(store: Store, policy: &Value) -> Self {
        Self::edited(store, policy, |_| {})
    }

    /// `edit` changes the rendered Envoy configuration.
    pub fn edited(store: Store, policy: &Value, edit: impl FnOnce(&mut Value)) -> Self {
        Self::before(Upstream::start(), store, policy, edit)
    }

    /// In front of this upstream.
    pub fn before(
        upstream: Upstream,
        store: Store,
        policy: &Value,
        edit: impl FnOnce(&mut Value),
    ) -> Self {
        Self::on(Envoy::start, upstream, store, policy, edit)
    }

    /// On an [`Envoy::to_use_up`].
    pub fn to_use_up(store: Store, policy: &Value) -> Self {
        Self::on(Envoy::to_use_up, Upstream::start(), store, policy, |_| {})
    }

    pub fn on(
        start: fn(Value) -> Envoy,
        upstream: Upstream,
        store: Store,
        policy: &Value,
        edit: impl FnOnce(&mut Value),
    ) -> Self {
        let (flags, nodes) = store.start();
        let policy = if store == Store::Local {
            policy.clone()
        } else {
            Self::patient(policy)
        };
        let mut config = render(&policy, upstream.port, &flags);
        edit(&mut config);
        Self {
            envoy: start(config),
            upstream,
            nodes,
            flags,
        }
    }

    /// The command, with this policy, on this gate's Redis.
    pub fn command(&self, policy: &Value) -> Tollgate {
        Tollgate::with_policy(policy).on(self.nodes[0].url())
    }

    /// Unless a test sets its own timeout, a busy machine must not turn its verdicts into 503s.
    pub fn patient(policy: &Value) -> Value {
        let mut policy = policy.clone();
        if policy["store"]["redis"].get("timeout").is_none() {
            policy["store"]["redis"]["timeout"] = json!("5s");
        }
        policy
    }

    pub fn redis(&mut self) -> &mut Redis {
        &mut self.nodes[0]
    }
}

impl Deref for Gate {
    type Target = Envoy;

    fn deref(&self) -> &Envoy {
        &self.envoy
    }
}

pub fn on_both_stores(policy: &Value, scenario: impl Fn(&Gate)) {
    for store in [Store::Local, Store::Redis] {
        eprintln!("on {store:?}");
        scenario(&Gate::start(store, policy));
    }
}

pub fn on_all_stores(policy: &Value, scenario: impl Fn(&Gate)) {
    for store in Store::ALL {
        eprintln!("on {store:?}");
        scenario(&Gate::start(store, policy));
    }
}
