"""`make demo`. That it ends cleanly is checked where it is stopped, in conftest.py."""

from collections.abc import Callable

from servers import RunningDemo, Site, eventually
from visitor import Visitor

MADE_UP = "past use are made up"


def test_its_console_has_refusals_notices_and_healthy_webhooks(plain: Site, visit: Callable[..., Visitor]) -> None:
    admin = visit(plain).sign_in("admin")
    eventually("a scan has found the refusals", lambda: admin.sees_on_reload("nightly-sync There was no room left"))
    refused = admin.page.get_by_role("table", name="Refusals").inner_text()
    assert "initech" in refused and "contoso" not in refused
    admin.sees("budget reached 80%", "initech Out of credit", "Redis Healthy", "Webhook for notices Healthy")
    eventually("the usage feed has run", lambda: admin.sees_on_reload("Usage feed Healthy"))
    assert MADE_UP in admin.page.get_by_role("banner").inner_text()


def test_its_link_and_its_key_work(demo: RunningDemo, plain: Site, visit: Callable[..., Visitor]) -> None:
    assert demo.call(demo.printed(r"Bearer (\w+)")) == 200
    customer = visit(plain).enter(demo.printed(r"page: +(\S+)"))
    customer.sees("acme", "nightly-sync")
    customer.follow("Usage")
    assert customer.page.locator(".chart .column").count() >= 7
    assert MADE_UP in customer.page.get_by_role("banner").inner_text()
