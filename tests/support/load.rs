//! Many clients at once, bounded in count and time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Client, Request, Response, eventually, pause};

const LONGEST_LOAD: Duration = Duration::from_secs(90);

/// Sends `total` requests over 40 connections, spread over `ports`, as fast as they go.
pub fn race(
    ports: &[u16],
    total: usize,
    request: impl Fn(usize) -> Request + Sync,
) -> Vec<Response> {
    let next = AtomicUsize::new(0);
    let client = |port: u16| {
        let mut client = Client::new(port);
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < total);
        numbers
            .map(|number| client.send(&request(number)))
            .collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = ports
            .iter()
            .cycle()
            .take(40)
            .map(|port| scope.spawn(|| client(*port)))
            .collect();
        clients
            .into_iter()
            .flat_map(|client| client.join().unwrap())
            .collect()
    })
}

/// Steady traffic in the background: one client for each request, each pausing between tries.
pub struct Load {
    samples: Arc<Mutex<Vec<Sample>>>,
    stopped: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub client: usize,
    pub sent_at: Instant,
    pub took: Duration,
    pub response: Response,
}

impl Load {
    /// Returns once every client has been served.
    pub fn start(port: u16, requests: impl IntoIterator<Item = Request>) -> Self {
        let mut load = Self {
            samples: Arc::default(),
            stopped: Arc::default(),
            clients: Vec::new(),
        };
        for (number, request) in requests.into_iter().enumerate() {
            let (samples, stopped, start) =
                (load.samples.clone(), load.stopped.clone(), Instant::now());
            load.clients.push(std::thread::spawn(move || {
                let mut client = Client::new(port);
                while !stopped.load(Ordering::SeqCst) && start.elapsed() < LONGEST_LOAD {
                    let sent_at = Instant::now();
                    let response = client.send(&request);
                    samples.lock().unwrap().push(Sample {
                        client: number,
                        sent_at,
                        took: sent_at.elapsed(),
                        response,
                    });
                    pause(20);
                }
            }));
        }
        load.until_all_get(200);
        load
    }

    /// Waits until each client's three latest requests, all sent from now on, got this status.
    #[track_caller]
    pub fn until_all_get(&self, status: u16) {
        self.until(&format!("all clients get {status}"), |_, sample| {
            sample.response.status == status
        });
    }

    /// Waits until some request that is sent from now on gets this status.
    #[track_caller]
    pub fn until_some_get(&self, status: u16) {
        let since = Instant::now();
        eventually(&format!("a client gets {status}"), || {
            let samples = self.samples.lock().unwrap();
            samples
                .iter()
                .any(|sample| sample.sent_at >= since && sample.response.status == status)
        });
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(usize, &Sample) -> bool) {
        let since = Instant::now();
        eventually(what, || {
            assert!(
                !self.clients.iter().any(JoinHandle::is_finished),
                "a client got no answer"
            );
            let samples = self.samples.lock().unwrap();
            (0..self.clients.len()).all(|client| {
                let latest = samples
                    .iter()
                    .rev()
                    .filter(|sample| sample.client == client)
                    .take(3);
                latest
                    .filter(|sample| sample.sent_at >= since && holds(client, sample))
                    .count()
                    == 3
            })
        });
    }

    pub fn finish(mut self) -> Vec<Sample> {
        self.stopped.store(true, Ordering::SeqCst);
        self.clients
            .drain(..)
            .for_each(|client| client.join().expect("a client got no answer"));
        std::mem::take(&mut self.samples.lock().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
    }
}
