//! The policy in force, and each thread's connection to its Redis.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::watch;
use tollgate_core::policy::Policy;
use tollgate_operations::fault::Fault;
use tollgate_operations::redis_link::{Link, RedisOptions, Timeouts};

/// Shorter than a command's, since a client is waiting.
const TIMEOUTS: Timeouts = Timeouts {
    connect: Duration::from_secs(2),
    reply: Duration::from_secs(5),
};

/// The document of the policy in force. Its clones are one and the same.
#[derive(Clone)]
pub struct CurrentPolicy(watch::Sender<Arc<Value>>);

/// What each thread needs to reach the policy's data.
#[derive(Clone)]
pub struct Source {
    pub policy: CurrentPolicy,
    pub redis: RedisOptions,
}

/// One thread's policy and connection. A [`Policy`] cannot be shared between threads.
pub struct Connection {
    redis: RedisOptions,
    documents: watch::Receiver<Arc<Value>>,
    policy: Policy,
    link: Option<Link>,
}

impl CurrentPolicy {
    /// `document` must be a valid policy.
    pub fn new(document: Value) -> Self {
        Self(watch::Sender::new(document.into()))
    }

    /// The document that is in force now.
    pub(crate) fn document(&self) -> Arc<Value> {
        self.0.borrow().clone()
    }

    /// Puts another valid policy in force. A call that is under way ends under the old one.
    pub fn replace(&self, document: Value) {
        self.0.send_replace(document.into());
    }
}

impl Connection {
    /// It connects when it is first used.
    pub fn new(source: &Source) -> Self {
        let mut documents = source.policy.0.subscribe();
        Self {
            redis: source.redis.clone(),
            policy: newest(&mut documents),
            documents,
            link: None,
        }
    }

    /// Does `work` with the newest policy, on a link that answers.
    pub fn run<T>(&mut self, work: impl FnOnce(&Policy, &mut Link) -> Result<T>) -> Result<T> {
        if self.documents.has_changed().is_ok_and(|changed| changed) {
            self.policy = newest(&mut self.documents);
        }
        // A connection from before a restart or a failover must not fail a call that Redis could serve.
        let kept = self
            .link
            .take()
            .and_then(|mut link| link.is_usable().then_some(link));
        let mut link = kept.map_or_else(|| self.redis.connect_within(TIMEOUTS), Ok)?;
        let result = work(&self.policy, &mut link);
        if result
            .as_ref()
            .err()
            .is_none_or(|error| error.is::<Fault>())
        {
            self.link = Some(link);
        }
        result
    }
}

fn newest(documents: &mut watch::Receiver<Arc<Value>>) -> Policy {
    let document = documents.borrow_and_update().clone();
    Policy::from_value(&document).expect("it has been loaded before")
}
