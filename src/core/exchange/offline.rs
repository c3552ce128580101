//! A worker with no Envoy and no Redis, on a clock that its user sets. `explain`, `replay` and
//! `test` run requests through it, and so take the very steps that the filter takes.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::event::{Event, Next, Step};
use super::observer::Observer;
use super::receipt::Receipt;
use super::worker::{Environment, Worker};
use crate::charge::Charge;
use crate::classify::{Headers, Stream};
use crate::limit::Millis;
use crate::policy::{Blocks, Code, Policy};
use crate::reply::{Content, Edit, Header, LogEntry};
use crate::store::local::{LocalStore, Table};
use crate::store::{Memory, Uptime};

/// A worker on a local store of its own.
pub struct Offline {
    worker: Worker,
    memory: Rc<Memory>,
    last_id: u32,
    /// Each open stream's last entry for the access log, which Envoy would keep.
    log_entries: HashMap<u32, LogEntry>,
    ended_waits: VecDeque<EndedWait>,
}

/// What has become of a request that had to wait.
pub struct EndedWait {
    pub at: Millis,
    pub stream: u32,
    pub outcome: Outcome,
}

/// A whole response from the upstream.
#[derive(Clone, Default)]
pub struct Response {
    pub headers: Headers,
    pub body: Vec<u8>,
    pub trailers: Headers,
}

/// What the filter did with a request or with its response.
#[derive(Debug, Default)]
pub struct Outcome {
    /// False if the filter answered the client itself.
    pub goes_on: bool,
    /// The request waits for room, and [`Offline::next_ended_wait`] will tell the rest.
    pub is_waiting: bool,
    pub refusal: Option<Code>,
    /// The headers that the filter set.
    pub headers: Vec<Header>,
    /// The body of the filter's own reply.
    pub body: Vec<u8>,
    pub log_entry: Option<LogEntry>,
}

struct Observed<'a> {
    now: Millis,
    observer: &'a mut dyn Observer,
}

impl Offline {
    /// The most live counters that it has room for, whether their limits are enforced or not.
    pub const MAX_COUNTERS: u64 = 2_000_000;

    pub fn new(policy: Rc<Policy>, blocks: Blocks) -> Self {
        let memory = Rc::new(Memory::default());
        let mut store = LocalStore::new(Self::table(&memory, &policy));
        store.blocks = blocks;
        let mut worker = Worker::new(policy, Box::new(store), 0);
        worker.have_no_rivals();
        Self {
            worker,
            ended_waits: VecDeque::new(),
            memory,
            last_id: 0,
            log_entries: HashMap::new(),
        }
    }

    fn table(memory: &Rc<Memory>, policy: &Policy) -> Table {
        // Shadow limits get only half of a table.
        Table::open_compact(memory.clone(), &policy.name, 2 * Self::MAX_COUNTERS)
    }

    /// Sets the balance that this charge is on. Until then it never runs out.
    pub fn set_balance(&mut self, charge: &Charge, amount: u64) {
        Self::table(&self.memory, &self.worker.policy).set_balance(charge, amount);
    }

    /// Lets the time pass until `now`. It never goes back.
    pub fn advance(&mut self, now: Millis, observer: &mut dyn Observer) {
        loop {
            let due = [self.worker.next_timer(), self.worker.next_alarm()];
            let Some(Uptime(due)) = due.into_iter().flatten().min().filter(|due| due.0 <= now)
            else {
                break;
            };
            self.memory.now.set(due);
            let environment = &mut Observed { now: due, observer };
            self.worker.tick(environment);
            self.take_steps(None, environment);
        }
        self.memory.now.set(now.max(self.memory.now.get()));
    }

    /// When a wait may end next, unless a stream's end makes room before. `None` if no request waits.
    pub fn next_alarm(&self) -> Option<Millis> {
        self.worker.next_alarm().map(|due| due.0)
    }

    /// The next of the waits that have ended. If its request goes on, it stays open until [`Self::end`].
    pub fn next_ended_wait(&mut self) -> Option<EndedWait> {
        self.ended_waits.pop_front()
    }

    /// Begins a stream, and returns its number. If it goes on, it stays open until [`Self::end`].
    pub fn request(
        &mut self,
        headers: Headers,
        stream: &dyn Stream,
        observer: &mut dyn Observer,
    ) -> (u32, Outcome) {
        self.last_id = self.last_id.wrapping_add(1);
        (
            self.last_id,
            self.feed(
                self.last_id,
                Event::Request {
                    headers,
                    has_body: false,
                    receipt: Receipt::default(),
                    stream,
                },
                observer,
            ),
        )
    }

    /// Gives a stream the headers of its response.
    pub fn respond(
        &mut self,
        id: u32,
        response: &Response,
        stream: &dyn Stream,
        observer: &mut dyn Observer,
    ) -> Outcome {
        self.feed(
            id,
            Event::Response {
                headers: &|| response.headers.clone(),
                has_body: true,
                stream,
            },
            observer,
        )
    }

    /// Ends a stream, with the rest of its response or as when the client leaves.
    pub fn end(
        &mut self,
        id: u32,
        response: Option<&Response>,
        stream: &dyn Stream,
        observer: &mut dyn Observer,
    ) -> Outcome {
        if let Some(response) = response {
            self.feed(
                id,
                Event::Chunk {
                    bytes: &|| response.body.clone(),
                    is_last: false,
                },
                observer,
            );
            self.feed(id, Event::Trailers(&|| response.trailers.clone()), observer);
        }
        let outcome = self.feed(id, Event::End(stream), observer);
        self.log_entries.remove(&id);
        outcome
    }

    fn feed(&mut self, id: u32, event: Event, observer: &mut dyn Observer) -> Outcome {
        let environment = &mut Observed {
            now: self.memory.now.get(),
            observer,
        };
        let step = self.worker.handle(id, event, environment);
        let step = self.take_steps(Some(id), environment).unwrap_or(step);
        self.conclude(id, step)
    }

    /// Returns the step of the stream at hand, if there is one. Any other stream's ends its wait.
    fn take_steps(&mut self, at_hand: Option<u32>, environment: &mut Observed) -> Option<Step> {
        let mut its_step = None;
        while let Some((stream, step)) = self.worker.next_step(environment) {
            if Some(stream) == at_hand {
                its_step = Some(step);
            } else {
                let (at, outcome) = (environment.now, self.conclude(stream, step));
                self.ended_waits.push_back(EndedWait {
                    at,
                    stream,
                    outcome,
                });
            }
        }
        its_step
    }

    fn conclude(&mut self, id: u32, mut step: Step) -> Outcome {
        step.log_entry = step.log_entry.or(self.log_entries.remove(&id));
        if let Some(entry) = &mut step.log_entry {
            entry.0.push_str(&step.costs.0);
        }
        let outcome = Outcome::of(step);
        if outcome.goes_on
            && let Some(entry) = &outcome.log_entry
        {
            self.log_entries.insert(id, entry.clone());
        }
        outcome
    }
}

impl Outcome {
    fn of(
        Step {
            next, log_entry, ..
        }: Step,
    ) -> Self {
        let set_by = |edits: Vec<Edit>| edits.into_iter().filter_map(Edit::into_header).collect();
        let is_waiting = matches!(next, Next::Wait);
        let mut body = Vec::new();
        let (goes_on, headers) = match next {
            Next::Forward(edits) | Next::Release(_, edits) => (true, set_by(edits)),
            Next::Respond(edits) => (true, set_by(edits)),
            Next::Reply(reply) => {
                if let Content::Http { body: its_body, .. } = reply.content {
                    body = its_body;
                }
                (false, reply.headers)
            }
            Next::RewriteResponse(headers) => (false, headers),
            Next::Reset => (false, Vec::new()),
            Next::Pass | Next::ToHolder | Next::Ask(_) | Next::Wait | Next::RewriteChunk(_) => {
                (true, Vec::new())
            }
        };
        let verdict = log_entry.as_ref().and_then(|entry| entry.field("verdict"));
        Self {
            goes_on,
            is_waiting,
            refusal: verdict.and_then(Code::named),
            headers,
            body,
            log_entry,
        }
    }

    /// The value of a header that the filter set.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }
}

impl Environment for Observed<'_> {
    fn now(&mut self) -> Uptime {
        Uptime(self.now)
    }

    fn observer(&mut self) -> &mut dyn Observer {
        self.observer
    }
}
