//! What `render` writes for users to put together, or to fill in.

use crate::support::*;

#[test]
fn the_pieces_turn_a_plain_configuration_into_a_limited_one() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let tollgate = Tollgate::with_policy(&Gate::patient(&limits(json!([{"limit": 2}]))));
    let pieces = yaml(
        &tollgate
            .run(&format!(
                "render envoy policy.json --pieces {}",
                redis.flag()
            ))
            .ok(),
    );
    let mut config = yaml(&read("envoy/envoy.yaml"));
    filters(&mut config)[0] = pieces["http_filters"][0].clone();
    for list in ["listeners", "clusters"] {
        config["static_resources"][list]
            .as_array_mut()
            .unwrap()
            .extend(pieces[list].as_array().unwrap().clone());
    }
    (
        config["bootstrap_extensions"],
        config["stats_config"]["stats_tags"],
    ) = (
        pieces["bootstrap_extensions"].clone(),
        pieces["stats_tags"].clone(),
    );
    assert_eq!(
        Envoy::from_file(&serde_saphyr::to_string(&config).unwrap(), upstream.port)
            .passes(&get("/").key("k"), 3),
        2
    );
}

#[test]
fn the_example_for_redis_limits_a_key() {
    let (upstream, redis) = (
        Upstream::start(),
        Redis::with(&["--requirepass", "right"], None),
    );
    let tollgate = Tollgate::with_policy(&shipped_policy("runtime-keys"))
        .on(format!("redis://:right@127.0.0.1:{}", redis.port));
    let secret = tollgate.create_key("acme", "app");
    let text = read("envoy/examples/redis.yaml")
        .replace("/run/secrets/redis", &tollgate.write("password", "right"))
        .replace("redis.example.com", "127.0.0.1")
        .replace("port_value: 6379", &format!("port_value: {}", redis.port));
    let envoy = Envoy::from_file(&text, upstream.port);
    eventually("the key is counted", || {
        envoy
            .send(&get("/").key(&secret))
            .header("x-ratelimit-limit")
            == Some("600")
    });
}
