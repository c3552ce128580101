//! Every row and promise of `envoy/policies/booking-api.yaml`.

use crate::support::*;

fn booking(scenario: impl Fn(&Gate)) {
    on_both_stores(&shipped_policy("booking-api"), |gate| {
        with_seconds_to_spare(15);
        scenario(gate);
    });
}

fn read_as(key: &str) -> Request {
    get("/api/v1/bookings").key(key)
}

#[test]
fn a_key_has_600_reads_and_120_writes_a_minute_wherever_it_calls_from() {
    booking(|gate| {
        let first = gate.send(&read_as("demo_acme_1"));
        assert_eq!(
            (first.standing(), first.text().as_str()),
            ((200, 600, 599), "from the upstream")
        );
        assert_eq!(first.number("x-ratelimit-reset"), (now() / 60_000 + 1) * 60);
        for method in ["HEAD", "OPTIONS"] {
            assert_eq!(
                gate.send(&request(method, "/api/v1/bookings").header("x-api-key", "demo_acme_1"))
                    .status,
                200
            );
        }
        assert_eq!(gate.passes(&read_as("demo_acme_1"), 600), 597);

        let refused = gate.send(&read_as("demo_acme_1").from(2));
        let body = refused.refusal(429, "rate_limited");
        assert_eq!(refused.standing(), (429, 600, 0));
        assert_eq!(
            (&body["scope"], &body["limit"]),
            (&json!("key"), &json!(600))
        );
        assert_eq!(body["docs"], "https://api.example.com/errors/rate_limited");
        assert!(
            (now() / 1000 + refused.number("retry-after"))
                .abs_diff(refused.number("x-ratelimit-reset"))
                <= 2
        );

        for method in ["PUT", "PATCH", "DELETE"] {
            assert_eq!(
                gate.send(
                    &request(method, "/api/v1/bookings/1")
                        .body("{}")
                        .key("demo_acme_1")
                )
                .number("x-ratelimit-limit"),
                120
            );
        }
        assert_eq!(
            gate.passes(&post("/api/v1/bookings").key("demo_acme_1"), 125),
            117
        );
        assert_eq!(gate.upstream.hits(), 720);
    });
}

#[test]
fn a_tenant_has_1200_over_all_its_keys_and_shares_nothing_with_its_neighbours() {
    booking(|gate| {
        assert_eq!(gate.passes(&read_as("demo_acme_1"), 650), 600);
        assert_eq!(gate.passes(&read_as("demo_acme_2"), 590), 590);
        assert_eq!(
            gate.send(&read_as("demo_acme_3")).standing(),
            (200, 1200, 9)
        );
        assert_eq!(
            gate.passes(&post("/api/v1/bookings").key("demo_acme_3"), 20),
            9
        );
        let body = gate
            .send(&read_as("demo_acme_3"))
            .refusal(429, "rate_limited");
        assert_eq!(
            (&body["scope"], &body["limit"]),
            (&json!("tenant"), &json!(1200))
        );
        assert_eq!(
            gate.send(&read_as("demo_globex_1")).standing(),
            (200, 600, 599)
        );
    });
}

#[test]
fn ten_tenants_behind_one_address_share_nothing_and_a_cap_only_lowers() {
    let mut policy = shipped_policy("booking-api");
    let keys = (0..10).map(|n| {
        json!({
            "sha256": sha256(&format!("k{n}")),
            "id": "same",
            "tenant": format!("t{n}"),
            "caps": {"key.read": 9000},
        })
    });
    policy["directory"]["static"]["keys"]
        .as_array_mut()
        .unwrap()
        .extend(keys);
    on_both_stores(&policy, |gate| {
        with_seconds_to_spare(3);
        (0..10).for_each(|n| {
            assert_eq!(
                gate.send(&read_as(&format!("k{n}"))).standing(),
                (200, 600, 599)
            )
        });
        assert_eq!(gate.passes(&read_as("demo_acme_capped"), 110), 100);
        assert_eq!(
            gate.send(&post("/api/v1/bookings").key("demo_acme_capped"))
                .standing(),
            (200, 120, 119)
        );
    });
}

#[test]
fn guest_lists_and_exports_have_120_an_hour_however_the_path_is_written() {
    booking(|gate| {
        let call = |path: &str| gate.send(&get(path).key("demo_acme_1"));
        assert_eq!(
            gate.passes(&get("/api/v1/guests?page=2").key("demo_acme_1"), 60),
            60
        );
        assert_eq!(
            gate.passes(&get("/api/v1/guests/7/export").key("demo_acme_1"), 70),
            60
        );
        for path in [
            "/api/v1/guests",
            "/api/v1/guests/",
            "/api/v1/./guests",
            "//api/v1//guests",
            "/API/v1/%67uests",
            "/healthz/../api/v1/guests;x",
        ] {
            let refused = call(path);
            let body = refused.refusal(429, "rate_limited");
            assert_eq!(body["scope"], "guests.bulk");
            assert!(
                body["message"]
                    .as_str()
                    .unwrap()
                    .contains("Sync only what has changed")
            );
            assert_eq!(
                refused.number("x-ratelimit-reset"),
                (now() / 3_600_000 + 1) * 3600
            );
        }
        // One guest is no bulk read, and the refusals cost the key nothing.
        assert_eq!(call("/api/v1/guests/7").standing(), (200, 600, 479));
        assert_eq!(
            gate.send(&post("/api/v1/guests").key("demo_acme_1")).status,
            200
        );
    });
}

#[test]
fn the_31st_failed_authentication_gets_429_whatever_address_it_claims() {
    booking(|gate| {
        for n in 0..30 {
            let request = if n == 0 {
                get("/api/v1/bookings")
            } else {
                read_as(&format!("guess{n}"))
            };
            let rejected = gate.send(&request.header("x-forwarded-for", format!("203.0.113.{n}")));
            rejected.refusal(401, "unauthorized");
            assert_eq!(
                (
                    rejected.standing(),
                    rejected
                        .header("www-authenticate")
                        .and_then(|challenge| challenge.split(',').next())
                ),
                ((401, 30, 29 - n), Some("Bearer realm=\"booking\""))
            );
        }
        let refused = gate.send(&read_as("guess").header("x-forwarded-for", "203.0.113.99"));
        assert_eq!(refused.refusal(429, "rate_limited")["scope"], "auth");
        assert_eq!(gate.upstream.hits(), 0);
        assert_eq!(
            gate.send(&read_as("demo_acme_1")).standing(),
            (200, 600, 599)
        );
        assert_eq!(
            gate.send(&read_as("guess").from(2)).standing(),
            (401, 30, 29)
        );
    });
}

#[test]
fn a_401_from_the_upstream_or_a_later_filter_is_a_failure_too() {
    let fault = json!({
        "abort": {"http_status": 401, "percentage": {"numerator": 100}},
        "headers": [{"name": "reject", "present_match": true}],
    });
    let mut later = json!({"name": "fault", "typed_config": fault});
    later["typed_config"]["@type"] =
        "type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault".into();
    for store in [Store::Local, Store::Redis] {
        let gate = Gate::edited(store, &shipped_policy("booking-api"), |config| {
            filters(config).insert(1, later.clone())
        });
        with_seconds_to_spare(3);
        let by_upstream = read_as("demo_acme_1")
            .header("reply-status", "401")
            .header("reply-header", "www-authenticate=Bearer");
        let rejections = [
            by_upstream.clone(),
            by_upstream.header("reply-empty", "1"),
            read_as("demo_acme_1").header("reject", "1"),
        ];
        assert_eq!(gate.send(&rejections[0]).text(), "from the upstream");
        for (rejection, remaining) in rejections.iter().cycle().zip((0..29).rev()) {
            assert_eq!(gate.send(rejection).standing(), (401, 30, remaining));
        }
        for rejection in &rejections {
            let refused = gate.send(rejection);
            assert_eq!(refused.refusal(429, "rate_limited")["scope"], "auth");
            assert_eq!(
                (refused.standing(), refused.header("www-authenticate")),
                ((429, 30, 0), None)
            );
        }
        assert_eq!(gate.send(&read_as("demo_acme_1")).status, 200);
    }
}

#[test]
fn health_checks_and_preflights_are_free_and_two_keys_are_ambiguous() {
    booking(|gate| {
        let preflight = request("OPTIONS", "/api/v1/guests")
            .header("origin", "https://app.test")
            .header("access-control-request-method", "GET");
        for free in [
            get("/healthz").header("reply-status", "401"),
            preflight.clone(),
            get("/docs"),
        ] {
            assert!(!gate.send(&free).has_limit_headers());
        }
        assert_eq!(gate.upstream.hits(), 3);
        assert_eq!(
            gate.send(&preflight.key("demo_acme_1")).standing(),
            (200, 600, 599)
        );
        gate.send(&request("OPTIONS", "/api/v1/guests"))
            .refusal(401, "unauthorized");
        gate.send(&read_as("demo_acme_1").header("x-api-key", "demo_acme_2"))
            .refusal(400, "ambiguous_credentials");
        gate.send(&read_as("demo_acme_1").key("demo_acme_2"))
            .refusal(400, "ambiguous_credentials");
        assert_eq!(
            gate.send(&read_as("demo_acme_1").header("x-api-key", "demo_acme_1"))
                .standing(),
            (200, 600, 598)
        );
    });
}

#[test]
fn the_starter_configuration_works_as_it_is() {
    let upstream = Upstream::start();
    let envoy = Envoy::from_file(&read("envoy/envoy.yaml"), upstream.port);
    with_seconds_to_spare(2);
    assert_eq!(envoy.passes(&get("/").key("k"), 105), 100);
    envoy.expect_log("verdict=rate_limited limit=key");
}

#[test]
fn usage_shows_a_drain_of_the_guest_list_and_charges_nothing() {
    let policy = shipped_policy("booking-api");
    let mut gate = Gate::start(Store::Redis, &policy);
    let tollgate = Tollgate::with_policy(&policy).on(gate.redis().url());
    with_seconds_to_spare(4);
    gate.passes(&get("/api/v1/guests").key("demo_acme_2"), 130);
    gate.send(&get("/api/v1/guests").key("unknown"));
    gate.redis().run(&format!(
        "HSET tg1:booking:{{acme}}:guests.bulk:website/h {} 30",
        now() / 3_600_000 - 50
    ));

    let charged = gate.redis().charged();
    let report = tollgate.run("usage --tenant acme").ok();
    assert!(
        report.contains("guests.bulk of website, by the hour: 150 in all"),
        "{report}"
    );
    assert!(
        report.contains(&format!(" {} 30\n", "█".repeat(10)))
            && report.contains(&format!(" {} 120\n", "█".repeat(40)))
    );
    let bulk = &tollgate.json("usage --tenant acme --key website --limit guests.bulk")["limits"][0];
    assert_eq!(
        (&bulk["used"], &bulk["remaining"], &bulk["reset"]),
        (
            &json!(120),
            &json!(0),
            &json!((now() / 3_600_000 + 1) * 3600)
        )
    );
    assert_eq!(gate.redis().charged(), charged);

    assert_eq!(
        tollgate.json("reset --attr address=127.0.0.1")["cleared"],
        json!([{"name": "auth.failures", "key": null}])
    );
    assert_eq!(
        tollgate.json("reset --tenant acme")["cleared"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(
        gate.redis().counters(),
        ["tg1:booking:{acme}:guests.bulk:website/h"]
    );
}
