//! Delivers notices and usage events, each at least once, on a thread for each kind.
//!
//! Redis holds how far delivery has come, and a lease that keeps a second `serve` from sending the same.

mod backoff;
mod endpoint;
mod notices;
mod usage;

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{oneshot, watch};
use tollgate_core::policy::Policy;
use tollgate_operations::redis_link::Link;
use tollgate_operations::webhook_lease::WebhookLease;

use crate::source::{Connection, Source};
use endpoint::{Endpoint, Undelivered};
pub use notices::Notices;

/// How often Redis is asked for new messages, and the lease is renewed.
const POLL: Duration = Duration::from_secs(1);
const AFTER_REDIS_FAILED: Duration = Duration::from_secs(5);

/// One kind of messages for a webhook.
pub trait Messages: Send + 'static {
    /// What the log calls them.
    const WHAT: &str;
    /// The flag that names their receiver.
    const FLAG: &str;
    const CONTENT_TYPE: &str;

    /// See [`WebhookLease::new`].
    fn lease_names(policy: &str) -> [String; 2];

    /// Stops at the first message that the receiver does not take, and says why. An error is Redis's.
    fn deliver_all(
        &mut self,
        courier: &mut Courier,
        policy: &Policy,
        link: &mut Link,
    ) -> Result<Option<Undelivered>>;

    /// Keeps the cause of a failure for operators, beside the log.
    fn note_failure(_: &Policy, _: &mut Link, _cause: &str) -> Result<()> {
        Ok(())
    }
}

/// A webhook that is not delivered to yet.
pub struct Webhook<M> {
    messages: M,
    courier: Courier,
    stop: Sender<()>,
}

/// Sends to one receiver, under one lease.
pub struct Courier {
    endpoint: Endpoint,
    lease: WebhookLease,
    /// Tries that have failed since the last message was taken.
    failures: u32,
    stopping: Receiver<()>,
    trouble: watch::Sender<Option<String>>,
}

/// Why the last try has failed, if it has.
pub type Trouble = watch::Receiver<Option<String>>;

/// The thread that delivers.
pub struct Delivery {
    stop: Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl<M: Messages> Webhook<M> {
    /// Fails if the address or the secret is wrong.
    pub fn new(url: &str, messages: M) -> Result<Self> {
        let (stop, stopping) = channel();
        let courier = Courier {
            endpoint: Endpoint::new(M::FLAG, url, M::CONTENT_TYPE)?,
            lease: WebhookLease::new(M::lease_names)?,
            failures: 0,
            stopping,
            trouble: watch::Sender::default(),
        };
        Ok(Self {
            messages,
            courier,
            stop,
        })
    }

    /// For the console to show.
    pub fn trouble(&self) -> Trouble {
        self.courier.trouble.subscribe()
    }

    /// Starts to deliver.
    pub fn start(self, source: Source) -> Delivery {
        let (messages, mut courier, stop) = (self.messages, self.courier, self.stop);
        let (done, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            let mut connection = Connection::new(&source);
            courier.run(messages, &mut connection);
            courier.give_up_lease(&mut connection);
            drop(done);
        });
        Delivery { stop, stopped }
    }
}

impl Courier {
    fn run<M: Messages>(&mut self, mut messages: M, connection: &mut Connection) {
        let (what, mut pause) = (M::WHAT, Duration::ZERO);
        let note = |connection: &mut Connection, cause: &str| {
            // If Redis has failed, the log alone has the cause.
            let _ = connection.run(|policy, link| M::note_failure(policy, link, cause));
        };
        while self.stopping.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let round = connection.run(|policy, link| messages.deliver_all(self, policy, link));
            self.trouble.send_replace(match &round {
                Ok(Some(Undelivered::Gone)) => {
                    Some("it answered 410 Gone, so only a restart tries it again".into())
                }
                Ok(Some(Undelivered::Failed { cause, .. })) => Some(cause.clone()),
                Ok(None) | Err(_) => None,
            });
            pause = match round {
                Ok(None) => POLL,
                Ok(Some(Undelivered::Gone)) => {
                    let cause = format!(
                        "the webhook answered 410 Gone, so it gets no more {what}; they are kept, and a restart tries it again"
                    );
                    note(connection, &cause);
                    return log::error!("{cause}");
                }
                Ok(Some(Undelivered::Failed { cause, retry_after })) => {
                    self.failures = self.failures.saturating_add(1);
                    let pause = backoff::pause(self.failures, retry_after);
                    note(connection, &cause);
                    log::warn!(
                        "{what} are waiting for the webhook: {cause}; the next try is in {pause:.0?}"
                    );
                    if retry_after.is_some() {
                        self.wait_with_lease(pause, connection);
                        Duration::ZERO
                    } else {
                        // Another `serve` may have a way to the webhook.
                        self.give_up_lease(connection);
                        pause
                    }
                }
                Err(error) => {
                    log::warn!("{what} are waiting for the webhook: {error:#}");
                    note(connection, &format!("{error:#}"));
                    AFTER_REDIS_FAILED
                }
            };
        }
    }

    /// A receiver may take longer than the lease lasts, so that is renewed meanwhile.
    fn send(
        &mut self,
        id: &str,
        body: &str,
        policy: &Policy,
        link: &mut Link,
    ) -> Result<Option<Undelivered>> {
        let (endpoint, (answered, answer)) = (&self.endpoint, channel());
        let undelivered = std::thread::scope(|scope| {
            scope.spawn(move || answered.send(endpoint.send(id, body)));
            loop {
                match answer.recv_timeout(POLL) {
                    Err(RecvTimeoutError::Timeout) => self.lease.hold(policy, link, None)?,
                    answer => return anyhow::Ok(answer?.err()),
                };
            }
        })?;
        if undelivered.is_none() {
            self.failures = 0;
        }
        Ok(undelivered)
    }

    fn must_stop(&self) -> bool {
        self.stopping.try_recv() != Err(TryRecvError::Empty)
    }

    /// Keeps every other `serve` from the receiver too, for the time that it has asked for.
    fn wait_with_lease(&self, pause: Duration, connection: &mut Connection) {
        let until = Instant::now() + pause;
        while let Some(left) = until.checked_duration_since(Instant::now())
            && self.stopping.recv_timeout(left.min(POLL)) == Err(RecvTimeoutError::Timeout)
        {
            // If Redis has failed, no other can take the lease either.
            let _ = connection.run(|policy, link| self.lease.hold(policy, link, None));
        }
    }

    fn give_up_lease(&self, connection: &mut Connection) {
        // If this fails, the lease lapses.
        let _ = connection.run(|policy, link| self.lease.give_up(policy, link));
    }
}

impl Delivery {
    /// Tells it to stop. What it returns waits for the message that is on its way.
    pub fn stop(self) -> oneshot::Receiver<()> {
        drop(self.stop);
        self.stopped
    }
}
