//! Request bodies that are compressed, or that Envoy has unpacked.

use std::io::{BufReader, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::envoy::prices::{CHAT, model, policy, sent};
use crate::support::*;

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

/// One frame, with one block that is stored as it is.
fn zstd(body: &[u8]) -> Vec<u8> {
    let block = ((body.len() as u32) << 3 | 1).to_le_bytes();
    [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0], &block[..3], body].concat()
}

/// The same, and an empty last block.
fn brotli(body: &[u8]) -> Vec<u8> {
    let block = ((body.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
    [&block[..3], body, &[3]].concat()
}

fn tokens() -> Value {
    policy(json!([{"cost": "tokens", "limit": 5000}]))
}

fn packed(key: &str, coding: &str, body: Vec<u8>) -> Request {
    post(CHAT)
        .key(key)
        .header("content-encoding", coding)
        .body(body)
}

#[test]
fn a_compressed_body_is_read_and_goes_on_as_it_came_unless_it_must_be_edited() {
    let gate = Gate::before(model(), Store::Redis, &tokens(), |_| {});
    let last_coding = || {
        gate.upstream
            .seen()
            .pop()
            .unwrap()
            .header("content-encoding")
            .map(String::from)
    };
    for (coding, pack) in [
        ("gzip", gzip as fn(&[u8]) -> Vec<u8>),
        ("ZSTD", zstd),
        ("br", brotli),
    ] {
        let body = pack(br#"{"model":"large","max_tokens":998}"#);
        let response = gate.send(&packed(coding, coding, body.clone()));
        assert_eq!(
            (sent(&response), response.number("x-ratelimit-remaining")),
            (body, 4000)
        );
        assert_eq!(last_coding().as_deref(), Some(coding));

        let body = pack(br#"{"model":"large", "max_tokens":9000,"stream":true}"#);
        let edited = br#"{"model":"large", "max_tokens":4998,"stream":true,"stream_options":{"include_usage":true}}"#;
        assert_eq!(
            sent(&gate.send(&packed(&format!("{coding}2"), coding, body))),
            edited
        );
        assert_eq!(last_coding(), None);
    }
    let hits = gate.upstream.hits();
    let body = br#"{"model":"large"}"#;
    for (coding, body) in [
        ("gzip", zstd(body)),
        ("gzip, gzip", gzip(&gzip(body))),
        ("lz4", body.into()),
    ] {
        gate.send(&packed("k", coding, body))
            .refusal(400, "unreadable_body");
    }
    // Each of these blocks stands for 128 KiB of spaces, and all of them for 2 GiB.
    let bomb = [
        &[0x28, 0xb5, 0x2f, 0xfd, 0, 0x50][..],
        &[2, 0, 0x10, b' '].repeat(16_384),
    ]
    .concat();
    for (coding, bomb) in [
        ("zstd", bomb),
        ("gzip", gzip(&[b' '; 1 << 16]).repeat(1000)),
    ] {
        gate.send(&packed("k", coding, bomb))
            .refusal(413, "body_too_large");
    }
    assert_eq!(gate.upstream.hits(), hits);
}

#[test]
fn a_body_is_read_and_edited_behind_envoy_s_decompressor() {
    for store in [Store::Local, Store::Redis] {
        let gate = Gate::before(model(), store, &tokens(), |config| {
            let library = typed("compression.gzip.decompressor.v3.Gzip", json!({}));
            let settings = json!({"decompressor_library": library});
            filters(config).insert(
                0,
                typed("filters.http.decompressor.v3.Decompressor", settings),
            );
        });
        let mut random = fastrand::Rng::with_seed(1);
        let file: String = (0..300_000).map(|_| random.alphanumeric()).collect();
        for (key, maximum, lowered) in [("a", 10, 10), ("b", 9000, 3398)] {
            let body =
                |maximum| format!(r#"{{"model":"large","max_tokens":{maximum},"file":"{file}"}}"#);
            let response = gate.send(&packed(key, "gzip", gzip(body(maximum).as_bytes())));
            assert_eq!(sent(&response), body(lowered).as_bytes()[..999]);
        }
        gate.send(&packed("c", "gzip", gzip(br#"{"model":"other"}"#)))
            .refusal(403, "unknown_model");
    }
}

#[test]
fn a_body_of_unknown_length_is_read_once_its_json_is_whole_and_nothing_may_follow() {
    let gate = Gate::before(model(), Store::Redis, &tokens(), |_| {});
    let status_after = |key: &str, rest: &str| {
        let hits = gate.upstream.hits();
        let mut connection = request("POST", CHAT)
            .key(key)
            .header("transfer-encoding", "chunked")
            .open(gate.port);
        write!(connection, "11\r\n{}\r\n", json!({"model": "small"})).unwrap();
        eventually("the upstream has it", || gate.upstream.hits() > hits);
        write!(connection, "{:x}\r\n{rest}\r\n0\r\n\r\n", rest.len()).unwrap();
        read_head(&mut BufReader::new(connection)).unwrap().0[9..12].to_string()
    };
    assert_eq!(status_after("a", "\n"), "200");
    assert_eq!(status_after("b", r#"{"model":"large"}"#), "400");
}
