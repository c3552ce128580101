//! What the feed sends when histories begin, end, or come back.

use tollgate_core::limit::{DAY, HOUR, Millis, SECOND};
use tollgate_operations::feed::{self, Feed};

use super::books::{Books, exported};
use super::timeline::{Timeline, policy_of, time};
use crate::support::*;

const EVERY: Millis = 300 * SECOND;

struct Case {
    timeline: Timeline,
    feed: Feed,
    books: Books,
}

impl Case {
    fn new() -> Self {
        let mut policy = policy_of(json!([{"name": "tokens", "limit": 1000, "history": "9d"}]));
        policy["directory"] = json!({"redis": {"cache": "100ms"}});
        let case = Self {
            timeline: Timeline::start(&policy, "2099-01-20T10:01Z"),
            feed: Feed::new(EVERY, None),
            books: Books::default(),
        };
        case.make_key();
        case
    }

    fn make_key(&self) {
        let sheet = "tenant,id,secret\nacme,app,a";
        self.timeline.tollgate.pipe(sheet, "keys import -").ok();
    }

    /// Lets the next round come, and gives all that is billed after it.
    fn billed(&mut self) -> u64 {
        self.timeline.pass(EVERY);
        self.books.catch_up(&mut self.feed, &self.timeline);
        self.books.total()
    }

    fn billed_after(&mut self, tokens: u64) -> u64 {
        self.timeline.call("a", tokens);
        self.billed()
    }

    fn run(&self, line: &str) {
        self.timeline.tollgate.run(line).ok();
    }

    fn lua(&self, script: &str) {
        let mut command = redis::cmd("EVAL");
        let connection = &mut self.timeline.redis.connect();
        command.arg((script, 0)).exec(connection).unwrap();
    }
}

#[test]
fn it_begins_with_the_running_hour_and_an_earlier_start_adds_only_what_is_missing() {
    let mut case = Case::new();
    case.timeline.call("a", 1);
    case.timeline.pass(HOUR);
    case.timeline.call("a", 10);
    case.timeline.pass(HOUR);
    assert_eq!(case.billed_after(100), 100);
    let (id, event) = case.books.events.first_key_value().unwrap();
    let expected = json!({
        "specversion": "1.0", "id": id, "source": "/tollgate/test", "type": "tollgate.usage", "subject": "acme",
        "time": "2099-01-20T12:00:00Z", "datacontenttype": "application/json",
        "data": {"limit": "tokens", "key": "app", "per": "", "used": 100},
    });
    assert_eq!(*event, expected);

    case.feed = Feed::new(EVERY, Some(time("2099-01-20T11:00Z")));
    assert_eq!(case.billed(), 110);
    case.feed = Feed::new(EVERY, None);
    assert_eq!(case.billed_after(2), 112);
    let export = exported(&case.timeline.tollgate, "--from 2099-01-20T11:00Z");
    assert_eq!(case.books.rows(), export);
}

#[test]
fn a_round_reads_only_what_is_growing_and_a_call_in_a_running_hour_lists_nothing() {
    let mut case = Case::new();
    case.lua("for i = 1, 300 do redis.call('HSET', 'tg1:test:{idle}:tokens:' .. i .. '/h', 1131000, 1) end");
    case.billed_after(1);
    let count = |case: &Case, name: &str| {
        (case.timeline.redis).statistic(&format!("cmdstat_{name}:calls="))
    };
    case.timeline.redis.run("CONFIG RESETSTAT");
    case.timeline.call("a", 1);
    assert_eq!(count(&case, "zadd") + count(&case, "zremrangebyscore"), 0);

    case.timeline.redis.run("CONFIG RESETSTAT");
    assert_eq!(case.billed(), 2);
    assert_eq!(count(&case, "scan"), 0);
    assert!(case.timeline.redis.statistic("total_commands_processed:") < 100);

    for _ in 0..5 {
        case.timeline.pass(HOUR);
        case.billed_after(1);
    }
    assert_eq!(case.books.total(), 7);
    let listed = "ZCARD tg1:test:histories:{3560}:growing";
    assert_eq!(case.timeline.redis.ask::<u64>(listed), 3);
}

#[test]
fn a_late_cost_for_an_hour_that_was_sent_comes_with_the_next_round() {
    let mut case = Case::new();
    case.billed_after(1);
    let stream = case.timeline.admit("a").unwrap();
    case.timeline.answer(stream, 10);
    case.timeline.is_cut_off = true;
    case.timeline.work();
    case.timeline.pass(HOUR);
    assert_eq!([case.billed(), case.billed()], [1, 1]);
    case.timeline.is_cut_off = false;
    case.timeline.settle();
    assert_eq!((case.billed(), case.books.rows().len()), (11, 1));
}

#[test]
fn a_long_list_of_growing_hours_is_trimmed_in_parts() {
    let mut case = Case::new();
    case.lua("for i = 1, 3000 do redis.call('ZADD', 'tg1:test:histories:{3560}:growing', 4e12 + i, i) end");
    for left in [1000, 2] {
        case.timeline.call("a", 1);
        let listed = "ZCARD tg1:test:histories:{3560}:growing";
        assert_eq!(case.timeline.redis.ask::<u64>(listed), left);
        case.timeline.pass(HOUR);
    }
}

#[test]
fn what_proxies_of_0_3_write_is_sent_though_they_list_nothing() {
    let mut case = Case::new();
    case.billed();
    let now = case.timeline.now();
    for key in ["app", "old"] {
        case.lua(&format!(
            "redis.call('SET', 'tg1:test:sweep:{{3560}}', '{now} 0')
             redis.call('HINCRBY', 'tg1:test:{{acme}}:tokens:{key}/h', {}, 5)",
            now / HOUR
        ));
    }
    assert_eq!(case.billed(), 10);
    // The last of them has gone, and a new proxy adds to an hour that it began.
    assert_eq!(case.billed(), 10);
    assert_eq!(case.billed_after(1), 11);
}

#[test]
fn a_purge_sends_the_last_use_first_and_a_tenant_that_comes_back_gets_new_ids() {
    let mut case = Case::new();
    assert_eq!(case.billed_after(5), 5);
    case.run("tenants delete acme");
    assert_eq!(case.billed(), 5);
    case.make_key();
    case.timeline.call("a", 2);
    // As after a weekend on which no `serve` ran.
    case.timeline.pass(3 * DAY);
    case.run("tenants delete acme --purge");
    let names = case.timeline.redis.names();
    let is_left = |name: &String| name.contains("{acme}:") || name.ends_with(":growing");
    assert!(!names.iter().any(is_left), "{names:?}");
    case.make_key();
    assert_eq!(case.billed_after(5), 12);
    assert_eq!(case.books.repeats, [0, 0]);
}

#[test]
fn the_sweep_removes_what_was_sent_with_its_history() {
    let mut case = Case::new();
    case.billed_after(5);
    let has_sent =
        |case: &Case| (case.timeline.redis).ask::<bool>("EXISTS tg1:test:sent:{acme}:tokens:app");
    for (days, is_kept) in [(8, true), (2, false)] {
        case.timeline.pass(days * DAY);
        for _ in 0..2 {
            case.timeline.pass(HOUR);
            case.timeline.settle();
        }
        assert_eq!(has_sent(&case), is_kept);
    }
    assert_eq!(case.billed_after(1), 6);
}

#[test]
fn restored_use_counts_as_sent_and_new_use_gets_new_ids() {
    let mut case = Case::new();
    case.billed_after(1);
    case.timeline.pass(DAY);
    case.billed_after(10);
    case.run("backup saved");
    assert_eq!(case.billed_after(20), 31);
    for (is_restarted, before) in [(false, 31), (true, 38)] {
        case.timeline.redis.run("FLUSHALL");
        case.make_key();
        if is_restarted {
            case.feed = Feed::new(EVERY, Some(0));
        }
        assert_eq!(case.billed_after(1), before + 1);
        case.timeline.call("a", 2);
        case.run("restore saved");
        assert_eq!(case.billed(), before + 3);
        assert_eq!(case.billed_after(4), before + 7);
    }
    assert_eq!(case.books.repeats, [0, 0]);
}

#[test]
fn growth_is_not_billed_twice_after_redis_has_forgotten_that_it_was_sent() {
    let mut case = Case::new();
    case.billed_after(1);
    case.timeline.call("a", 10);
    case.lua("for _, name in ipairs(redis.call('KEYS', 'tg1:*')) do redis.call('HSET', 'snapshot', name, redis.call('DUMP', name)) end");
    assert_eq!(case.billed(), 11);
    case.lua("for _, name in ipairs(redis.call('HKEYS', 'snapshot')) do redis.call('RESTORE', name, 0, redis.call('HGET', 'snapshot', name), 'REPLACE') end");
    assert_eq!(case.billed(), 11);
    assert_eq!(case.books.repeats, [1, 0]);
    assert_eq!(case.billed_after(100), 111);
}

#[test]
fn a_full_backlog_takes_no_more_and_the_growth_waits_in_the_history() {
    let mut case = Case::new();
    case.billed_after(1);
    case.lua("for i = 1, 1e5 do redis.call('ZADD', 'tg1:test:feed:{3560}:backlog', 0, i) end");
    case.timeline.call("a", 10);
    case.timeline.pass(HOUR);
    let (policy, link) = (case.timeline.policy.clone(), &mut case.timeline.link());
    while case.feed.collect(&policy, link).unwrap() {}
    let status = feed::status(&policy, link).unwrap().unwrap();
    assert_eq!(status.waiting, 100_000);
    case.timeline.redis.run("DEL tg1:test:feed:{3560}:backlog");
    assert!(case.feed.next_batch(&policy, link).unwrap().is_none());
    assert_eq!(case.billed(), 11);
}
