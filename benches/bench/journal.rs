//! What an entry takes of Redis's memory, and how long it takes to read among few and among many.

use std::time::Instant;

use tollgate_core::journal::{Entry, RequestId};
use tollgate_core::policy::Policy;
use tollgate_operations::journal::Calls;
use tollgate_operations::page::PageRequest;
use tollgate_operations::redis_link::{Link, command};

use crate::setups::{open_llm_accounts, secret};
use crate::support::*;
use crate::{Options, quantile};

const LIST: &str = "tg1:llm:calls:{tenant-0}";
const FEW: u64 = 1000;
const MOST_BYTES: f64 = 200.0;
const READINGS: u64 = 200;

pub fn run(options: &Options) {
    let (mut document, redis) = (shipped_policy("llm-api"), Redis::start());
    open_llm_accounts(&redis, 1, 1);
    make_real_entries(&document, &redis);
    document["journal"] = json!({"per_tenant": 1_000_000});
    let policy = Policy::from_value(&document).unwrap();
    let link = &mut Link::Server(Box::new(redis.connect()));

    println!(
        "| Entries | Bytes for each | A page of 100, ms | A page from the middle, ms | One by its id, ms |"
    );
    println!("|--:|--:|--:|--:|--:|");
    measure(&policy, link);
    add_older_copies(link, options.scaled(1_000_000) - FEW);
    measure(&policy, link);
}

/// Chat calls through Envoy, until the list has been full for a while.
fn make_real_entries(policy: &Value, redis: &Redis) {
    let (upstream, mut policy) = (language_model(), Gate::patient(policy));
    for limit in 0..2 {
        policy["limits"][limit]["plans"]["pro"] = 100_000_000.into();
    }
    let envoy = Envoy::alone(render(&policy, upstream.port, &redis.flag()));
    let body = json!({"model": "large", "max_tokens": 400}).to_string();
    let chat = post("/v1/chat/completions").key(&secret(0)).body(body);
    assert_eq!(envoy.passes(&chat, 3 * FEW as usize), 3 * FEW as usize);
    pause(1000);
}

/// Copies of the oldest entry, each a millisecond older than the last.
fn add_older_copies(link: &mut Link, count: u64) {
    let oldest: Vec<Vec<u8>> = link.ask(command("ZRANGE", (LIST, -1, -1))).unwrap();
    let (time, fields) = (
        Entry::id_of(&oldest[0]).unwrap().time(),
        &oldest[0][RequestId::SIZE..],
    );
    let copy = |age: u64| {
        let place = Entry::place_of(RequestId::timed(time - age, age as u32, 0));
        command("ZADD", (LIST, 0, [&place, fields].concat()))
    };
    link.run::<()>((1..=count).map(copy)).unwrap();
}

/// By what the allocator holds with and without it. `MEMORY USAGE` leaves some of that out.
fn bytes_of_list(link: &mut Link) -> f64 {
    // Within one script no connection's buffer grows or shrinks. A copy then takes its place.
    const SCRIPT: &str = "
        local function used() return redis.call('INFO', 'memory'):match('used_memory:(%d+)') end
        used()
        redis.call('COPY', KEYS[1], KEYS[2])
        local with_list = used()
        redis.call('DEL', KEYS[1])
        local bytes = with_list - used()
        redis.call('RENAME', KEYS[2], KEYS[1])
        return bytes";
    link.ask(command("EVAL", (SCRIPT, 2, LIST, "copy")))
        .unwrap()
}

fn measure(policy: &Policy, link: &mut Link) {
    let count: u64 = link.ask(command("ZCARD", LIST)).unwrap();
    let bytes = bytes_of_list(link) / count as f64;
    let at_rank = |rank: u64| command("ZRANGE", (LIST, rank, rank));
    let ranks = (0..READINGS).map(|reading| reading * (count - 100) / READINGS);
    let members: Vec<Vec<Vec<u8>>> = link.run(ranks.map(at_rank)).unwrap();
    let ids = Vec::from_iter(members.iter().map(|it| Entry::id_of(&it[0]).unwrap()));

    let all = Calls {
        tenant: Some("tenant-0"),
        ..Calls::default()
    };
    let mut time = |calls: Calls, expected: usize| {
        let (wanted, started) = (
            PageRequest {
                after: None,
                size: 100,
            },
            Instant::now(),
        );
        assert_eq!(
            calls.page(policy, link, &wanted).unwrap().items.len(),
            expected
        );
        started.elapsed().as_secs_f64() * 1000.0
    };
    let first = quantile(ids.iter().map(|_| time(all, 100)), 0.5);
    let from_there = |id: &RequestId| {
        time(
            Calls {
                to: Some(id.time() + 1),
                ..all
            },
            100,
        )
    };
    let middle = quantile(ids.iter().map(from_there), 0.5);
    let by_id = |id: &RequestId| {
        time(
            Calls {
                id: Some(&id.to_string()),
                ..all
            },
            1,
        )
    };
    let one = quantile(ids.iter().map(by_id), 0.5);
    println!("| {count} | {bytes:.0} | {first:.2} | {middle:.2} | {one:.2} |");
    assert!(bytes <= MOST_BYTES, "an entry takes {bytes:.0} bytes");
}
