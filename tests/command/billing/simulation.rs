//! Months of calls, payments and faults, after which statements and the feed must equal the upstream's own ledger.
//! `SEEDS` says how many seeds to try.

use std::collections::BTreeMap;

use fastrand::Rng;
use tollgate_core::limit::{DAY, HOUR, Millis, SECOND};
use tollgate_operations::credit::{Credit, Direction};
use tollgate_operations::feed::Feed;
use tollgate_operations::redis_link::Link;
use tollgate_operations::statement::{self, Wanted};
use tollgate_operations::time::utc;

use super::books::{Books, Rows};
use super::timeline::{Timeline, policy_of, time};
use crate::support::*;

const KEYS: [(&str, &str); 3] = [("a", "acme"), ("b", "acme"), ("g", "globex")];
const ALLOWANCE: i64 = 150;
const MONTHS: [&str; 4] = ["2098-12", "2099-01", "2099-02", "2099-03"];
/// India's clocks are always this far ahead, so the ledger needs no calendar.
const OFFSET: Millis = 11 * HOUR / 2;
/// Credit expires at noon or at midnight, and no call is under way then.
const HALF_DAY: Millis = DAY / 2;

struct Simulation {
    timeline: Timeline,
    random: Rng,
    /// Two instances of `serve`, which here do not even take turns.
    feeds: [(Feed, Link); 2],
    books: Books,
    receiver_is_down_until: Millis,
    rows: Rows,
    accounts: BTreeMap<&'static str, Account>,
}

/// What the upstream and the payment provider know of a tenant.
#[derive(Default)]
struct Account {
    /// When each of [`MONTHS`] begins, and when the last ends.
    edges: Vec<Millis>,
    /// By the period's number, and by a figure's name or a key.
    figures: BTreeMap<(usize, &'static str), i64>,
    /// What is left of the payments that expire, by when and by id.
    expiring: BTreeMap<(Millis, u64), i64>,
}

#[test]
fn through_months_of_faults_the_statements_and_the_distinct_events_equal_the_upstream_s_ledger() {
    let seeds = std::env::var("SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 1..=seeds {
        let mut simulation = Simulation::new(seed);
        while simulation.timeline.now() < time("2099-03-20") {
            simulation.live_a_day();
        }
        simulation.check();
    }
}

fn new_feed(timeline: &Timeline) -> (Feed, Link) {
    (Feed::new(300 * SECOND, None), timeline.link())
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let zone = "Asia/Kolkata";
        let policy = policy_of(json!([
            {"name": "tokens", "limit": 1_000_000, "time_zone": zone, "history": "90d"},
            // Its hours are dropped and its histories swept while the receiver is down.
            {"name": "brief", "per": ["tenant"], "limit": 1_000_000, "time_zone": zone, "history": "2d"},
            {"name": "credit", "per": ["tenant"], "algorithm": "balance", "limit": ALLOWANCE, "window": "month", "time_zone": zone},
        ]));
        let mut timeline = Timeline::start(&policy, "2099-01-03T00:00+05:30");
        timeline.lost_replies = 10;
        let account = |day| {
            let edge = |month| time(&format!("{month}-{day}T00:00+05:30"));
            Account {
                edges: MONTHS.into_iter().chain(["2099-04"]).map(edge).collect(),
                ..Account::default()
            }
        };
        let mut simulation = Self {
            feeds: [new_feed(&timeline), new_feed(&timeline)],
            timeline,
            random: Rng::with_seed(seed),
            books: Books::default(),
            receiver_is_down_until: 0,
            rows: Rows::new(),
            accounts: [("acme", account("15")), ("globex", account("01"))].into(),
        };
        for tenant in ["acme", "globex"] {
            simulation.book(tenant, 100_000, Direction::Payment(None));
        }
        simulation.run_feed(None);
        simulation
    }

    /// Most days are quiet, so that credit expires and periods end while nothing is written.
    fn live_a_day(&mut self) {
        let midnight = self.timeline.now() - (self.timeline.now() + OFFSET) % DAY;
        let busy_halves = if self.random.u8(..3) == 0 { 0..2 } else { 0..0 };
        for half in busy_halves {
            let start = midnight + half * HALF_DAY + self.random.u64(0..4 * HOUR);
            self.timeline
                .pass(start.saturating_sub(self.timeline.now()));
            for _ in 0..4 {
                self.act();
                self.timeline.pass(self.random.u64(..20 * 60 * SECOND));
            }
        }
        self.timeline.pass(midnight + DAY - self.timeline.now());
        self.run_feed(None);
    }

    fn act(&mut self) {
        let (key, tenant) = self.random.choice(KEYS).unwrap();
        let (now, amount) = (self.timeline.now(), self.random.i64(1..60));
        match self.random.u8(..20) {
            0..3 => {
                let expires = now - (now + OFFSET) % HALF_DAY + self.random.u64(1..50) * HALF_DAY;
                self.book(tenant, 2 * amount, Direction::Payment(Some(expires)));
            }
            3 => self.book(tenant, amount, Direction::Payment(None)),
            4 => self.book(tenant, amount, Direction::Refund),
            5 => self.receiver_is_down_until = now + self.random.u64(..4 * DAY),
            roll => self.call(key, tenant, amount, roll < 10),
        }
        if self.random.bool() {
            let fault = (self.random.usize(..40), self.random.bool());
            self.run_feed(Some(fault));
        }
    }

    /// A late one's cost reaches Redis only after its hour is over, and after the feed has read that hour.
    fn call(&mut self, key: &'static str, tenant: &'static str, tokens: i64, is_late: bool) {
        // The worker and the ledger must agree on the hour.
        if (self.timeline.now() + OFFSET + 60 * SECOND) % HOUR < 120 * SECOND {
            self.timeline.pass(120 * SECOND);
        }
        let Some(stream) = self.timeline.admit(key) else {
            return self.timeline.settle();
        };
        let now = self.timeline.now();
        let hour = utc(now - (now + OFFSET) % HOUR);
        for row in [format!("{key} tokens"), " brief".into()] {
            *self
                .rows
                .entry(format!("{tenant} {row}  {hour}"))
                .or_default() += tokens as u64;
        }
        self.account(tenant).spend(now, key, tokens);
        self.timeline.answer(stream, tokens as u64);
        if is_late {
            self.timeline.is_cut_off = true;
            self.timeline.work();
            self.timeline.pass(HOUR + 600 * SECOND);
            self.run_feed(None);
            self.timeline.is_cut_off = false;
        }
        self.timeline.settle();
    }

    fn book(&mut self, tenant: &'static str, amount: i64, direction: Direction) {
        let (now, id, link) = (
            self.timeline.now(),
            self.random.u64(..),
            &mut self.timeline.link(),
        );
        let mut credit = Credit::of(&self.timeline.policy, link, tenant, None).unwrap();
        (credit.book(direction, &id.to_string(), &amount.to_string())).unwrap();
        let account = self.account(tenant);
        match direction {
            Direction::Refund => account.add(now, "refunded", amount),
            Direction::Payment(expires) => {
                account.add(now, "paid", amount);
                (account.expiring).extend(expires.map(|time| ((time, id), amount)));
            }
        }
    }

    /// One of the feeds works until it is done, or its connection breaks. Then it may be restarted.
    fn run_feed(&mut self, fault: Option<(usize, bool)>) {
        let policy = &self.timeline.policy;
        let (feed, link) = &mut self.feeds[self.random.usize(..2)];
        self.timeline.break_link(fault);
        let mut work = || loop {
            while feed.collect(policy, link)? {}
            let batch = feed.next_batch(policy, link)?;
            let is_up = self.timeline.now() >= self.receiver_is_down_until;
            let Some(batch) = batch.filter(|_| is_up) else {
                return anyhow::Ok(());
            };
            self.books.take(&batch.body);
            // The receiver's answer can be lost.
            if self.random.u8(..5) > 0 {
                feed.note_delivery(policy, link, &batch)?;
            }
        };
        let result = work();
        self.timeline.break_link(None);
        if let Err(error) = result {
            assert!(fault.is_some(), "{error:#}");
            *link = self.timeline.link();
            if self.random.bool() {
                (*feed, _) = new_feed(&self.timeline);
            }
        }
    }

    fn account(&mut self, tenant: &str) -> &mut Account {
        let account = self.accounts.get_mut(tenant).unwrap();
        account.expire(self.timeline.now());
        account
    }

    fn check(mut self) {
        let (mut feed, mut link) = new_feed(&self.timeline);
        self.books.catch_up(&mut feed, &self.timeline);
        assert_eq!(self.books.rows(), self.rows);
        assert!(self.books.repeats[0] > 0 && self.books.repeats[1] == 0);

        let policy = self.timeline.policy.clone();
        for tenant in ["acme", "globex"] {
            let (account, mut balance) = (self.account(tenant), 0);
            for (period, month) in MONTHS.into_iter().enumerate() {
                let wanted = Wanted {
                    tenant,
                    month: Some(month.parse().unwrap()),
                    ..Wanted::default()
                };
                let statement = json!(statement::read(&policy, &mut link, &wanted).unwrap());
                let figure = |name| account.figures.get(&(period, name)).copied().unwrap_or(0);
                let mut credit = statement["balances"][0].clone();
                credit.as_object_mut().unwrap().remove("payments");
                let opening = balance;
                balance += figure("paid") - figure("refunded") - figure("used") - figure("expired");
                let mut expected =
                    json!({"limit": "credit", "opening": opening, "closing": balance});
                for name in ["paid", "refunded", "used", "expired", "fromAllowance"] {
                    expected[name] = figure(name).into();
                }
                assert_eq!(credit, expected, "{tenant} {month}");

                let tokens = &statement["usage"][0];
                assert_eq!(tokens["total"], figure("used") + figure("fromAllowance"));
                for share in tokens["by"][0]["shares"].as_array().into_iter().flatten() {
                    let (key, _) = KEYS.iter().find(|(key, _)| share["value"] == *key).unwrap();
                    assert_eq!(share["used"], figure(key));
                }
            }
        }
        for name in ["refunded", "used", "expired", "fromAllowance"] {
            let mut figures = self.accounts.values().flat_map(|it| &it.figures);
            let has_any = figures.any(|((_, its), amount)| *its == name && *amount > 0);
            assert!(has_any, "nothing was {name}");
        }
    }
}

impl Account {
    fn period(&self, time: Millis) -> usize {
        self.edges.partition_point(|edge| *edge <= time) - 1
    }

    fn add(&mut self, time: Millis, name: &'static str, amount: i64) {
        *self.figures.entry((self.period(time), name)).or_default() += amount;
    }

    fn expire(&mut self, now: Millis) {
        let later = self.expiring.split_off(&(now + 1, 0));
        for ((time, _), left) in std::mem::replace(&mut self.expiring, later) {
            self.add(time - 1, "expired", left);
        }
    }

    fn spend(&mut self, now: Millis, key: &'static str, cost: i64) {
        let taken = self.figures.get(&(self.period(now), "fromAllowance"));
        let from_allowance = cost.min(ALLOWANCE - taken.unwrap_or(&0));
        let mut rest = cost - from_allowance;
        for (name, amount) in [
            (key, cost),
            ("fromAllowance", from_allowance),
            ("used", rest),
        ] {
            self.add(now, name, amount);
        }
        for left in self.expiring.values_mut() {
            let part = rest.min(*left);
            (rest, *left) = (rest - part, *left - part);
        }
    }
}
