//! `tollgate serve --webhook`, and receivers that are gone, busy or slow.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

/// A Redis with two notices, and a receiver.
struct Hook {
    redis: Redis,
    tollgate: Tollgate,
    receiver: Upstream,
}

impl Hook {
    /// `answer` gives the status and any headers for each try, by its number from 0.
    fn answering(answer: impl Fn(usize) -> &'static str + Send + Sync + 'static) -> Self {
        let (redis, tries) = (Redis::start(), AtomicUsize::new(0));
        (1..=2).for_each(|figure| crate::command::serve::add_notice(&redis, figure));
        let receiver = Upstream::answering(move |_, stream| {
            let answer = answer(tries.fetch_add(1, Ordering::SeqCst));
            write!(stream, "HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n")
        });
        Self {
            tollgate: crate::command::serve::shop(redis.url()),
            redis,
            receiver,
        }
    }

    fn serve(&self) -> Admin {
        let flag = format!("--webhook http://127.0.0.1:{}/", self.receiver.port);
        Admin::start(&self.tollgate, &flag)
    }

    /// Waits until both notices are delivered, and tells which was sent at each try.
    fn tries(&self) -> Vec<usize> {
        let notices = self.tollgate.notices("");
        eventually("the last is delivered", || {
            let last: Option<String> = self.redis.ask("GET tg1:test:notices:{3560}:delivered");
            last.as_deref() == notices[1]["id"].as_str()
        });
        let place = |seen: &Seen| {
            let is_sent = |notice: &Value| notice["id"].as_str() == seen.header("webhook-id");
            notices.iter().position(is_sent).unwrap()
        };
        self.receiver.seen().iter().map(place).collect()
    }
}

#[test]
fn a_receiver_that_is_gone_gets_no_more_and_a_restart_loses_no_notice() {
    let hook = Hook::answering(|number| if number == 0 { "410 Gone" } else { "204 X" });
    let admin = hook.serve();
    eventually("it stops delivering", || {
        admin.process.log().contains("410 Gone, so it gets no more")
            && hook
                .redis
                .ask::<u8>("EXISTS tg1:test:notices:{3560}:deliverer")
                == 0
    });
    admin.ok("GET /v1/notices", Value::Null);
    assert_eq!(hook.receiver.hits(), 1);
    let _restarted = hook.serve();
    assert_eq!(hook.tries(), [0, 0, 1]);
}

#[test]
fn a_slow_receiver_is_waited_for_and_no_second_instance_sends_meanwhile() {
    let hook = Hook::answering(|number| {
        // Longer than the lease, and than the second instance takes to notice its end.
        pause(if number == 0 { 12_000 } else { 0 });
        "200 OK"
    });
    let _pair = [hook.serve(), hook.serve()];
    assert_eq!(hook.tries(), [0, 1]);
}

#[test]
fn every_instance_heeds_retry_after_up_to_five_minutes() {
    let hook = Hook::answering(|number| match number {
        0 => "429 X\r\nretry-after: 3",
        1 => "503 X\r\nretry-after: 86400",
        _ => "200 OK",
    });
    let mut first = hook.serve();
    eventually("it has tried", || hook.receiver.hits() == 1);
    let _second = hook.serve();
    eventually("it has tried again", || {
        first.process.log().contains("the next try is in 300s")
    });
    let [sent, again] = [0, 1].map(|number| {
        let time = &hook.receiver.seen()[number];
        time.header("webhook-timestamp")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    });
    assert!(again - sent >= 3);
    first.process.signal("TERM");
    eventually("it ends without waiting", || !first.process.is_running());
    assert_eq!(hook.tries(), [0, 0, 0, 1]);
}
