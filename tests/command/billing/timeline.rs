//! A real worker and the real operations on a real Redis, whose clock the test sets.
//!
//! They reach Redis through a relay that puts the test's time into each script, and that can break the connection.
//! That time lies far in the future, so Redis expires nothing by itself.

use std::io::{self, Write};
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tollgate_core::bridge::resp;
use tollgate_core::exchange::{Environment, Event, Next, Observer, Receipt, Worker};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Policy, StoreSettings};
use tollgate_core::store::redis::RedisStore;
use tollgate_core::store::redis::script::SOURCE;
use tollgate_core::store::{Memory, Uptime};
use tollgate_operations::redis_link::{Link, RedisOptions};

use crate::command::races::turns::Messages;
use crate::support::*;

const ASKS_THE_TIME: &[u8] = b"redis.call('TIME')";
const CLIENT: Option<IpAddr> = None;

pub struct Timeline {
    pub redis: Redis,
    pub policy: Rc<Policy>,
    /// The command, on this clock.
    pub tollgate: Tollgate,
    /// The worker's commands do not reach Redis.
    pub is_cut_off: bool,
    /// Out of 100, how many of the worker's replies are lost.
    pub lost_replies: u8,
    relay: Server,
    shared: Arc<Mutex<Shared>>,
    worker: Worker,
    connection: Messages,
    memory: Rc<Memory>,
    started_at: Millis,
    random: fastrand::Rng,
    streams: u32,
}

#[derive(Default)]
struct Shared {
    now: Millis,
    /// How many more commands are answered, and whether the one after those still runs.
    breaks_after: Option<(usize, bool)>,
}

struct Clock(Uptime);

/// As in `2099-01-15T12:00Z`.
pub fn time(text: &str) -> Millis {
    tollgate_operations::time::time(text).unwrap()
}

/// A policy whose calls cost the `tokens` in their answers, with the keys `a` and `b` of acme, and `g` of globex.
pub fn policy_of(mut of_limits: Value) -> Value {
    for limit in of_limits.as_array_mut().unwrap() {
        limit["cost"] = json!({"response_body": ["tokens"], "reserve": 1});
    }
    let mut policy = limits(of_limits);
    let key = |id, tenant| json!({"sha256": sha256(id), "id": id, "tenant": tenant});
    let keys = [key("a", "acme"), key("b", "acme"), key("g", "globex")];
    let tenants = json!({"acme": {"billing_day": 15}});
    policy["directory"] = json!({"static": {"tenants": tenants, "keys": keys}});
    policy["store"] = json!({"redis": {}});
    policy
}

impl Timeline {
    pub fn start(document: &Value, at: &str) -> Self {
        let (redis, shared) = (Redis::start(), Arc::<Mutex<Shared>>::default());
        let (port, its_shared) = (redis.port, shared.clone());
        let relay = Server::start(move |client| relay(client, port, &its_shared));
        let policy = Rc::new(Policy::from_value(document).unwrap());
        let StoreSettings::Redis(settings) = &policy.store else {
            panic!("the policy's store is local")
        };
        let (memory, now) = (Rc::new(Memory::default()), time(at));
        memory.now.set(now);
        shared.lock().unwrap().now = now;
        let store = RedisStore::new(&policy, settings, memory.clone(), 1);
        Self {
            tollgate: Tollgate::with_policy(document)
                .on(format!("redis://127.0.0.1:{}", relay.port)),
            worker: Worker::new(policy.clone(), Box::new(store), 1),
            connection: Messages::on(TcpStream::connect(("127.0.0.1", port)).unwrap()).unwrap(),
            redis,
            policy,
            is_cut_off: false,
            lost_replies: 0,
            relay,
            shared,
            memory,
            started_at: now,
            random: fastrand::Rng::with_seed(1),
            streams: 0,
        }
    }

    pub fn now(&self) -> Millis {
        self.memory.now.get()
    }

    pub fn go_to(&mut self, at: &str) {
        self.pass(time(at) - self.now());
    }

    pub fn pass(&mut self, duration: Millis) {
        self.memory.now.set(self.now() + duration);
        self.shared.lock().unwrap().now = self.now();
    }

    pub fn link(&self) -> Link {
        let options = RedisOptions {
            urls: Some(format!("redis://127.0.0.1:{}", self.relay.port)),
            ca: None,
            follow_primary: false,
        };
        options.connect().unwrap()
    }

    /// Makes the relay hang up after so many more commands, before or after it runs the next.
    pub fn break_link(&self, when: Option<(usize, bool)>) {
        self.shared.lock().unwrap().breaks_after = when;
    }

    /// A whole call that must pass, until its cost is in Redis.
    #[track_caller]
    pub fn call(&mut self, key: &str, tokens: u64) {
        let stream = self.admit(key).expect("the call is refused");
        self.answer(stream, tokens);
        self.settle();
    }

    /// Begins a call, and gives its stream if it goes upstream.
    pub fn admit(&mut self, key: &str) -> Option<u32> {
        self.streams += 1;
        let headers = [(":method", "GET"), (":path", "/"), ("authorization", key)];
        let mut next = self.handle(
            self.streams,
            Event::Request {
                headers: headers.into_iter().collect(),
                has_body: false,
                receipt: Receipt::default(),
                stream: &CLIENT,
            },
        );
        while matches!(next, Next::Wait) {
            next = self.work().unwrap_or(Next::Wait);
        }
        if matches!(next, Next::Forward(_)) {
            return Some(self.streams);
        }
        self.handle(self.streams, Event::End(&CLIENT));
        None
    }

    /// Ends a call with the upstream's answer.
    pub fn answer(&mut self, stream: u32, tokens: u64) {
        let response = Event::Response {
            headers: &|| [(":status", "200")].into_iter().collect(),
            has_body: true,
            stream: &CLIENT,
        };
        let body = Event::Chunk {
            bytes: &|| json!({"tokens": tokens}).to_string().into(),
            is_last: true,
        };
        for event in [response, body, Event::End(&CLIENT)] {
            self.handle(stream, event);
        }
    }

    /// Lets the worker go on until it owes nothing.
    pub fn settle(&mut self) {
        let gives_up_at = self.now() + 600_000;
        self.work();
        while !self.worker.is_idle() {
            assert!(self.now() < gives_up_at, "the worker never comes to rest");
            self.work();
        }
    }

    /// One tick of the worker. Gives any stream's next step.
    pub fn work(&mut self) -> Option<Next> {
        self.pass(self.worker.store.tick_period());
        let (mut clock, mut next) = (self.clock(), None);
        self.worker.tick(&mut clock);
        loop {
            while let Some((_, step)) = self.worker.next_step(&mut clock) {
                next = Some(step.next);
            }
            let Some(callout) = self.worker.store.next_callout(clock.0) else {
                return next;
            };
            let replies = self.replies_to(&callout.body);
            self.worker.store.receive(callout.id, Ok(&replies), clock.0);
        }
    }

    fn replies_to(&mut self, mut commands: &[u8]) -> Vec<u8> {
        let mut replies = Vec::new();
        while let Ok((_, rest)) = resp::read(commands) {
            let command = with_source(&commands[..commands.len() - rest.len()]);
            let reply = (!self.is_cut_off).then(|| {
                let command = at_time(command, self.now());
                self.connection.stream.write_all(&command).unwrap();
                self.connection.next().unwrap()
            });
            let reply = reply.filter(|_| self.random.u8(..100) >= self.lost_replies);
            replies.extend(reply.unwrap_or(b"-upstream failure\r\n".into()));
            commands = rest;
        }
        replies
    }

    fn handle(&mut self, stream: u32, event: Event) -> Next {
        let mut clock = self.clock();
        self.worker.handle(stream, event, &mut clock).next
    }

    fn clock(&self) -> Clock {
        Clock(Uptime(self.now() - self.started_at))
    }
}

impl Environment for Clock {
    fn now(&mut self) -> Uptime {
        self.0
    }

    fn observer(&mut self) -> &mut dyn Observer {
        self
    }
}

impl Observer for Clock {}

fn relay(client: TcpStream, port: u16, shared: &Mutex<Shared>) -> io::Result<()> {
    let mut client = Messages::on(client)?;
    let mut redis = Messages::on(TcpStream::connect(("127.0.0.1", port))?)?;
    loop {
        let command = client.next()?;
        let mut shared = shared.lock().unwrap();
        let breaks = shared.breaks_after.take_if(|(left, _)| *left == 0);
        if let Some((left, _)) = &mut shared.breaks_after {
            *left -= 1;
        }
        if breaks.is_some_and(|(_, still_runs)| !still_runs) {
            return Ok(());
        }
        redis.stream.write_all(&at_time(command, shared.now))?;
        let reply = redis.next()?;
        if breaks.is_some() {
            return Ok(());
        }
        client.stream.write_all(&reply)?;
    }
}

/// The command with this time in the place of its script's question, which is as long.
fn at_time(mut command: Vec<u8>, now: Millis) -> Vec<u8> {
    let answer = format!("{{{},{:03}e3}}", now / 1000, now % 1000);
    // Scripts are text, and come before any bytes that are not.
    let text = command.utf8_chunks().next().map_or("", |it| it.valid());
    let places = text.match_indices(str::from_utf8(ASKS_THE_TIME).unwrap());
    for place in Vec::from_iter(places.map(|(place, _)| place)) {
        command[place..place + ASKS_THE_TIME.len()].copy_from_slice(answer.as_bytes());
    }
    command
}

/// The command with the script's text in the place of its digest.
fn with_source(command: &[u8]) -> Vec<u8> {
    const BY_DIGEST: &[u8] = b"$7\r\nEVALSHA\r\n$40\r\n";
    let (count, words) = command.split_at(command.iter().position(|it| *it == b'\n').unwrap() + 1);
    let Some(digest_on) = words.strip_prefix(BY_DIGEST) else {
        return command.into();
    };
    let by_text = format!("$4\r\nEVAL\r\n${}\r\n{}", SOURCE.len(), *SOURCE);
    [count, by_text.as_bytes(), &digest_on[40..]].concat()
}
