//! What goes into a simulation, and what each client saw of it.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;

use crate::limit::Millis;
use crate::policy::Code;

/// One client's request.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub at: Millis,
    pub worker: usize,
    pub key: u32,
    /// The last byte of its address.
    pub host: u8,
    /// How long the upstream takes, and the cost that its body then tells.
    pub takes: Millis,
    pub tokens: u64,
    pub leaves_after: Option<Millis>,
    /// Envoy cannot connect to its upstream, and answers 503.
    pub is_stranded: bool,
}

/// What became of a call.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// Each answer to the request with its time. `Ok` is "go upstream".
    pub answers: Vec<(Millis, Result<(), Code>)>,
    /// As in its last entry for the access log.
    pub id: Option<String>,
    pub is_completed: bool,
    pub ended_at: Option<Millis>,
}

/// The way to Redis. Faults are in percent of the callouts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Network {
    pub round_trip: Millis,
    /// Redis runs it, and the reply comes after the requests' timeout.
    pub late: u8,
    /// Redis runs it, and the reply never comes.
    pub lost: u8,
    /// Redis answers with an error, and runs nothing.
    pub failed: u8,
    /// Its line closes behind its replies, as under a drain.
    pub closed: u8,
}

/// Something that befalls Redis, or the way to it.
#[derive(Clone, Copy, Debug)]
pub enum Incident {
    /// It cannot be reached for this long, and keeps its data. Replies on their way are lost.
    Restart(Millis),
    /// The same, but it comes back with its data as of `lag` before.
    Failover { lasts: Millis, lag: Millis },
    /// It gives this error for this long.
    Refusal(&'static str, Millis),
    /// It evicts the names that end so, if they have an expiry.
    Eviction(&'static str),
    /// From now on its scripts may not run this command.
    Denial(Option<&'static str>),
    /// Its scripts run this many more commands, and the next one fails.
    ErrorAfter(u32),
    /// Each worker's bridge traps.
    Trap,
    /// Every connection to a bridge closes.
    Cut,
}

impl Seen {
    pub fn admitted_at(&self) -> Option<Millis> {
        self.answers
            .first()
            .filter(|(_, answer)| answer.is_ok())
            .map(|(time, _)| *time)
    }

    pub fn refusal(&self) -> Option<Code> {
        self.answers.first()?.1.err()
    }
}

/// A call of one of `keys` keys on one of `workers` workers. A fifth of the clients leave early.
pub fn call(
    at: Range<Millis>,
    (workers, keys): (usize, u32),
    takes: Range<Millis>,
    tokens: Range<u64>,
) -> impl Strategy<Value = Call> {
    let leaves_after = prop::option::weighted(0.2, 0..200_u64);
    let parts = (at, 0..workers, 0..keys, takes, tokens, leaves_after);
    parts.prop_map(|(at, worker, key, takes, tokens, leaves_after)| Call {
        at,
        worker,
        key,
        host: 1,
        takes,
        tokens,
        leaves_after,
        is_stranded: false,
    })
}

/// Networks on which each kind of fault is absent as often as not.
pub fn networks() -> impl Strategy<Value = Network> {
    let percent = || prop_oneof![Just(0), 1..15_u8];
    let parts = (0..80_u64, percent(), percent(), percent(), percent());
    parts.prop_map(|(round_trip, late, lost, failed, closed)| Network {
        round_trip,
        late,
        lost,
        failed,
        closed,
    })
}

/// Incidents in which Redis loses nothing that has no expiry.
pub fn incidents() -> impl Strategy<Value = Vec<(Millis, Incident)>> {
    let errors = select(&[
        "OOM full",
        "READONLY",
        "NOREPLICAS",
        "LOADING",
        "CLUSTERDOWN",
        "TRYAGAIN",
    ]);
    let incident = prop_oneof![
        (1..3000_u64).prop_map(Incident::Restart),
        (errors, 1..2000_u64).prop_map(|(error, lasts)| Incident::Refusal(error, lasts)),
        select(&["", "/l", "tokens"]).prop_map(Incident::Eviction),
        select(&[Incident::Trap, Incident::Cut]),
    ];
    prop::collection::vec((0..4000_u64, incident), 0..4)
}

/// Calls with one key at an even pace, taking turns between `workers`.
pub fn steady(key: u32, during: Range<Millis>, per_second: u64, workers: usize) -> Vec<Call> {
    let count = (during.end - during.start) * per_second / 1000;
    let call = |number: u64| Call {
        at: during.start + number * 1000 / per_second,
        worker: number as usize % workers,
        key,
        ..Call::default()
    };
    (0..count).map(call).collect()
}
