//! Use over time, credit, statements and their downloads.

use super::*;

const DAY: u64 = 24 * HOUR;

#[test]
fn use_adds_up_by_period_and_by_key_and_its_file_is_the_command_s() {
    let site = Site::with_keys(&["app", "=1+1"]);
    for (counter, age, used) in [
        ("requests:app", 0, 10),
        ("requests:app", 3 * DAY, 200),
        ("requests:app", 40 * DAY, 3000),
        ("requests:app2", 2 * HOUR, 5),
        ("requests:%3D1%2B1", 2 * HOUR, 25),
        ("requests-old:app", 0, 77),
        ("tokens:large", 0, 9000),
    ] {
        site.add_history(&format!("{{acme}}:{counter}"), now() - age, used);
    }
    site.add_history("{acme2}:requests:app", now(), 99);
    // A long history is read in another way than a short one.
    for hours in 100..130 {
        site.add_history("{acme}:requests:app", now() - 20 * DAY - hours * HOUR, 1);
    }
    let viewer = site.portal("acme", "viewer");
    let of = |period: &str| viewer.read(&format!("/usage?show=requests:key&period={period}"));
    assert_says(
        &of("24h"),
        &[
            "In all 40 ",
            "Busiest hour 30 ",
            "=1+1 62% 25 app 25% 10 app2 12% 5",
        ],
    );
    assert_says(&of("14d"), &["In all 240 ", "Busiest day 200 "]);
    assert_says(&of("90d"), &["In all 3,270 ", "kept only since"]);
    assert_says(
        &viewer.read("/usage?key=app&period=7d"),
        &["Only the key app", "In all 210 "],
    );
    assert_says(
        &viewer.read("/usage?show=tokens:model"),
        &["By model", "large 100% 9,000"],
    );

    let sorted = |csv: String| std::collections::BTreeSet::from_iter(csv.lines().map(String::from));
    let file = viewer.page("/usage.csv?show=requests:key&period=90d");
    assert_says(&file, &[",'=1+1,"]);
    let export = site
        .tollgate
        .run("usage --all --csv --tenant acme --limit requests");
    assert_eq!(sorted(file), sorted(export.ok()));
}

#[test]
fn a_page_that_cannot_read_all_says_so_and_no_file_is_cut_short() {
    let site = Site::with_keys(&[]);
    let fill = |keys: u32| {
        let script = "for key = 1, ARGV[1] do local name = 'tg1:test:{acme}:requests:' .. key .. '/h' \
            redis.call('HSET', name, ARGV[2], 1) redis.call('ZADD', KEYS[1], 0, name) end";
        let mut eval = redis::cmd("EVAL");
        eval.arg((
            script,
            1,
            tollgate_core::keyspace::histories("test", 0),
            keys,
            now() / HOUR,
        ));
        eval.exec(&mut site.redis.connect()).unwrap();
    };
    let viewer = site.portal("acme", "viewer");
    fill(1000);
    let whole = viewer.read("/usage?show=requests:key");
    assert!(
        whole.contains("In all 1,000 ")
            && whole.contains("All others 97% 975")
            && !whole.contains("only a part"),
        "{whole}"
    );
    fill(1001);
    assert_says(&viewer.read("/usage?show=requests:key"), &["only a part"]);
    assert_eq!(
        viewer.page("/usage.csv?show=requests:key").lines().count(),
        1002
    );
    fill(20_001);
    assert_eq!(viewer.get("/usage.csv?show=requests:key").status, 409);
    assert_says(&viewer.read("/usage?key=9999"), &["In all 1 "]);
    assert_says(
        &viewer.read("/statement"),
        &["requests is left out", "The download reads more"],
    );
}

#[test]
fn days_are_those_of_the_limit_s_zone() {
    for (zone, hours_ahead) in [("Pacific/Kiritimati", 14), ("Pacific/Pago_Pago", -11)] {
        let site = Site::start(&with_directory(
            json!([{"per": ["tenant"], "limit": 9, "history": "62d", "time_zone": zone}]),
        ));
        site.admin.ok("PUT /v1/tenants/acme", NONE);
        let local = now().saturating_add_signed(hours_ahead * HOUR as i64) - DAY;
        let midnight = (local - local % DAY).saturating_add_signed(-hours_ahead * HOUR as i64);
        for (time, used) in [
            (midnight - HOUR, 1),
            (midnight, 20),
            (midnight + 23 * HOUR, 300),
        ] {
            site.add_history("{acme}:l0", time, used);
        }
        let day = jiff::Timestamp::from_millisecond(local as i64)
            .unwrap()
            .strftime("%a %-d %b %Y");
        assert_says(
            &site.portal("acme", "viewer").read("/usage"),
            &[&format!("Busiest day 320 {day}"), zone],
        );
    }
}

#[test]
fn payments_are_booked_once_listed_and_on_the_statement() {
    let site = Site::with_keys(&["app"]);
    let (console, viewer) = (site.console(Admin::TOKEN), site.portal("acme", "viewer"));
    let pay = |page: &str, fields: &[(&str, &str)]| {
        console.submit(&format!("/{page}?tenant=acme"), fields)
    };
    assert_says(
        &pay("payment", &[("amount", "20.50"), ("id", "=1+1")]),
        &["Booked.", "Balance 20.50 USD"],
    );
    assert_says(
        &pay("payment", &[("amount", "20.50"), ("id", "=1+1")]),
        &["booked already", "Balance 20.50 USD"],
    );
    pay("payment", &[("amount", "1000"), ("until", "30d")]);
    pay("refund", &[("amount", "0.000001"), ("id", "back")]);
    site.add_history("{acme}:requests:app", now(), 1234);

    assert_says(
        &viewer.read("/credit"),
        &[
            "Balance 1,020.49 USD",
            "Credit that will expire",
            "back Refund",
            "−0.000001 USD",
        ],
    );
    let file = viewer.page("/payments.csv");
    let amounts = Vec::from_iter(file.lines().map(|line| line.split(',').nth(2).unwrap()));
    assert_eq!(amounts, ["amount", "-0.000001", "1000", "20.5"]);
    assert_says(&file, &["\n'=1+1,"]);
    assert_says(
        &viewer.read("/statement"),
        &[
            "Paid in 1,020.50 USD",
            "Closing balance 1,020.499999 USD",
            "app 1,234",
        ],
    );
    assert_eq!(
        console.page("/statement.csv?tenant=acme"),
        site.tollgate.run("statement --tenant acme --csv").ok()
    );
}

#[test]
fn histories_that_proxies_of_0_3_left_out_of_the_index_are_found() {
    let redis = Redis::start();
    let tollgate = Tollgate::with_policy(&policy()).on(redis.url());
    tollgate.create_key("acme", "app");
    redis.run(&format!(
        "HSET tg1:test:{{acme}}:requests:app/h {} 7",
        now() / HOUR
    ));
    let admin = Admin::start(&tollgate, "");
    let console = Browser::sign_in(admin.port, Admin::VIEWER_TOKEN);
    let usage = || console.read("/usage?tenant=acme&show=requests:key");
    eventually("it is shown", || usage().contains("app 100% 7"));

    // That scan does not excuse the export from its own.
    redis.run(&format!(
        "HSET tg1:test:{{acme}}:shared/h {} 1",
        now() / HOUR
    ));
    assert_eq!(
        admin.ok("GET /v1/export?limit=shared", NONE)["items"][0]["used"],
        1
    );

    const DOUBT: &str = "may not be here yet";
    assert!(!usage().contains(DOUBT));
    let sweep = tollgate_core::keyspace::in_hash_slot("test", "sweep", 0);
    redis.run(&format!("SET {sweep} {}", now()));
    assert_says(&usage(), &[DOUBT]);
    assert_says(&console.read("/statement?tenant=acme"), &[DOUBT]);
}
