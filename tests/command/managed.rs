//! A managed Redis that hides its replicas in INFO, as Azure Cache for Redis does.

use std::io::Write;
use std::net::TcpStream;

use crate::command::races::turns::Messages;
use crate::support::*;

/// Stands before `redis`, and keeps only these fields of `INFO replication`.
fn hiding(redis: &Redis, shown: &'static [&'static str]) -> (Tollgate, Server) {
    let port = redis.port;
    let front = Server::start(move |client| {
        let (mut client, mut redis) = (
            Messages::on(client)?,
            Messages::on(TcpStream::connect(("127.0.0.1", port))?)?,
        );
        loop {
            let command = client.next()?;
            redis.stream.write_all(&command)?;
            let mut reply = redis.next()?;
            if command.ends_with(b"\nreplication\r\n") {
                let info = String::from_utf8(reply).unwrap();
                let lines = info
                    .split_inclusive('\n')
                    .filter(|line| shown.iter().any(|field| line.starts_with(field)));
                let info = format!("# Replication\r\n{}", String::from_iter(lines));
                reply = format!("${}\r\n{info}\r\n", info.len()).into();
            }
            client.stream.write_all(&reply)?;
        }
    });
    let tollgate = Tollgate::with_policy(&with_directory(json!([{"limit": 9}])));
    (
        tollgate.on(format!("redis://127.0.0.1:{}", front.port)),
        front,
    )
}

#[test]
fn commands_wait_for_hidden_replicas_or_say_that_they_cannot() {
    let (primary, replica) = (Redis::start(), Redis::start());
    replica.follow(&primary);
    let [counted, uncounted, silent] =
        [&["role", "connected_slaves"][..], &["role"], &[]].map(|shown| hiding(&primary, shown));
    for (number, (tollgate, _)) in [&counted, &uncounted, &silent].into_iter().enumerate() {
        eventually("the replica confirms", || {
            let ran = tollgate.run(&format!("block --address 192.0.2.{number} --for 1h"));
            ran.succeeded && ran.stderr.is_empty()
        });
        assert!(
            replica
                .ask::<String>("GET tg1:test:blocks:{test}")
                .contains(&format!("192.0.2.{number}"))
        );
    }
    replica.process.signal("STOP");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            counted
                .0
                .run("tenants put acme")
                .fails_with("only 0 of its 1 replicas confirmed")
        });
        let ran = uncounted.0.run("tenants put globex");
        assert!(
            ran.succeeded && ran.stderr.contains("none has confirmed the change"),
            "{ran:?}"
        );
    });
    primary.run("ACL SETUSER default -wait");
    let ran = counted.0.run("tenants put acme");
    assert!(
        ran.succeeded && ran.stderr.contains("the change is not confirmed"),
        "{ran:?}"
    );
}
