//! Limits on what a request's body says.

use std::io::{BufReader, Write};
use std::net::TcpStream;

use crate::envoy::doctor::complaints;
use crate::support::*;

const FORM: &str = "application/x-www-form-urlencoded";
const MIB: usize = 1 << 20;

/// One login for each account.
fn policy() -> Value {
    let mut policy =
        limits(json!([{"limit": 1, "per": ["account"], "match": [{"paths": ["/login"]}]}]));
    policy["identity"] = json!({"account": [{"body": "user.email", "lowercase": true}]});
    policy["forward"] = json!({"account": "x-account"});
    policy
}

fn login(label: &str, body: impl Into<Vec<u8>>) -> Request {
    post("/login")
        .header("content-type", label)
        .header("reply-echo", "1")
        .body(body)
}

/// A login of just this many bytes, with the account at its end.
fn padded(account: &str, length: usize) -> String {
    let end = format!(r#"","user":{{"email":"{account}"}}}}"#);
    format!(r#"{{"pad":"{}{end}"#, "x".repeat(length - end.len() - 8))
}

/// A login whose body is still to be written.
fn begin(port: u16, key: &str, framing: (&str, &str)) -> TcpStream {
    request("POST", "/login")
        .key(key)
        .header("reply-echo", "1")
        .header(framing.0, framing.1)
        .open(port)
}

fn answer_on(connection: TcpStream) -> (String, Vec<u8>) {
    let mut connection = BufReader::new(connection);
    let (line, headers) = read_head(&mut connection).unwrap();
    (
        line[9..12].into(),
        read_body(&mut connection, &headers).unwrap(),
    )
}

#[test]
fn no_spelling_dodges_a_limit_and_nothing_of_a_refused_request_goes_upstream() {
    on_all_stores(&policy(), |gate| {
        let json = "application/json";
        let first = r#"{"user": {"email": "Ann@example.com"}, "password": "hunter2"}"#;
        assert_eq!(gate.send(&login(json, first)).text(), first);
        let seen = gate.upstream.seen().remove(0);
        assert_eq!(seen.header("x-account"), Some("ann@example.com"));
        assert!(
            seen.headers
                .iter()
                .all(|(name, _)| !name.contains("tollgate"))
        );
        for (label, body) in [
            (
                "text/plain",
                "\u{feff} {\"USER\":{\"em\\u0061il\":\" ann\\u0040example.com\"}}",
            ),
            (
                FORM,
                r#"{"uſer":{"email":"ann@example.com","Email":"ANN@example.com"}}"#,
            ),
            (FORM, "a=1&user%5Bemail%5D=ann%40example.com"),
            (
                "Application/X-WWW-Form-Urlencoded; charset=ISO-8859-1",
                "a=1;user.email=ann@example.com",
            ),
        ] {
            gate.send(&login(label, body)).refusal(429, "rate_limited");
        }
        let as_bob = r#"{"user":{"email":"bob"}}"#;
        for twice in [
            login(json, r#"{"user":{"email":"ann"},"user":{"email":"bob"}}"#),
            login(FORM, r#"{"user":{"email":"bob"},"a":"&user[email]=ann&"}"#),
            post("/login?user[email]=ann").body(as_bob),
        ] {
            gate.send(&twice).refusal(400, "ambiguous_attribute");
        }
        for unreadable in [
            login(json, format!("[{as_bob}]")),
            login(FORM, format!("\u{feff}[{as_bob}]")),
            login(FORM, format!("/* a=b */{as_bob}")),
            login(FORM, format!("\u{a0}{as_bob}")),
            login(FORM, format!("{as_bob} {as_bob}")),
            login(json, &as_bob[..20]),
            login(json, r#"{"user":{"email":["bob"]}}"#),
            login(FORM, "user[email][]=bob"),
            login(FORM, "user[email][0]=bob"),
            login(json, as_bob).header("content-encoding", "gzip"),
            login("application/json; charset=utf-7", as_bob),
            login(
                FORM,
                as_bob
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect::<Vec<_>>(),
            ),
            login("multipart/form-data; boundary=a", "--a--"),
            login(json, as_bob)
                .header("connection", "upgrade")
                .header("upgrade", "websocket"),
        ] {
            gate.send(&unreadable).refusal(400, "unreadable_body");
        }
        // Those that name no account share their address's counter.
        assert_eq!(
            [login(json, "{}"), get("/login")].map(|request| gate.send(&request).status),
            [200, 429]
        );
        assert_eq!(gate.upstream.hits(), 2);
        let stored = gate.nodes.iter().flat_map(Redis::names).collect::<String>();
        assert!(
            ![gate.log(), stored]
                .iter()
                .any(|text| text.contains("hunter2")
                    || text.contains("ann@")
                    || text.contains("ann%40"))
        );
    });
}

#[test]
fn a_body_at_the_bound_passes_unchanged_whatever_envoy_buffers_and_a_larger_one_is_refused_at_once()
{
    let mut policy = policy();
    // The first request also waits for the blocks, before it is held.
    (policy["store"], policy["directory"]) = (json!({"redis": {}}), json!({"redis": {}}));
    let gate = Gate::edited(Store::Redis, &policy, |config| {
        config["static_resources"]["listeners"][0]["per_connection_buffer_limit_bytes"] =
            32768.into();
    });
    let body = padded("a", 8 * MIB);
    assert!(gate.send(&login("application/json", body.as_str())).body == body.as_bytes());
    let announced = begin(
        gate.port,
        "k",
        ("content-length", &(8 * MIB + 1).to_string()),
    );
    assert_eq!(answer_on(announced).0, "413");
    for (body, status) in [
        (padded("b", 3 * MIB), "200"),
        (padded("c", 8 * MIB + 1), "413"),
    ] {
        let mut connection = begin(gate.port, "k", ("transfer-encoding", "chunked"));
        for chunk in body.as_bytes().chunks(100_000).chain([b"".as_slice()]) {
            let _ = connection
                .write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        let answer = answer_on(connection);
        assert!(answer.0 == status && (status != "200" || answer.1 == body.as_bytes()));
    }
    assert_eq!(gate.upstream.hits(), 2);
}

#[test]
fn no_body_is_waited_for_that_no_limit_needs_or_whose_key_is_refused() {
    let mut policy = policy();
    policy["limits"][0]["per"] = json!(["key", "account"]);
    policy["directory"] =
        json!({"static": {"keys": [{"sha256": sha256("k"), "id": "k", "tenant": "t"}]}});
    let gate = Gate::start(Store::Local, &policy);
    assert_eq!(
        answer_on(begin(gate.port, "unknown", ("content-length", "100"))).0,
        "401"
    );
    let _upload = request("POST", "/files")
        .key("k")
        .header("content-length", "100")
        .open(gate.port);
    let _socket = get("/login")
        .key("k")
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .open(gate.port);
    eventually("both have reached the upstream", || {
        gate.upstream.hits() == 2
    });
    let stream = request("POST", "/login")
        .key("k")
        .header("content-type", "application/grpc")
        .header("transfer-encoding", "chunked");
    let (_, headers) = read_head(&mut BufReader::new(stream.open(gate.port))).unwrap();
    assert_eq!(header(&headers, "grpc-status"), Some("3"));
}

#[test]
fn a_shadow_limit_lets_a_body_pass_whole_that_it_cannot_read() {
    let mut policy = policy();
    (policy["limits"][0]["mode"], policy["max_request_body"]) = ("shadow".into(), "1KiB".into());
    let gate = Gate::start(Store::Local, &policy);
    assert_eq!(gate.send(&login("text/plain", "no JSON")).text(), "no JSON");
    let (mut connection, body) = (
        begin(gate.port, "k", ("transfer-encoding", "chunked")),
        padded("a", 300_000),
    );
    write!(connection, "{:x}\r\n{body}\r\n0\r\n\r\n", body.len()).unwrap();
    assert!(answer_on(connection) == ("200".into(), body.into()));
}

#[test]
fn without_the_holder_such_a_request_gets_503_and_doctor_says_why() {
    let gate = Gate::edited(Store::Local, &policy(), |config| {
        drop(filters(config).remove(1))
    });
    assert_eq!(gate.send(&get("/")).status, 200);
    for _ in 0..3 {
        assert_eq!(gate.send(&login(FORM, "user.email=a")).status, 503);
    }
    assert_eq!(
        answer_on(begin(gate.port, "k", ("content-length", "100"))).0,
        "503"
    );
    assert_eq!(gate.upstream.hits(), 1);
    let found = complaints(
        &Tollgate::with_policy(&policy()),
        &format!("--admin 127.0.0.1:{}", gate.admin),
    );
    assert!(found.contains(&"problem holder".into()), "{found:?}");
}

#[test]
fn a_filter_that_is_installed_twice_charges_once_with_its_holder_in_any_vm() {
    let gate = Gate::edited(Store::Redis, &policy(), |config| {
        let [filter, mut holder] = [0, 1].map(|place| filters(config)[place].clone());
        holder["typed_config"]["config"]["vm_config"]["vm_id"] = "another".into();
        filters(config).splice(..0, [filter, holder]);
    });
    assert_eq!(gate.passes(&login(FORM, "user.email=a"), 3), 1);
}

#[test]
fn one_key_s_unfinished_uploads_are_shed_and_no_one_else_s() {
    let gate = Gate::on(
        |config| Envoy::with_workers(config, 1),
        Upstream::start(),
        Store::Local,
        &policy(),
        |_| {},
    );
    let unfinished: Vec<_> = (0..40)
        .map(|_| {
            let mut connection = begin(
                gate.port,
                "flood",
                ("content-length", &(4 * MIB).to_string()),
            );
            let _ = connection.write_all(&vec![b' '; 4 * MIB - 1]);
            connection
        })
        .collect();
    eventually("it holds no more than about half of the room", || {
        gate.metric(&["replies_total", "rate_limit_unavailable"]) >= 22
    });
    let body = padded("a", 8 * MIB);
    assert_eq!(
        gate.send(&login("application/json", body.as_str()).key("other"))
            .status,
        200
    );
    drop(unfinished);
    eventually("its room is free again", || {
        gate.send(&login("application/json", body.as_str()).key("flood"))
            .status
            == 429
    });
}

/// One worker, which holds all the uploads.
fn on_one_worker(store: Store, policy: &Value) -> Gate {
    let start = |config| Envoy::with_workers(config, 1);
    Gate::on(start, Upstream::start(), store, policy, |_| {})
}

/// An upload of this many bytes that lacks its last one.
fn unfinished(port: u16, key: &str, length: usize) -> TcpStream {
    let mut connection = begin(port, key, ("content-length", &length.to_string()));
    let _ = connection.write_all(&padded(key, length).as_bytes()[..length - 1]);
    connection
}

fn finish(mut connection: TcpStream) -> String {
    let _ = connection.write_all(b"}");
    answer_on(connection).0
}

#[test]
fn whoever_holds_the_most_is_shed_however_many_keys_share_the_flood() {
    let few_keys = [8, 4, 2, 1, 1].into_iter().enumerate();
    let few_keys =
        few_keys.flat_map(|(key, uploads)| vec![(format!("few{key}"), 8 * MIB); uploads]);
    let many_keys = (0..130).map(|key| (format!("many{key}"), MIB));
    let record =
        |key: &str, tenant: &str| json!({"sha256": sha256(key), "id": key, "tenant": tenant});
    let of_their_own =
        ["few0", "few1", "few2", "few3", "few4", "slow", "quick"].map(|key| record(key, key));
    let of_one_tenant = many_keys.clone().map(|(key, _)| record(&key, "many"));
    let mut policy = policy();
    policy["limits"][0]["limit"] = 9.into();
    policy["directory"] =
        json!({"static": {"keys": Value::from_iter(of_one_tenant.chain(of_their_own))}});
    for flood in [few_keys.collect::<Vec<_>>(), many_keys.collect()] {
        let gate = on_one_worker(Store::Local, &policy);
        let slow = unfinished(gate.port, "slow", 2 * MIB);
        let uploads = flood
            .iter()
            .map(|(key, length)| unfinished(gate.port, key, *length));
        let mut uploads: Vec<_> = uploads.collect();
        let sent = flood.iter().map(|(_, length)| *length as u64).sum();
        eventually("a third of the flood is shed", || {
            gate.metric(&["replies_total", "rate_limit_unavailable"]) * flood[0].1 as u64 * 3
                >= sent
        });
        let quick = login(FORM, "user.email=a").key("quick");
        assert_eq!(gate.send(&quick).status, 200);
        assert_eq!(finish(slow), "200");
        if flood[0].0 == "few0" {
            assert_eq!(finish(uploads.pop().unwrap()), "200", "it holds the least");
        }
    }
}

#[test]
fn access_that_is_taken_away_while_a_body_arrives_ends_its_request() {
    let mut policy = policy();
    policy["limits"][0]["per"] = json!(["key", "account"]);
    policy["store"] = json!({"redis": {}});
    policy["directory"] = json!({"redis": {"cache": "200ms"}});
    let gate = on_one_worker(Store::Redis, &policy);
    let tollgate = gate.command(&policy);
    for (key, command, status, is_finished) in [
        ("a", "keys revoke --tenant a --key app", 401, true),
        ("b", "keys delete --tenant b --key app", 401, false),
        ("c", "block --tenant c", 403, false),
    ] {
        let digest = sha256(key);
        tollgate
            .run(&format!(
                "keys put --tenant {key} --key app --sha256 {digest}"
            ))
            .ok();
        let upload = unfinished(gate.port, key, 100);
        // Its one worker has begun the upload by the time that it answers a later request.
        let later = login(FORM, "{")
            .key(key)
            .header("content-encoding", "unknown");
        assert_eq!(gate.send(&later).status, 400);
        tollgate.run(command).ok();
        eventually("it is in force", || gate.send(&later).status != 400);
        let answer = if is_finished {
            finish(upload)
        } else {
            answer_on(upload).0
        };
        assert_eq!(answer, status.to_string(), "{command}");
    }
    assert_eq!(gate.upstream.hits(), 0);
}

#[test]
fn a_client_that_waits_for_100_continue_is_never_left_waiting() {
    let body = padded("a", 100);
    let expecting = |gate: &Gate| {
        let request = request("POST", "/login").header("expect", "100-Continue");
        request.header("content-length", "100").open(gate.port)
    };
    let proxied = |policy: &Value| {
        Gate::edited(Store::Local, policy, |config| {
            manager(config)["proxy_100_continue"] = true.into()
        })
    };
    let gate = proxied(&policy());
    let (patient, mut eager) = (expecting(&gate), expecting(&gate));
    eager.write_all(&body.as_bytes()[..99]).unwrap();
    let (status, refusal) = answer_on(patient);
    assert!(
        status == "417"
            && String::from_utf8(refusal)
                .unwrap()
                .contains("expectation_failed")
    );
    assert_eq!(finish(eager), "200");
    assert_eq!(
        answer_on(expecting(&Gate::start(Store::Local, &policy()))).0,
        "100"
    );
    let mut in_shadow = policy();
    in_shadow["limits"][0]["mode"] = "shadow".into();
    let gate = proxied(&in_shadow);
    let _waiting = expecting(&gate);
    eventually("the upstream is left to answer", || {
        gate.upstream.hits() == 1
    });
}

#[test]
fn a_limit_refuses_a_json_rpc_request_with_an_error_that_has_its_id() {
    let mut policy = limits(json!([{"limit": 1, "message": "Say \"please\"."}]));
    policy["response"] = json!({"body": "mcp"});
    on_both_stores(&policy, |gate| {
        let send = |id: &str| {
            let body =
                format!(r#"{{"jsonrpc":"2.0",{id}"method":"tools/call","params":{{"id":1}}}}"#);
            (gate.send(&login("application/json", body.clone())), body)
        };
        let (passed, body) = send(r#""id":1,"#);
        assert_eq!(passed.text(), body);
        for id in [r#""a\"b""#, "12345678901234567890123"] {
            let (refusal, _) = send(&format!(r#""id":{id},"#));
            let data =
                json!({"code": "rate_limited", "retryAfterSeconds": refusal.number("retry-after")});
            let error = json!({"code": 429, "message": "Say \"please\".", "data": data});
            assert_eq!((refusal.status, &refusal.json()["error"]), (200, &error));
            assert!(
                refusal
                    .text()
                    .starts_with(&format!(r#"{{"jsonrpc":"2.0","id":{id},"#))
            );
        }
        send("").0.refusal(429, "rate_limited");
        gate.send(&get("/login")).refusal(429, "rate_limited");
    });
}
