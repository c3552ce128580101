//! Calls and refusals that went through Envoy, as the pages tell them.

use crate::support::reading::{Reader, assert_says, words};
use crate::support::*;

#[test]
fn a_call_and_a_refusal_are_found_by_their_ids_and_a_hidden_limit_is_not_named() {
    let mut policy = with_directory(json!([
        {"name": "requests", "limit": 10, "history": "62d"},
        {"name": "covert", "per": ["tenant"], "limit": 1, "hidden": true, "history": "62d"},
    ]));
    policy["journal"] = "7d".into();
    policy["identity"] = json!({"covert": [{"record": "covert"}]});
    let gate = Gate::start(Store::Cluster, &policy);
    let tollgate = gate.command(&policy);
    let secret = tollgate.create_key("acme", "=app");
    tollgate.create_key("other", "app");
    tollgate.run("tenants put acme --attr covert=high").ok();
    let [call, refusal] = [200, 429].map(|status| {
        let response = gate.send(&get("/").key(&secret));
        assert_eq!(response.status, status);
        response.header("x-tollgate-id").unwrap().to_string()
    });
    let (admin, portal) = Admin::with_portal(&tollgate, "");
    let console = Browser::sign_in(admin.port, Admin::VIEWER_TOKEN);
    let [viewer, stranger] =
        ["acme", "other"].map(|tenant| Browser::enter(portal, &admin.link(tenant, "viewer")));
    eventually("both are listed", || {
        viewer.page("/calls.csv").lines().count() == 3
    });

    assert_says(&viewer.read("/"), &["requests 1 of 10"]);
    assert_says(&viewer.read("/usage"), &["=app 100% 1"]);
    assert_says(
        &viewer.read("/calls"),
        &[
            "=app GET Refused 429 There was no room left in a limit",
            "=app GET Answered 200",
        ],
    );
    assert_says(
        &console.read(&format!("/call?tenant=acme&id={refusal}")),
        &["no room left in the limit covert"],
    );
    assert_says(
        &viewer.read(&format!("/tenant?q={call}")),
        &["Answered 200", "requests 1"],
    );
    assert!(!viewer.read("/calls?only=refused").contains("Answered"));
    assert_says(&viewer.read("/calls?key=app"), &["Nothing matches"]);
    for (path, page) in viewer.crawl("/calls") {
        assert!(!page.contains("covert"), "{path}: {page}");
    }
    assert_eq!(
        console.page("/calls.csv?tenant=acme"),
        tollgate.run("calls --tenant acme --csv").ok()
    );

    for search in ["/tenant?q=", "/calls?key="] {
        let response = viewer.get(&format!("{search}{secret}"));
        assert!(response.status == 400 && !response.text().contains(&secret));
    }
    for (id, cause) in [
        (&*call, "no record of this request"),
        (&secret, "no request's id"),
    ] {
        let response = stranger.get(&format!("/call?id={id}"));
        assert!(response.status == 404 && !response.text().contains(&secret));
        assert_says(&words(&response.text()), &[cause]);
    }
}
