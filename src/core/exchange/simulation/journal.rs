//! The journal is what ran and what was refused, and it gives way before the bill does.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::traffic::{Call, Incident, Network, Seen, call, incidents, networks, steady};
use super::world::World;
use crate::journal::{Field, RequestId, Shortage, read_entry};
use crate::keyspace;
use crate::limit::Millis;
use crate::testing::seeded;

const WORKERS: usize = 3;
const KEYS: u32 = 3;
const RESERVED: u64 = 10;

/// What an entry says: its id, and its cost in tokens or its count of refusals.
type Figure = (String, u64);

fn policy(journal: Value, sharded: bool, most_requests: u64) -> Value {
    let limit = |name, most: u64| json!({"name": name, "per": ["tenant"], "limit": most, "window": "366d", "history": "1d"});
    let mut tokens = limit("tokens", 1_000_000);
    tokens["cost"] = json!({"response_body": ["tokens"], "reserve": RESERVED});
    json!({
        "name": "p",
        "store": {"redis": {"sharded": sharded}},
        "identity": {"tenant": [{"header": "x-tenant", "trusted": true}]},
        "journal": journal,
        "limits": [limit("requests", most_requests), tokens],
    })
}

fn worlds() -> impl Strategy<Value = (bool, Network, Vec<Call>, Vec<(Millis, Incident)>)> {
    let call = call(0..4000, (WORKERS, KEYS), 0..1500, 0..3 * RESERVED);
    let call = (call, prop::bool::weighted(0.1)).prop_map(|(call, is_stranded)| Call {
        is_stranded,
        ..call
    });
    // The journal has an expiry, so that Redis evicts it before the ledger.
    let incidents = incidents().prop_map(|mut all| {
        all.retain(|(_, incident)| !matches!(incident, Incident::Eviction("")));
        all
    });
    let calls = prop::collection::vec(call, 50..250);
    (any::<bool>(), networks(), calls, incidents)
}

fn world(
    (sharded, network, calls, incidents): (bool, Network, Vec<Call>, Vec<(Millis, Incident)>),
) -> World {
    let mut world = World::new(policy("1d".into(), sharded, 40), WORKERS, network);
    world.add_calls(calls);
    for (at, incident) in incidents {
        world.befall(at, incident);
    }
    world
}

/// What a tenant's list holds, with the oldest entry first.
fn listed(world: &World, list: fn(&str, &str) -> String, key: u32) -> Vec<Figure> {
    let members = world
        .ask(&["MEMBERS", &list("p", &key.to_string())])
        .unwrap();
    let figure = |digits: &str| {
        let member = hex::decode(digits).unwrap();
        let (id, fields) = read_entry(&member).unwrap();
        let amounts = fields.into_iter().filter_map(|field| match field {
            Field::Cost("tokens", amount) | Field::Count(amount) => Some(amount),
            _ => None,
        });
        (id.to_string(), amounts.sum())
    };
    let lines = str::from_utf8(&members).unwrap().lines();
    lines.rev().map(figure).collect()
}

/// The same by the upstream's own account. A client that leaves before its response pays the default.
fn served(world: &World, key: u32) -> Vec<Figure> {
    let figure = |(call, seen): &(Call, Seen)| {
        let has_run = call.key == key && seen.admitted_at().is_some() && !call.is_stranded;
        let cost = if seen.is_completed {
            call.tokens
        } else {
            RESERVED
        };
        has_run.then(|| (seen.id.clone().unwrap(), cost))
    };
    let mut all: Vec<_> = world.calls.iter().filter_map(figure).collect();
    all.sort();
    all
}

/// The ids that this tenant's refusals were given.
fn refused(world: &World, key: u32) -> Vec<String> {
    let of_key = world
        .calls
        .iter()
        .filter(|(call, seen)| call.key == key && seen.refusal().is_some());
    let mut ids: Vec<_> = of_key.map(|(_, seen)| seen.id.clone().unwrap()).collect();
    ids.sort();
    ids
}

/// The ids that find an entry among its refusals.
fn findable(world: &World, key: u32) -> Vec<String> {
    let merged = |(first, count): Figure| {
        let first = RequestId::parse(&first).unwrap();
        (0..count).map(move |tail| first.with_tail(tail as u16).to_string())
    };
    let entries = listed(world, keyspace::refusals, key).into_iter();
    entries.flat_map(merged).collect()
}

fn totals(entries: &[Figure]) -> [u64; 2] {
    [
        entries.len() as u64,
        entries.iter().map(|(_, cost)| cost).sum(),
    ]
}

fn export(world: &World, key: u32) -> [u64; 2] {
    [0, 1].map(|limit| world.exported(key, limit))
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn through_faults_and_new_modules_the_journal_is_what_ran_and_what_was_refused(
        scenario in worlds(), replaced in 0..WORKERS,
    ) {
        let mut world = world(scenario);
        (1..=replaced).for_each(|worker| world.replace(worker));
        world.run();
        for key in 0..KEYS {
            prop_assert_eq!(listed(&world, keyspace::calls, key), served(&world, key));
            prop_assert_eq!(export(&world, key), totals(&served(&world, key)));
            prop_assert_eq!(findable(&world, key), refused(&world, key));
        }
        prop_assert_eq!(world.dropped, [0; 3]);
    }

    #[test]
    fn when_proxies_die_or_redis_loses_writes_the_journal_still_adds_up_to_the_export(
        scenario in worlds(), death in (0..WORKERS, 0..4000_u64), (at, lag) in (0..4000_u64, 0..4000_u64),
    ) {
        let mut world = world(scenario);
        world.kill(death.0, death.1);
        world.befall(at, Incident::Failover { lasts: 100, lag });
        world.run();
        for key in 0..KEYS {
            prop_assert_eq!(totals(&listed(&world, keyspace::calls, key)), export(&world, key));
        }
    }
}

fn calm(journal: Value, most_requests: u64) -> World {
    World::new(policy(journal, false, most_requests), 1, Network::default())
}

#[test]
fn entries_cost_no_call_to_redis() {
    let jobs = |has_journal: bool| {
        let mut policy = policy("1d".into(), false, 1000);
        policy
            .as_object_mut()
            .unwrap()
            .retain(|field, _| has_journal || field != "journal");
        let mut world = World::new(policy, 1, Network::default());
        world.add_calls(steady(0, 0..1000, 200, 1));
        world.run();
        world.jobs
    };
    // The one more is the step of giving way Redis's that goes with each visit.
    assert!(jobs(true) <= jobs(false) + 1);
}

#[test]
fn a_flood_of_refusals_makes_an_entry_a_second_and_pushes_no_call_out() {
    let mut world = calm(json!({"per_tenant": 5}), 8);
    world.add_calls(steady(0, 0..3000, 1000, 1));
    world.run();
    assert_eq!(listed(&world, keyspace::calls, 0), served(&world, 0)[3..]);
    assert_eq!(listed(&world, keyspace::refusals, 0).len(), 3);
    assert_eq!(findable(&world, 0), refused(&world, 0));
}

#[test]
fn refusals_of_more_callers_than_a_second_has_room_for_are_counted_as_dropped() {
    let mut world = calm("1d".into(), 0);
    let of_key = |key| Call {
        key,
        ..Call::default()
    };
    world.add_calls((0..2100).map(|key| Call {
        at: (key / 4).into(),
        ..of_key(key)
    }));
    world.run();
    let kept: usize = (0..2100).map(|key| findable(&world, key).len()).sum();
    assert_eq!(
        (kept, world.dropped[Shortage::Backlog as usize]),
        (2000, 100)
    );
}

#[test]
fn old_entries_go_when_the_next_comes_and_an_idle_list_expires() {
    let mut world = calm("10s".into(), 100);
    let at = |at| Call {
        at,
        ..Call::default()
    };
    world.add_calls([at(0), at(6000), at(12_000)]);
    world.run();
    assert_eq!(listed(&world, keyspace::calls, 0), served(&world, 0)[1..]);
    world.add_calls([Call {
        key: 1,
        ..at(23_000)
    }]);
    world.run();
    assert_eq!(listed(&world, keyspace::calls, 0), []);
}

#[test]
fn whichever_command_redis_refuses_each_call_is_billed_and_its_entry_is_kept_or_counted() {
    for command in ["ZLEXCOUNT", "ZREMRANGEBYRANK", "PTTL", "INFO"] {
        let mut world = calm("1d".into(), 100);
        world.befall(0, Incident::Denial(Some(command)));
        world.add_calls(steady(0, 1..1001, 20, 1));
        world.run();
        let expected = if command.starts_with('Z') {
            (0, 20)
        } else {
            (20, 0)
        };
        let kept = listed(&world, keyspace::calls, 0).len();
        assert_eq!(
            (kept, world.dropped[Shortage::Error as usize]),
            expected,
            "{command}"
        );
        assert_eq!(world.exported(0, 0), 20, "{command}");
    }
}

#[test]
fn as_redis_fills_up_refusals_go_first_then_old_calls_then_new_ones_and_later_it_goes_on() {
    let mut world = calm("1d".into(), 1000);
    world.ask(&["ZADD", &keyspace::refusals("p", "0"), "0", "a refusal"]);
    let mut after = |percent: &str, during| {
        world.ask(&["FILL", percent]);
        world.add_calls(steady(0, during, 10, 1));
        world.run();
        let kept = listed(&world, keyspace::calls, 0).len();
        (
            kept,
            world.dropped[Shortage::Memory as usize],
            world.exported(0, 0),
        )
    };
    assert_eq!(after("74", 0..2000), (20, 0, 20));
    assert_eq!(after("79", 4000..10_000), (80, 1, 80));
    let (kept, dropped, billed) = after("84", 11_000..17_000);
    assert!((1..60).contains(&kept), "{kept}");
    assert_eq!((kept as u64 + dropped, billed), (141, 140));
    assert_eq!(after("86", 19_000..25_000), (0, 201, 200));
    assert_eq!(after("50", 27_000..29_000), (20, 201, 220));
}
