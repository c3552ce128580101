//! Who waits, for how long and in what order, on one worker and to the millisecond.

use std::net::IpAddr;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::exchange::{Observer, Offline, Outcome, Response};
use crate::limit::Millis;
use crate::policy::{Blocks, Code, Limit};
use crate::store::{Fit, Standing};
use crate::testing::{START, policy, request_headers, test};

const CLIENT: Option<IpAddr> = None;
const REFUSED: Option<Code> = Some(Code::RateLimited);

/// Requests are numbered from 1, in the order in which they are sent.
struct Filter {
    offline: Offline,
    now: Millis,
    answers: Vec<(u32, Millis, Outcome)>,
    heard: Heard,
}

#[derive(Default)]
struct Heard {
    refusals: usize,
    waits: Vec<Millis>,
}

impl Observer for Heard {
    fn decided(&mut self, standing: &Standing) {
        self.refusals += usize::from(standing.fit != Fit::Now);
    }

    fn waited(&mut self, _: &Limit, time: Millis) {
        self.waits.push(time);
    }
}

impl Filter {
    /// Each limit is for all callers together unless it says otherwise, and all but slots cost what `x-cost` says.
    fn new(mut limits: Value) -> Self {
        for (position, limit) in limits.as_array_mut().unwrap().iter_mut().enumerate() {
            limit["name"] = format!("l{position}").into();
            limit["per"] = limit.get("per").cloned().unwrap_or(json!([]));
            if limit["algorithm"] != "concurrency" {
                limit["cost"] = json!({"attribute": "cost"});
            }
        }
        let identity = json!({"cost": [{"header": "x-cost", "trusted": true}], "plan": [{"header": "x-plan", "trusted": true}]});
        let policy = policy(json!({"identity": identity, "limits": limits}));
        let mut filter = Self {
            offline: Offline::new(Rc::new(policy), Blocks::default()),
            now: 0,
            answers: Vec::new(),
            heard: Heard::default(),
        };
        filter.set_time(0);
        filter
    }

    fn set_time(&mut self, now: Millis) {
        self.now = now;
        self.offline.advance(START + now, &mut self.heard);
        while let Some(ended) = self.offline.next_ended_wait() {
            self.answers
                .push((ended.stream, ended.at - START, ended.outcome));
        }
    }

    fn send_with(&mut self, headers: &[(&str, &str)]) {
        let headers = request_headers("GET /", headers);
        let (id, outcome) = self.offline.request(headers, &CLIENT, &mut self.heard);
        if !outcome.is_waiting {
            self.answers.push((id, self.now, outcome));
        }
    }

    fn send(&mut self, key: &str, costs: &[u64]) {
        for cost in costs {
            self.send_with(&[("authorization", key), ("x-cost", &cost.to_string())]);
        }
    }

    fn end(&mut self, id: u32) {
        self.offline.end(id, None, &CLIENT, &mut self.heard);
        self.set_time(self.now);
    }

    /// When each request has had its answer by then, and any refusal.
    fn answers_by(&mut self, now: Millis) -> Vec<(Millis, Option<Code>)> {
        self.set_time(now);
        self.answers.sort_by_key(|(id, ..)| *id);
        let answers = self.answers.iter();
        answers
            .map(|(_, at, outcome)| (*at, outcome.refusal))
            .collect()
    }
}

fn bucket(wait: &str) -> Value {
    json!({"algorithm": "token_bucket", "limit": 10, "window": "1s", "wait": wait})
}

fn slots(limit: u64, wait: &str) -> Value {
    json!({"algorithm": "concurrency", "limit": limit, "wait": wait})
}

#[test]
fn each_goes_on_as_soon_as_it_fits_and_one_that_cannot_in_time_is_refused_at_once() {
    let cases = [
        ("token_bucket", [500, 1000, 1500, 2000]),
        ("fixed_window", [1000, 1000, 2000, 2000]),
        // The last two must wait for a window to end and then for half of the next.
        ("sliding_window", [1500, 2000, 3000, 4000]),
    ];
    for (algorithm, times) in cases {
        let wait = format!("{}ms", times[3]);
        let limit = json!({"algorithm": algorithm, "limit": 2, "window": "1s", "wait": wait});
        let mut filter = Filter::new(json!([limit]));
        filter.send("a", &[1; 10]);
        let answers = filter.answers_by(10_000);
        assert_eq!(answers[2..6], times.map(|time| (time, None)), "{algorithm}");
        assert!(answers[6..].iter().all(|(_, refusal)| *refusal == REFUSED));
        assert_eq!(answers[9], (0, REFUSED), "{algorithm}");
        assert_eq!(filter.heard.refusals, 4);
    }
}

#[test]
fn the_response_and_the_log_tell_of_a_wait_and_a_refusal_of_when_the_queue_will_be_through() {
    let mut filter = Filter::new(json!([bucket("2s")]));
    filter.send("a", &[10]);
    filter.send_with(&[("x-cost", "3"), ("origin", "https://app.test")]);
    filter.send("a", &[10, 10]);
    filter.answers_by(300);
    let [(.., first), (.., second), (.., fourth)] = &filter.answers[..] else {
        panic!()
    };
    let waited = |outcome: &Outcome| {
        outcome
            .log_entry
            .as_ref()?
            .field("waited")
            .map(String::from)
    };
    assert_eq!(
        [first, second, fourth].map(waited),
        [None, Some("300".into()), None]
    );
    assert_eq!(fourth.header("retry-after"), Some("3"));
    assert_eq!(fourth.header("x-ratelimit-waited"), None);

    let response = Response {
        headers: [(":status", "200")].into_iter().collect(),
        ..Response::default()
    };
    let told = filter
        .offline
        .respond(2, &response, &CLIENT, &mut filter.heard);
    assert_eq!(told.header("x-ratelimit-waited"), Some("300"));
    let exposes = |(name, value): &(_, String)| {
        name == "access-control-expose-headers" && value.contains("x-ratelimit-waited")
    };
    assert!(told.headers.iter().any(exposes));
    assert_eq!(filter.heard.waits, [300]);
}

#[test]
fn small_requests_do_not_overtake_a_large_one() {
    let mut filter = Filter::new(json!([bucket("5s")]));
    filter.send("a", &[10, 8]);
    filter.set_time(300);
    filter.send("b", &[1, 0, 1, 11]);
    let never = Some(Code::CostExceedsLimit);
    let expected = [
        (0, None),
        (800, None),
        (900, None),
        (300, None),
        (1000, None),
        (300, never),
    ];
    assert_eq!(filter.answers_by(5000), expected);
}

#[test]
fn a_client_that_leaves_is_charged_nothing_and_those_behind_it_move_up() {
    let mut filter = Filter::new(json!([bucket("5s")]));
    filter.send("a", &[10, 9, 2]);
    filter.set_time(100);
    filter.end(2);
    assert_eq!(filter.answers_by(5000), [(0, None), (200, None)]);
    assert_eq!(filter.offline.next_alarm(), None);
    assert_eq!(filter.heard.refusals, 0);
}

#[test]
fn a_slot_goes_to_the_first_who_waits_and_the_others_are_refused_when_their_time_is_up() {
    let mut filter = Filter::new(json!([slots(1, "2s")]));
    filter.send("a", &[1, 1]);
    filter.set_time(100);
    filter.send("b", &[1]);
    filter.set_time(700);
    filter.end(1);
    assert_eq!(
        filter.answers_by(5000),
        [(0, None), (700, None), (2100, REFUSED)]
    );
    assert_eq!(
        filter.answers[2].2.header("x-ratelimit-waited"),
        Some("2000")
    );
}

#[test]
fn a_limit_without_wait_refuses_at_once_and_is_charged_only_when_the_wait_ends() {
    let quota = json!({"per": ["key"], "limit": 12, "window": "1h"});
    let mut filter = Filter::new(json!([bucket("5s"), quota]));
    filter.send("a", &[10, 2, 3, 2]);
    filter.send("b", &[1]);
    // The fourth had room on its quota until the second took that.
    let expected = [
        (0, None),
        (200, None),
        (0, REFUSED),
        (400, REFUSED),
        (400, None),
    ];
    assert_eq!(filter.answers_by(5000), expected);
}

#[test]
fn a_caller_who_waits_for_its_own_limit_holds_up_no_one_on_a_shared_one() {
    let mut own = bucket("5s");
    own["per"] = json!(["key"]);
    let mut filter = Filter::new(json!([own, slots(1, "5s")]));
    filter.send("a", &[10, 10]);
    filter.send("b", &[1]);
    filter.send("c", &[1]);
    for (now, id) in [(100, 1), (1200, 3), (1300, 2)] {
        filter.set_time(now);
        filter.end(id);
    }
    // Once its own has room, it has its old place in the queue for the slot.
    assert_eq!(
        filter.answers_by(5000),
        [(0, None), (1200, None), (100, None), (1300, None)]
    );
}

#[test]
fn each_limit_s_wait_bounds_the_time_for_which_that_limit_holds_a_request() {
    let mut filter = Filter::new(json!([bucket("5s"), slots(1, "500ms")]));
    filter.send("a", &[10, 10]);
    assert_eq!(filter.answers_by(5000), [(0, None), (1000, REFUSED)]);
}

#[test]
fn a_plan_with_room_does_not_stand_behind_one_without() {
    let mut limit = slots(1, "5s");
    limit["plans"] = json!({"pro": 2});
    let mut filter = Filter::new(json!([limit]));
    filter.send("a", &[1, 1]);
    filter.send_with(&[("x-plan", "pro")]);
    assert_eq!(
        filter.answers_by(5000),
        [(0, None), (5000, REFUSED), (0, None)]
    );
}

#[test]
fn a_shadow_limit_holds_no_one() {
    let mut limit = bucket("5s");
    limit["mode"] = "shadow".into();
    let mut filter = Filter::new(json!([limit, slots(9, "1s")]));
    filter.send("a", &[10, 10]);
    assert_eq!(filter.answers_by(0), [(0, None); 2]);
}

#[test]
fn beyond_its_share_of_memory_a_sender_gets_the_limit_s_refusal_and_others_still_wait() {
    let mut filter = Filter::new(json!([slots(1, "2s")]));
    filter.send("a", &[1]);
    for round in 0..2 {
        filter.answers.clear();
        for key in ["Bearer flood"; 50].into_iter().chain(["Bearer other"]) {
            filter.send_with(&[("authorization", key), ("content-length", "5000000")]);
        }
        let start = 2000 * round;
        let answers = filter.answers_by(start + 2000);
        // Each counts as Envoy's buffer of 1 MiB, and one sender gets half of 64.
        assert_eq!(answers[..32], [(start + 2000, REFUSED); 32]);
        assert_eq!(answers[33..50], [(start, REFUSED); 17]);
        assert_eq!(answers[50], (start + 2000, REFUSED));
    }
}
