//! What only a real Envoy supplies or carries out: routes, certificates, claims, forwarded headers
//! and the store's calendar. `src/core/classify/tests.rs` has the readings themselves.

use std::process::Command;

use crate::envoy::identity::{token, with_jwt};
use crate::support::*;

#[test]
fn forward_tells_the_upstream_who_called_and_removes_what_the_client_says() {
    let mut policy = limits(json!([{"limit": 9}]));
    policy["identity"] = json!({"tenant": [{"query": "org", "trusted": true}]});
    (policy["forward"], policy["exempt"]) = (
        json!({"tenant": "x-tenant-id", "key": "X-Key-Id"}),
        json!([{"paths": ["/free"]}]),
    );
    on_both_stores(&policy, |gate| {
        let forged = |path| {
            get(path)
                .header("x-tenant-id", "other")
                .header("x_tenant_id", "other")
                .header("x-key-id", "other")
        };
        for request in [
            forged("/?org=a%0D%0Ax:%20%C3%BC").key("abc"),
            forged("/free"),
            forged("/"),
        ] {
            assert_eq!(gate.send(&request).status, 200);
        }
        let seen = gate.upstream.seen();
        assert_eq!(
            ["x-tenant-id", "x-key-id"].map(|name| seen[0].header(name).unwrap()),
            ["a%0D%0Ax: %C3%BC", "#ungWv48Bz-pBQUDeXa4iIw"]
        );
        assert!(
            seen.iter()
                .flat_map(|seen| &seen.headers)
                .all(|(_, value)| value != "other")
        );
    });
}

#[test]
fn a_rule_can_name_a_route_and_an_address_can_come_with_its_port() {
    let policy = limits(
        json!([{"limit": 1, "per": ["address"], "match": [{"routes": [{"prefix": "report"}]}]}]),
    );
    let upstream = Upstream::start();
    let mut config = render(&policy, upstream.port, "--forwarded-with-port");
    routes(&mut config).insert(
        0,
        json!({"name": "reports-v2", "match": {"prefix": "/r"}, "route": {"cluster": "upstream"}}),
    );
    let envoy = Envoy::start(config);
    let status = |(path, from)| {
        envoy
            .send(&get(path).header("x-forwarded-for", from))
            .status
    };
    let calls = [
        ("/r", "192.0.2.1:4711"),
        ("/r", "6.6.6.6, 192.0.2.1:80"),
        ("/r", "192.0.2.2:4711"),
        ("/r", "[2001:db8::1]:1"),
        ("/r", "2001:db8::2"),
        ("/", "192.0.2.1:1"),
    ];
    assert_eq!(calls.map(status), [200, 429, 200, 200, 429, 200]);
}

#[test]
fn a_workload_is_limited_by_its_certificate() {
    let mut policy = limits(json!([{"limit": 1, "per": ["tenant"]}]));
    policy["identity"] = json!({"tenant": [{"envoy": "connection.uri_san_peer_certificate"}]});
    let (files, server) = (Tollgate::with_policy(&policy), Certificates::new());
    let [(cart, cart_file), (search, search_file)] = ["cart", "search"].map(|name| {
        let (mut settings, key) = (
            rcgen::CertificateParams::default(),
            rcgen::KeyPair::generate().unwrap(),
        );
        settings
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        settings.subject_alt_names.push(rcgen::SanType::URI(
            format!("spiffe://mesh/{name}").try_into().unwrap(),
        ));
        let certificate = settings.self_signed(&key).unwrap().pem();
        (
            certificate.clone(),
            files.write(name, certificate + &key.serialize_pem()),
        )
    });
    let gate = Gate::edited(Store::Local, &policy, |config| {
        let own = json!({"certificate_chain": {"filename": server.path("cert")}, "private_key": {"filename": server.path("key")}});
        let common = json!({"tls_certificates": [own], "validation_context": {"trusted_ca": {"inline_string": cart + &search}}});
        config["static_resources"]["listeners"][0]["filter_chains"][0]["transport_socket"] = typed(
            "transport_sockets.tls.v3.DownstreamTlsContext",
            json!({"require_client_certificate": true, "common_tls_context": common}),
        );
    });
    let status = |file: &String| {
        let flags = [
            "--silent",
            "--noproxy",
            "*",
            "--output",
            "/dev/null",
            "--write-out",
            "%{http_code}",
            "--cacert",
            &server.path("ca-cert"),
            "--cert",
            file,
        ];
        Command::new("curl")
            .args(flags)
            .arg(format!("https://127.0.0.1:{}", gate.port))
            .output()
            .unwrap()
            .stdout
    };
    assert_eq!(
        [&cart_file, &cart_file, &search_file].map(status),
        [b"200", b"429", b"200"]
    );
    gate.expect_log("tenant=spiffe%3A%2F%2Fmesh%2Fcart");
}

#[test]
fn a_rule_on_a_claim_that_is_a_list_holds_if_one_element_does() {
    let claim = |name| json!([{"metadata": ["envoy.filters.http.jwt_authn", "payload", name]}]);
    let on = |limit, group| json!({"limit": limit, "per": [], "match": [{"attributes": {"groups": [group]}}]});
    let mut policy = limits(json!([on(10, "beta"), on(20, "staff"), on(30, "7")]));
    policy["identity"] = json!({"groups": claim("groups")});
    let (mut config, upstream) = (yaml(&read("envoy/examples/jwt.yaml")), Upstream::start());
    let ours = filters(&mut config)
        .iter_mut()
        .rfind(|filter| filter["typed_config"]["config"].is_object())
        .unwrap();
    ours["typed_config"]["config"]["configuration"]["value"] = policy.to_string().into();
    let envoy = with_jwt(&serde_saphyr::to_string(&config).unwrap(), &upstream);
    let limit_of = |groups| {
        envoy
            .send(&get("/").key(&token(json!({"groups": groups}))))
            .header("x-ratelimit-limit")
            .map(String::from)
    };
    let limits = [
        json!(["staff", "beta"]),
        json!(["x", "staff"]),
        json!([7]),
        json!("staff"),
        json!([]),
    ]
    .map(limit_of);
    assert_eq!(
        limits.each_ref().map(Option::as_deref),
        [Some("10"), Some("20"), Some("30"), Some("20"), None]
    );
}

#[test]
fn calendars_follow_a_time_zone_and_a_tenant_s_billing_day() {
    let calendar = |window: &str| json!({"limit": 5, "window": window, "time_zone": "Asia/Kolkata", "header_suffix": window});
    let mut policy = limits(["day", "week", "month", "year"].map(calendar).into());
    let key = json!({"sha256": sha256("k"), "id": "k", "tenant": "t"});
    policy["directory"] = json!({"static": {"keys": [key], "tenants": {"t": {"billing_day": 17}}}});
    on_all_stores(&policy, |gate| {
        let response = gate.send(&get("/").key("k"));
        let reset = |window: &str, format: &str| {
            let time = jiff::Timestamp::from_second(
                response.number(&format!("x-ratelimit-reset-{window}")) as i64,
            )
            .unwrap();
            time.to_zoned(
                jiff::tz::Offset::from_seconds(19_800)
                    .unwrap()
                    .to_time_zone(),
            )
            .strftime(format)
            .to_string()
        };
        let resets = [
            reset("day", "%T"),
            reset("week", "%a %T"),
            reset("month", "%d %T"),
            reset("year", "%m-%d %T"),
        ];
        assert_eq!(
            resets,
            ["00:00:00", "Mon 00:00:00", "17 00:00:00", "01-01 00:00:00"]
        );
    });
}
