"""What the browser visits: `make demo`, and a second `serve` on its Redis, behind an Envoy that adds path prefixes."""

import json
import os
import random
import re
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from demo import POLICY, SECRETS, TOKENS, send
from run import HOST, TOLLGATE, free_port, is_listening, start, start_envoy
from tools import ROOT

PATIENCE_SECONDS = 30


def eventually(what: str, holds: Callable[[], object]) -> None:
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < give_up_at, f"this never happened: {what}"
        time.sleep(0.1)


@dataclass
class Site:
    """The addresses of a console and its portal, and the port of the API that makes links to that portal."""

    name: str
    console: str
    portal: str
    api_port: int

    def api(self, method: str, *path: str, **body: object) -> Any:  # noqa: ANN401
        address = "/".join(quote(part, safe="") for part in ("v1", *path))
        status, answer = send(self.api_port, f"{method} /{address}", TOKENS["admin"], body)
        assert status < 300, answer
        return answer

    def add_tenant(self, tenant: str, *keys: str) -> list[str]:
        """Adds one that has credit, and returns its keys' secrets."""
        self.api("PUT", "tenants", tenant)
        self.api("PUT", "tenants", tenant, "credits", "first", amount=20)
        return [self.api("POST", "tenants", tenant, "keys", id=key)["secret"] for key in keys]


class RunningDemo:
    """`make demo`, as a user starts it. With MAKE=true it takes the build that is there."""

    def __init__(self, log: Path) -> None:
        # The system picks the ports of other servers above this range.
        ports = (random.randrange(20000, 30000) for _ in range(100))
        self.port = next(port for port in ports if not any(is_listening(port + offset) for offset in range(3)))
        self.log = log
        with log.open("w") as output:
            command = ["make", "--no-print-directory", "demo", "MAKE=true", f"PORT={self.port}"]
            self.process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)

    def wait_until_ready(self) -> None:
        while "Ctrl-C" not in self.log.read_text():
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.1)

    def printed(self, pattern: str) -> str:
        found = re.search(pattern, self.log.read_text())
        assert found, self.log.read_text()
        return found[1]

    def site(self) -> Site:
        console, portal = self.printed(r"console: +(\S+)"), self.printed(r"page: +(\S+/)enter")
        return Site("plain", console, portal, self.port + 1)

    def call(self, secret: str, tokens: int = 100) -> int:
        """Calls a model through Envoy, and returns the status."""
        return send(self.port, f"POST /v1/chat/completions?tokens={tokens}", secret, {"model": "large"})[0]

    def press_ctrl_c(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(PATIENCE_SECONDS)


def start_under_prefixes(stack: ExitStack, folder: Path, redis_url: str) -> Site:
    proxy, console, portal = free_port(), free_port(), free_port()
    prefixes = {"/internal/tollgate/": console, "/account/usage/": portal}
    site = Site("prefixed", *(f"http://{HOST}:{proxy}{prefix}" for prefix in prefixes), console)
    flags = [f"--policy={POLICY}", f"--redis={redis_url}", f"--listen={HOST}:{console}"]
    flags += [f"--portal={HOST}:{portal}", f"--portal-url={site.portal}", "--portal-keys=10"]
    variables = [f"{name}={value}" for name, value in SECRETS.items()]
    start(stack, console, "env", "-i", *variables, str(TOLLGATE), "serve", *flags, output=subprocess.DEVNULL)
    config = folder / "proxy.json"
    config.write_text(json.dumps(proxy_config(proxy, prefixes)))
    start_envoy(stack, config, proxy)
    return site


def proxy_config(port: int, prefixes: dict[str, int]) -> object:
    def address(port: int) -> object:
        return {"socket_address": {"address": HOST, "port_value": port}}

    def cluster(port: int) -> object:
        endpoints = [{"lb_endpoints": [{"endpoint": {"address": address(port)}}]}]
        return {"name": str(port), "load_assignment": {"cluster_name": str(port), "endpoints": endpoints}}

    def typed(name: str, **config: object) -> object:
        return {"name": name, "typed_config": {"@type": f"type.googleapis.com/envoy.extensions.{name}", **config}}

    routes = [
        {"match": {"prefix": prefix}, "route": {"cluster": str(upstream), "prefix_rewrite": "/", "timeout": "60s"}}
        for prefix, upstream in prefixes.items()
    ]
    manager = typed(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="pages",
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]},
        http_filters=[typed("filters.http.router.v3.Router")],
    )
    listener = {"address": address(port), "filter_chains": [{"filters": [manager]}]}
    return {"static_resources": {"listeners": [listener], "clusters": [cluster(it) for it in prefixes.values()]}}
