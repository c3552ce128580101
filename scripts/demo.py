"""`make demo`: Envoy, Redis and `serve`, with made-up tenants and a trickle of real traffic."""

import argparse
import itertools
import json
import os
import random
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from datetime import datetime, timedelta, timezone
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from demo_data import TENANTS, Command, Key, Past
from run import HOST, TOLLGATE, ensure_free, render, start, start_envoy, start_redis, start_upstream, until_stopped
from tools import provide

POLICY = Path(__file__).with_name("demo.yaml")
# Everything here is made up and listens on loopback, so nothing needs to be secret.
TOKENS = {role: f"demo-{role}-token" for role in ("admin", "support", "viewer")}
SECRETS = {f"TOLLGATE_{role.upper()}_TOKEN": token for role, token in TOKENS.items()} | {
    "TOLLGATE_PORTAL_SECRET": "the-demo-signs-its-links-with-this",
    "TOLLGATE_WEBHOOK_SECRET": "whsec_dGhlIGRlbW8gc2lnbnMgaXRzIHdlYmhvb2tz",
}
BANNER = "This is a demo. Its tenants and their past use are made up."
SECONDS_BETWEEN_CALLS = 1


def send(port: int, line: str, token: str, body: object) -> tuple[int, Any]:
    """`line` is a method and a path. Returns the status, and the JSON of the answer."""
    method, path = line.split()
    with closing(HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request(method, path, json.dumps(body), {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return response.status, json.load(response)


def write_to_redis(port: int, commands: Iterable[Command]) -> None:
    with socket.create_connection((HOST, port)) as connection, connection.makefile("rb") as replies:
        for command in commands:
            words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
            connection.sendall(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(it), it) for it in words))
            if (reply := replies.readline()).startswith(b"-"):
                sys.exit(f"Redis refused the demo's data: {reply.decode()}")


class Demo:
    """The servers, which listen on these ports and end with `stack`."""

    def __init__(self, stack: ExitStack, gateway: int, console: int, portal: int) -> None:
        self.gateway, self.console, self.portal = gateway, console, portal
        self.secrets: list[tuple[Key, str]] = []
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream, self.redis = start_upstream(stack), start_redis(stack, folder)
        self.redis_url = f"redis://{HOST}:{self.redis}"

        # The user's own settings may name a real deployment.
        for name in [name for name in os.environ if name.startswith("TOLLGATE_")]:
            del os.environ[name]
        os.environ.update(SECRETS)
        flags = [f"--policy={POLICY}", f"--redis={self.redis_url}", f"--listen={HOST}:{self.console}"]
        flags += [
            f"--portal={HOST}:{self.portal}",
            "--portal-keys=10",
            "--portal-name=Example AI",
            f"--banner={BANNER}",
        ]
        flags += ["--portal-color=#0a7d55", f"--webhook=http://{HOST}:{upstream}/notices"]
        flags += [f"--usage-webhook=http://{HOST}:{upstream}/usage"]
        serve = start(stack, self.console, str(TOLLGATE), "serve", *flags, output=subprocess.DEVNULL)
        self.add_tenants()

        config = folder / "envoy.yaml"
        if not render(POLICY, config, self.gateway, upstream, self.redis_url):
            sys.exit("The demo's policy could not be rendered.")
        self.servers = [serve, start_envoy(stack, config, self.gateway, subprocess.DEVNULL)]
        # So the first look at the pages finds calls, refusals and notices.
        for key, secret in self.secrets:
            for _ in range(2 * (key.cap or 1)):
                self.call(key, secret)

    def api(self, line: str, body: object) -> Any:  # noqa: ANN401
        status, answer = send(self.console, line, TOKENS["admin"], body)
        if status >= 300:
            sys.exit(f"{line} failed: {answer['detail']}")
        return answer

    def add_tenants(self) -> None:
        now = datetime.now(timezone.utc)
        for tenant in TENANTS:
            past = Past(tenant, now)
            secrets = past.add_records(self.api)
            self.secrets += [(key, secrets[key.id]) for key in tenant.keys]
            write_to_redis(self.redis, past.commands())
        self.api("POST /v1/blocks", {"address": "203.0.113.0/24", "until": (now + timedelta(days=2)).isoformat()})

    def call(self, key: Key, secret: str) -> None:
        line = f"POST /v1/chat/completions?tokens={random.randint(20, 200)}"
        send(self.gateway, line, secret, {"model": key.model, "max_tokens": 1000})

    def trickle(self) -> int:
        """Calls with each key in turn, and more often with those that have a cap, until a server ends."""
        callers = itertools.cycle([caller for caller in self.secrets for _ in range(3 if caller[0].cap else 1)])
        while all(server.poll() is None for server in self.servers):
            self.call(*next(callers))
            time.sleep(SECONDS_BETWEEN_CALLS)
        return 1


def show(stack: ExitStack, port: int) -> int:
    demo = Demo(stack, port, port + 1, port + 2)
    link = demo.api(f"POST /v1/tenants/{TENANTS[0].name}/portal-links", {"role": "owner", "for": "24h"})["url"]
    print(f"\n{BANNER} The calls from now on are real.\n")
    print(f"  The console: http://{HOST}:{demo.console}/")
    print(f"    Sign in with {', '.join(TOKENS.values())}.")
    print(f"\n  A customer's page: {link}")
    print("    That link works once, within five minutes. A tenant's settings in the console make more.")
    print("\nTo call the API yourself, or to use the command:\n")
    call, site = json.dumps({"model": "large"}), f"http://{HOST}:{demo.gateway}"
    print(f"  curl -i -H 'Authorization: Bearer {demo.secrets[0][1]}' -d '{call}' {site}/v1/chat/completions")
    print(f"  export TOLLGATE_POLICY={shlex.quote(str(POLICY))} TOLLGATE_REDIS={demo.redis_url}")
    print(f"  export PATH={shlex.quote(str(TOLLGATE.parent))}:$PATH")
    print("\nCtrl-C stops everything, and keeps nothing.", flush=True)
    return demo.trickle()


def main() -> int:
    parser = argparse.ArgumentParser(prog="make demo", usage=argparse.SUPPRESS)
    parser.add_argument("port", metavar="PORT", type=int)
    port = parser.parse_args().port
    for offset in range(3):
        ensure_free(port + offset)
    for program in ("envoy", "redis-server"):
        provide(program)
    return until_stopped(lambda stack: show(stack, port))


if __name__ == "__main__":
    sys.exit(main())
