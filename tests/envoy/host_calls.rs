//! How often the module calls Envoy for one request. Each call costs microseconds.

use crate::support::*;

/// The module's calls for one request, apart from those of ticks and of the bridge's connections.
fn calls_for(envoy: &Envoy, request: &Request) -> Vec<String> {
    let mut client = Client::new(envoy.port);
    let fewest = (0..5).map(|_| {
        let start = envoy.log().len();
        client.send(request);
        let log = envoy.log().split_off(start);
        let (mut calls, mut is_counted) = (Vec::new(), false);
        for line in log.lines() {
            if let Some((_, callback)) = line
                .split_once("[host->vm] proxy_on_")
                .filter(|(_, name)| !name.starts_with("memory"))
            {
                is_counted = !callback.starts_with("tick") && !callback.contains("stream_data");
            } else if let Some((_, call)) = line.split_once("[vm->host] ").filter(|_| is_counted) {
                calls.push(call.split('(').next().unwrap().to_string());
            }
        }
        calls
    });
    fewest.min_by_key(Vec::len).unwrap()
}

#[test]
fn a_request_makes_only_the_host_calls_that_its_limits_need() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let on = |path| json!([{"paths": [path]}]);
    let policy = limits(
        json!([{"limit": 1_000_000, "match": on("/counted")}, {"limit": 1_000_000, "match": on("/prepaid"), "prepay": "1m"}]),
    );
    let envoy = Envoy::tracing(render(
        &Gate::patient(&policy),
        upstream.port,
        &redis.flag(),
    ));
    envoy.repeat(&get("/prepaid").key("k"), 20);
    // A lone request on Redis makes 10 of its own, and 15 that a whole batch shares.
    for (path, most) in [("/free", 2), ("/prepaid", 9), ("/counted", 25)] {
        let calls = calls_for(&envoy, &get(path).key("k"));
        assert!((1..=most).contains(&calls.len()), "{path}: {calls:#?}");
    }
}
