//! How long the console and the portal take to serve each page, among many tenants and keys.

use std::time::{Duration, Instant};

use crate::support::*;
use crate::{Options, commands, quantile};

/// No page's median may take longer.
const MOST_MILLIS: f64 = 200.0;
const LONGEST_SCAN: Duration = Duration::from_secs(600);
const LOADS: usize = 7;

/// `acme` is the tenant with all the keys.
const OF_TENANT: [&str; 13] = [
    "tenant?tenant=acme",
    "tenant?tenant=acme&q=k99",
    "key?tenant=acme&key=k500",
    "usage?tenant=acme",
    "usage?tenant=acme&show=key:key",
    "usage?tenant=acme&key=k500",
    "calls?tenant=acme",
    "credit?tenant=acme",
    "statement?tenant=acme",
    "terms?tenant=acme",
    "new-key?tenant=acme",
    "cap?tenant=acme&key=k500",
    "rotate-key?tenant=acme&key=k500",
];
const OF_OPERATOR: [&str; 8] = [
    "",
    "tenants",
    "tenants?q=t99",
    "blocks",
    "policy",
    "changes",
    "tenant?tenant=t500",
    "delete?tenant=acme",
];

pub fn run(options: &Options) {
    let (redis, count) = (Redis::start(), options.scaled(100_000));
    let mut policy = with_directory(json!([
        {"name": "key", "limit": 10, "history": "62d"},
        {"name": "tenant", "per": ["tenant"], "limit": 10, "plans": {"pro": 1_000_000}, "history": "62d", "notify": ["80%"]},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance"},
    ]));
    policy["journal"] = "7d".into();
    let mut tollgate = Tollgate::with_policy(&policy).on(redis.url());
    if !options.unoptimised {
        tollgate.program = commands::optimised();
    }
    add_callers(&redis, count);
    tollgate.run("tenants put acme --plan pro").ok();
    let (admin, portal) = Admin::with_portal(&tollgate, "--portal-keys 10");
    admin.ok(
        "PUT /v1/tenants/acme/credits/first",
        json!({"amount": 1000}),
    );
    // Records that were written by hand get their indexes at first use, which may outlast a client's patience.
    for line in ["GET /v1/tenants", "GET /v1/tenants/acme/keys"] {
        let request = Admin::request(line, &Value::Null);
        let mut tries = (0..20).map(|_| Client::new(admin.port).try_send(&request));
        assert_eq!(tries.find_map(Result::ok).unwrap().status, 200);
    }
    let operator = Browser::sign_in(admin.port, Admin::TOKEN);
    let owner = Browser::enter(portal, &admin.link("acme", "owner"));

    println!(
        "| Page, among {count} tenants and with {count} keys in `acme` | First ms | Median ms | Slowest ms |"
    );
    println!("|---|--:|--:|--:|");
    // The overview comes first, so the others are measured while its scan runs.
    let (started, mut slowest) = (Instant::now(), 0_f64);
    for page in OF_OPERATOR.iter().chain(&OF_TENANT) {
        slowest = slowest.max(measure("console", &operator, page));
    }
    for page in OF_TENANT {
        slowest = slowest.max(measure("portal", &owner, page));
    }
    if options.unoptimised {
        return;
    }
    while !operator.page("/").contains("Scanned on") {
        assert!(started.elapsed() < LONGEST_SCAN, "the scan has not ended");
        pause(500);
    }
    let scan = started.elapsed().as_secs_f64();
    slowest = slowest.max(measure("console, with a scan's result", &operator, ""));
    println!("\nThe overview's scan had ended after {scan:.0} s.");
    assert!(
        slowest <= MOST_MILLIS,
        "a page took {slowest:.0} ms, and the most is {MOST_MILLIS}"
    );
}

/// Prints a page's row, and returns its median.
fn measure(site: &str, browser: &Browser, page: &str) -> f64 {
    let load = |_| {
        // This keeps within the portal's bound on a session's calls.
        pause(200);
        let started = Instant::now();
        browser.page(&format!("/{page}"));
        1000.0 * started.elapsed().as_secs_f64()
    };
    let times = Vec::from_iter((0..LOADS).map(load));
    let [median, slowest] = [0.5, 1.0].map(|share| quantile(times.iter().copied(), share));
    println!(
        "| {site}: `/{page}` | {:.0} | {median:.0} | {slowest:.0} |",
        times[0]
    );
    median
}

/// Many tenants, and `acme` with as many keys. Each has a counter and an hour of history, as `docs/storage.md` has them.
fn add_callers(redis: &Redis, count: u64) {
    let script = r#"for number = ARGV[1], ARGV[2] - 1 do
        local tenant, id = 't' .. number, 'k' .. number
        local sha256 = redis.sha1hex(id) .. string.rep('0', 24)
        redis.call('SADD', 'tg1:test:tenants', tenant)
        redis.call('SET', 'tg1:test:tenant:' .. tenant, '{"v":1}')
        redis.call('SADD', 'tg1:test:keys:acme', sha256)
        redis.call('SET', 'tg1:test:key:' .. sha256, '{"v":1,"tenant":"acme","id":"' .. id .. '"}')
        for _, name in ipairs({'tg1:test:{acme}:key:' .. id, 'tg1:test:{' .. tenant .. '}:tenant'}) do
          redis.call('SET', name, struct.pack('<BI6I6I6', 1, ARGV[3], 1 + number % 10, 0))
          redis.call('HSET', name .. '/h', math.floor(ARGV[3] / 36e5), 1)
          redis.call('ZADD', 'tg1:test:histories:{3560}', 0, name .. '/h')
        end
      end"#;
    let connection = &mut redis.connect();
    for first in (0..count).step_by(5000) {
        let call = (script, 0, first, count.min(first + 5000), now());
        redis::cmd("EVAL").arg(call).exec(connection).unwrap();
    }
}
