"""Every page, for a tenant whose names are markup: they stay text, and axe-core finds nothing serious."""

import re
from collections.abc import Callable
from urllib.parse import urlencode, urlsplit

import pytest
from servers import RunningDemo, Site, eventually
from tools import ROOT
from visitor import Visitor

Visit = Callable[..., Visitor]

TENANT = "<img src=x onerror=alert(1)>"
KEY = "\"'></a></title><script>alert(2)</script>&amp;"
FORMULA = "=SUM(1,2)"
TEAM = "</text><svg onload=alert(3)>"
PAYMENT = "</td><iframe src=x>"
INJECTED = "[onerror], [onload], iframe, img[src=x], script:not([src='script.js'])"
SOURCES = (ROOT / "src" / "server" / "pages").rglob("*.rs")
PAGES = {name for file in SOURCES for name in re.findall(r'route\(\s*"/([a-z-]*)",\s*get', file.read_text())}


@pytest.fixture(scope="module", autouse=True)
def tenant_with_odd_names(demo: RunningDemo, plain: Site) -> None:
    """It has calls, a refusal, a notice, a block, and a key that is at its limit."""
    secret, other = plain.add_tenant(TENANT, KEY, FORMULA)
    plain.api("PATCH", "tenants", TENANT, "keys", KEY, attributes={"team": TEAM}, caps={"key-budget": 10})
    plain.api("PUT", "tenants", TENANT, grants={f"team-budget:{TEAM}": 11})
    plain.api("PUT", "tenants", TENANT, "credits", PAYMENT, amount=1)
    assert [demo.call(other), demo.call(secret, tokens=1_200_000)] == [200, 200]
    eventually("the key is refused", lambda: demo.call(secret) == 429)
    plain.api("POST", "blocks", tenant=TENANT, key=FORMULA)


def check(visitor: Visitor) -> None:
    assert visitor.page.locator(INJECTED).count() == 0, visitor.page.url
    visitor.audit()


def walk(visitor: Visitor, site: str, *first: str) -> dict[str, str]:
    """Checks one page of each kind that links lead to. Returns their texts by their names."""
    waiting, texts = [site + address for address in first], {}
    while waiting:
        address = waiting.pop(0)
        name = urlsplit(address).path.rpartition("/")[2]
        if name in texts or name.endswith(".csv"):
            continue
        response = visitor.page.goto(address)
        assert response and response.ok, address
        check(visitor)
        texts[name] = visitor.text()
        links = visitor.page.locator("a").evaluate_all("links => links.map(link => link.href)")
        waiting += [link for link in links if "tenant=" not in link or urlencode({"tenant": TENANT}) in link]
    return texts


def test_every_page_of_the_console(prefixed: Site, visit: Visit) -> None:
    admin = visit(prefixed).sign_in("admin")
    eventually("a scan has found the tenant", lambda: admin.sees_on_reload(f"team={TEAM}"))
    texts = walk(admin, prefixed.console, "", "key?" + urlencode({"tenant": TENANT, "key": KEY}))
    assert set(texts) == PAGES
    for name in ["", "tenants", "blocks", "changes", "tenant", "usage", "calls", "call", "statement", "delete"]:
        assert TENANT in texts[name], name
    for name in ["", "changes", "tenant", "key", "calls", "statement", "rotate-key"]:
        assert KEY in texts[name], name
    assert PAYMENT in texts["credit"] and TEAM in texts["terms"]


def test_every_page_of_the_portal(prefixed: Site, visit: Visit) -> None:
    owner = visit(prefixed).enter_as("owner", TENANT)
    texts = walk(owner, prefixed.portal, "", "key?" + urlencode({"key": KEY}))
    assert set(texts) >= {"", "key", "usage", "calls", "call", "credit", "statement", "cap", "new-key", "revoke-key"}
    assert TENANT in texts[""] and KEY in texts[""] and TEAM in texts["key"]


def test_the_pages_that_no_link_leads_to(prefixed: Site, visit: Visit) -> None:
    admin = visit(prefixed)
    admin.page.goto(prefixed.console)
    admin.send("Sign in", {"Token": "wrong"})
    check(admin)
    admin.sign_in("admin", "new-key?" + urlencode({"tenant": TENANT}))
    admin.send("Make key", {"Name": PAYMENT, "Allowed addresses": TENANT})
    assert admin.field("Allowed addresses").input_value() == TENANT
    check(admin)
    admin.send("Make key", {"Allowed addresses": ""})
    admin.sees(PAYMENT, "Copy it now")
    check(admin)
    for address in ["tenants?" + urlencode({"q": KEY}), "tenant?" + urlencode({"tenant": KEY})]:
        admin.page.goto(prefixed.console + address)
        admin.sees(KEY)
        check(admin)

    customer = visit(prefixed).enter_as("viewer", TENANT)
    customer.press("Sign out")
    check(customer)


def test_names_stay_text_in_charts_and_downloads(prefixed: Site, visit: Visit) -> None:
    owner = visit(prefixed).enter_as("owner", TENANT)
    owner.follow("Usage")
    owner.send("Show", {"Limit": "key-budget:key"})
    assert owner.page.locator(".legend li").all_inner_texts() == [KEY, FORMULA]
    assert KEY in "".join(owner.page.locator(".chart title").all_text_contents())
    check(owner)

    for tab, name in [(None, KEY), ("Calls", KEY), ("Credit", PAYMENT), ("Statements", TEAM)]:
        owner.follow(*filter(None, [tab]))
        cells = [cell for row in owner.download(owner.page.get_by_role("link", name="Download CSV")) for cell in row]
        # An apostrophe keeps a spreadsheet from running a cell.
        assert name in [cell.removeprefix("'") for cell in cells], cells
        assert not any(cell.startswith("=") for cell in cells), cells
