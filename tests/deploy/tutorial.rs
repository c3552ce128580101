//! `docs/tutorial.md`, followed from top to bottom with the package's command and module.
//! `$INSTALLED_IN` names the folder of another build of the command.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::shell;
use crate::support::*;

/// The tutorial's blocks as one script. Its first block builds what `dist/` already has.
fn script() -> String {
    let page = read("docs/tutorial.md");
    let blocks = page.split("```").skip(1).step_by(2).skip(1);
    let steps = blocks.map(|block| match block.split_once('\n').unwrap() {
        ("yaml", policy) => format!("cat > policy.yaml <<'END'\n{policy}END\n"),
        (_, commands) => commands.into(),
    });
    let mut script: String = steps.collect();
    for port in ["10000", "6390", "8080", "9901"] {
        script = script.replace(port, &free_port().to_string());
    }
    // Redis saves as it stops, and stays up if its folder has gone by then.
    script.push_str("wait\n");
    // Where a reader sees a change arrive within a second, a loaded machine can need longer.
    script.replace("sleep 1", "sleep 3")
}

#[test]
fn the_tutorial_gives_the_answers_that_it_promises() {
    let folder = tempfile::tempdir().unwrap();
    let archive = format!("'{}'/dist/tollgate-*.tar.gz", root().display());
    shell(
        folder.path(),
        &format!(
            "mkdir package && tar xzf {archive} -C package --strip-components 1 && cp package/tollgate.wasm ."
        ),
    );
    let commands =
        std::env::var_os("INSTALLED_IN").map_or_else(|| folder.path().join("package"), Into::into);
    let path = format!("{}:{}", commands.display(), std::env::var("PATH").unwrap());
    eventually("the hour has half a minute left", || {
        now() % 3_600_000 < 3_570_000
    });
    let mut shell = Process::spawn(
        Command::new("bash")
            .args(["-ec", &format!("trap 'kill 0' ERR\n{}", script())])
            .env("PATH", path)
            .current_dir(&folder)
            .process_group(0),
    );
    eventually("it ends", || !shell.is_running());
    let log = shell.log();
    let after = |label: &str| -> Vec<&str> {
        let rests = log.split(label).skip(1);
        rests
            .filter_map(|rest| rest.split_whitespace().next())
            .collect()
    };
    assert_eq!(
        after("HTTP/1.1 "),
        ["401", "200", "200", "200", "429", "200", "200"],
        "{log}"
    );
    assert_eq!(
        after("x-ratelimit-remaining: "),
        ["2", "1", "0", "0", "96", "495"]
    );
    assert!(log.contains("0 problems, 0 warnings."), "{log}");
}
