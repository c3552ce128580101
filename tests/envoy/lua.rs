//! The Lua script in real Redis against the Rust model, on seeded random timelines.
//!
//! Only the script's clock is replaced. The timelines lie far in the future, so that Redis expires
//! nothing by itself, and the test does it on the timeline's clock.

mod terms;
mod usual;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use fastrand::Rng;
use redis::{Commands, Connection, ConnectionLike};
use tollgate_core::charge::{Action, Change, Charge, Debt, Payment};
use tollgate_core::classify::Identity;
use tollgate_core::limit::{Algorithm, Counter, DAY, HOUR, MAX_AMOUNT, Millis, Rate};
use tollgate_core::policy::Policy;
use tollgate_core::store::redis::script::{
    Mark, Options, SOURCE, Script, ScriptCall, ScriptReply, Settlement,
};
use tollgate_core::store::{Snapshot, admits};

use crate::support::*;

/// 2099-12-01, shortly before a February that has no leap day.
const START: Millis = 4_099_766_400_000;

static ON_THE_TEST_S_CLOCK: LazyLock<String> = LazyLock::new(|| {
    let source = SOURCE
        .replace(
            "redis.call('TIME')",
            "{0, redis.call('GET', 'clock') * 1000 + 500}",
        )
        .replace(
            "'PX', format('%d', finish - now)",
            "'PXAT', format('%d', finish)",
        )
        .replace("try('PTTL', name)", "try('PEXPIRETIME', name) - now")
        .replace("uptime_in_seconds", "an uptime that is not told")
        .replace(
            "now + redis.call('PTTL', KEYS[i])",
            "redis.call('PEXPIRETIME', KEYS[i])",
        );
    for of_real_time in ["'TIME'", "'PTTL'", "'PX'"] {
        assert!(!source.contains(of_real_time));
    }
    source
});

fn run_at(
    redis: &mut Connection,
    now: Millis,
    deadline: Millis,
    requests: &[Rc<[Charge]>],
) -> ScriptReply {
    run_with(redis, now, deadline, None, requests)
}

fn settlement(serial: u64, floor: u64, now: Millis, debts: Vec<Debt>) -> Settlement {
    let mark = Mark {
        name: "mark".into(),
        serial,
        floor,
        is_swept: true,
    };
    Settlement::new(debts, now, mark)
}

fn run_with(
    redis: &mut Connection,
    now: Millis,
    deadline: Millis,
    settlement: Option<&Settlement>,
    requests: &[Rc<[Charge]>],
) -> ScriptReply {
    run_script(
        redis,
        &ON_THE_TEST_S_CLOCK,
        (now, deadline),
        settlement,
        requests,
    )
}

fn run_script(
    redis: &mut Connection,
    source: &str,
    (now, deadline): (Millis, Millis),
    settlement: Option<&Settlement>,
    requests: &[Rc<[Charge]>],
) -> ScriptReply {
    redis.set::<_, _, ()>("clock", now).unwrap();
    let mut command = Vec::new();
    let call = ScriptCall::write(
        requests.to_vec(),
        settlement,
        &Options {
            policy: "test",
            deadline,
            sharded: false,
            expected_time: now,
            script: Script::Text(source),
        },
        &mut command,
    );
    let reply: Vec<u8> =
        redis::from_redis_value(redis.req_packed_command(&command).unwrap()).unwrap();
    call.read(&reply)
        .expect("the script and the model disagree on a verdict")
}

fn charge(name: &str, limit: Value) -> Charge {
    let mut document = limits(json!([limit]));
    (document["limits"][0]["name"], document["limits"][0]["per"]) = (name.into(), json!([]));
    let policy = Policy::from_value(&document).unwrap();
    Charge::new(&policy, &policy.limits[0], &Identity::default())
        .unwrap()
        .unwrap()
}

/// An algorithm, a window, and its time zone.
type Shape = (&'static str, &'static str, Option<&'static str>);

fn random_shape(random: &mut Rng) -> Shape {
    let algorithm = random
        .choice(["fixed_window", "token_bucket", "sliding_window"])
        .unwrap();
    match random
        .choice(["1s", "7s", "1h", "366d", "day", "week", "month"])
        .unwrap()
    {
        "day" | "week" | "month" if algorithm != "fixed_window" => (algorithm, "1d", None),
        window @ ("day" | "week" | "month") => (
            algorithm,
            window,
            random.choice([None, Some("Europe/Berlin")]).unwrap(),
        ),
        window => (algorithm, window, None),
    }
}

fn random_limit(
    random: &mut Rng,
    name: usize,
    (algorithm, window, zone): Shape,
    is_huge: bool,
) -> Charge {
    let most = if is_huge { MAX_AMOUNT } else { 30 };
    let mode = random.choice(["enforce", "enforce", "shadow"]);
    let mut limit = json!({
        "algorithm": algorithm,
        "window": window,
        "limit": random.u64(1..=most),
        "mode": mode,
    });
    if let Some(zone) = zone {
        limit["time_zone"] = zone.into();
    }
    if algorithm == "token_bucket" {
        limit["burst"] = random.u64(1..=most).into();
    }
    charge(&name.to_string(), limit)
}

#[test]
fn the_script_and_the_model_agree() {
    let server = Redis::start();
    let redis = &mut server.connect();
    let (mut admitted, mut refused) = (0, 0);
    for seed in 0..60 {
        server.run("FLUSHALL");
        let (mut random, mut now, is_huge) = (Rng::with_seed(seed), START, seed % 3 == 0);
        // These timelines only take from fixed windows, which the script has a short way for.
        let is_plain = seed % 4 == 1;
        let shapes =
            [(); 4]
                .map(|()| random_shape(&mut random))
                .map(|(algorithm, window, zone)| {
                    (
                        if is_plain { "fixed_window" } else { algorithm },
                        window,
                        zone,
                    )
                });
        let mut limits: Vec<_> = (0..4)
            .map(|name| random_limit(&mut random, name, shapes[name], is_huge))
            .collect();
        let mut model: HashMap<String, (Counter, Millis)> = HashMap::new();
        for serial in 1..=100 {
            let longest = random
                .choice([0, 5, 400, 400, 8000, HOUR, 25 * DAY])
                .unwrap();
            now = now + random.u64(..=longest) - if random.u8(..20) == 0 { 2000 } else { 0 };
            if random.u8(..15) == 0 {
                let name = random.usize(..4);
                // A bucket that refills sooner than its stored counter expires is a test of its own.
                if limits[name].rate.algorithm != Algorithm::TokenBucket {
                    limits[name] = random_limit(&mut random, name, shapes[name], is_huge);
                }
            }
            for (name, _) in model.extract_if(|_, (_, expiry)| *expiry <= now) {
                redis.del::<_, ()>(name).unwrap();
            }
            let mut requests: Vec<Rc<[Charge]>> = Vec::new();
            for _ in 0..random.usize(1..6) {
                let picked = random.u8(1..16);
                let charges = limits
                    .iter()
                    .enumerate()
                    .filter(|(bit, _)| picked >> bit & 1 == 1)
                    .map(|(_, limit)| Charge {
                        cost: random.u64(..=limit.rate.capacity / 3 + 1),
                        action: random
                            .choice([
                                Action::Take,
                                Action::Take,
                                Action::Take,
                                Action::Take,
                                Action::Check,
                            ])
                            .filter(|_| !is_plain)
                            .unwrap_or(Action::Take),
                        ..limit.clone()
                    });
                requests.extend(vec![
                    charges.collect();
                    random.choice([1, 1, 1, 4]).unwrap()
                ]);
            }

            let mut debts = Vec::new();
            for limit in limits.iter().filter(|_| !is_plain) {
                let amount = random.u64(..=limit.rate.capacity / 3 + 1);
                let undo = Change::Undo(Payment {
                    amount,
                    charged_at: now,
                    since: now - random.u64(..=longest),
                    lease: None,
                });
                let choices = [
                    Some(limit.owing(Change::Force, amount)),
                    Some(limit.owing(undo, 0)),
                    None,
                ];
                debts.extend(random.choice(choices).unwrap());
            }

            let settlement = settlement(serial, serial, now, debts.clone());
            let from_script = run_with(redis, now, now, Some(&settlement), &requests)
                .snapshots
                .unwrap();
            let charges = requests.iter().flat_map(|charges| charges.iter());
            let named = charges.map(|charge| (&charge.counter, charge.rate));
            for (name, rate) in named.chain(debts.iter().map(|debt| (&debt.counter, debt.rate))) {
                if let Some(stored) = model
                    .get_mut(name)
                    .filter(|(counter, _)| Rate::is_from_the_future(counter, now))
                {
                    let counter = rate.advance(Some(stored.0), now);
                    *stored = (counter, rate.resets_at(&counter));
                }
            }
            for debt in &debts {
                let stored = model.get(&debt.counter).map(|(counter, _)| *counter);
                if let Some(after) = debt.apply(&debt.rate.advance(stored, now)) {
                    model.insert(debt.counter.clone(), (after, debt.rate.resets_at(&after)));
                }
            }
            for (charges, from_script) in requests.iter().zip(from_script) {
                let read = |charge: &Charge| {
                    let stored = model.get(&charge.counter).map(|(counter, _)| *counter);
                    Ok(Snapshot::new(now, charge.rate.advance(stored, now)))
                };
                let snapshots: Vec<_> = charges.iter().map(read).collect();
                assert_eq!(from_script, snapshots, "seed {seed}");
                if !admits(charges, &snapshots) {
                    refused += 1;
                    continue;
                }
                admitted += 1;
                for (charge, snapshot) in charges.iter().zip(snapshots) {
                    if let Some(after) = charge.apply(&snapshot.unwrap().before) {
                        model.insert(
                            charge.counter.clone(),
                            (after, charge.rate.resets_at(&after)),
                        );
                    }
                }
            }
            for limit in &limits {
                let (value, expiry): (Option<Vec<u8>>, i64) = redis::pipe()
                    .get(&limit.counter)
                    .cmd("PEXPIRETIME")
                    .arg(&limit.counter)
                    .query(redis)
                    .unwrap();
                let stored = value.map(|bytes| (Counter::read(&bytes).unwrap(), expiry as Millis));
                assert_eq!(
                    stored.as_ref(),
                    model.get(&limit.counter),
                    "seed {seed}: {limit:?}"
                );
            }
        }
    }
    assert!(
        admitted > 3000 && refused > 3000,
        "{admitted} and {refused}"
    );
}

#[test]
fn a_call_past_its_deadline_charges_nothing() {
    let server = Redis::start();
    let reply = run_at(
        &mut server.connect(),
        START,
        START - 1,
        &[[charge("a", json!({"limit": 5}))].into()],
    );
    assert_eq!(
        (reply.now, reply.snapshots, server.names()),
        (START, None, vec!["clock".into()])
    );
}

#[test]
fn history_keeps_hourly_totals_for_as_long_as_it_is_asked_to() {
    let server = Redis::start();
    let redis = &mut server.connect();
    let limit = charge("a", json!({"limit": 2, "window": "1h", "history": "2h"}));
    // A settlement that comes again, or after a higher floor, changes nothing.
    for (hour, serial, floor, used) in [
        (0, 1, 1, 1),
        (1, 3, 2, 2),
        (1, 2, 2, 5),
        (1, 3, 2, 2),
        (3, 4, 4, 1),
        (3, 2, 2, 5),
    ] {
        let now = START + hour * HOUR;
        let settlement = settlement(serial, floor, now, vec![limit.owing(Change::Record, used)]);
        run_with(redis, now, now, Some(&settlement), &[]);
    }
    let history: HashMap<u64, u64> = server.ask("HGETALL tg1:test:{*}:a/h");
    assert_eq!(
        history,
        [(START / HOUR + 1, 7), (START / HOUR + 3, 1)].into()
    );
    assert_eq!(server.ask::<i64>("PTTL tg1:test:{*}:a/h"), -1);
}

#[test]
fn a_counter_of_version_1_opens_whole() {
    let server = Redis::start();
    let redis = &mut server.connect();
    // A sliding window at `START`, with 7 used and 9 in the window before.
    redis
        .set::<_, _, ()>(
            "tg1:test:{*}:a",
            hex::decode("03 00b41e8dba03 070000000000 090000000000".replace(' ', "")).unwrap(),
        )
        .unwrap();
    let request = [charge(
        "a",
        json!({"algorithm": "sliding_window", "limit": 20, "window": "1h"}),
    )]
    .into();
    let before = run_at(redis, START, START, &[request]).snapshots.unwrap()[0][0]
        .clone()
        .unwrap()
        .before;
    assert_eq!((before.at, before.used, before.carry), (START, 7, 9));
}

#[test]
fn slots_are_taken_renewed_released_and_expire_as_the_model_says() {
    let server = Redis::start();
    let redis = &mut server.connect();
    let policy = json!({"limits": [{"name": "open", "per": [], "algorithm": "concurrency", "limit": 4, "lease": "5s"}]});
    let policy = Policy::from_value(&policy).unwrap();
    let limit = Charge::new(&policy, &policy.limits[0], &Identity::default())
        .unwrap()
        .unwrap();
    let (mut random, mut now, mut refused) = (Rng::with_seed(1), START, 0);
    let mut expiries: HashMap<u64, Millis> = HashMap::new();
    for new_slot in 1..2000 {
        now += random.u64(..1000);
        expiries.retain(|_, expiry| *expiry > now);
        let (known, held) = (
            new_slot - random.u64(..6.min(new_slot)),
            expiries.len() as u64,
        );
        let changes = [
            None,
            None,
            Some(Change::Renew(known)),
            Some(Change::ReleaseSlot(known)),
        ];
        let change = random.choice(changes).unwrap();
        match change {
            None if held >= 4 => refused += 1,
            None => expiries.extend([(new_slot, now + 5000)]),
            Some(Change::Renew(slot)) => expiries.extend([(slot, now + 5000)]),
            Some(_) => expiries.retain(|slot, _| *slot != known),
        }
        let asked = change.map_or(Action::TakeSlot(new_slot), |_| Action::Read);
        let debts = Vec::from_iter(change.map(|change| limit.owing(change, 0)));
        let (settlement, request) = (
            settlement(new_slot, 0, now, debts),
            [limit.with(asked, 1)].into(),
        );
        let snapshots = run_with(redis, now, now, Some(&settlement), &[request])
            .snapshots
            .unwrap();
        let expected = if change.is_none() {
            held
        } else {
            expiries.len() as u64
        };
        assert_eq!(
            snapshots[0][0].clone().unwrap().before.used,
            expected,
            "{change:?}"
        );
    }
    assert!(refused > 100);
}

#[test]
fn two_windows_under_one_name_admit_no_more_than_they_would_apart() {
    for algorithm in ["fixed_window", "sliding_window", "token_bucket"] {
        let server = Redis::start();
        let redis = &mut server.connect();
        let limit = |window: &str, limit: u64| {
            charge(
                "a",
                json!({"algorithm": algorithm, "window": window, "limit": limit}),
            )
        };
        let (daily, brief) = (limit("1d", 20), limit("1s", 2));
        let mut admitted = [0, 0];
        for step in 0..600 {
            let now = START + step * 50;
            for name in server.names().iter().filter(|name| {
                (0..=now as i64).contains(&server.ask(&format!("PEXPIRETIME {name}")))
            }) {
                redis.del::<_, ()>(name).unwrap();
            }
            let request: Rc<[Charge]> = [[&daily, &brief][step as usize % 2].clone()].into();
            let snapshots = run_at(redis, now, now, std::slice::from_ref(&request))
                .snapshots
                .unwrap();
            admitted[step as usize % 2] += u64::from(admits(&request, &snapshots[0]));
        }
        // In 30 seconds. Neither resets the other, and neither starves the other.
        assert!(
            (15..=20).contains(&admitted[0]) && (25..=62).contains(&admitted[1]),
            "{algorithm}: {admitted:?}"
        );
    }
}

#[test]
fn a_counter_from_the_future_counts_as_of_now() {
    for algorithm in ["fixed_window", "sliding_window", "token_bucket"] {
        let server = Redis::start();
        let request: Rc<[Charge]> = [charge(
            "a",
            json!({"algorithm": algorithm, "window": "1m", "limit": 1}),
        )]
        .into();
        let is_admitted_at = |now| {
            admits(
                &request,
                &run_at(
                    &mut server.connect(),
                    now,
                    now,
                    std::slice::from_ref(&request),
                )
                .snapshots
                .unwrap()[0],
            )
        };
        assert_eq!(
            [START + DAY, START, START + 1000, START + 120_000].map(is_admitted_at),
            [true, false, false, true],
            "{algorithm}"
        );
    }
}

#[test]
fn a_balance_stays_exact_when_its_totals_outgrow_a_double() {
    let server = Redis::start();
    let policy = json!({
        "identity": {"tenant": [{"header": "x-tenant", "trusted": true}]},
        "limits": [{"name": "credit", "per": ["tenant"], "algorithm": "balance"}],
    });
    let policy = Policy::from_value(&policy).unwrap();
    let credit = Charge::new(&policy, &policy.limits[0], &Identity::new(&policy));
    let credit = credit.unwrap().unwrap();
    let used: u64 = (1 << 60) + 1;
    let name = &credit.counter;
    server.run(&format!(
        "HSET {name} paid {} used {used}",
        used + MAX_AMOUNT
    ));
    let debts = vec![credit.owing(Change::Force, 999_999_999_999)];
    let request = [credit.with(Action::Read, 0)].into();
    let settlement = settlement(1, 1, START, debts);
    let reply = run_with(
        &mut server.connect(),
        START,
        START,
        Some(&settlement),
        &[request],
    );
    let before = reply.snapshots.unwrap()[0][0].clone().unwrap().before;
    assert_eq!(before.balance() as u64, MAX_AMOUNT - 999_999_999_999);
    assert_eq!(
        server.ask::<u64>(&format!("HGET {name} used")),
        used + 999_999_999_999
    );
}

#[test]
fn a_request_that_does_not_fit_learns_how_much_is_only_reserved() {
    for window in ["1h", "1d"] {
        let server = Redis::start();
        let cost = json!({"response_body": ["tokens"], "reserve": 1});
        let tokens = charge("a", json!({"limit": 100, "window": window, "cost": cost}));
        let settlement = settlement(1, 1, START, vec![tokens.owing(Change::Force, 25)]);
        let ask = |cost| [tokens.with(Action::Take, cost)].into();
        let redis = &mut server.connect();
        run_with(redis, START, START, Some(&settlement), &[ask(30)]);
        let reply = run_at(redis, START, START, &[ask(20), ask(50)]);
        let refused = reply.snapshots.unwrap()[1][0].clone().unwrap();
        assert_eq!(
            (refused.before.used, refused.reserved),
            (75, 50),
            "{window}"
        );
    }
}
