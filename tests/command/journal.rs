//! `tollgate calls` and its route, on entries that the tests write themselves, as `docs/storage.md` describes them.

use tollgate_core::journal::{Entry, RequestId};

use crate::support::*;

const SEVEN_UNITS: &[u8] = b"\x01\xc0\x05units\x07\x40\xc8\x01";
const THREE_REFUSALS: &[u8] = b"\x00\x40\xad\x03\x86\x0crate_limited\x87\x05units\x41\x03";

struct Journal {
    redis: Redis,
    tollgate: Tollgate,
    /// A whole second, a minute ago.
    start: u64,
}

fn policy() -> Value {
    let mut policy = with_directory(json!([{"name": "units", "limit": 9, "history": "1d"}]));
    policy["journal"] = "1h".into();
    policy
}

impl Journal {
    fn new() -> Self {
        let redis = Redis::start();
        let tollgate = Tollgate::with_policy(&policy()).on(redis.url());
        let start = now() / 1000 * 1000 - 60_000;
        Self {
            redis,
            tollgate,
            start,
        }
    }

    /// The id of the entry that is this many milliseconds after the start.
    fn id(&self, at: i64) -> RequestId {
        RequestId::timed(self.start.saturating_add_signed(at), 77, 0)
    }

    /// `key` is as counters' names spell it.
    fn add(&self, list: &str, times: impl IntoIterator<Item = i64>, key: &str, fields: &[u8]) {
        let (name, mut add) = (format!("tg1:test:{list}"), redis::cmd("ZADD"));
        add.arg(&name);
        for at in times {
            let place = Entry::place_of(self.id(at));
            add.arg(0)
                .arg([&place[..], &[0x80, key.len() as u8], key.as_bytes(), fields].concat());
        }
        add.exec(&mut self.redis.connect()).unwrap();
        self.redis.run(&format!("PEXPIRE {name} 3600000"));
    }

    /// The times of the entries that these flags select, after the start.
    #[track_caller]
    fn times(&self, flags: &str) -> Vec<i64> {
        self.times_of(&self.tollgate.calls(flags))
    }

    fn times_of(&self, entries: &[Value]) -> Vec<i64> {
        let time = |entry: &Value| {
            RequestId::parse(entry["id"].as_str().unwrap())
                .unwrap()
                .time()
        };
        entries
            .iter()
            .map(|it| time(it) as i64 - self.start as i64)
            .collect()
    }

    fn time(&self, at: u64) -> String {
        tollgate_operations::time::utc(self.start + at)
    }
}

#[test]
fn entries_are_listed_newest_first_and_selected_by_key_id_kind_and_time() {
    let journal = Journal::new();
    journal.add(
        "calls:{acme}",
        [-3_600_000, 0, 1999, 2000],
        "app",
        SEVEN_UNITS,
    );
    journal.add("calls:{acme}", [1000], "other", SEVEN_UNITS);
    journal.add("refusals:{acme}", [999], "app", THREE_REFUSALS);
    journal.add("calls:{globex}", [5], "app", SEVEN_UNITS);
    journal.add("refusals:{*}", [6], "%23x", THREE_REFUSALS);
    let (second, third) = (journal.time(1000), journal.time(2000));
    let (call, refusal) = (journal.id(0), journal.id(999));
    for (flags, expected) in [
        (String::new(), &[2000, 1999, 1000, 999, 0][..]),
        ("--key app".into(), &[2000, 1999, 999, 0]),
        ("--refused".into(), &[999]),
        (format!("--from {second} --to {third}"), &[1999, 1000]),
        (format!("--id {call}"), &[0]),
        (format!("--id {call} --refused"), &[]),
        (format!("--id {call} --key other"), &[]),
        (format!("--id {}", call.with_tail(1)), &[]),
        (format!("--id {}", refusal.with_tail(2)), &[999]),
        (format!("--id {}", refusal.with_tail(3)), &[]),
        (format!("--id {}", journal.id(5)), &[]),
        (format!("--id {}", journal.id(-3_600_000)), &[]),
    ] {
        assert_eq!(
            journal.times(&format!("--tenant acme {flags}")),
            expected,
            "{flags}"
        );
    }
    assert_eq!(journal.times("--no-tenant"), [6]);

    let tollgate = &journal.tollgate;
    let table = tollgate.run("calls --tenant acme").ok();
    assert!(
        table.contains("units 7") && table.contains("refused 3 times: rate_limited by units"),
        "{table}"
    );
    let time = journal.time(0).replace('Z', ".999Z");
    let expected = json!({"id": refusal.to_string(), "time": time, "key": "app", "method": "GET", "status": 429, "refused": "rate_limited", "limit": "units", "count": 3});
    assert_eq!(tollgate.calls("--tenant acme --refused"), [expected]);
    let unknown = tollgate.run(&format!("calls --tenant globex --id {call}"));
    assert!(
        unknown.stderr.contains("No entry has that id"),
        "{unknown:?}"
    );
    for (flags, cause) in [
        ("--tenant acme --id sk-a-secret".into(), "24 hex digits"),
        (
            "--tenant acme --id req_5f0c9d1e7a3b48c2e610".into(),
            "access log",
        ),
        (
            format!("--tenant acme --from {third} --to {second}"),
            "must come before",
        ),
        ("--refused".into(), "--tenant"),
    ] {
        let complaint = tollgate.run(&format!("calls {flags}")).fails_with(cause);
        assert!(!complaint.contains("sk-a-secret"));
    }
    let without = Tollgate::with_policy(&with_directory(json!([{"limit": 1}])));
    without
        .on(journal.redis.url())
        .run("calls --tenant acme")
        .fails_with("keeps no journal");
}

#[test]
fn a_sheet_has_a_column_for_each_limit_and_keeps_names_as_they_are_and_as_text() {
    let (journal, long) = (Journal::new(), "k".repeat(70));
    journal.tollgate.create_key("Müller", &long);
    let mut digest = String::new();
    tollgate_core::keyspace::push_readable(&mut digest, long.as_bytes());
    let list = "calls:{M%C3%BCller}";
    journal.add(list, [1], &digest, SEVEN_UNITS);
    let metered = b"\x83\x0bteam==1+1,x\x60\x09\x70\x02\x11\x85\x03EUR\xc1\x04gone\x01";
    journal.add(list, [0], "%3Dcmd", metered);
    let sheet = journal
        .tollgate
        .run("calls --csv --tenant Mu\u{308}ller")
        .ok();
    let rows: Vec<_> = sheet
        .lines()
        .map(|row| row.splitn(3, ',').last().unwrap())
        .collect();
    let expected = [
        "key,method,path,status,model,tier,attributes,input_tokens,output_tokens,other_usage,estimated,cost.units,other_costs,refused,limit,reason,count",
        &format!("{long},POST,,200,,,,,,,,7,,,,,"),
        "'=cmd,,,,,,\"team==1+1,x\",9,0,web_search=2,true,,gone=0.000001,,,,",
    ];
    assert_eq!(rows, expected);
    assert_eq!(journal.times(&format!("--tenant Müller --key {long}")), [1]);
}

#[test]
fn pages_meet_without_a_gap_and_one_key_s_page_looks_at_only_so_many_entries() {
    let journal = Journal::new();
    journal.add("calls:{acme}", 1..=6000, "busy", SEVEN_UNITS);
    journal.add("calls:{acme}", [0, 6001, 6002], "app", SEVEN_UNITS);
    journal.add("refusals:{acme}", [6001, 6002], "app", THREE_REFUSALS);
    let admin = Admin::start(&journal.tollgate, "");
    let pages = |query: &str| {
        let (mut pages, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let page = admin.ok(
                &format!("GET /v1/tenants/acme/calls?{query}&after={cursor}"),
                Value::Null,
            );
            pages.push(journal.times_of(page["items"].as_array().unwrap()));
            after = page["next"].as_str().map(String::from);
        }
        pages
    };
    assert_eq!(
        pages("key=app&size=3"),
        [vec![6002, 6002, 6001], vec![6001], vec![0]]
    );
    assert_eq!(pages("refused=true&size=1"), [[6002], [6001]]);
    assert_eq!(pages(&format!("id={}", journal.id(3000))), [[3000]]);
    let early = pages(&format!("to={}&size=400", journal.time(1000)));
    assert_eq!(early.concat(), Vec::from_iter((0..1000).rev()));
    assert_eq!(journal.times("--tenant acme").len(), 6005);
    for field in ["id", "after", "from", "refused"] {
        let response = admin.send(
            &format!("GET /v1/tenants/acme/calls?{field}=00"),
            Value::Null,
        );
        assert!(
            response.status == 400 && response.text().contains(field),
            "{response:?}"
        );
    }
}

#[test]
fn a_backup_has_the_journal_only_if_asked_and_a_purge_removes_it() {
    let journal = Journal::new();
    let tollgate = &journal.tollgate;
    for id in ["app", "other"] {
        tollgate.create_key("acme", id);
    }
    journal.add("calls:{acme}", 0..600, "app", SEVEN_UNITS);
    journal.add("calls:{acme}", [600], "other", SEVEN_UNITS);
    journal.add("refusals:{acme}", [601], "app", THREE_REFUSALS);
    journal.add("calls:{globex}", [0], "app", SEVEN_UNITS);
    tollgate.run("backup plain").ok();
    tollgate.run("backup whole --journal").ok();
    for (file, expected) in [("plain", 1), ("whole", 603)] {
        journal.redis.run("FLUSHALL");
        journal.add("calls:{acme}", [602], "other", SEVEN_UNITS);
        tollgate.run(&format!("restore {file}")).ok();
        assert_eq!(journal.times("--tenant acme").len(), expected, "{file}");
    }
    assert!(journal.redis.ask::<i64>("PTTL tg1:test:calls:{globex}") > 3_000_000);

    let deleted = tollgate.json("keys delete --tenant acme --key app --purge");
    assert_eq!(
        (&deleted["entries"], journal.times("--tenant acme")),
        (&json!(601), vec![602, 600])
    );
    tollgate.run("tenants delete acme").ok();
    assert_eq!(journal.times("--tenant acme").len(), 2);
    tollgate.run("tenants delete acme --purge").ok();
    assert_eq!(
        journal.redis.ask::<Vec<String>>("KEYS tg1:test:calls:*"),
        ["tg1:test:calls:{globex}"]
    );
}

#[test]
fn a_journal_needs_redis_and_check_explain_and_replay_know_of_it() {
    let units = json!({"name": "units", "per": ["tenant"], "limit": 1, "history": "1d"});
    let mut policy = limits(json!([units, {"per": ["address"], "limit": 1}]));
    policy["identity"] = json!({"tenant": [{"metadata": ["auth", "tenant"]}]});
    policy["journal"] = json!({"keep": "2d", "per_tenant": 50});
    let tollgate = Tollgate::with_policy(&policy);
    tollgate.run("check policy.json --strict").ok();
    let explained = tollgate.json("explain policy.json GET / --attr tenant=acme");
    assert_eq!(explained["journal"], "tg1:test:calls:{acme}");
    tollgate.write(
        "log",
        "192.0.2.1 - - [04/Jan/2027:09:12:01 +0000] \"GET / HTTP/1.1\" 200 1 \"-\" \"curl/8\"\n"
            .repeat(3),
    );
    assert_eq!(tollgate.json("replay policy.json log")["refused"], 2);
    tollgate
        .run("render envoy policy.json --upstream 127.0.0.1:1")
        .fails_with("the journal lives only in Redis");

    policy["limits"][0]
        .as_object_mut()
        .unwrap()
        .remove("history");
    let checked = Tollgate::with_policy(&policy).run("check policy.json").ok();
    assert!(checked.contains("keeps only refusals"), "{checked}");
    policy["store"] = json!({"local": {}});
    Tollgate::with_policy(&policy)
        .run("check policy.json")
        .fails_with("journal: is kept only in Redis");
}
