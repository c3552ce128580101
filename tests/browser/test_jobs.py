"""Each role does each of its jobs by clicking, with and without a path prefix, and Envoy obeys."""

from collections.abc import Callable

from playwright.sync_api import expect
from servers import RunningDemo, Site, eventually
from visitor import Visitor

Visit = Callable[..., Visitor]
# All that a role which only reads is offered.
FOR_READERS = {"Find", "Show", "Search", "Filter", "Usage", "Calls", "Download CSV", "See changes", "Next page"}


def answers(demo: RunningDemo, secret: str, status: int) -> None:
    eventually(f"Envoy answers {status}", lambda: demo.call(secret) == status)


def test_the_admin_takes_a_tenant_from_its_start_to_its_end(demo: RunningDemo, site: Site, visit: Visit) -> None:
    admin, tenant = visit(site).sign_in("admin", "tenants"), f"admins-{site.name}"
    admin.follow("New tenant")
    admin.send("Add tenant", {"Name": tenant})
    admin.follow("New key")
    admin.send("Make key", {"Name": "app", "Attribute: team": "search"})
    secret = admin.secret()
    answers(demo, secret, 402)

    admin.find_tenant(tenant)
    admin.follow("Credit", "Add credit")
    admin.send("Add credit", {"Amount": "twenty", "Reference": "invoice-1"})
    expect(admin.field("Amount")).to_have_attribute("aria-invalid", "true")
    expect(admin.field("Reference")).to_have_value("invoice-1")
    admin.send("Add credit", {"Amount": "20"})
    admin.follow("Refund")
    admin.send("Refund", {"Amount": "5"})
    admin.sees("15.00 USD", "invoice-1")
    assert demo.call(secret) == 200

    admin.follow("Settings", "Change plan")
    admin.send("Save", {"Plan": "pro"})
    admin.follow("Edit terms")
    admin.send("Save", {"Discount": "20%", "Billing day": "15"})
    admin.sees("Plan pro", "Day 15", "20%")

    admin.find_tenant(tenant)
    admin.follow("app", "Set a cap")
    admin.send("Set cap", {"Limit": "requests", "Amount": "1"})
    answers(demo, secret, 429)
    admin.press("Lift")
    answers(demo, secret, 200)
    admin.follow("Reset")
    admin.send("Reset counters", {"Limit": "requests"})
    admin.sees("have been reset", "0 of 600")

    admin.follow("Edit")
    admin.send("Save", {"Allowed models": "small"})
    answers(demo, secret, 403)
    admin.follow("Rotate")
    admin.send("Rotate key", {"The old secret stops working": "0s"})
    rotated = admin.secret()
    answers(demo, secret, 401)
    assert demo.call(rotated) == 403
    admin.follow("Done", "Revoke")
    admin.press("Revoke key")
    answers(demo, rotated, 401)

    admin.find_tenant(tenant)
    admin.follow("Settings", "See changes")
    admin.sees("Revoked the key", "Booked a refund", "admin through the console")
    admin.find_tenant(tenant)
    admin.follow("Settings", "Delete")
    admin.send("Delete tenant", {"Type its name to confirm": tenant})
    admin.sees("Deleted.", "acme")
    assert tenant not in admin.text()
    admin.press("Sign out")
    admin.page.goto(site.console)
    admin.sees("Sign in")


def test_the_admin_lets_a_customer_in_and_out(site: Site, visit: Visit) -> None:
    site.add_tenant(tenant := f"guests-{site.name}", "app")
    admin = visit(site).sign_in("admin", f"terms?tenant={tenant}")
    admin.follow("Make a link")
    admin.press("Make link")
    link = admin.secret()
    customer = visit(site).enter(link)
    customer.sees(tenant, "app")
    visit(site).enter(link).sees("has been used")

    admin.follow("Done", "Sign everyone out")
    admin.press("Sign everyone out")
    assert customer.sees_on_reload("You are not signed in")


def test_support_grants_and_blocks_for_a_while(demo: RunningDemo, site: Site, visit: Visit) -> None:
    [secret] = site.add_tenant(tenant := f"supported-{site.name}", "app")
    support = visit(site, runs_scripts=False).sign_in("support")
    support.find_tenant(tenant[:-2])
    support.follow(tenant, "app")
    assert support.controls() - FOR_READERS == {"Give a grant", "Block"}
    support.follow("Give a grant")
    support.send("Give grant", {"Limit": "requests", "Amount": "90", "Ends": "8d"})
    support.sees("must end within 7 days")
    support.send("Give grant", {"Ends": "2h"})
    support.sees("0 of 90")

    support.follow("Block")
    support.press("Block")
    answers(demo, secret, 403)
    support.press("Lift the block")
    answers(demo, secret, 200)

    support.follow("Blocks", "New block")
    support.send("Block", {"Or a tenant": tenant})
    answers(demo, secret, 403)
    expect(support.page.get_by_role("row").filter(has_text="203.0.113.0/24").get_by_role("button")).to_have_count(0)
    support.press("Lift", row=tenant)
    answers(demo, secret, 200)


def test_the_viewer_finds_why_a_request_was_refused(site: Site, visit: Visit) -> None:
    viewer = visit(site).sign_in("viewer")
    for link in ["Tenants", "Blocks", "Policy", "Changes"]:
        viewer.follow(link)
        assert viewer.controls() <= FOR_READERS
    viewer.find_tenant("Initech")
    viewer.follow("initech", "Calls")
    viewer.go_by(viewer.page.get_by_role("row").filter(has_text="Refused").first.get_by_role("link").first)
    request = viewer.page.locator(".lead code").inner_text()
    viewer.find_tenant("initech")
    viewer.send("Find", {"Find a key, or a request by its id": request})
    viewer.sees(request, "Refused 402", "insufficient_credit")
    viewer.page.goto(site.console + "payment?tenant=initech")
    viewer.sees("That is not allowed")


def test_the_owner_stops_a_key_that_is_being_drained(demo: RunningDemo, site: Site, visit: Visit) -> None:
    [leaked] = site.add_tenant(tenant := f"owned-{site.name}", "app")
    assert demo.call(leaked, tokens=200_000) == 200
    owner = visit(site).enter_as("owner", tenant)
    owner.follow("app")
    eventually("the drain shows", lambda: owner.sees_on_reload("3.00 of 100.00 USD"))
    owner.follow("Set a cap")
    owner.send("Set cap", {"Limit": "key-budget", "Amount": "2"})
    answers(demo, leaked, 429)

    owner.follow("Rotate")
    owner.send("Rotate key", {"The old secret stops working": "0s"})
    owner.page.get_by_role("button", name="Copy").click()
    expect(owner.page.get_by_role("button", name="Copied")).to_be_visible()
    rotated = owner.page.evaluate("navigator.clipboard.readText()")
    assert not owner.sees_on_reload(rotated)
    answers(demo, leaked, 401)
    assert demo.call(rotated) == 429
    owner.page.goto(site.portal + "key?key=app")
    owner.press("Lift")
    answers(demo, rotated, 200)

    owner.follow(tenant, "New key")
    owner.send("Make key", {"Name": "second"})
    second = owner.secret()
    assert demo.call(second) == 200
    owner.follow("Done", "Revoke")
    owner.press("Revoke key")
    answers(demo, second, 401)
    owner.press("Sign out")
    owner.sees("You are signed out")


def test_a_tenant_s_viewer_reads_and_downloads(site: Site, visit: Visit) -> None:
    viewer = visit(site, runs_scripts=False).enter_as("viewer", "northwind")
    viewer.follow("orders")
    assert viewer.controls() <= FOR_READERS
    viewer.follow("northwind")
    for tab, cell in [("Usage", "budget"), ("Calls", "orders"), ("Credit", "first-payment"), ("Statements", "catalog")]:
        viewer.follow(tab)
        assert {it for it in viewer.controls() if not it.startswith(("←", "Earlier", "Previous"))} <= FOR_READERS
        rows = viewer.download(viewer.page.get_by_role("link", name="Download CSV"))
        assert any(cell in row for row in rows), rows
    viewer.page.goto(site.portal + "tenant?tenant=acme")
    viewer.sees("Not found")
