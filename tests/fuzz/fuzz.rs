//! libFuzzer targets for panics and slow inputs in the parsers that we wrote, with overflow checks on. `$FUZZ_TARGET` chooses
//! one, and `make fuzz` runs each in turn.

#![no_main]

use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use tollgate_core::body::{Folded, Packing};
use tollgate_core::bridge::framing::Framing;
use tollgate_core::bridge::resp::{self, Reply, Unreadable};
use tollgate_core::charge::{Bill, BodyMeter, Charge};
use tollgate_core::classify::{Headers, PathReadings, Request};
use tollgate_core::llm::{Answer, Ending, Measure};
use tollgate_core::policy::{
    Attribute, Block, BodyField, Code, KeyRecord, Policy, Role, TenantRecord,
};
use tollgate_core::reply::{Client, Content, Refusal, refusal_code};
use tollgate_core::store::local::Table;
use tollgate_core::store::redis::script::{Options, Script, ScriptCall};
use tollgate_core::store::{Failure, Memory, Verdict};

/// Envoy's default limit on all of a request's headers.
const MAX_REQUEST_BYTES: usize = 60 << 10;
/// Several times what the largest requests take under the fuzzer's instruments. Work that grows with
/// the square of a request's size goes far past it.
const SLOWEST: Duration = Duration::from_millis(100);

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("resp") => replies,
        Ok("framing") => framing,
        Ok("request") => request,
        Ok("slow") => slow_request,
        Ok("body") => body,
        Ok("upload") => upload,
        Ok("policy") => policy,
        _ => panic!("FUZZ_TARGET is one of resp, framing, request, slow, body, upload, policy"),
    });

thread_local! {
    static POLICY: Box<Policy> = load(include_bytes!("seeds/policy/everything")).unwrap();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// Takes the place of the C library's. With random keys in the hash tables, a seed would give other inputs on each run.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    // SAFETY: the caller gives a buffer of that length.
    unsafe { buffer.write_bytes(1, length) };
    length as isize
}

fn load(bytes: &[u8]) -> Option<Box<Policy>> {
    match Role::from_json(bytes) {
        Ok(Role::Filter(policy)) => Some(policy),
        Ok(Role::Bridge | Role::Holder) => None,
        Err(problem) => {
            assert!(!problem.to_string().contains('\n'));
            None
        }
    }
}

fn charges(policy: &Policy, headers: &Headers) -> Vec<Charge> {
    let request = Request::read(policy, headers.clone(), false, &"2001:db8::1".parse().ok());
    Bill::new(policy, &request.matcher(policy), 0).upfront
}

fn plain_request() -> Headers {
    [
        (":method", "GET"),
        (":path", "/orgs/o/x"),
        ("authorization", "Bearer k"),
        ("x-tenant", "t"),
    ]
    .into_iter()
    .collect()
}

fn answer(policy: &Policy, verdict: &Verdict) {
    let code = refusal_code(&verdict.standings).unwrap_or(Code::Unavailable);
    let refusal = Refusal {
        reason: "",
        policy,
        code,
        standings: &verdict.standings,
        id: Default::default(),
    };
    let Content::Http { body, .. } = refusal.reply(&Client::default()).content else {
        panic!("it is not JSON")
    };
    assert!(tollgate_core::policy::parse_json(&body).is_ok());
}

/// Redis's protocol, and the script's reply within it, all the way to a response.
fn replies(input: &[u8]) {
    let mut content = input;
    if let Ok((reply, rest)) = resp::read(input) {
        assert_eq!(
            resp::read(&input[..input.len() - rest.len() - 1]),
            Err(Unreadable::Incomplete)
        );
        if let Reply::Bulk(bytes) | Reply::Error(bytes) = reply {
            content = bytes;
        }
    }
    assert!(!Failure::from_redis(content).to_string().contains('\n'));
    POLICY.with(|policy| {
        let charges = charges(policy, &plain_request());
        let options = Options {
            policy: "p",
            deadline: 0,
            expected_time: 0,
            sharded: false,
            script: Script::Text(""),
        };
        let call = ScriptCall::write(
            vec![charges.clone().into()],
            None,
            &options,
            &mut Vec::new(),
        );
        for snapshots in call
            .read(content)
            .and_then(|reply| reply.snapshots)
            .unwrap_or_default()
        {
            answer(policy, &Verdict::new(&charges, &snapshots));
        }
    });
}

/// A request, a `|`, and its replies. Where they are split must make no difference.
fn framing(input: &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'|');
    let (request, replies) = (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    );
    let cross = |size| {
        let mut framing = Framing::default();
        let commands: Result<Vec<_>, _> = request
            .chunks(size)
            .map(|part| framing.unwrap_request(part))
            .collect();
        let commands = commands.ok()?.concat();
        let gathered: Result<Vec<_>, _> = replies
            .chunks(size)
            .filter_map(|part| framing.gather_replies(part).transpose())
            .collect();
        Some((commands, gathered.ok()?, framing.filter))
    };
    assert_eq!(cross(1 + input.len() % 7), cross(usize::MAX));
}

/// A path and some headers' values, one on each line.
fn request(input: &[u8]) {
    let names = [
        ":path",
        "authorization",
        "x-tenant",
        "cookie",
        ":authority",
        ":method",
    ];
    let headers: Headers = names
        .into_iter()
        .zip(input.split(|byte| *byte == b'\n'))
        .collect();
    assert!(
        PathReadings::of(headers.path())
            .iter(headers.path())
            .count()
            <= 64
    );
    for charge in POLICY.with(|policy| charges(policy, &headers)) {
        assert!(charge.counter.is_ascii() && charge.counter.matches(['{', '}']).count() == 2);
    }
}

/// The same, with what stands between two `|` repeated until the request is as large as it may be.
fn slow_request(input: &[u8]) {
    let [start, middle, end] = input.splitn(3, |byte| *byte == b'|').collect::<Vec<_>>()[..] else {
        return;
    };
    let is_in_path = !start.contains(&b'\n') && !start.contains(&b'?');
    let room = if is_in_path {
        tollgate_core::classify::MAX_PATH_BYTES
    } else {
        MAX_REQUEST_BYTES
    };
    let large = [
        start,
        &middle.repeat(room.saturating_sub(input.len()) / middle.len().max(1)),
        end,
    ]
    .concat();
    let is_quick = |_| {
        let started = Instant::now();
        request(&large);
        started.elapsed() < SLOWEST
    };
    // A busy machine can hold up any one try.
    assert!((0..5).any(is_quick), "this request is slow to classify");
}

const METERING: &[u8] = br#"{"identity": {"user": [{"body": "a.b"}]}, "limits": [{"name": "l", "per": ["user"], "cost": "tokens", "limit": 9, "window": "1s"}]}"#;

/// A call to a model, whose body is yet to be read.
fn call_under(policy: &Policy) -> Request {
    let label = ("content-type", "application/x-www-form-urlencoded");
    let headers = [(":method", "POST"), (":path", "/v1/completions"), label];
    Request::read(policy, headers.into_iter().collect(), true, &None)
}

/// A response's body. Where it is split must make no difference, and valid JSON must be read right.
fn body(input: &[u8]) {
    let fields = [BodyField(vec![vec!["a".into(), "b".into()]])];
    let policy = load(METERING).unwrap();
    let mut request = call_under(&policy);
    request.read_body(&policy, Ok(br#"{"model": "m"}"#), &None);
    let call = request.identity.call.unwrap();
    let read = |size| {
        let (mut meter, mut answer, mut passed) = (
            BodyMeter::new(&fields),
            Answer::new(200, [], true),
            Vec::new(),
        );
        for chunk in input.chunks(size) {
            meter.read(chunk);
            passed.extend(answer.read(chunk, false).unwrap_or(chunk.into()));
        }
        passed.extend(answer.read(b"", true).unwrap_or_default());
        (
            meter.finish(true, 0),
            format!("{:?}", answer.finish(&call, 9, Ending::Proper)),
            passed,
        )
    };
    let (whole, in_pieces) = (read(usize::MAX), read(1 + input.len() % 7));
    // How much of a damaged gzip is unpacked depends on the cuts.
    assert!(whole == in_pieces || input.contains(&0x1f));
    let is_plain = input.len() < 128 && !input.contains(&b'\\');
    if let Some(tokens @ ..1000) = tollgate_core::policy::parse_json(input)
        .ok()
        .filter(|_| is_plain)
        .and_then(|document| document["a"]["b"].as_u64())
    {
        assert_eq!(whole.0, Some(tokens));
    }
}

/// A request's body must give the model that a parser finds, and stay the same JSON if it is made to ask for usage.
fn upload(input: &[u8]) {
    for packing in [Packing::Gzip, Packing::Zstd, Packing::Brotli] {
        let _ = packing.unpack(input, 1 << 16, &|| true);
    }
    let policy = load(METERING).unwrap();
    let mut request = call_under(&policy);
    let splices = request.read_body(&policy, Ok(input), &None);
    let bill = Bill::new(&policy, &request.matcher(&policy), 0);
    let Ok(Value::Object(sent)) = serde_json::from_slice(input) else {
        return;
    };
    if let Some(model) = sent
        .get("model")
        .and_then(|model| model.as_str())
        .filter(|model| !model.trim().is_empty())
    {
        assert!(
            bill.refusal.is_some()
                || request.identity.text(Attribute::MODEL) == Some(model.trim().as_bytes())
        );
    }
    if let Some(call) = &request.identity.call {
        let lowered = call.lowered_to(7).apply(&splices.apply(input));
        let lowered: Value = serde_json::from_slice(&lowered).unwrap();
        let is_lowerable = call
            .maximum_within(Measure::InputTokens, u64::MAX, u32::MAX.into())
            .is_some();
        assert!(
            bill.refusal.is_some()
                || !is_lowerable
                || lowered["max_tokens"].as_u64().is_none_or(|it| it <= 7)
        );
    }
    if !splices.is_empty() && bill.refusal.is_none() {
        let edited = splices.apply(input);
        let edited: Map<_, _> = serde_json::from_slice(&edited).unwrap();
        assert_eq!(edited["stream_options"]["include_usage"], true);
        assert_eq!(apart_from_usage(sent), apart_from_usage(edited));
    }
}

/// All of a request that asking for usage must leave alone. Any spelling of the switch may change.
fn apart_from_usage(mut body: Map<String, Value>) -> Map<String, Value> {
    let is_like = |name: &str, letters: &[u8]| Folded::of(name.as_bytes()).letters() == letters;
    body.retain(|name, value| {
        !is_like(name, b"streamoptions")
            || value.as_object_mut().is_some_and(|options| {
                options.retain(|name, _| !is_like(name, b"includeusage"));
                !options.is_empty()
            })
    });
    body
}

/// Whatever the loader accepts must also run.
fn policy(input: &[u8]) {
    let _ = (
        KeyRecord::from_stored(input),
        TenantRecord::from_stored(input),
        Block::list_from_stored(input),
    );
    let Some(policy) = load(input) else { return };
    let memory = Rc::new(Memory::default());
    let mut store = Table::open(memory.clone(), "p", 100, [0; 16]);
    let charges = charges(&policy, &plain_request());
    for now in [1, 1, 1_800_000_000_000, 1_800_000_000_999] {
        memory.now.set(now);
        answer(&policy, &store.charge(&charges));
    }
}
