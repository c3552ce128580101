//! `test`.

use crate::command::as_saved_elsewhere;
use crate::support::*;

#[test]
fn every_shipped_policy_has_cases_and_passes_them_however_they_were_saved() {
    let files = std::fs::read_dir(root().join("envoy/policies"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for policy in files.filter(|path| path.is_file()) {
        let name = policy.file_stem().unwrap().to_str().unwrap();
        let tollgate = Tollgate::with_policy(&shipped_policy(name));
        for bytes in as_saved_elsewhere(&read(&format!("envoy/policies/cases/{name}.yaml"))) {
            tollgate.write("cases.yaml", bytes);
            let ran = tollgate.run("test policy.json cases.yaml");
            assert!(ran.succeeded, "{name}: {ran:?}");
        }
    }
}

#[test]
fn a_failure_shows_the_case_what_was_expected_and_the_deciding_limit() {
    let tollgate = Tollgate::with_policy(&limits(json!([{"name": "reads", "limit": 2}])));
    let run = |cases: &str| tollgate.pipe(cases, "test policy.json -");
    let ran = run(
        "- {request: GET /, key: s3cret, expect: 200}\n- {name: two more, request: GET /, key: s3cret, repeat: 2, expect: 200}",
    );
    let expected = "-:2: two more: request 2, at 2029-01-01T00:00:00Z\n  expected: status 200\n  got: status 429\n  deciding limit: reads\n1 of 2 cases passed.\n";
    assert_eq!((ran.succeeded, ran.stdout.as_str()), (false, expected));
    for (cases, cause) in [
        (
            "- {request: GET /, expect: ratelimited}",
            "did you mean `rate_limited`?",
        ),
        (
            "- {request: GET /, expect: {limit: read}}",
            "did you mean `reads`?",
        ),
        ("- {request: GET /, afer: 1s, expect: 200}", "afer"),
        (
            "- {request: GET /, at: 2027-01-02, expect: 200}\n- {request: GET /, at: 2027-01-01, expect: 200}",
            "-:2: at: the clock",
        ),
        (
            "- {request: GET /, expect: {status: null}}",
            "expected a status",
        ),
        ("[]", "has no cases"),
    ] {
        run(cases).fails_with(cause);
    }
}

#[test]
fn a_case_s_key_counts_wherever_the_policy_reads_it_and_a_claim_can_be_a_list() {
    for source in [
        json!({"header": "x-api-key"}),
        json!({"query": "api_key"}),
        json!({"basic_user": "authorization"}),
    ] {
        let mut policy =
            limits(json!([{"limit": 1, "match": [{"attributes": {"groups": ["beta"]}}]}]));
        policy["identity"] = json!({"key": [source], "groups": [{"metadata": ["jwt", "groups"], "lowercase": true}]});
        let case = |status| {
            format!(
                "- {{request: GET /, key: k, attributes: {{groups: [staff, Beta]}}, expect: {status}}}\n"
            )
        };
        Tollgate::with_policy(&policy)
            .pipe(&(case(200) + &case(429)), "test policy.json -")
            .ok();
    }
}
