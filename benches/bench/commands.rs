//! The command's time and peak memory on large inputs.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::Options;
use crate::support::*;

pub fn run(options: &Options) {
    println!("| Command | Input | Seconds | Peak MiB | Seconds for a fifth of it |");
    println!("|---|---|--:|--:|--:|");
    let [whole, fifth] = [1, 5].map(|divisor| measure_all(options.scaled(1_000_000) / divisor));
    for ((line, input, seconds, mebibytes), (.., seconds_for_fifth, _)) in
        whole.into_iter().zip(fifth)
    {
        println!("| `{line}` | {input} | {seconds:.1} | {mebibytes:.0} | {seconds_for_fifth:.1} |");
    }
}

pub fn run_serve(options: &Options) {
    let keys = options.scaled(50_000) as usize;
    println!(
        "`serve` makes {:.0} keys a second, of {keys} in one tenant",
        keys_per_second(keys)
    );
}

/// An unoptimised command would say nothing of its time.
pub fn optimised() -> PathBuf {
    root().join("target/release/tollgate")
}

fn keys_per_second(keys: usize) -> f64 {
    let redis = Redis::with(&["--appendonly", "yes"], None);
    let mut tollgate =
        Tollgate::with_policy(&with_directory(json!([{"limit": 3}]))).on(redis.url());
    tollgate.program = optimised();
    let (admin, started) = (Admin::start(&tollgate, ""), Instant::now());
    let made = race(&[admin.port], keys, |key| {
        Admin::request(
            "POST /v1/tenants/acme/keys",
            &json!({"id": format!("k{key}")}),
        )
    });
    assert!(made.iter().all(|response| response.status == 201));
    keys as f64 / started.elapsed().as_secs_f64()
}

/// Each command line, its input, its seconds and its MiB. All keys have one tenant, which is the worst case.
fn measure_all(keys: u64) -> Vec<(&'static str, String, f64, f64)> {
    let redis = Redis::start();
    let mut policy = limits(
        json!([{"limit": 3, "history": "1d"}, {"per": ["address"], "limit": 3, "window": "1h"}]),
    );
    (policy["store"], policy["directory"]) = (json!({"redis": {}}), json!({"redis": {}}));
    let tollgate = Tollgate::with_policy(&policy).on(redis.url());
    let write = |name: &str, lines: &mut dyn Iterator<Item = String>| {
        let mut file = BufWriter::new(File::create(tollgate.folder.path().join(name)).unwrap());
        for line in lines {
            writeln!(file, "{line}").unwrap();
        }
    };
    write(
        "keys.csv",
        &mut ["tenant,id,secret".into()]
            .into_iter()
            .chain((0..keys).map(|key| format!("acme,k{key},secret{key}"))),
    );
    write(
        "access.log",
        &mut (0..5 * keys).map(|line| log_line(line, keys)),
    );
    let paths = 3 * keys / 10;
    let list = |kind: &str| {
        (0..paths / 2)
            .map(|path| format!("/{kind}{path}"))
            .collect::<Vec<_>>()
    };
    let long = limits(
        json!([{"limit": 1, "match": [{"paths": list("m")}], "except": [{"paths": list("e")}]}]),
    );
    tollgate.write("long.json", long.to_string());

    let of_keys = format!("{keys} keys");
    let mut rows = vec![measure(&tollgate, "keys import keys.csv", &of_keys)];
    add_counters(&redis, keys);
    for line in [
        "keys list",
        "usage --tenant acme",
        "top",
        "top --over 80%",
        "usage --all --csv",
        "backup saved.jsonl",
    ] {
        rows.push(measure(&tollgate, line, &of_keys));
    }
    redis.run("FLUSHALL");
    rows.push(measure(&tollgate, "restore saved.jsonl", &of_keys));
    rows.push(measure(
        &tollgate,
        "replay policy.json access.log",
        &format!("{} lines", 5 * keys),
    ));
    rows.push(measure(
        &tollgate,
        "check long.json",
        &format!("{paths} paths"),
    ));
    rows
}

/// Within one day, and in no order.
fn log_line(number: u64, keys: u64) -> String {
    let (second, key) = (number * 7919 % 86_400, number % keys);
    let time = format!(
        "2026-03-01T{:02}:{:02}:{:02}Z",
        second / 3600,
        second / 60 % 60,
        second % 60
    );
    let address = std::net::Ipv4Addr::from(0x0a00_0000 + key as u32);
    format!(
        r#"{{"start_time":"{time}","method":"GET","path":"/a","response_code":200,"address":"{address}","tollgate":"tenant=acme key=k{key}"}}"#
    )
}

/// A counter and an hour of history for each key.
fn add_counters(redis: &Redis, keys: u64) {
    let script = "for key = ARGV[1], ARGV[2] - 1 do \
        local name = 'tg1:test:{acme}:l0:k' .. key \
        redis.call('SET', name, struct.pack('<BI6I6I6', 1, ARGV[3], 1 + key % 3, 0)) \
        redis.call('HSET', name .. '/h', math.floor(ARGV[3] / 36e5), 1) end";
    let connection = &mut redis.connect();
    for first in (0..keys).step_by(10_000) {
        redis::cmd("EVAL")
            .arg((script, 0, first, keys.min(first + 10_000), now()))
            .exec(connection)
            .unwrap();
    }
}

fn measure(
    tollgate: &Tollgate,
    line: &'static str,
    input: &str,
) -> (&'static str, String, f64, f64) {
    let output = Command::new("time")
        .args(["-f", "%e %M"])
        .arg(optimised())
        .args(line.split(' '))
        .current_dir(tollgate.folder.path())
        .envs(tollgate.environment.clone())
        .stdout(Stdio::null())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{line}: {text}");
    let (seconds, kibibytes) = text.lines().last().unwrap().split_once(' ').unwrap();
    (
        line,
        input.into(),
        seconds.parse().unwrap(),
        kibibytes.parse::<f64>().unwrap() / 1024.0,
    )
}
