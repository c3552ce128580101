//! What requests that wait cost Redis and other callers, and how punctually they go on.

use std::sync::mpsc;

use crate::support::*;
use crate::{Options, quantile};

const BYSTANDERS: usize = 4;

pub fn run(options: &Options, upstream: u16) {
    println!(
        "| They wait for | Waiters | Redis's calls a second | Admitted a second | Bystanders' requests | Their 503s | Their p99 ms |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let bucket = json!({"algorithm": "token_bucket", "limit": 35, "window": "1s", "burst": 2});
    let slot = json!({"algorithm": "concurrency", "limit": 1});
    for (name, limit) in [
        ("A bucket of 35 a second", bucket),
        ("A slot that stays taken", slot),
    ] {
        let [few, many] = [100, options.scaled(10_000)].map(|waiters| {
            print!("| {name} | {waiters} ");
            measure(limit.clone(), waiters as usize, upstream)
        });
        // Queues ask at random moments.
        assert!(many <= 1.15 * few, "a longer queue costs Redis more");
    }
    punctuality(options, upstream);
}

/// Prints the rest of a row, and returns Redis's calls in a second.
fn measure(mut limit: Value, waiters: usize, upstream: u16) -> f64 {
    (limit["wait"], limit["name"]) = ("5m".into(), "queued".into());
    limit["match"] = json!([{"paths": ["/"]}]);
    let is_slot = limit["algorithm"] == "concurrency";
    let others = json!({"limit": 1_000_000_000, "match": [{"paths": ["/other"]}]});
    let mut policy = limits(json!([limit, others]));
    policy["store"] = json!({"redis": {}});
    let (redis, stuck) = (Redis::start(), Upstream::start());
    let mut config = render(&policy, upstream, &redis.flag());
    manager(&mut config)["access_log"] = json!([]);
    allow_floods(&mut config);
    let envoy = Envoy::alone_with(config, 1);
    // Another proxy has the slot.
    let _holder = is_slot.then(|| {
        let other = Envoy::alone_with(
            render(&Gate::patient(&policy), stuck.port, &redis.flag()),
            1,
        );
        let stream = get("/")
            .key("batch")
            .header("reply-hold", "1")
            .open(other.port);
        eventually("the slot is taken", || stuck.hits() == 1);
        (stream, other)
    });
    let bystanders = || {
        Load::start(
            envoy.port,
            (0..BYSTANDERS).map(|_| get("/other").key("other").from(2)),
        )
    };
    let admitted = || envoy.metric(&["tollgate_decisions_total", "queued", "allowed"]);
    let ((sent, is_sent), (finish, is_finished)) = (mpsc::channel(), mpsc::channel::<()>());
    let (port, load) = (envoy.port, bystanders());
    std::thread::scope(|scope| {
        // The streams leave when `finish` is dropped.
        scope.spawn(move || {
            flood(
                port,
                waiters,
                |_| "batch".into(),
                |_| true,
                move || {
                    sent.send(()).unwrap();
                    let _ = is_finished.recv();
                },
            )
        });
        is_sent.recv().unwrap();
        eventually("all have come", || {
            admitted() + envoy.metric(&["downstream_rq_active", "api"]) >= waiters as u64
        });
        // Their calls must not be counted as the waiters'.
        let mut samples = load.finish();
        let (began, calls, passed) = (now(), redis.scripts_run(), admitted());
        pause(2000);
        let per_second = |count: u64| count as f64 * 1000.0 / (now() - began) as f64;
        let (calls, passed) = (
            per_second(redis.scripts_run() - calls),
            per_second(admitted() - passed),
        );
        assert_eq!(
            envoy.metric(&["tollgate_replies_total"]),
            0,
            "not all have waited"
        );
        let load = bystanders();
        pause(1000);
        drop(finish);
        pause(1000);
        samples.extend(load.finish());
        let failed = samples
            .iter()
            .filter(|sample| sample.response.status != 200)
            .count();
        let p99 = quantile(
            samples.iter().map(|it| it.took.as_secs_f64() * 1000.0),
            0.99,
        );
        println!(
            "| {calls:.0} | {passed:.0} | {} | {failed} | {p99:.0} |",
            samples.len()
        );
        assert_eq!(failed, 0, "bystanders were refused");
        calls
    })
}

/// A bucket that holds one token loses all the time by which a request is late.
fn punctuality(options: &Options, upstream: u16) {
    let limit =
        json!({"algorithm": "token_bucket", "limit": 7, "window": "1s", "burst": 1, "wait": "5s"});
    for store in [Store::Local, Store::Redis] {
        let (flags, _nodes) = store.start();
        let envoy = Envoy::alone_with(render(&limits(json!([limit])), upstream, &flags), 2);
        let (began, requests) = (now(), 1 + 14 * options.seconds);
        let responses = race(&[envoy.port], requests as usize, |_| get("/").key("k"));
        let share = (requests - 1) as f64 * 1000.0 / 7.0 / (now() - began) as f64;
        assert!(responses.iter().all(|response| response.status == 200));
        println!(
            "\n{store:?}: with no burst at all, waiters used {:.1} % of 7 a second.",
            100.0 * share
        );
    }
}
