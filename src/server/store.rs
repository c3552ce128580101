//! The threads that run operations, each with its own connection to Redis.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use tollgate_core::policy::Policy;
use tollgate_operations::RedisDirectory;
use tollgate_operations::redis_link::Link;

use crate::problem::Problem;
use crate::pulse::{LONGEST_SILENCE, Pulse};
use crate::source::{Connection, Source};

const THREADS: usize = 16;
const READING_THREADS: usize = 8;
const MAX_WAITING: usize = 1024;
/// The portal has this many threads of its own for changes, and as many for reading.
const PORTAL_THREADS: usize = 4;
const MAX_WAITING_OF_PORTAL: usize = 256;

type Job = Box<dyn FnOnce(&mut Connection) + Send>;

/// The routes' way to Redis.
#[derive(Clone)]
pub struct Store {
    jobs: SyncSender<Job>,
    reads: SyncSender<Job>,
    pulse: Pulse,
    is_of_portal: bool,
}

impl Store {
    /// Starts the threads.
    pub fn start(source: &Source) -> Self {
        Self {
            jobs: start_threads(THREADS, MAX_WAITING, source),
            reads: start_threads(READING_THREADS, MAX_WAITING, source),
            pulse: Pulse::start(source.clone()),
            is_of_portal: false,
        }
    }

    /// Starts the portal's own few threads, so that no flood there holds up the operator or loads Redis.
    pub fn start_for_portal(source: &Source) -> Self {
        Self {
            jobs: start_threads(PORTAL_THREADS, MAX_WAITING_OF_PORTAL, source),
            reads: start_threads(PORTAL_THREADS, MAX_WAITING_OF_PORTAL, source),
            pulse: Pulse::start(source.clone()),
            is_of_portal: true,
        }
    }

    /// The store for calls that change nothing. They have threads of their own, so that they never wait
    /// behind changes that wait for Redis's replicas.
    pub fn for_reading(self) -> Self {
        Self {
            jobs: self.reads.clone(),
            ..self
        }
    }

    /// Does `work` on one of the threads. It may take as long as it needs while Redis answers.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Policy, &mut Link) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        match self.on_thread(work).await {
            Err(problem) if self.is_of_portal && problem.status().is_server_error() => {
                Err(Problem::for_customers())
            }
            result => result,
        }
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Policy, &mut Link) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let (sender, answer) = tokio::sync::oneshot::channel();
        let job = Box::new(move |connection: &mut Connection| {
            // A change that began after its call had failed could undo a later one.
            if sender.is_closed() {
                return;
            }
            let result = connection.run(|policy, link| {
                anyhow::ensure!(!sender.is_closed(), "the call has failed already");
                work(policy, link)
            });
            drop(sender.send(result));
        });
        self.jobs
            .try_send(job)
            .map_err(|_| anyhow!("too many calls are waiting for Redis; try again"))?;
        tokio::select! {
            biased;
            answer = answer => Ok(answer.context("the call failed inside Tollgate")??),
            () = self.pulse.stops() => {
                Err(anyhow!("Redis has not answered for {LONGEST_SILENCE:?}; try again").into())
            }
        }
    }

    /// The same, on the policy's directory.
    pub async fn in_directory<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut RedisDirectory) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.run(|policy, link| work(&mut RedisDirectory::new(policy, link)?))
            .await
    }

    /// The same, for work on keys.
    pub async fn on_keys<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut RedisDirectory) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.run(|policy, link| work(&mut RedisDirectory::of_keys(policy, link)?))
            .await
    }
}

fn start_threads(count: usize, most_waiting: usize, source: &Source) -> SyncSender<Job> {
    let (jobs, receiver) = sync_channel(most_waiting);
    let receiver = Arc::new(Mutex::new(receiver));
    for _ in 0..count {
        let (source, receiver) = (source.clone(), receiver.clone());
        std::thread::spawn(move || work(&source, &receiver));
    }
    jobs
}

fn work(source: &Source, jobs: &Mutex<Receiver<Job>>) {
    let mut connection = None;
    let next = || jobs.lock().ok()?.recv().ok();
    while let Some(job) = next() {
        let connection = connection.get_or_insert_with(|| Connection::new(source));
        // A fault in one call must not take a thread away from all later ones.
        let _ = catch_unwind(AssertUnwindSafe(|| job(connection)));
    }
}
