//! A Redis whose shards are behind one address, as under Azure's Enterprise clustering policy.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::envoy::doctor::complaints;
use crate::support::*;

/// It refuses a script across slots, does not say where its slots are, and splits EXISTS among its shards.
fn proxied_redis() -> (Redis, Server) {
    let bus = free_port().to_string();
    let redis = Redis::with(&["--cluster-enabled", "yes", "--cluster-port", &bus], None);
    redis.run("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("the shard is up", || {
        redis
            .ask::<String>("CLUSTER INFO")
            .contains("cluster_state:ok")
    });
    redis.run("ACL SETUSER default -cluster");
    let port = redis.port;
    let front = Server::start(move |client| {
        let shard = TcpStream::connect(("127.0.0.1", port))?;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (
                    io::copy(&mut &shard, &mut &client),
                    client.shutdown(Shutdown::Both),
                )
            });
            let _ = pass_commands(&client, &shard);
            shard.shutdown(Shutdown::Both)
        })
    });
    (redis, front)
}

fn pass_commands(mut client: &TcpStream, mut shard: &TcpStream) -> io::Result<()> {
    let across_slots = redis::cmd("EXISTS")
        .arg(&["tg1:{a}", "tg1:{b}"])
        .get_packed_command();
    let in_one_slot = redis::cmd("EXISTS").arg("tg1:{a}").get_packed_command();
    let mut buffer = [0; 16384];
    loop {
        let length = client.read(&mut buffer)?;
        match &buffer[..length] {
            [] => return Ok(()),
            bytes if bytes == across_slots => shard.write_all(&in_one_slot)?,
            bytes => shard.write_all(bytes)?,
        }
    }
}

#[test]
fn limits_are_exact_and_billed_and_doctor_names_the_flag() {
    let ((_redis, front), upstream) = (proxied_redis(), Upstream::start());
    let policy = Gate::patient(&limits(json!([
        {"name": "key", "limit": 20, "window": "month", "history": "30d"},
        {"limit": 1000, "per": ["address"]},
    ])));
    let url = format!("redis://127.0.0.1:{}", front.port);
    let envoy = Envoy::start(render(
        &policy,
        upstream.port,
        &format!("--redis {url} --proxied"),
    ));
    race(&[envoy.port], 90, |number| {
        get("/").key(&format!("k{}", number % 3))
    });
    assert_eq!(upstream.hits(), 60);
    let tollgate = Tollgate::with_policy(&policy).on(url);
    eventually("all is billed", || tollgate.exported("key") == 60);
    assert!(complaints(&tollgate, "").contains(&"problem cluster".into()));
    assert_eq!(complaints(&tollgate, "--proxied"), ["warning persistence"]);
}
