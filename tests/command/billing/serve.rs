//! `tollgate serve --usage-webhook`.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tollgate_core::keyspace::{growing, hash_slot};

use super::books::{Books, exported};
use crate::command::races::cluster_of_one;
use crate::support::*;

#[test]
fn two_instances_on_a_cluster_outlast_a_receiver_that_is_down_and_say_how_they_are_doing() {
    let redis = cluster_of_one();
    redis.add_shipped_users();
    let url = redis.url();
    let url = url.replace("//", "//tollgate-operator:OPERATOR_PASSWORD@");
    let policy = with_directory(json!([{"name": "calls", "limit": 9, "history": "1d"}]));
    let tollgate = Tollgate::with_policy(&policy).on(url);
    let hour = now() / 3_600_000 - 2;
    let history = |number| format!("tg1:test:{{t{number}}}:calls:app/h");
    for number in 0..130 {
        redis.run(&format!("HSET {} {hour} 3", history(number)));
    }

    let (books, is_up) = (Arc::<Mutex<Books>>::default(), Arc::<AtomicBool>::default());
    let (its_books, it_is_up) = (books.clone(), is_up.clone());
    let receiver = Upstream::answering(move |request, stream| {
        let mut books = its_books.lock().unwrap();
        books.take(str::from_utf8(&request.body).unwrap());
        let status = [500, 200][usize::from(it_is_up.load(Ordering::SeqCst))];
        write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n")
    });
    let address = format!("--usage-webhook http://127.0.0.1:{}/secret", receiver.port);
    let flags = format!("{address} --usage-every 2s --usage-from 2020-01-01");
    let (mut first, second) = (
        Admin::start(&tollgate, &flags),
        Admin::start(&tollgate, &flags),
    );
    let status = || second.send("GET /v1/usage-feed", Value::Null).json();
    eventually("it has failed", || status()["isFailing"] == true);
    let failing = status();
    let error = failing["error"].as_str().unwrap();
    assert!(error.contains("answered 500") && !error.contains("secret"));
    assert_eq!(failing["waiting"], 130);
    assert_eq!(failing["delivered"], Value::Null);

    first.process.signal("TERM");
    eventually("the first has ended", || !first.process.is_running());
    is_up.store(true, Ordering::SeqCst);
    // A late cost, as a proxy writes it.
    let late = history(7);
    let (listed, member) = (growing("test", hash_slot(&late)), format!("{hour} {late}"));
    let mut cost = redis::pipe();
    cost.atomic().hincr(&late, hour, 4);
    (cost.zadd(listed, member, now()).exec(&mut redis.connect())).unwrap();
    eventually("all is delivered", || {
        books.lock().unwrap().total() == 394 && status()["waiting"] == 0
    });
    assert_eq!(books.lock().unwrap().rows(), exported(&tollgate, ""));
    assert_eq!(books.lock().unwrap().repeats[1], 0);
    eventually("it has recovered", || status()["isFailing"] == false);
    assert!(status()["delivered"].is_string() && status()["isRunning"] == true);
    let content_type = Some("application/cloudevents-batch+json");
    assert_eq!(receiver.seen()[0].header("content-type"), content_type);
}

#[test]
fn wrong_flags_are_refused_with_their_cause() {
    let mut tollgate = Tollgate::with_policy(&with_directory(json!([{"limit": 9}])));
    (tollgate.environment).push(("TOLLGATE_ADMIN_TOKEN", Admin::TOKEN.into()));
    for (flags, cause) in [
        ("--usage-every 1m", "--usage-webhook"),
        (
            "--usage-webhook billing.internal",
            "--usage-webhook takes an http",
        ),
        (
            "--usage-webhook http://127.0.0.1/",
            "set TOLLGATE_WEBHOOK_SECRET",
        ),
        ("--usage-webhook x --usage-every 2h", "from 1s to 1h"),
        (
            "--usage-webhook x --usage-from 2027-01-01T00:10Z",
            "not the start of one",
        ),
    ] {
        tollgate.run(&format!("serve {flags}")).fails_with(cause);
    }
}
