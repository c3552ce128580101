//! `check`, `explain`, `schema`, and help.

use crate::command::{as_saved_elsewhere, manual};
use crate::support::*;

fn booking() -> Tollgate {
    Tollgate::with_policy(&shipped_policy("booking-api"))
}

#[test]
fn the_shipped_policies_pass_the_loader_and_the_schema() {
    let schema = jsonschema::validator_for(&booking().json("schema")).unwrap();
    for name in ["booking-api", "llm-api", "platform-api", "runtime-keys"] {
        let policy = shipped_policy(name);
        Tollgate::with_policy(&policy)
            .run("check policy.json --strict")
            .ok();
        schema.validate(&policy).unwrap();
    }
    assert!(!schema.is_valid(&limits(json!([{"limit": 1, "windwo": "1m"}]))));
}

#[test]
fn the_policies_in_the_docs_are_valid() {
    let (tollgate, mut checked) = (booking(), 0);
    let schema = jsonschema::validator_for(&tollgate.json("schema")).unwrap();
    for page in manual::pages() {
        for block in read(&page)
            .split("```yaml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
            .filter(|block| block.contains("limits:"))
        {
            tollgate.write("block.yaml", block);
            tollgate.run("check block.yaml").ok();
            schema.validate(&yaml(block)).unwrap();
            checked += 1;
        }
    }
    assert!(checked > 5);
}

#[test]
fn an_error_has_its_field_and_its_line() {
    let tollgate = booking();
    let start = "name: a\nlimits:\n  - {name: a, per: [], limit: 1, window: 1s}\n  - name: b\n    per: [key]\n";
    for (rest, expected) in [
        (
            "    limit: 5\n    Window: 1m\n",
            "p.yaml:7: limits[1].Window: unknown field; did you mean `window`?",
        ),
        ("    limit: 5\n", "p.yaml:4: limits[1].window: is required"),
        (
            "    limit: 5\n    window: 1m\n    match:\n      - paths:\n          - /a\n          - b\n",
            "p.yaml:11: limits[1].match[0].paths[1]: a path starts",
        ),
        ("    limit: 5\n    limit: 6\n", "p.yaml:7: duplicate"),
        ("\tlimit: 5\n", "p.yaml:6: "),
        (
            "    match: [{paths: [/users/{id}]}]\n",
            "a path with {braces} needs quotes",
        ),
    ] {
        tollgate.write("p.yaml", format!("{start}{rest}"));
        tollgate.run("check p.yaml").fails_with(expected);
    }
    tollgate.write(
        "p.json",
        "{\n\t\"limits\": [\n\t\t{\"nmae\": \"a\"}\n\t]\n}",
    );
    let ran = tollgate.run("check p.json --json");
    let error = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["error"];
    assert_eq!(
        (ran.succeeded, &error["line"], &error["field"]),
        (false, &json!(3), &json!("limits[0].nmae"))
    );
    tollgate
        .run("check missing.yaml")
        .fails_with("cannot read missing.yaml");
    tollgate.write("latin.yaml", b"name: caf\xe9");
    tollgate.run("check latin.yaml").fails_with("UTF-8");
    tollgate.write("huge.yaml", " ".repeat(9 << 20));
    tollgate
        .run("check huge.yaml")
        .fails_with("the most is 4194304");
}

#[test]
fn a_policy_saved_by_another_editor_renders_the_same() {
    let tollgate = booking();
    let expected = tollgate.run("render envoy policy.json").ok();
    for text in [
        read("envoy/policies/booking-api.yaml"),
        format!("{:#}\n", shipped_policy("booking-api")),
    ] {
        for bytes in as_saved_elsewhere(&text) {
            tollgate.write("saved", bytes);
            assert_eq!(tollgate.run("render envoy saved").ok(), expected);
        }
    }
}

#[test]
fn check_refuses_what_will_not_do_what_it_seems_to_with_every_mistake_in_one_run() {
    let fields = |policy: Value, list: &str| -> Vec<String> {
        let ran = Tollgate::with_policy(&policy).run("check policy.json --json --strict");
        assert!(!ran.succeeded);
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        let found = report[list].as_array().unwrap().iter();
        let mut fields: Vec<_> = found
            .map(|it| it["field"].as_str().unwrap().to_string())
            .collect();
        fields.sort();
        fields
    };
    let mut policy = limits(json!([
        {"limit": 5, "match": [{"paths": ["/public/a/{id}"]}]},
        {"limit": 5, "match": [{"methods": ["GET"], "paths": ["/a"]}], "except": [{"methods": ["read"]}]},
        {"limit": 5, "match": []},
        {"limit": 5, "match": [{"paths": ["/**"]}], "except": [{"methods": ["read"]}], "per": ["tenant"]},
        {"limit": 5, "cost": 6, "history": "1d"},
        {"limti": 5, "algorithm": "bucket", "burst": 9, "match": [{"methods": ["ALL"], "paths": ["a", "/api/*"], "hosts": [".a.test"]}]},
    ]));
    (policy["exempt"], policy["identity"]) = (
        json!([{"paths": ["/public/**"]}]),
        json!({"tenant": [{"header": "x-tenant"}]}),
    );
    policy["store"] = json!({"local": {}});
    assert_eq!(
        fields(policy, "errors"),
        [
            "identity.tenant[0]",
            "limits[0].match",
            "limits[1].match",
            "limits[2].match",
            "limits[4].cost",
            "limits[4].history",
            "limits[5].algorithm",
            "limits[5].limti",
            "limits[5].match[0].hosts[0]",
            "limits[5].match[0].methods[0]",
            "limits[5].match[0].paths[0]",
            "limits[5].match[0].paths[1]",
        ]
    );

    let cost = json!({"response_header": "x-cost", "reserve": 40});
    let mut policy =
        limits(json!([{"limit": 100, "plans": {"none": 0, "free": 10}, "cost": cost}]));
    policy["identity"] = json!({"plan": [{"envoy": "connection.uri_san_peer_cert"}], "peer": [{"envoy": "source.address"}]});
    assert_eq!(
        fields(policy.clone(), "errors"),
        ["identity.peer[0].envoy", "identity.plan[0].envoy"]
    );
    policy["identity"] = json!({"plan": [{"header": "x-plan", "trusted": true}]});
    assert_eq!(fields(policy, "warnings"), ["limits[0].plans"]);

    let mut policy = shipped_policy("booking-api");
    policy["directory"]["static"]["keys"][1]["caps"] = json!({"key.read": 601, "key.write": 120});
    assert_eq!(
        fields(policy.clone(), "warnings"),
        ["directory.static.keys[1].caps.key.read"]
    );
    policy["directory"]["static"]["keys"][1]["caps"]["tenant"] = 5.into();
    assert_eq!(
        fields(policy, "errors"),
        ["directory.static.keys[1].caps.tenant"]
    );
}

#[test]
fn a_hint_names_what_was_meant_or_nothing() {
    let hint = |field: &str| {
        Tollgate::with_policy(&limits(json!([{"limit": 1, field: [401]}])))
            .run("check policy.json")
            .stderr
    };
    assert!(hint("status").contains("write `counts: "));
    assert!(hint("statuses").contains("did you mean `counts`?"));
    assert!(!hint("colour").contains("did you mean"));
}

#[test]
fn explain_says_which_limits_apply_on_which_counters_and_why_the_others_do_not() {
    let tollgate = booking();
    let line = "explain policy.json get /api/v1/./guests -H X-Api-Key:demo_acme_capped";
    let explained = tollgate.json(line);
    let column = |field: &str| -> Vec<Value> {
        explained["limits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|limit| limit[field].clone())
            .collect()
    };
    assert_eq!(column("applies"), [true, false, true, true, true]);
    assert_eq!(column("counter")[0], "tg1:booking:{acme}:key.read:kiosk");
    assert_eq!(
        column("reason")[..2],
        ["100 per 1m, cost 1", "no rule of `match` holds"]
    );
    assert!(!tollgate.run(line).ok().contains("demo_acme"));
    let by_id = "explain policy.json get /api/v1/./guests --key kiosk --tenant";
    assert_eq!(tollgate.json(&format!("{by_id} acme")), explained);
    tollgate
        .run(&format!("{by_id} globex"))
        .fails_with("has no key \"kiosk\"");
    for (request, outcome) in [
        ("GET https://api.test/api/v1/x", "unauthorized"),
        ("GET /healthz", "free"),
        (
            "GET /api/v1/x -H x-api-key:a -H x-api-key:b",
            "ambiguous_credentials",
        ),
    ] {
        assert_eq!(
            tollgate.json(&format!("explain policy.json {request}"))["outcome"],
            outcome
        );
    }
    let tollgate = Tollgate::with_policy(&limits(json!([{"limit": 5}])));
    assert!(
        tollgate
            .run("explain policy.json GET /")
            .ok()
            .contains("the request has no `key`")
    );
    assert_eq!(
        tollgate.json("explain policy.json GET / --attr key=k")["outcome"],
        "limited"
    );
}

#[test]
fn every_command_has_help_with_an_example_and_completions() {
    let tollgate = booking();
    let commands = "check,explain,render envoy,render istio,schema,keys put,keys cap,keys grant,keys revoke,keys list,keys import,\
                    tenants put,tenants list,tenants delete,keys delete,block,unblock,top,test,doctor,render envoy-gateway,\
        usage,reset,replay,completions";
    for command in commands.split(',') {
        assert!(
            tollgate
                .run(&format!("{command} --help"))
                .ok()
                .contains("Example"),
            "{command}"
        );
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            tollgate
                .run(&format!("completions {shell}"))
                .ok()
                .contains("revoke")
        );
    }
}

#[test]
fn explain_says_403_for_a_plan_of_0_and_names_the_source_that_would_read_a_credential() {
    let mut policy = limits(json!([{"limit": 5, "plans": {"free": 0}}]));
    policy["identity"] = json!({"plan": [{"query": "plan", "trusted": true}]});
    let tollgate = Tollgate::with_policy(&policy);
    assert!(
        tollgate
            .run("explain policy.json GET /?plan=free --attr key=k")
            .ok()
            .starts_with("Refused with 403")
    );
    let explained = std::process::Command::new(env!("CARGO_BIN_EXE_tollgate"))
        .args([
            "explain",
            "policy.json",
            "GET",
            "/",
            "-H",
            "Authorization: Token abc",
        ])
        .current_dir(&tollgate.folder)
        .output()
        .unwrap();
    assert!(
        String::from_utf8(explained.stdout)
            .unwrap()
            .contains("add {header: authorization} to identity.key")
    );
}

#[test]
fn a_slip_is_an_error_from_check_and_from_render_with_its_line() {
    let tollgate = booking();
    tollgate.write("p.yaml", "limits:\n- name: a\n  per: []\n  limit: 10.000\n  window: 1m\n  match: [{paths: [/a]}, {paths: [/b]}]\n  except: [{paths: [/b]}]\n");
    let checked = tollgate.run("check p.yaml").fails_with("p.yaml:6");
    assert!(
        checked.contains("p.yaml:4: limits[0].limit: has a decimal point")
            && checked.contains("match[1]: can never hold"),
        "{checked}"
    );
    let rendered = tollgate.run("render envoy p.yaml");
    rendered.fails_with("write `10000` or `10`");
}
