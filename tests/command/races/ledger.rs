//! Payments, purges and restores, interleaved at every step, must keep the books right.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use tollgate_core::policy::Policy;
use tollgate_operations::backup;
use tollgate_operations::credit::{Credit, Direction};
use tollgate_operations::editor::Editor;
use tollgate_operations::fault::Fault;
use tollgate_operations::redis_link::Link;
use tollgate_operations::rights::Role;

use super::turns::{Turns, try_orders};
use super::{actor, cluster_of_one, connect};
use crate::support::*;

const SEED: u64 = 26;
const TENANT: &str = "acme";
const BALANCE: &str = "tg1:test:{acme}:credit/c";
const PAYMENTS: &str = "tg1:test:{acme}:credit/e";
/// What the tenant had used at the first backup, and at the second.
const USED: [i64; 2] = [7, 10];

/// Both backups have the payment `saved`. Redis has since lost all but the payment `live`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Pay,
    PayAgain,
    Refund,
    Purge,
    Restore,
    RestoreOlder,
}

use Operation::*;

const ALL: [Operation; 6] = [Pay, PayAgain, Refund, Purge, Restore, RestoreOlder];

fn policy() -> Policy {
    let limits = json!([{"name": "credit", "per": ["tenant"], "algorithm": "balance"}]);
    Policy::from_value(&with_directory(limits)).unwrap()
}

fn book(link: &mut Link, direction: Direction, id: &str, amount: &str) -> Result<()> {
    let mut credit = Credit::of(&policy(), link, TENANT, None)?;
    credit.book(direction, id, amount).map(drop)
}

fn add_tenant_that_paid(link: &mut Link, id: &str) {
    let (policy, admin) = (policy(), actor(Role::Admin));
    let mut editor = Editor::new(&policy, link, &admin).unwrap();
    editor
        .create_key(TENANT, id, None, &Default::default())
        .unwrap();
    book(link, Direction::Payment(None), id, "100").unwrap();
}

impl Operation {
    /// Whether it was confirmed.
    fn run(self, link: &mut Link, backups: &Path) -> bool {
        match self.apply(link, backups) {
            Err(error) if !error.is::<Fault>() => {
                assert!(error.to_string().contains("run it again"), "{error:#}");
                false
            }
            outcome => outcome.is_ok(),
        }
    }

    fn apply(self, link: &mut Link, backups: &Path) -> Result<()> {
        let (policy, admin) = (policy(), actor(Role::Admin));
        match self {
            Pay => book(link, Direction::Payment(None), "new", "20"),
            PayAgain => book(link, Direction::Payment(None), "saved", "100"),
            Refund => book(link, Direction::Refund, "refund", "30"),
            Purge => {
                let mut editor = Editor::new(&policy, link, &admin)?;
                let deletion = editor.delete_tenant(TENANT)?;
                editor.finish_deletion(&deletion, true).map(drop)
            }
            Restore => backup::restore(&policy, link, &backups.join("newer")).map(drop),
            RestoreOlder => backup::restore(&policy, link, &backups.join("older")).map(drop),
        }
    }

    /// The payment that it books, and the use that it adds.
    fn effect(self) -> (Option<&'static str>, i64) {
        match self {
            Pay => (Some("new"), 0),
            PayAgain => (Some("saved"), 0),
            Refund => (Some("refund"), 0),
            Purge => (None, 0),
            Restore => (Some("saved"), USED[1]),
            RestoreOlder => (Some("saved"), USED[0]),
        }
    }
}

fn check_books(redis: &Redis, pair: [Operation; 2], confirmed: [bool; 2], case: &str) {
    let total = |field| redis.ask::<Option<i64>>(&format!("HGET {BALANCE} {field}"));
    let payments: BTreeMap<String, String> = redis.ask(&format!("HGETALL {PAYMENTS}"));
    let amount = |entry: &String| entry.split(' ').next().unwrap().parse::<i64>().unwrap();
    let sum: i64 = payments.values().map(amount).sum();
    assert_eq!(total("paid").unwrap_or(0), sum, "{case}: {payments:?}");
    assert!(confirmed.contains(&true), "both gave up: {case}");

    let (mut used, is_purged) = (vec![], pair.contains(&Purge));
    for (operation, is_confirmed) in pair.into_iter().zip(confirmed) {
        let (payment, restored) = operation.effect();
        if let Some(id) = payment.filter(|_| is_confirmed && !is_purged) {
            assert!(payments.contains_key(id), "`{id}` is lost: {case}");
        }
        used.extend((restored > 0 && (is_confirmed || is_purged)).then_some(restored));
    }
    used.extend((used.is_empty() || is_purged).then_some(0));
    let found = total("used").unwrap_or(0);
    assert!(used.contains(&found), "{found} is used: {case}");
}

/// Gives their folder.
fn make_backups(redis: &Redis) -> tempfile::TempDir {
    let (folder, mut link) = (tempfile::tempdir().unwrap(), connect(redis.url()));
    add_tenant_that_paid(&mut link, "saved");
    for (file, used) in ["older", "newer"].into_iter().zip(USED) {
        redis.run(&format!("HSET {BALANCE} used {used}"));
        backup::save(&policy(), &mut link, &folder.path().join(file), false).unwrap();
    }
    folder
}

fn interleave(redis: &Redis, pairs: &[[Operation; 2]]) {
    let (folder, mut link) = (make_backups(redis), connect(redis.url()));
    let backups = folder.path();
    let (turns, mut random) = (Turns::before(redis), fastrand::Rng::with_seed(SEED));
    let [mut one, mut other] = [0, 1].map(|side| connect(turns.url(side)));
    for &pair in pairs {
        try_orders(&mut random, |order, _| {
            redis.run("FLUSHALL");
            add_tenant_that_paid(&mut link, "live");
            let (confirmed, steps) = turns.run(
                order,
                || pair[0].run(&mut one, backups),
                || pair[1].run(&mut other, backups),
            );
            let case = format!("{pair:?} in the order {order:?}");
            check_books(redis, pair, confirmed, &case);
            steps
        });
    }
}

fn all_pairs() -> Vec<[Operation; 2]> {
    let with_each = |first| ALL.map(|second| [first, second]);
    ALL.into_iter().flat_map(with_each).collect()
}

#[test]
fn a_payment_during_a_purge_stays_whole_or_goes_whole() {
    let (redis, policy) = (Redis::start(), policy());
    let (turns, mut link) = (Turns::before(&redis), connect(redis.url()));
    let [mut one, mut other] = [0, 1].map(|side| connect(turns.url(side)));
    try_orders(&mut fastrand::Rng::with_seed(SEED), |order, _| {
        redis.run("FLUSHALL");
        add_tenant_that_paid(&mut link, "live");
        // Looked up later, the tenant would be unknown whenever the scan had met its balance first.
        let mut credit = Credit::of(&policy, &mut other, TENANT, None).unwrap();
        let pay = || credit.book(Direction::Payment(None), "new", "20").is_ok();
        let (confirmed, steps) = turns.run(order, || Purge.run(&mut one, Path::new("")), pay);
        let case = format!("in the order {order:?}");
        assert_eq!(confirmed, [true; 2], "{case}");
        check_books(&redis, [Purge, Pay], confirmed, &case);
        steps
    });
}

#[test]
fn two_restores_at_once_add_the_use_once() {
    interleave(
        &Redis::start(),
        &[[Restore, Restore], [RestoreOlder, Restore]],
    );
}

#[test]
fn a_restore_that_meets_another_half_way_is_confirmed_only_once_it_is_whole() {
    let redis = Redis::start();
    let (folder, turns) = (make_backups(&redis), Turns::before(&redis));
    let [mut one, mut other] = [0, 1].map(|side| connect(turns.url(side)));
    let backups = folder.path();
    redis.run("FLUSHALL");
    assert!(Restore.run(&mut connect(redis.url()), backups));
    let note: String = redis.ask("GET tg1:test:restored");
    let unfinished = format!("{} unfinished", note.split(' ').next().unwrap());
    let mut try_order = |order: &[usize]| {
        redis.run("FLUSHALL");
        // Both take up a restore that was stopped as it began.
        let begin = redis::Cmd::set("tg1:test:restored", &unfinished);
        begin.exec(&mut redis.connect()).unwrap();
        let second = || {
            let is_confirmed = Restore.run(&mut other, backups);
            let has_key = redis.ask::<bool>("EXISTS tg1:test:keys:acme");
            assert!(has_key || !is_confirmed, "in the order {order:?}");
            is_confirmed
        };
        turns
            .run(order, || Restore.run(&mut one, backups), second)
            .1
    };
    let [steps, _] = try_order(&[0; 1000]);
    for looked in 1..steps / 2 {
        try_order(&[vec![1; looked], vec![0; steps * 2 / 3]].concat());
    }
}

#[test]
#[ignore = "it takes a while, so `make test-races` runs it"]
fn all_pairs_on_one_redis() {
    interleave(&Redis::start(), &all_pairs());
}

#[test]
#[ignore = "it takes a while, so `make test-races` runs it"]
fn all_pairs_on_a_cluster() {
    interleave(&cluster_of_one(), &all_pairs());
}
