"""All tests share one demo and one Chromium. Each changes only tenants of its own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest
from chromium import chromium
from playwright.sync_api import Browser
from run import is_listening
from servers import RunningDemo, Site, eventually, start_under_prefixes
from visitor import Visitor


@pytest.fixture(scope="session")
def demo(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RunningDemo]:
    demo = RunningDemo(tmp_path_factory.mktemp("demo") / "output")
    try:
        demo.wait_until_ready()
        yield demo
    finally:
        demo.press_ctrl_c()
    ports = [demo.port, demo.port + 1, demo.port + 2, int(demo.printed(r"redis://\S+:(\d+)"))]
    eventually("Ctrl-C has ended the demo's servers", lambda: not any(map(is_listening, ports)))
    assert "Traceback" not in demo.log.read_text()


@pytest.fixture(scope="session")
def plain(demo: RunningDemo) -> Site:
    return demo.site()


@pytest.fixture(scope="session")
def prefixed(demo: RunningDemo, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    with ExitStack() as stack:
        yield start_under_prefixes(stack, tmp_path_factory.mktemp("proxy"), demo.printed(r"TOLLGATE_REDIS=(\S+)"))


@pytest.fixture(params=["plain", "prefixed"])
def site(request: pytest.FixtureRequest) -> Site:
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser: Browser) -> Iterator[Callable[..., Visitor]]:
    """Opens a browser with no cookies."""
    visitors: list[Visitor] = []

    def visit(site: Site, **options: bool) -> Visitor:
        visitors.append(Visitor(browser, site, **options))
        return visitors[-1]

    yield visit
    for visitor in visitors:
        visitor.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []
