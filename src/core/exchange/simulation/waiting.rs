//! Requests that wait: never over a limit, nearly all of it used, in order, and fair between proxies.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::traffic::{Call, Incident, Network, call, networks, steady};
use super::world::World;
use crate::limit::Millis;
use crate::policy::Code;
use crate::testing::seeded;

fn stores() -> [Value; 2] {
    [json!({"local": {}}), json!({"redis": {}})]
}

fn near() -> Network {
    Network {
        round_trip: 1,
        ..Network::default()
    }
}

/// Each limit is for all callers together, unless it says otherwise.
fn world(store: &Value, mut limits: Value, workers: usize, network: Network) -> World {
    for (position, limit) in limits.as_array_mut().unwrap().iter_mut().enumerate() {
        limit["name"] = format!("l{position}").into();
        limit["per"] = limit.get("per").cloned().unwrap_or(json!([]));
    }
    World::new(json!({"store": store, "limits": limits}), workers, network)
}

fn run(mut world: World, calls: impl IntoIterator<Item = Call>) -> World {
    world.add_calls(calls);
    world.run();
    world
}

fn at(at: Millis) -> Call {
    Call {
        at,
        ..Call::default()
    }
}

fn admissions(world: &World) -> impl Iterator<Item = (&Call, Millis)> {
    let calls = world.calls.iter();
    calls.filter_map(|(call, seen)| Some((call, seen.admitted_at()?)))
}

fn bucket(limit: u64, burst: u64, wait: &str) -> Value {
    json!({"algorithm": "token_bucket", "limit": limit, "window": "1s", "burst": burst, "wait": wait})
}

fn slots(limit: u64, wait: &str) -> Value {
    json!({"algorithm": "concurrency", "limit": limit, "wait": wait})
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn through_any_fault_each_waiting_request_has_one_answer_in_time_and_no_limit_is_exceeded(
        store in select(vec![json!({"local": {}}), json!({"redis": {}}), json!({"redis": {"sharded": true}})]),
        network in networks(),
        calls in prop::collection::vec(call(0..2000, (3, 2), 0..300, 0..11), 1..100),
    ) {
        let cost = json!({"response_body": ["tokens"], "reserve": 10});
        let limits = json!([
            {"per": ["key"], "limit": 30, "window": "366d"},
            {"per": ["key"], "limit": 120, "window": "366d", "cost": cost, "wait": "300ms"},
            bucket(20, 3, "1s"),
            slots(3, "700ms"),
        ]);
        let world = run(world(&store, limits, 3, network), calls);
        for (call, seen) in &world.calls {
            let least = usize::from(call.leaves_after.is_none());
            prop_assert!((least..=1).contains(&seen.answers.len()), "{call:?} {seen:?}");
            // Its longest wait, and the store's timeout for the turn before its own and for that.
            prop_assert!(seen.answers.iter().all(|(time, _)| *time <= call.at + 1600), "{call:?} {seen:?}");
        }
        let admitted = world.calls.iter().filter_map(|(_, seen)| Some(seen.admitted_at()?..seen.ended_at?));
        let spans: Vec<_> = admitted.collect();
        for span in &spans {
            prop_assert!(spans.iter().filter(|other| other.contains(&span.start)).count() <= 3);
            let so_far = spans.iter().filter(|other| other.start <= span.start).count() as u64;
            prop_assert!(so_far <= 3 + span.start / 50);
        }
        for key in 0..2 {
            let admitted = admissions(&world).filter(|(call, _)| call.key == key).count() as u64;
            prop_assert!((admitted..=30).contains(&world.used(key, 0)));
            prop_assert!(world.used(key, 1) <= 120);
            // Waiting costs nothing, however often the store is asked.
            if network.lost + network.failed == 0 && world.calls.iter().all(|(_, seen)| seen.refusal() != Some(Code::Unavailable)) {
                let leavers = world.calls.iter().filter(|(call, _)| call.leaves_after.is_some()).count() as u64;
                prop_assert!(world.used(key, 0) <= admitted + leavers);
                prop_assert_eq!(world.used(key, 3), 0);
            }
        }
    }
}

#[test]
fn under_a_steady_overload_proxies_share_nearly_all_of_the_limit_and_no_more() {
    let window =
        |algorithm| json!({"algorithm": algorithm, "limit": 50, "window": "1s", "wait": "1s"});
    // Each with what it admits in ten seconds.
    let limits = [
        (bucket(50, 5, "1s"), 500),
        (bucket(10, 1, "1s"), 100),
        (window("fixed_window"), 500),
        (window("sliding_window"), 500),
        (slots(4, "1s"), 200),
    ];
    for (limit, most) in limits {
        for (store, workers) in stores().iter().zip([3, 3]).chain([(&stores()[1], 1)]) {
            let calls = steady(0, 0..12_000, most * 3 / 20, workers).into_iter();
            let calls = calls.map(|call| Call { takes: 200, ..call });
            let world = run(world(store, json!([limit]), workers, near()), calls);
            let mut by_worker = vec![0; workers];
            for (call, _) in admissions(&world).filter(|(_, time)| (2000..12_000).contains(time)) {
                by_worker[call.worker] += 1;
            }
            let (all, case) = (
                by_worker.iter().sum(),
                format!("{limit} {store} {by_worker:?}"),
            );
            // A bucket may have saved some from before.
            let saved = limit["burst"].as_u64().unwrap_or(0);
            assert!((most * 95 / 100..=most + saved).contains(&all), "{case}");
            assert!(by_worker.iter().all(|its| *its >= most / 50), "{case}");
            let is_429 = |code| code == Code::RateLimited;
            assert!(
                world
                    .calls
                    .iter()
                    .all(|(_, seen)| seen.refusal().is_none_or(is_429))
            );
        }
    }
}

#[test]
fn waiters_go_in_order_as_room_comes_however_far_redis_is_and_however_short_its_timeout() {
    for round_trip in [1, 40] {
        let network = Network {
            round_trip,
            ..near()
        };
        let store = json!({"redis": {"timeout": "100ms"}});
        let world = run(
            world(&store, json!([bucket(4, 2, "3s")]), 1, network),
            (0..10).map(at),
        );
        let times: Vec<_> = admissions(&world).map(|(_, time)| time).collect();
        assert_eq!(times.len(), 10);
        for (time, due) in times[2..].iter().zip((250..).step_by(250)) {
            assert!(
                (due..=due + 2 * round_trip + 20).contains(time),
                "{times:?}"
            );
        }
    }
}

#[test]
fn a_thousand_waiters_cost_redis_no_more_than_ten() {
    let jobs = |waiters: u64| {
        let store = json!({"redis": {}});
        let holder = Call {
            takes: 6000,
            ..at(0)
        };
        let calls = (0..waiters).map(|number| at(100 + number % 100));
        run(
            world(&store, json!([slots(1, "5s")]), 1, near()),
            [holder, at(10)].into_iter().chain(calls),
        )
        .jobs
    };
    let (few, many) = (jobs(10), jobs(1000));
    assert!(many <= few + 2 && few < 100, "{few} {many}");
}

#[test]
fn a_slot_is_handed_on_at_once_and_another_proxy_s_is_found_soon() {
    for store in stores() {
        let calls = [(0, 0), (10, 0), (20, 1)].map(|(time, worker)| Call {
            worker,
            takes: 1000,
            ..at(time)
        });
        let world = run(world(&store, json!([slots(1, "5s")]), 2, near()), calls);
        let times: Vec<_> = admissions(&world).map(|(_, time)| time).collect();
        assert!((1000..=1003).contains(&times[1]), "{times:?}");
        assert!((2000..=2110).contains(&times[2]), "{times:?}");
    }
}

#[test]
fn a_proxy_that_always_has_a_waiter_does_not_keep_its_slot_for_good() {
    // At the slower pace, each of its requests waits alone.
    for (store, per_second) in stores().iter().zip([20, 10]) {
        let busy = steady(0, 50..10_000, per_second, 1);
        let other = Call {
            worker: 1,
            ..at(500)
        };
        let calls = [at(0)].into_iter().chain(busy).chain([other]);
        let calls = calls.map(|call| Call { takes: 99, ..call });
        let world = run(world(store, json!([slots(1, "8s")]), 2, near()), calls);
        assert!(world.calls.last().unwrap().1.admitted_at().is_some());
    }
}

#[test]
fn all_who_fit_in_a_new_window_ask_a_distant_redis_together() {
    let limit = json!({"limit": 600, "window": "1s", "wait": "1s"});
    let network = Network {
        round_trip: 100,
        ..near()
    };
    let world = run(
        world(&stores()[1], json!([limit]), 1, network),
        (0..1200).map(|_| at(500)),
    );
    assert_eq!(
        admissions(&world).filter(|(_, time)| *time < 1150).count(),
        1200
    );
}

#[test]
fn a_hand_back_makes_room_early_on_this_proxy_and_on_another() {
    let cost = json!({"response_body": ["tokens"], "reserve": 60});
    for algorithm in ["fixed_window", "sliding_window", "token_bucket"] {
        for (store, (worker, delay)) in stores()
            .iter()
            .flat_map(|it| [(it, (0, 3)), (it, (1, 110))])
        {
            let limit = json!({"algorithm": algorithm, "limit": 100, "window": "1h", "cost": cost, "wait": "2s"});
            let calls = [
                Call {
                    takes: 500,
                    tokens: 30,
                    ..at(0)
                },
                Call {
                    worker,
                    tokens: 30,
                    ..at(10)
                },
                at(1000),
            ];
            let world = run(world(store, json!([limit]), 2, near()), calls);
            let [_, (_, second), (_, third)] = &world.calls[..] else {
                panic!()
            };
            assert!(
                (500..=500 + delay).contains(&second.admitted_at().unwrap()),
                "{second:?}"
            );
            // Nothing is reserved any more, so there is nothing to wait for.
            assert!(
                matches!(third.answers[..], [(..=1002, Err(Code::RateLimited))]),
                "{third:?}"
            );
        }
    }
}

#[test]
fn a_balance_waits_for_holds_but_not_for_a_payment() {
    let cost = json!({"response_body": ["tokens"], "reserve": 60});
    let limit = json!({"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": cost, "wait": "2s"});
    let identity = json!({"tenant": [{"header": "x-tenant", "trusted": true}]});
    let policy = json!({"store": {"redis": {}}, "identity": identity, "limits": [limit]});
    let world = World::new(policy, 1, near());
    world.pay(0, 100);
    let calls = [0, 10, 2000].map(|time| Call {
        takes: 500,
        tokens: 30,
        ..at(time)
    });
    let world = run(world, calls);
    let answers: Vec<_> = world
        .calls
        .iter()
        .map(|(_, seen)| seen.answers[0])
        .collect();
    assert!(
        matches!(
            answers[..],
            [
                (_, Ok(())),
                (500..=505, Ok(())),
                (..=2002, Err(Code::InsufficientCredit))
            ]
        ),
        "{answers:?}"
    );
    assert_eq!(world.credit(0, "used"), 60);
}

#[test]
fn prepaid_tokens_and_waiting_together_admit_the_limit_and_no_more() {
    let limit = json!({"limit": 200, "window": "1s", "prepay": "200ms", "wait": "1s"});
    let world = run(
        world(&stores()[1], json!([limit]), 2, near()),
        steady(0, 0..4000, 300, 2),
    );
    let admitted = admissions(&world).filter(|(_, time)| *time < 4000).count();
    assert!((760..=800).contains(&admitted), "{admitted}");
}

#[test]
fn a_wait_makes_no_notice_and_a_refusal_does() {
    for (wait, notices) in [("5m", 0), ("10ms", 1)] {
        let limit = json!({"per": ["key"], "limit": 100, "window": "10s", "cost": 96, "notify": ["100%"], "wait": wait});
        let world = run(
            world(&stores()[1], json!([limit]), 1, near()),
            [at(0), at(10)],
        );
        assert_eq!(admissions(&world).count() as u64, 2 - notices);
        assert_eq!(world.notices(), notices);
    }
}

#[test]
fn when_the_store_fails_every_waiter_hears_of_it_long_before_its_time_is_up() {
    for (on_failure, answer) in [("deny", Err(Code::Unavailable)), ("allow", Ok(()))] {
        let limit =
            json!({"limit": 300, "window": "1m", "wait": "1m", "on_store_failure": on_failure});
        let mut world = world(&stores()[1], json!([limit]), 1, near());
        world.befall(500, Incident::Restart(5000));
        let world = run(world, (0..600).map(|number| at(number / 10)));
        for (_, seen) in &world.calls[300..] {
            assert!(
                matches!(seen.answers[..], [(500..2500, its)] if its == answer),
                "{seen:?}"
            );
        }
    }
}

#[test]
fn a_limit_that_is_full_only_for_a_while_ends_no_wait_for_another() {
    let own = json!({"per": ["key"], "limit": 1, "window": "5s", "wait": "5s"});
    let shared = json!({"algorithm": "concurrency", "limit": 1});
    let other = Call {
        key: 1,
        takes: 3000,
        ..at(500)
    };
    let world = run(
        world(&stores()[1], json!([own, shared]), 1, near()),
        [at(0), at(100), other],
    );
    assert_eq!(admissions(&world).count(), 3);
}

#[test]
fn a_short_wait_in_an_old_queue_still_finds_a_slot_that_another_proxy_has_freed() {
    for takes in (500..600).step_by(20) {
        let holder = Call {
            worker: 1,
            takes,
            ..at(0)
        };
        let calls = [holder].into_iter().chain(steady(0, 10..takes, 100, 1));
        let world = run(
            world(&stores()[0], json!([slots(1, "30ms")]), 2, near()),
            calls,
        );
        assert!(world.calls.last().unwrap().1.admitted_at().is_some());
    }
}

#[test]
fn many_queues_for_one_window_s_end_take_turns_and_all_get_through() {
    let limit = json!({"per": ["key"], "limit": 1, "window": "1s", "wait": "1s"});
    let network = Network {
        round_trip: 100,
        ..near()
    };
    let calls = (0..1400).map(|number| Call {
        key: number % 700,
        ..at(u64::from(number / 700) * 10)
    });
    let world = run(world(&stores()[1], json!([limit]), 1, network), calls);
    assert_eq!(admissions(&world).count(), 1400);
    let in_first_trip = admissions(&world).filter(|(_, time)| (1000..1150).contains(time));
    assert!((1..=512).contains(&in_first_trip.count()));
}
