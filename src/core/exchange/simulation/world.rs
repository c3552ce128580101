//! Plays Envoy, the clients, the upstream and the network around real workers.

use std::collections::BTreeMap;
use std::mem;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::envoy::{BridgeMove, Envoy, FILTER_QUEUE, FilterMove, Move};
use super::redis::Redis;
use super::traffic::{Call, Incident, Network, Seen};
use crate::bridge::line::Message;
use crate::bridge::resp;
use crate::charge::{Action, Charge, Debt};
use crate::classify::{Stream, digest};
use crate::exchange::{Environment, Event, Next, Observer, Receipt, Step, Worker};
use crate::journal::Shortage;
use crate::keyspace;
use crate::limit::{Millis, SECOND};
use crate::policy::{Policy, StoreSettings};
use crate::store::local::{LocalStore, Table};
use crate::store::redis::{Lines, RedisStore, Turn};
use crate::store::{Answer, Asker, Load, Memory, Question, Store, Topic, Uptime};
use crate::testing::{START, bill, policy, request_headers};

/// The simulation's own unit, since a request takes a worker far less than a millisecond.
type Micros = u64;

/// Longer than any outage, and than any stream.
const LONGEST_AFTERMATH: Millis = 60 * SECOND;
/// What `redis_proxy` says when it has no reply from Redis.
const UNREACHABLE: &str = "upstream failure";

pub struct World {
    pub network: Network,
    /// How long a worker is busy with each request, and with each answer.
    pub work_per_step: Micros,
    /// What workers have sent to Redis.
    pub jobs: usize,
    pub calls: Vec<(Call, Seen)>,
    /// The ticks at which a worker had a connection to its bridge.
    pub connected_at: Vec<Millis>,
    /// What workers have reported as lost.
    pub lost: u64,
    /// The journal's entries that they have reported as dropped, by the shortage.
    pub dropped: [u64; 3],
    /// Until when Redis gives this error.
    outage: (Micros, &'static str),
    policy: Rc<Policy>,
    memory: Rc<Memory>,
    redis: Redis,
    threads: Vec<Thread>,
    /// By time, and then in the order of planning. Each goes with a worker's number.
    agenda: BTreeMap<(Micros, usize), (usize, Happening)>,
    planned: usize,
    now: Micros,
    random: fastrand::Rng,
}

struct Thread {
    /// `None` once its proxy has died.
    worker: Option<Worker>,
    lines: Lines,
    envoy: Envoy,
    busy_until: Micros,
    is_waking: bool,
    /// The last of its queues' alarms that is on the agenda.
    alarm: Option<Uptime>,
    /// Its VM is destroyed as its last stream ends.
    is_replaced: bool,
    /// Replies come back in order.
    last_reply_at: Micros,
}

enum Happening {
    Request(usize),
    Response(usize),
    End(usize),
    Wake,
    Alarm,
    Tick,
    Death,
    Save,
    Incident(Incident),
    Bridge(BridgeMove),
    Filter(FilterMove),
    /// Commands, and the connection that they came on.
    ArrivalAtRedis(u32, Vec<u8>),
}

/// A worker's time, and what it has reported as lost and as dropped.
struct Clock(Uptime, u64, [u64; 3]);

impl World {
    pub fn new(document: Value, workers: usize, network: Network) -> Self {
        let mut world = Self {
            network,
            work_per_step: 0,
            jobs: 0,
            calls: Vec::new(),
            connected_at: Vec::new(),
            lost: 0,
            dropped: [0; 3],
            outage: (0, ""),
            policy: Rc::new(policy(document)),
            memory: Rc::default(),
            redis: Redis::new(),
            threads: Vec::new(),
            agenda: BTreeMap::new(),
            planned: 0,
            now: 0,
            random: fastrand::Rng::with_seed(1),
        };
        world.memory.now.set(START);
        for number in 0..workers {
            let worker = Some(Worker::new(
                world.policy.clone(),
                world.open_store(number as u64),
                number as u64,
            ));
            world.threads.push(Thread {
                worker,
                lines: Lines::new(FILTER_QUEUE),
                envoy: Envoy::new(),
                busy_until: 0,
                is_waking: false,
                alarm: None,
                is_replaced: false,
                last_reply_at: 0,
            });
            world.plan(0, number, Happening::Tick);
        }
        world
    }

    /// Puts these keys in the Redis directory, each with a tenant of its own.
    pub fn add_keys(&self, keys: impl IntoIterator<Item = u32>) {
        for key in keys {
            let name = keyspace::key_record(&self.policy.name, &digest(key.to_string().as_bytes()));
            let record = json!({"v": 1, "id": "k", "tenant": key.to_string()}).to_string();
            self.redis
                .run(&[b"SET", name.as_bytes(), record.as_bytes()], START);
        }
    }

    pub fn add_calls(&mut self, calls: impl IntoIterator<Item = Call>) {
        for call in calls {
            self.plan(
                1000 * call.at,
                call.worker,
                Happening::Request(self.calls.len()),
            );
            if let Some(patience) = call.leaves_after {
                self.plan(
                    1000 * (call.at + patience),
                    call.worker,
                    Happening::End(self.calls.len()),
                );
            }
            self.calls.push((call, Seen::default()));
        }
    }

    pub fn kill(&mut self, worker: usize, at: Millis) {
        self.plan(1000 * at, worker, Happening::Death);
    }

    /// Ends a worker with its last call, as a new module does.
    pub fn replace(&mut self, worker: usize) {
        self.threads[worker].is_replaced = true;
    }

    pub fn befall(&mut self, at: Millis, incident: Incident) {
        if let Incident::Failover { lag, .. } = incident {
            self.plan(1000 * at.saturating_sub(lag), 0, Happening::Save);
        }
        self.plan(1000 * at, 0, Happening::Incident(incident));
    }

    /// Runs until every call is over and every worker has nothing left to do.
    pub fn run(&mut self) {
        let last_call = 1000
            * self
                .calls
                .iter()
                .map(|(call, _)| call.at)
                .max()
                .unwrap_or(0);
        while self.now <= last_call || !self.is_quiet() {
            // Nothing ticks once every proxy has died.
            let Some(((time, _), (worker, happening))) = self.agenda.pop_first() else {
                return;
            };
            assert!(
                time < last_call + 1000 * LONGEST_AFTERMATH,
                "a worker never comes to rest"
            );
            self.now = time;
            self.memory.now.set(START + time / 1000);
            self.happen(worker, happening);
        }
    }

    /// What the store holds for this key on the limit at `position`.
    pub fn used(&self, key: u32, position: usize) -> u64 {
        let topic = Topic::Admission([self.charge(key, position).with(Action::Read, 1)].into());
        let (mut store, now) = (self.open_store(u64::MAX), Uptime(0));
        let asker = Asker {
            stream: 0,
            deadline: store.deadline(now),
            address: None,
            load: Load::Ordinary,
        };
        store.ask(Question { topic, asker }, now);
        while let Some(callout) = store.next_callout(now) {
            let replies = self.redis.answer(&callout.body, self.memory.now.get());
            store.receive(callout.id, Ok(&replies), now);
        }
        let Some((_, Answer::Verdict(verdict))) = store.next_answer() else {
            panic!("no verdict")
        };
        verdict.standings[0].before.used
    }

    /// The total of this key's history on the limit at `position`.
    pub fn exported(&self, key: u32, position: usize) -> u64 {
        self.sum(&keyspace::history(&self.charge(key, position).counter))
    }

    /// Pays into the balance of this key's tenant, which is the policy's first limit.
    pub fn pay(&self, key: u32, amount: u64) {
        let name = self.charge(key, 0).counter;
        self.redis.run(
            &[
                b"HINCRBY",
                name.as_bytes(),
                b"paid",
                amount.to_string().as_bytes(),
            ],
            START,
        );
    }

    /// Sets a field of that balance.
    pub fn set_credit(&self, key: u32, field: &str, value: &str) {
        let name = self.charge(key, 0).counter;
        self.redis
            .run(&["HSET", &name, field, value].map(str::as_bytes), START);
    }

    /// A field of that balance.
    pub fn credit(&self, key: u32, field: &str) -> u64 {
        let name = self.charge(key, 0).counter;
        let number = self.redis.run(
            &[b"NUMBER", name.as_bytes(), field.as_bytes()],
            self.memory.now.get(),
        );
        String::from_utf8(number.unwrap()).unwrap().parse().unwrap()
    }

    /// How many notices one primary holds.
    pub fn notices(&self) -> u64 {
        self.sum(&keyspace::notices(&self.policy.name, 0))
    }

    pub fn all_history(&self) -> u64 {
        self.sum(&keyspace::history(""))
    }

    /// Runs a command on its Redis.
    pub fn ask(&self, words: &[&str]) -> Option<Vec<u8>> {
        let words = Vec::from_iter(words.iter().map(|word| word.as_bytes()));
        self.redis.run(&words, self.memory.now.get())
    }

    fn sum(&self, ending: &str) -> u64 {
        let sum = self
            .redis
            .run(&[b"SUM", ending.as_bytes()], self.memory.now.get());
        String::from_utf8(sum.unwrap()).unwrap().parse().unwrap()
    }

    fn charge(&self, key: u32, position: usize) -> Charge {
        let bill = bill(&self.policy, "GET /", &headers_of(&key.to_string()));
        bill.unwrap().upfront.swap_remove(position)
    }

    fn open_store(&self, worker: u64) -> Box<dyn Store> {
        match &self.policy.store {
            StoreSettings::Redis(settings) => Box::new(RedisStore::new(
                &self.policy,
                settings,
                self.memory.clone(),
                worker,
            )),
            StoreSettings::Local { max_counters } => Box::new(LocalStore::new(Table::open(
                self.memory.clone(),
                "p",
                *max_counters,
                [0; 16],
            ))),
        }
    }

    fn is_quiet(&self) -> bool {
        self.agenda
            .values()
            .all(|(_, happening)| matches!(happening, Happening::Tick))
            && self
                .threads
                .iter()
                .flat_map(|thread| &thread.worker)
                .all(Worker::is_idle)
            && !self
                .memory
                .values
                .borrow()
                .iter()
                .any(|(name, value)| name.contains(":bequests:") && !value.is_empty())
    }

    fn plan(&mut self, time: Micros, worker: usize, happening: Happening) {
        self.planned += 1;
        self.agenda
            .insert((time, self.planned), (worker, happening));
    }

    fn happen(&mut self, number: usize, happening: Happening) {
        match happening {
            Happening::ArrivalAtRedis(connection, commands) => {
                return self.arrive_at_redis(number, connection, &commands);
            }
            Happening::Bridge(callback) => {
                self.threads[number].envoy.call_bridge(callback);
                return self.plan_moves(number, self.now);
            }
            Happening::Incident(incident) => return self.begin_incident(incident),
            Happening::Save => return drop(self.redis.run(&[b"SAVE"], self.memory.now.get())),
            _ => {}
        }
        let thread = &mut self.threads[number];
        thread.busy_until = thread.busy_until.max(self.now);
        let Some(mut worker) = thread.worker.take() else {
            return;
        };
        let clock = &mut Clock(Uptime(thread.busy_until / 1000), 0, self.dropped);
        match happening {
            Happening::Death => return,
            Happening::Request(call) => self.request(call, &mut worker, clock),
            Happening::Response(call) => self.respond(call, &mut worker, clock),
            Happening::End(call) => self.end(call, &mut worker, clock),
            Happening::Filter(callback) => {
                let (lines, mut turn) = thread.turn(&mut worker, clock);
                if let FilterMove::CalloutEnd(token) = callback {
                    lines.end_callout(token, &mut turn);
                } else {
                    let message = turn.transport.mail.receive(FILTER_QUEUE);
                    lines.receive(Message::read(&message).unwrap(), &mut turn);
                    self.work_as_root(number, &mut worker, clock);
                }
            }
            Happening::Tick => {
                let next = thread.busy_until + 1000 * worker.store.tick_period();
                if thread.envoy.connections().next().is_some() {
                    self.connected_at.push(clock.0.0);
                }
                let (lines, mut turn) = thread.turn(&mut worker, clock);
                lines.tick(&mut turn);
                worker.tick(clock);
                self.work_as_root(number, &mut worker, clock);
                self.plan(next, number, Happening::Tick);
            }
            Happening::Alarm => self.work_as_root(number, &mut worker, clock),
            _ => {
                thread.is_waking = false;
                self.work_as_root(number, &mut worker, clock);
            }
        }
        let is_over =
            |(call, seen): &(Call, Seen)| call.worker != number || seen.ended_at.is_some();
        if self.threads[number].is_replaced && self.calls.iter().all(is_over) {
            worker.bequeath(clock);
            (self.lost, self.dropped) = (self.lost + clock.1, clock.2);
            return;
        }
        (self.lost, self.dropped) = (self.lost + clock.1, clock.2);
        self.plan_moves(number, self.threads[number].busy_until);
        let thread = &mut self.threads[number];
        let must_wake = worker.has_work(clock.0) && !thread.is_waking;
        thread.is_waking |= must_wake;
        let alarm = worker.next_alarm().filter(|alarm| *alarm > clock.0);
        let is_new = mem::replace(&mut thread.alarm, alarm) != alarm;
        thread.worker = Some(worker);
        if let Some(Uptime(alarm)) = alarm.filter(|_| is_new) {
            self.plan(1000 * alarm, number, Happening::Alarm);
        }
        if must_wake {
            self.plan(self.threads[number].busy_until, number, Happening::Wake);
        }
    }

    fn request(&mut self, id: usize, worker: &mut Worker, clock: &mut Clock) {
        let stream = &self.calls[id].0;
        let thread = &mut self.threads[stream.worker];
        thread.busy_until += self.work_per_step;
        thread.lines.note_demand(Duration::from_millis(clock.0.0));
        let headers = request_headers("GET /", &headers_of(&stream.key.to_string()));
        let step = worker.handle(
            id as u32,
            Event::Request {
                has_body: false,
                headers,
                receipt: Receipt::default(),
                stream,
            },
            clock,
        );
        self.carry_out(id, step);
    }

    fn respond(&mut self, id: usize, worker: &mut Worker, clock: &mut Clock) {
        let (call, seen) = &mut self.calls[id];
        if seen.ended_at.is_some() {
            return;
        }
        seen.is_completed = true;
        let status = if call.is_stranded { "503" } else { "200" };
        let headers = &|| [(":status", status)].into_iter().collect();
        worker.handle(
            id as u32,
            Event::Response {
                headers,
                has_body: true,
                stream: &*call,
            },
            clock,
        );
        let bytes = &|| json!({"tokens": call.tokens}).to_string().into_bytes();
        worker.handle(
            id as u32,
            Event::Chunk {
                bytes,
                is_last: true,
            },
            clock,
        );
        self.end(id, worker, clock);
    }

    fn end(&mut self, id: usize, worker: &mut Worker, clock: &mut Clock) {
        self.calls[id].1.ended_at.get_or_insert(clock.0.0);
        worker.handle(id as u32, Event::End(&self.calls[id].0), clock);
    }

    fn work_as_root(&mut self, number: usize, worker: &mut Worker, clock: &mut Clock) {
        while let Some((id, step)) = worker.next_step(clock) {
            self.threads[number].busy_until += self.work_per_step;
            self.carry_out(id as usize, step);
        }
        let (lines, mut turn) = self.threads[number].turn(worker, clock);
        lines.send(&mut turn);
        self.jobs += mem::take(&mut turn.transport.jobs);
    }

    /// Puts on the agenda what a worker's Envoy has been asked to do at `time`.
    fn plan_moves(&mut self, number: usize, time: Micros) {
        for next in mem::take(&mut self.threads[number].envoy.mail.moves) {
            let (delay, happening) = match next {
                Move::ForBridge(callback) => (0, Happening::Bridge(callback)),
                // A callout's end comes before or after the messages about its line.
                Move::ForFilter(end @ FilterMove::CalloutEnd(_)) => {
                    (self.planned as Micros % 3, Happening::Filter(end))
                }
                Move::ForFilter(callback) => (1, Happening::Filter(callback)),
                Move::ToRedis(connection, commands) if commands.ends_with(b"\r\nPING\r\n") => (
                    0,
                    Happening::Bridge(BridgeMove::Replies(connection, b"+PONG\r\n".into())),
                ),
                Move::ToRedis(connection, commands) => (
                    500 * self.network.round_trip,
                    Happening::ArrivalAtRedis(connection, commands),
                ),
            };
            self.plan(time + delay, number, happening);
        }
    }

    fn carry_out(&mut self, id: usize, step: Step) {
        let (call, seen) = &mut self.calls[id];
        let (worker, now) = (call.worker, self.threads[call.worker].busy_until);
        let (answer, next, after) = match step.next {
            Next::Forward(_) => (Ok(()), Happening::Response(id), call.takes),
            Next::Reply(reply) => (Err(reply.code.unwrap()), Happening::End(id), 0),
            _ => return,
        };
        assert_eq!(seen.ended_at, None, "an answer for a stream that is gone");
        seen.id = (step.log_entry).and_then(|entry| Some(entry.field("id")?.into()));
        seen.answers.push((now / 1000, answer));
        self.plan(now + 1000 * after, worker, next);
    }

    fn begin_incident(&mut self, incident: Incident) {
        let time = self.memory.now.get();
        let (lasts, error) = match incident {
            Incident::Eviction(ending) => {
                return drop(self.redis.run(&[b"EVICT", ending.as_bytes()], time));
            }
            Incident::Denial(command) => {
                return drop(
                    self.redis
                        .run(&[b"DENY", command.unwrap_or("").as_bytes()], time),
                );
            }
            Incident::ErrorAfter(count) => {
                return drop(
                    self.redis
                        .run(&[b"FAIL_AFTER", count.to_string().as_bytes()], time),
                );
            }
            Incident::Trap => {
                return self
                    .threads
                    .iter_mut()
                    .for_each(|thread| thread.envoy.trap_bridge());
            }
            Incident::Cut => return self.cut_connections(),
            Incident::Refusal(error, lasts) => (lasts, error),
            Incident::Restart(lasts) | Incident::Failover { lasts, .. } => {
                for (_, happening) in self.agenda.values_mut() {
                    if let Happening::Bridge(BridgeMove::Replies(_, replies)) = happening {
                        *replies = errors_for(replies, UNREACHABLE);
                    }
                }
                self.redis
                    .run(&[b"START", (time + lasts).to_string().as_bytes()], time);
                (lasts, UNREACHABLE)
            }
        };
        if matches!(incident, Incident::Failover { .. }) {
            self.redis.run(&[b"LOAD"], time);
        }
        self.outage = (self.now + 1000 * lasts, error);
    }

    fn cut_connections(&mut self) {
        for number in 0..self.threads.len() {
            let connections: Vec<_> = self.threads[number].envoy.connections().collect();
            for connection in connections {
                self.plan(
                    self.now,
                    number,
                    Happening::Bridge(BridgeMove::Close(connection)),
                );
            }
        }
    }

    fn arrive_at_redis(&mut self, worker: usize, connection: u32, commands: &[u8]) {
        let Network {
            round_trip,
            late,
            lost,
            failed,
            closed,
        } = self.network;
        let (roll, mut delay) = (self.random.u8(..100), round_trip * 500 + 50);
        let mut replies = if self.now < self.outage.0 {
            errors_for(commands, self.outage.1)
        } else if roll < failed {
            errors_for(commands, "OOM command not allowed")
        } else {
            self.redis.answer(commands, self.memory.now.get())
        };
        if (failed..failed + late + lost).contains(&roll) {
            delay += self.random.u64(250_000..600_000);
        }
        if (failed..failed + lost).contains(&roll) {
            replies = errors_for(commands, UNREACHABLE);
        }
        let thread = &mut self.threads[worker];
        thread.last_reply_at = thread.last_reply_at.max(self.now + delay);
        let time = thread.last_reply_at;
        self.plan(
            time,
            worker,
            Happening::Bridge(BridgeMove::Replies(connection, replies)),
        );
        if closed > 0 && self.random.u8(..100) < closed {
            self.plan(
                time,
                worker,
                Happening::Bridge(BridgeMove::Close(connection)),
            );
        }
    }
}

impl Thread {
    fn turn<'a>(
        &'a mut self,
        worker: &'a mut Worker,
        clock: &Clock,
    ) -> (&'a mut Lines, Turn<'a, &'a mut Envoy>) {
        let turn = Turn {
            store: &mut *worker.store,
            transport: &mut self.envoy,
            now: Duration::from_millis(clock.0.0),
        };
        (&mut self.lines, turn)
    }
}

/// This error in the place of each command or reply.
fn errors_for(mut messages: &[u8], error: &str) -> Vec<u8> {
    let mut errors = Vec::new();
    while let Ok((_, rest)) = resp::read(messages) {
        errors.extend(format!("-{error}\r\n").bytes());
        messages = rest;
    }
    errors
}

/// Each key is a tenant of its own too.
fn headers_of(key: &str) -> [(&str, &str); 2] {
    [("authorization", key), ("x-tenant", key)]
}

impl Stream for Call {
    fn address(&self) -> Option<IpAddr> {
        Some([192, 0, 2, self.host].into())
    }

    fn has_reached_upstream(&self) -> bool {
        !self.is_stranded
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

impl Observer for Clock {
    fn lost(&mut self, debt: &Debt, _: &str) {
        self.1 += debt.recorded();
    }

    fn dropped(&mut self, entries: u64, why: Shortage) {
        self.2[why as usize] += entries;
    }
}
