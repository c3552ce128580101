//! Admin operations that run at once.

mod ledger;
mod pairs;
pub mod turns;

use tollgate_operations::redis_link::{Link, RedisOptions};
use tollgate_operations::rights::{Actor, Role, Via};

use crate::support::*;
use turns::Turns;

fn policy() -> Value {
    with_directory(
        json!([{"name": "key", "limit": 10, "plans": {"pro": 20, "max": 30}},
 {"name": "tenant", "per": ["tenant"], "limit": 10}]),
    )
}

/// A cluster of one node refuses a script across hash slots as any other does.
pub fn cluster_of_one() -> Redis {
    let settings = format!(
        "--cluster-enabled yes --cluster-announce-ip 127.0.0.1 --cluster-port {}",
        free_port()
    );
    let redis = Redis::with(&Vec::from_iter(settings.split(' ')), None);
    redis.run("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("the cluster is up", || {
        redis
            .ask::<String>("CLUSTER INFO")
            .contains("cluster_state:ok")
    });
    redis
}

fn actor(role: Role) -> Actor {
    Actor {
        role,
        via: Via::Api,
        user: None,
        tenant: role.is_of_tenant().then(|| "acme".into()),
    }
}

fn connect(url: String) -> Link {
    let options = RedisOptions {
        urls: Some(url),
        ca: None,
        follow_primary: false,
    };
    options.connect().unwrap()
}

/// Runs the second command between each two steps of the first. `check` gets the secrets that they printed
/// and that work afterwards, and the command.
fn at_every_step(lines: [&str; 2], check: impl Fn(&[Ran; 2], Vec<&str>, &Tollgate)) {
    at_every_step_after("keys create --tenant acme --key app --for 1h", lines, check);
}

fn at_every_step_after(
    set_up: &str,
    lines: [&str; 2],
    check: impl Fn(&[Ran; 2], Vec<&str>, &Tollgate),
) {
    let redis = Redis::start();
    let (turns, tollgate) = (
        Turns::before(&redis),
        Tollgate::with_policy(&policy()).on(redis.url()),
    );
    for step in 0.. {
        redis.run("FLUSHALL");
        tollgate.run(set_up).ok();
        let run =
            |side: usize| tollgate.run(&format!("{} --redis {}", lines[side], turns.url(side)));
        let (ran, steps) = turns.run(&vec![0; step], || run(0), || run(1));
        let works = |secret: &&str| {
            let record: Option<String> = redis.ask(&format!("GET tg1:test:key:{}", sha256(secret)));
            record.map(|text| yaml(&text)).is_some_and(|key| {
                key["revoked"] != true
                    && key["expires"].as_u64().is_none_or(|end| end * 1000 > now())
            })
        };
        check(
            &ran,
            ran.iter()
                .map(|ran| ran.stdout.trim())
                .filter(works)
                .collect(),
            &tollgate,
        );
        if steps[0] <= step {
            return;
        }
    }
}

#[test]
fn a_key_that_is_made_while_its_tenant_is_deleted_is_listed_or_dead() {
    at_every_step(
        ["keys create --tenant acme --key new", "tenants delete acme"],
        |ran, working, tollgate| {
            let listed = tollgate.run("keys list").ok();
            assert!(
                ran[1].succeeded
                    && working
                        .iter()
                        .all(|secret| listed.contains(&sha256(secret))),
                "{ran:?}"
            );
        },
    );
}

#[test]
fn a_key_that_is_rotated_and_revoked_at_once_has_no_secret_that_works() {
    let lines = [
        "keys revoke --tenant acme --key app",
        "keys rotate --tenant acme --key app",
    ];
    at_every_step(lines, |ran, working, _| {
        assert!(ran[0].succeeded && working.is_empty(), "{ran:?}")
    });
}

#[test]
fn of_two_rotations_with_no_grace_one_secret_works() {
    at_every_step(
        ["keys rotate --tenant acme --key app --grace 0s"; 2],
        |ran, working, _| {
            assert_eq!(working.len(), 1, "{ran:?}");
        },
    );
}

#[test]
fn of_two_changes_to_the_blocks_neither_is_lost() {
    let blocked = |tollgate: &Tollgate| {
        let listed = tollgate.run("block --list").ok();
        ["192.0.2.1", "192.0.2.2"].map(|address| listed.contains(address))
    };
    let [first, second] = ["block --address 192.0.2.1", "block --address 192.0.2.2"];
    at_every_step([first, second], |ran, _, tollgate| {
        assert_eq!(blocked(tollgate), [true; 2], "{ran:?}");
    });
    let lift = "unblock --address 192.0.2.1";
    for lines in [[lift, second], [second, lift]] {
        at_every_step_after(first, lines, |ran, _, tollgate| {
            assert_eq!(blocked(tollgate), [false, true], "{ran:?}");
        });
    }
}

#[test]
fn many_keys_of_one_tenant_are_made_at_once_on_a_cluster() {
    let redis = cluster_of_one();
    let tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    let admin = Admin::start(&tollgate, "");
    let made = race(&[admin.port], 48, |number| {
        Admin::request(
            "POST /v1/tenants/acme/keys",
            &json!({"id": format!("k{}", number / 2)}),
        )
    });
    let count = |status| {
        made.iter()
            .filter(|response| response.status == status)
            .count()
    };
    assert_eq!((count(201), count(409)), (24, 24));
    assert_eq!(tollgate.json("keys list").as_array().unwrap().len(), 24);
}

#[test]
fn a_full_cluster_can_revoke_and_delete_but_not_add() {
    let redis = cluster_of_one();
    let tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    tollgate.create_key("acme", "app");
    redis.run("CONFIG SET maxmemory 1");
    tollgate
        .run("keys create --tenant acme --key new")
        .fails_with("maxmemory");
    tollgate.run("keys revoke --tenant acme --key app").ok();
    assert_eq!(tollgate.json("keys list")[0]["revoked"], true);
    tollgate.run("tenants delete acme").ok();
    assert_eq!(redis.names(), [""; 0]);
}
