//! The checks of a Redis.

use std::time::{Duration, Instant};

use anyhow::Result;
use redis::InfoDict;
use tollgate_core::charge::{Action, Charge};
use tollgate_core::keyspace;
use tollgate_core::limit::{Algorithm, Rate};
use tollgate_core::policy::{Directory, Policy, RedisSettings};
use tollgate_core::store::redis::{is_refusal_of_version_6, script::Script};
use tollgate_core::store::{Cause, Failure};
use tollgate_operations::read_snapshots;
use tollgate_operations::redis_link::{Link, RedisOptions, command};

use super::finding::{Finding, Level};
use super::stored::{credit, left_behind};

/// Names the commands among its arguments that this user may not run. Redis 6 cannot be asked.
const FORBIDDEN: &str = "if not redis.acl_check_cmd then return false end \
    local forbidden = {} \
    for _, line in ipairs(ARGV) do \
      local words = {} \
      for word in line:gmatch('%S+') do words[#words + 1] = word == 'KEY' and KEYS[1] or word end \
      if not redis.acl_check_cmd(unpack(words)) then forbidden[#forbidden + 1] = line end \
    end \
    return forbidden";
const TRIPS: usize = 9;

pub fn examine(options: &RedisOptions, policy: &Policy, settings: &RedisSettings) -> Vec<Finding> {
    let mut link = match options.connect() {
        Ok(link) => link,
        Err(error) => {
            return vec![Finding::problem(
                "redis",
                format!("{error:#}"),
                "Check the address, the password and TLS, that Redis runs, and that the user is as in envoy/redis.acl.",
            )];
        }
    };
    // No counter has this name, and it is only read.
    let probe = format!("{}{}:{{doctor}}", keyspace::PREFIX, policy.name);
    let is_cluster = matches!(link, Link::Cluster(_));
    let mut findings = vec![
        cluster_mode(&mut link, settings),
        scripts(&mut link, policy, &probe),
    ];
    findings.extend(permissions(&mut link, policy, is_cluster, &probe));
    if options.is_open_despite_password().unwrap_or(false) {
        findings.push(Finding::warning(
            "password",
            "Redis also takes commands with no password, so anyone who can reach it can add keys and lift blocks",
            "Give the user `default` a password, as in envoy/redis.acl, or switch it off.",
        ));
    }
    match servers(&mut link, policy) {
        Ok(of_servers) => findings.extend(of_servers),
        Err(error) => findings.push(Finding::warning(
            "version",
            format!("INFO failed: {error:#}"),
            "Allow this user +info, so that the version, eviction and persistence can be checked.",
        )),
    }
    findings.extend(left_behind(&mut link, policy));
    findings.push(round_trip(&mut link, policy, settings, &probe));
    findings
}

fn cluster_mode(link: &mut Link, settings: &RedisSettings) -> Finding {
    match (link.is_proxied(), settings.sharded) {
        (true, true) => {
            return Finding::ok(
                "cluster",
                "Redis is sharded behind one address, and the policy is sharded",
            );
        }
        (true, false) => {
            return Finding::problem(
                "cluster",
                "Redis is sharded behind one address, but the policy is not sharded, so every request fails",
                "Render with --proxied. If you did, give doctor --proxied or --admin.",
            );
        }
        (false, _) => {}
    }
    match (matches!(link, Link::Cluster(_)), settings.sharded) {
        (true, true) => Finding::ok("cluster", "Redis is a cluster, and the policy is sharded"),
        (false, false) => Finding::ok(
            "cluster",
            "Redis is one primary, and the policy is not sharded",
        ),
        (true, false) => Finding::problem(
            "cluster",
            "Redis is a cluster, but the policy is not sharded, so every request fails",
            "Render with --sharded. If you did, give doctor --sharded or --admin.",
        ),
        (false, true) => Finding::problem(
            "cluster",
            "the policy is sharded, but Redis is no cluster, so Envoy finds no server",
            "Render without --sharded, and take `sharded` out of the policy.",
        ),
    }
}

/// Runs the filter's own script, as the filter would, on a request that only reads.
fn scripts(link: &mut Link, policy: &Policy, probe: &str) -> Finding {
    let limit = policy.limits[0].clone();
    let rate = Rate {
        algorithm: Algorithm::FixedWindow,
        window: limit.window,
        limit: 1,
        capacity: 1,
    };
    let read = [Charge {
        limit,
        counter: probe.into(),
        rate,
        cost: 0,
        action: Action::Read,
        discount: Default::default(),
    }];
    let mut run = |is_version_6| {
        read_snapshots(link, &read, Script::for_server(is_version_6, false))
            .map_err(|error| error.root_cause().to_string())
    };
    let result = match run(false) {
        Err(error) if is_refusal_of_version_6(error.as_bytes()) => run(true),
        result => result,
    };
    match result {
        Ok(_) => Finding::ok("scripts", "the filter's script runs, and could write"),
        Err(error) => {
            // The client spells Redis's codes in its own way, such as ReadOnly and "OOM".
            let spellings = format!("{} {error}", error.to_ascii_uppercase()).replace('"', " ");
            let cause = Failure::from_redis(spellings.as_bytes()).cause;
            let hint = match cause {
                Cause::Auth | Cause::Script => " Tollgate needs EVAL, and TIME within it.",
                _ => "",
            };
            Finding::problem(
                "scripts",
                format!("the filter's script fails: {error}"),
                format!("{}.{hint}", Failure::from(cause)),
            )
        }
    }
}

fn permissions(link: &mut Link, policy: &Policy, is_cluster: bool, probe: &str) -> Option<Finding> {
    let has = |is_it: fn(&tollgate_core::policy::Limit) -> bool| {
        policy.limits.iter().any(|limit| is_it(limit))
    };
    let needs: [(bool, &[&str]); 10] = [
        (
            true,
            &[
                "evalsha 0 0",
                "time",
                "get KEY",
                "mget KEY",
                "exists KEY",
                "set KEY 0",
                "pttl KEY",
                "pexpireat KEY 0",
                "info",
            ],
        ),
        (
            policy.keeps_history(),
            &[
                "hkeys KEY",
                "persist KEY",
                "zadd KEY 0 0",
                "zrem KEY 0",
                "zcount KEY 0 0",
                "zremrangebyscore KEY 0 0",
            ],
        ),
        (
            policy.keeps_ledger(),
            &["hincrby KEY 0 0", "hdel KEY 0", "scan 0"],
        ),
        (
            policy.has_balance(),
            &["hget KEY 0", "hmget KEY 0", "hgetall KEY", "hset KEY 0 0"],
        ),
        (
            has(|limit| !limit.notify.is_empty()),
            &["xadd KEY * 0 0", "xrange KEY - +", "xdel KEY 0"],
        ),
        (
            has(|limit| limit.algorithm == Algorithm::Concurrency),
            &[
                "zadd KEY 0 0",
                "zrem KEY 0",
                "zcount KEY 0 0",
                "zremrangebyscore KEY 0 0",
            ],
        ),
        (
            policy.journal.is_some(),
            &[
                "zadd KEY 0 0",
                "zrem KEY 0",
                "scan 0",
                "zlexcount KEY - +",
                "zremrangebyrank KEY 0 0",
            ],
        ),
        (
            is_cluster && has(|limit| !limit.notify.is_empty()),
            &["sadd KEY 0"],
        ),
        (is_cluster, &["asking", "cluster slots"]),
        (!is_cluster, &["xread streams KEY 0"]),
    ];
    let mut needed: Vec<_> = needs
        .iter()
        .filter(|(is_needed, _)| *is_needed)
        .flat_map(|(_, commands)| *commands)
        .collect();
    // Several things can need one command.
    let mut seen = std::collections::HashSet::new();
    needed.retain(|line| seen.insert(**line));
    let Some(forbidden) = link
        .ask::<Option<Vec<String>>>(command("EVAL", (FORBIDDEN, 1, probe, needed)))
        .ok()?
    else {
        return Some(Finding::warning(
            "acl",
            "this Redis cannot say what a user may run",
            "If it has an ACL, compare the proxies' user with envoy/redis.acl.",
        ));
    };
    if forbidden.is_empty() {
        return Some(Finding::ok(
            "acl",
            "this user may run all that the policy needs",
        ));
    }
    let rule = |line: &String| {
        format!(
            "+{}",
            line.replace("cluster ", "cluster|")
                .split(' ')
                .next()
                .unwrap_or_default()
        )
    };
    let rules = forbidden.iter().map(rule).collect::<Vec<_>>().join(" ");
    Some(Finding::problem(
        "acl",
        format!("this user lacks {rules}"),
        "Add those to the proxies' user, as in envoy/redis.acl. If this user is not theirs, give --redis the one that is.",
    ))
}

/// The worst that any primary shows, for each check.
fn servers(link: &mut Link, policy: &Policy) -> Result<Vec<Finding>> {
    let mut worst: Vec<Finding> = Vec::new();
    for primary in link.primaries()? {
        let info: InfoDict = link.ask_primary(&primary, &redis::cmd("INFO"))?;
        let of_credit = policy.has_balance().then(|| credit(&info));
        for mut finding in [version(&info), eviction(&info), persistence(&info)]
            .into_iter()
            .chain(of_credit)
            .chain(policy.journal.map(|_| super::journal::room(&info)))
        {
            if let Some((host, port)) = primary.as_ref().filter(|_| finding.level != Level::Ok) {
                finding.found = format!("{host}:{port}: {}", finding.found);
            }
            match worst.iter_mut().find(|known| known.check == finding.check) {
                Some(known) if known.level < finding.level => *known = finding,
                Some(_) => {}
                None => worst.push(finding),
            }
        }
    }
    Ok(worst)
}

fn version(info: &InfoDict) -> Finding {
    let version: String = info.get("redis_version").unwrap_or_default();
    let name = info
        .get::<String>("valkey_version")
        .map_or(format!("Redis {version}"), |version| {
            format!("Valkey {version}")
        });
    match version
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok())
    {
        Some(6..) => Finding::ok("version", name),
        _ => Finding::problem(
            "version",
            format!("{name} is too old"),
            "Use Redis 6 or later, or Valkey.",
        ),
    }
}

fn eviction(info: &InfoDict) -> Finding {
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    let advice = "Set maxmemory-policy to noeviction, so that a full Redis gives 503s rather than fresh counters.";
    match (
        policy.as_str(),
        info.get::<u64>("maxmemory"),
        info.get::<u64>("evicted_keys"),
    ) {
        ("", ..) => Finding::warning("eviction", "this Redis does not say what it evicts", advice),
        ("noeviction", ..) | (_, Some(0), _) => Finding::ok("eviction", "Redis evicts nothing"),
        (_, _, Some(evicted @ 1..)) => Finding::problem(
            "eviction",
            format!(
                "under {policy}, Redis has evicted {evicted} names, and a counter that is evicted starts again"
            ),
            advice,
        ),
        _ => Finding::warning(
            "eviction",
            format!("under {policy}, a full Redis drops counters"),
            advice,
        ),
    }
}

fn persistence(info: &InfoDict) -> Finding {
    if info.get::<u8>("aof_enabled") == Some(1) {
        return Finding::ok("persistence", "the append-only file is on");
    }
    Finding::warning(
        "persistence",
        "the append-only file is off, so a restart forgets counters and records since the last snapshot",
        "Set appendonly to yes if long windows, history or the directory must survive a restart. Where a managed service has no such file, run a replica with automatic failover.",
    )
}

fn round_trip(link: &mut Link, policy: &Policy, settings: &RedisSettings, probe: &str) -> Finding {
    let mut time_one = || {
        let start = Instant::now();
        link.ask::<()>(command("EXISTS", probe))
            .map_or(Duration::MAX, |()| start.elapsed())
    };
    let mut times: Vec<_> = (0..TRIPS).map(|_| time_one()).collect();
    times.sort_unstable();
    let millis = times[TRIPS / 2].as_secs_f64() * 1000.0;
    let trips = match policy.directory {
        Some(Directory::Redis(_)) if settings.sharded && policy.attributes.checks_keys() => 3.0,
        Some(Directory::Redis(_)) => 2.0,
        _ => 1.0,
    };
    let found = format!(
        "{millis:.1} ms from here, a request makes up to {trips}, and the timeout is {} ms",
        settings.timeout
    );
    let advice = format!(
        "Set store.redis.timeout to {:.0}ms or more, or move Redis nearer. What counts is the distance from Envoy.",
        (2.0 * trips * millis).ceil()
    );
    match trips * millis / settings.timeout as f64 {
        ..0.5 => Finding::ok("round trip", found),
        ..0.9 => Finding::warning("round trip", found, advice),
        _ => Finding::problem("round trip", found, advice),
    }
}
