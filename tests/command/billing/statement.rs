//! `tollgate statement`, and its route.

use tollgate_core::limit::{DAY, HOUR};
use tollgate_operations::statement::{self, Wanted};

use super::timeline::{Timeline, policy_of, time};
use crate::support::*;

fn credit() -> Value {
    json!({"name": "credit", "per": ["tenant"], "algorithm": "balance"})
}

fn pay(timeline: &Timeline, flags: &str) {
    let line = format!("credit add --tenant acme {flags}");
    timeline.tollgate.run(&line).ok();
}

/// The balance's opening, what was paid, used and expired, and its closing; and then the warnings.
fn figures(timeline: &Timeline, month: &str) -> (Value, String) {
    let line = format!("statement --tenant acme --month {month}");
    let statement = timeline.tollgate.json(&line);
    let names = ["opening", "paid", "used", "expired", "closing"];
    let figures = names.map(|name| &statement["balances"][0][name]);
    (json!(figures), statement["warnings"].to_string())
}

fn add_hour(redis: &Redis, counter: &str, at: &str, amount: u64) {
    let hour = time(at) / HOUR;
    redis.run(&format!("HINCRBY tg1:test:{counter}/h {hour} {amount}"));
}

#[test]
fn a_period_follows_the_billing_day_and_the_zone_on_the_page_in_csv_and_in_the_api() {
    let mut policy = with_directory(json!([
        {"name": "spend", "per": ["key", "model"], "cost": "money", "limit": "9 USD", "time_zone": "Europe/Berlin", "history": "62d"},
        {"name": "short", "per": ["tenant"], "limit": 9, "window": "1m", "history": "7d", "hidden": true},
        {"name": "addresses", "per": ["address"], "limit": 9, "history": "62d"},
        {"name": "credit", "per": ["tenant"], "algorithm": "balance", "cost": "money"},
    ]));
    let prices = json!({"input": "1 USD", "output": "1 USD"});
    policy["llm"] = json!({"models": {"large": prices, "small": prices}});
    let mut timeline = Timeline::start(&policy, "2099-03-31T10:00Z");
    timeline
        .tollgate
        .run("tenants put acme --billing-day 31")
        .ok();
    pay(&timeline, "--id =cmd 10.50");
    timeline.go_to("2099-05-02");
    for (counter, at, amount) in [
        ("{acme}:spend=USD:app:large", "2099-03-30T21:00Z", 1),
        ("{acme}:spend=USD:app:large", "2099-03-30T22:00Z", 100_000),
        ("{acme}:spend=USD:app:small", "2099-04-29T21:00Z", 200_000),
        ("{acme}:spend=USD:app:small", "2099-04-29T22:00Z", 1),
        ("{acme}:spend=USD:%3D1%2B1:large", "2099-04-10", 2_000_001),
        ("{acme}:short", "2099-04-28", 7),
        ("{acme}:gone:app", "2099-04-01", 5),
        ("{acme2}:short", "2099-04-28", 1),
    ] {
        add_hour(&timeline.redis, counter, at, amount);
    }

    let tollgate = &timeline.tollgate;
    let march = "statement --tenant acme --month 2099-03";
    assert_eq!(
        tollgate.run(march).ok(),
        "Statement of acme for 2099-03
From 2099-03-30T22:00:00Z until 2099-04-29T22:00:00Z (billing day 31, Europe/Berlin)
The history of short is too short for this period: hours before 2099-04-25T00:00:00Z may be missing.
The policy no longer keeps this history of gone, so it may lack later hours.

spend: 2.300001 USD used
  KEY   USED
  =1+1  2.000001
  app   0.3
  MODEL  USED
  large  2.100001
  small  0.2

short: 7 used

gone: 5 used

credit: the balance
  opening         0 USD
  paid            10.5 USD
  refunded        0 USD
  used            0 USD
  expired         0 USD
  closing         10.5 USD
  from allowance  0 USD
  BOOKED                ID    AMOUNT
  2099-03-31T10:00:00Z  =cmd  10.5
"
    );
    let csv = tollgate.run(&format!("{march} --csv")).ok();
    let csv = csv.replace("acme,2099-03-30T22:00:00Z,2099-04-29T22:00:00Z,", "");
    for row in [
        "tenant,from,to,limit,item,attribute,value,amount,currency",
        "spend,total,,,2.300001,USD",
        "spend,share,key,'=1+1,2.000001,USD",
        "credit,closing,,,10.5,USD",
        "credit,payment,,'=cmd,10.5,USD",
        ",warning,,\"The policy no longer keeps this history of gone, so it may lack later hours.\",,",
    ] {
        assert!(csv.lines().any(|line| line == row), "{row}\n{csv}");
    }
    let json = tollgate.json(march);
    for spelling in ["2099-3", "2099/03", "03/2099", "3.2099"] {
        let line = format!("statement --tenant acme --month {spelling}");
        assert_eq!(tollgate.json(&line), json);
    }

    let running = tollgate.json("statement --tenant acme");
    assert_eq!(running["month"], "2099-04");
    assert_eq!(running["isOver"], false);
    assert!(running["warnings"].to_string().contains("is not over"));
    for (flags, cause) in [
        (
            "acme --month 2099-05",
            "begins only at 2099-05-30T22:00:00Z",
        ),
        ("acme --month 2099-13", "expected a month, as in 2027-01"),
        ("acme --month 99-01", "expected a month"),
        ("acmee", "no tenant `acmee`"),
    ] {
        let line = format!("statement --tenant {flags}");
        tollgate.run(&line).fails_with(cause);
    }

    let admin = Admin::start(tollgate, "");
    let get = |path: &str| admin.send(&format!("GET /v1/tenants/{path}"), Value::Null);
    assert_eq!(get("acme/statements/2099-03").json(), json);
    let from_the_first = get("acme/statements/2099-04?billingDay=1").json();
    assert_eq!(from_the_first["from"], "2099-03-31T22:00:00Z");
    let statuses = ["acme/statements/soon", "nobody/statements/2099-03"];
    assert_eq!(statuses.map(|path| get(path).status), [400, 404]);

    // The portal leaves out what the tenant is not told of, and what would take too long.
    let for_tenant = |most_hours| {
        let wanted = Wanted {
            tenant: "acme",
            month: "2099-03".parse().ok(),
            for_tenant: true,
            most_hours,
            ..Wanted::default()
        };
        json!(statement::read(&timeline.policy, &mut timeline.link(), &wanted).unwrap())
    };
    assert_eq!(for_tenant(None)["usage"], json!([json["usage"][0]]));
    assert_eq!(for_tenant(None)["warnings"], json!([]));
    assert_eq!(for_tenant(Some(15))["usage"], json!([]));
    assert!(
        for_tenant(Some(15))
            .to_string()
            .contains("spend is left out")
    );
}

#[test]
fn of_a_balance_that_0_3_wrote_it_says_what_it_can_know_and_no_more() {
    let mut timeline = Timeline::start(&policy_of(json!([credit()])), "2099-02-20");
    let redis = &timeline.redis;
    redis.run("HSET tg1:test:{acme}:credit/c paid 100 used 30");
    let paid_at = time("2099-01-02");
    let mut payment = redis::cmd("HSET");
    payment.arg(("tg1:test:{acme}:credit/e", "old", format!("100 {paid_at}")));
    payment.exec(&mut redis.connect()).unwrap();
    let (january, warnings) = figures(&timeline, "2099-01");
    assert_eq!(january, json!([null, 0, null, 0, null]));
    assert!(warnings.contains("stood at 2099-01-15T00:00:00Z is not known"));

    // Nothing has changed it since the last proxy of 0.3 noted the time.
    let seen = format!("{} 0", time("2099-02-10"));
    let note = redis::cmd("SET")
        .arg(("tg1:test:sweep:{3560}", seen))
        .clone();
    note.exec(&mut redis.connect()).unwrap();
    assert_eq!(
        figures(&timeline, "2099-01").0,
        json!([null, 0, null, 0, 70])
    );
    timeline.call("a", 5);
    assert_eq!(figures(&timeline, "2099-02").0, json!([70, 0, 5, 0, 65]));

    // A history tells the rest, but only if it has all that was ever spent.
    let add = |at, amount| add_hour(&timeline.redis, "{acme}:credit", at, amount);
    add("2099-02-20", 5);
    add("2099-01-20", 20);
    assert_eq!(figures(&timeline, "2099-01").0[0], Value::Null);
    add("2099-01-03", 10);
    assert_eq!(figures(&timeline, "2099-01").0, json!([90, 0, 20, 0, 70]));
}

#[test]
fn credit_that_lasts_to_a_period_s_end_expires_in_it_but_for_what_an_open_call_uses() {
    let mut timeline = Timeline::start(&policy_of(json!([credit()])), "2099-01-20");
    pay(&timeline, "--id lasting 100");
    pay(&timeline, "--id trial --until 2099-02-15 50");
    timeline.go_to("2099-02-14T23:59:58Z");
    let open = timeline.admit("a").unwrap();
    timeline.go_to("2099-02-15T00:00:01Z");
    timeline.answer(open, 7);
    timeline.settle();
    assert_eq!(figures(&timeline, "2099-01").0, json!([0, 150, 0, 49, 101]));
    assert_eq!(figures(&timeline, "2099-02").0, json!([101, 0, 7, 0, 94]));
}

#[test]
fn past_periods_outlive_a_restore_onto_new_use_and_a_deletion_but_not_a_purge() {
    let mut policy = policy_of(json!([credit()]));
    policy["directory"] = json!({"redis": {"cache": "100ms"}});
    let mut timeline = Timeline::start(&policy, "2099-01-20");
    let make_key = |timeline: &Timeline| {
        let sheet = "tenant,id,secret\nacme,app,a";
        timeline.tollgate.pipe(sheet, "keys import -").ok();
    };
    make_key(&timeline);
    pay(&timeline, "--id first 100");
    timeline.call("a", 10);
    timeline.go_to("2099-02-20");
    timeline.call("a", 20);
    timeline.tollgate.run("backup saved").ok();

    timeline.redis.run("FLUSHALL");
    timeline.go_to("2099-03-20");
    make_key(&timeline);
    pay(&timeline, "--id second 1000");
    timeline.call("a", 1);
    timeline.go_to("2099-04-20");
    timeline.call("a", 2);
    timeline.tollgate.run("restore saved").ok();
    timeline.go_to("2099-05-20");
    timeline.call("a", 3);
    timeline.tollgate.run("tenants delete acme").ok();
    for (month, expected) in [
        ("2099-01", [0, 100, 10, 0, 90]),
        ("2099-02", [90, 0, 20, 0, 70]),
        ("2099-03", [70, 1000, 1, 0, 1069]),
        ("2099-04", [1069, 0, 2, 0, 1067]),
        ("2099-05", [1067, 0, 3, 0, 1064]),
    ] {
        assert_eq!(figures(&timeline, month).0, json!(expected), "{month}");
    }
    timeline.tollgate.run("tenants delete acme --purge").ok();
    let names = timeline.redis.names();
    assert!(!names.iter().any(|it| it.contains("{acme}:")), "{names:?}");
}

#[test]
fn a_balance_keeps_its_last_400_days_of_use_with_one_checkpoint_each() {
    let mut timeline = Timeline::start(&policy_of(json!([credit()])), "2099-01-10");
    pay(&timeline, "--id first 1000");
    timeline.call("a", 1);
    timeline.call("a", 1);
    let checkpoints = |redis: &Redis| redis.ask::<u64>("HLEN tg1:test:{acme}:credit/d");
    assert_eq!(checkpoints(&timeline.redis), 1);
    timeline.pass(DAY);
    timeline.call("a", 1);
    // As if it had been used on all the days between.
    timeline.redis.run("HSET tg1:test:{acme}:credit/c days 399");
    for month in ["02", "03", "04"] {
        timeline.go_to(&format!("2099-{month}-20"));
        timeline.call("a", 10);
    }
    assert_eq!(checkpoints(&timeline.redis), 3);
    let (january, _) = figures(&timeline, "2099-01");
    assert_eq!(january, json!([997, 0, 0, 0, 997]));
    timeline.redis.run("HSET tg1:test:{acme}:credit/c days 799");
    timeline.pass(DAY);
    timeline.call("a", 10);
    let (february, _) = figures(&timeline, "2099-02");
    assert_eq!(february, json!([null, 0, null, 0, 987]));
}

/// The tenant acme in a Redis directory, with the key `a`.
fn in_directory(of_limits: Value, at: &str) -> Timeline {
    let mut policy = policy_of(of_limits);
    policy["directory"] = json!({"redis": {"cache": "100ms"}});
    let timeline = Timeline::start(&policy, at);
    let sheet = "tenant,id,secret\nacme,app,a";
    timeline.tollgate.pipe(sheet, "keys import -").ok();
    timeline
}

fn move_billing_day(timeline: &mut Timeline, at: &str, day: &str) {
    timeline.go_to(&format!("2099-{at}T12:00Z"));
    let line = format!("tenants put acme --billing-day {day}");
    timeline.tollgate.run(&line).ok();
}

/// The month and the day on which the periods of these months of 2099 begin.
fn starts<const N: usize>(timeline: &Timeline, months: [&str; N]) -> [String; N] {
    months.map(|month| {
        let line = format!("statement --tenant acme --month 2099-{month}");
        timeline.tollgate.json(&line)["from"].as_str().unwrap()[5..10].into()
    })
}

#[test]
fn neither_a_move_that_is_undone_nor_a_deletion_changes_a_period() {
    let mut timeline = in_directory(json!([credit()]), "2099-01-20");
    move_billing_day(&mut timeline, "01-20", "15");
    pay(&timeline, "--id first 100");
    timeline.call("a", 3);
    move_billing_day(&mut timeline, "02-10", "5");
    move_billing_day(&mut timeline, "02-11", "15");
    move_billing_day(&mut timeline, "03-20", "none");
    timeline.go_to("2099-05-20");
    let (months, expected) = (
        ["01", "02", "03", "04", "05"],
        ["01-15", "02-15", "03-15", "04-01", "05-01"],
    );
    assert_eq!(starts(&timeline, months), expected);
    for _ in 0..2 {
        timeline.tollgate.run("tenants delete acme");
        assert_eq!(starts(&timeline, months), expected);
    }
}

#[test]
fn a_payment_stays_in_its_period_though_nothing_was_used_before_the_day_moved() {
    let mut timeline = in_directory(json!([credit()]), "2099-02-05");
    move_billing_day(&mut timeline, "02-05", "10");
    pay(&timeline, "--id first 50");
    move_billing_day(&mut timeline, "02-20", "1");
    assert_eq!(
        ["2099-01", "2099-02"].map(|month| figures(&timeline, month).0[1].take()),
        [50, 0]
    );
}

#[test]
fn an_allowance_that_was_due_before_the_day_moved_is_refilled_once() {
    let allowance = json!({"name": "credit", "per": ["tenant"], "algorithm": "balance", "limit": 100, "window": "month"});
    let mut timeline = in_directory(json!([allowance]), "2099-01-10");
    timeline.call("a", 100);
    move_billing_day(&mut timeline, "02-10", "20");
    timeline.call("a", 100);
    timeline.go_to("2099-03-19");
    assert_eq!(timeline.admit("a"), None);
    timeline.go_to("2099-03-20");
    assert!(timeline.admit("a").is_some());
}

#[test]
fn a_tenant_is_shown_what_it_used_while_a_limit_was_per_something_else() {
    let calls = |name: &str, hidden: bool| json!({"name": name, "per": ["tenant", "key"], "limit": 9, "history": "62d", "hidden": hidden});
    let timeline = in_directory(
        json!([calls("calls", false), calls("covert", true)]),
        "2099-01-10",
    );
    for (counter, used) in [("calls", 3), ("calls:app", 4), ("covert", 5)] {
        add_hour(
            &timeline.redis,
            &format!("{{acme}}:{counter}"),
            "2099-01-09",
            used,
        );
    }
    let wanted = Wanted {
        tenant: "acme",
        for_tenant: true,
        ..Wanted::default()
    };
    let statement = statement::read(&timeline.policy, &mut timeline.link(), &wanted).unwrap();
    let totals = statement.usage.iter().map(|it| json!([it.limit, it.total]));
    assert_eq!(Value::from_iter(totals), json!([["calls", 7]]));
}

#[test]
fn a_new_billing_day_moves_no_period_that_has_begun_and_leaves_no_gap() {
    let mut timeline = in_directory(json!([credit()]), "2099-01-10");
    pay(&timeline, "--id first 100");
    // The first day is set before any use, so it holds for all time.
    for (at, day) in [("01-10", 5), ("02-10", 20), ("04-10", 8)] {
        move_billing_day(&mut timeline, at, &day.to_string());
        timeline.call("a", day);
    }
    timeline.go_to("2099-05-09");
    timeline.tollgate.run("tenants delete acme").ok();
    timeline.tollgate.run("backup saved").ok();
    timeline.redis.run("FLUSHALL");
    timeline.tollgate.run("restore saved").ok();
    for (from, to, used) in [
        ("01-05", "02-05", 5),
        ("02-05", "03-20", 20),
        ("03-20", "04-20", 8),
        ("04-20", "05-08", 0),
        ("05-08", "06-08", 0),
    ] {
        let line = format!("statement --tenant acme --month 2099-{}", &from[..2]);
        let statement = timeline.tollgate.json(&line);
        let [from, to] = [from, to].map(|day| format!("2099-{day}T00:00:00Z"));
        let found = [
            &statement["from"],
            &statement["to"],
            &statement["balances"][0]["used"],
        ];
        assert_eq!(json!(found), json!([from, to, used]));
    }
    timeline.tollgate.run("tenants delete acme --purge").ok();
    let names = timeline.redis.names();
    assert!(!names.iter().any(|name| name.contains("billing-days")));
}
