//! `docs/selling.md`, followed from top to bottom.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::shell;
use crate::support::*;

#[test]
fn the_page_goes_from_a_new_customer_to_the_invoice_in_a_clone() {
    follow_page(&root(), "make run POLICY=price-plan PORT=10000");
}

#[test]
fn the_page_works_in_the_package_too() {
    let elsewhere = tempfile::tempdir().unwrap();
    let unpack = format!(
        "tar xzf '{}'/dist/tollgate-*.tar.gz --strip-components 1",
        root().display()
    );
    shell(elsewhere.path(), &unpack);
    follow_page(
        elsewhere.path(),
        "python3 scripts/run.py price-plan redis 10000",
    );
}

fn follow_page(place: &Path, start: &str) {
    let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
    let start = format!("exec {}", start.replace("10000", &port.to_string()));
    let mut sample = Process::spawn(
        Command::new("bash")
            .args(["-c", &start])
            .current_dir(place)
            .process_group(0),
    );
    sample.wait_for_port(port);
    eventually("it is ready", || sample.log().contains("Ctrl-C"));
    let (log, page) = (sample.log(), read("docs/selling.md"));
    let exports = log.lines().filter(|line| line.starts_with("  export "));
    let blocks = page
        .split("```")
        .filter_map(|block| block.strip_prefix("sh\n"));
    // A reader is slower than a call's cost is on its way to Redis.
    let steps = Vec::from_iter(exports.chain(blocks)).join("\nsleep 0.5\n");
    let script = steps
        .replace(":10000", &format!(":{port}"))
        .replace(":8080", &format!(":{}", free_port()))
        .replace(":8081", &format!(":{}", free_port()));
    let mut reader = Command::new("bash");
    reader
        .args(["-ec", &format!("trap 'kill 0' ERR\n{script}")])
        .env("TMPDIR", folder.path());
    let mut reader = Process::spawn(reader.current_dir(place).process_group(0));
    eventually("it ends", || !reader.is_running());
    shell(&root(), &format!("kill -INT -- -{}", sample.id()));
    eventually("the stand-in ends", || !sample.is_running());

    let log = reader.log();
    let statuses: Vec<_> = log
        .split("HTTP/1.1 ")
        .skip(1)
        .map(|rest| &rest[..3])
        .collect();
    assert_eq!(
        statuses,
        ["200", "200", "402", "200", "200", "200", "201"],
        "{log}"
    );
    for told in [
        "The balance of initech is 0.99994 USD: 2 paid in, less 1.00006 used.",
        "Of that, 0.99994 USD expires at ",
        "an allowance of 5 USD, of which 0 is left",
        r#"{"name":"credit","balance":0.99994,"#,
        "credit at 0 USD tenant=initech: -0.05012 left",
        "closing         9.93482 USD",
        "refused: insufficient_credit by credit",
        ":00:00Z,7.06518,",
        r#""balance":34.93482"#,
        r#""secret":"tgsk_"#,
        "/enter?link=",
        "0 problems, 0 warnings.",
        "Saved ",
    ] {
        assert!(log.contains(told), "{told}: {log}");
    }
}
