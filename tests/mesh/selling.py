"""docs/kubernetes.md, and an API that is sold behind either control plane."""

import base64
import gzip
import http.client
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cluster import ROOT, eventually
from traffic import get
from user import User, steps

PORTAL = "usage.example.com"
CHAT = json.dumps({"model": "small", "max_tokens": 10})


def write_policy(user: User) -> None:
    """A call reads 40 tokens and writes 10, which costs 0.06 USD."""
    credit = {"name": "credit", "per": ["tenant"], "cost": "money", "algorithm": "balance", "history": "7d"}
    pace = {"name": "pace", "per": ["key"], "algorithm": "token_bucket", "limit": 2, "window": "1s", "burst": 1}
    user.write_policy(
        "sold",
        limits=[credit, pace | {"wait": "10s"}],
        llm={"models": {"small": {"input": "1000 USD", "output": "2000 USD"}}},
        directory={"redis": {"cache": "100ms"}, "required": "all"},
        exempt=[{"hosts": [PORTAL]}],
        journal="1d",
    )


class Backend:
    """The operator's own, which calls the admin API."""

    def __init__(self, user: User, control_plane: str) -> None:
        (user.cluster.folder / "envoy").symlink_to(ROOT / "envoy")
        user.shell(steps("kubernetes.md", "Deploy it"))
        user.shell(steps("kubernetes.md", f"Publish the portal on {control_plane}"))
        self.address = f"{user.pod('tollgate').address}:9080"
        secret = user.cluster.get("--namespace tollgate secret tollgate")
        self.token = base64.b64decode(secret["data"]["admin-token"]).decode()

    def call(self, path: str, body: object = None, method: str | None = None) -> Any:  # noqa: ANN401
        request = urllib.request.Request(
            f"http://{self.address}/v1/tenants/acme/{path}",
            body and json.dumps(body).encode(),
            {"authorization": f"Bearer {self.token}"},
            method=method,
        )
        with urllib.request.urlopen(request, timeout=30) as reply:
            return json.load(reply)


def expect_calls_to_wait_and_be_billed(backend: Backend, url: str) -> str:
    """Returns the id of one of them."""
    chat = f"{url}/v1/chat/completions"
    eventually("a key is required", lambda: all(get(chat, body=CHAT)[0].status == 401 for _ in range(8)))
    key = backend.call("keys", {"id": "app", "allow": {"model": ["small"]}})["secret"]
    assert get(chat, key, CHAT)[0].status == 402
    backend.call("credits/first", {"amount": 5}, "PUT")

    def call(_: int) -> http.client.HTTPResponse:
        return get(chat, key, gzip.compress(CHAT.encode()), content_encoding="gzip")[0]

    with ThreadPoolExecutor() as pool:
        responses = list(pool.map(call, range(5)))
    assert [response.status for response in responses] == [200] * 5
    assert max(int(response.getheader("x-ratelimit-waited") or 0) for response in responses) > 500

    def billed() -> dict[str, float]:
        entries = backend.call("calls")["items"]
        return {entry["id"]: entry["costs"]["credit"] for entry in entries if "refused" not in entry}

    expected = {response.getheader("x-tollgate-id"): 0.06 for response in responses}
    eventually("each call is in the journal", lambda: billed() == expected)
    return next(iter(expected))


def expect_the_portal_to_show(backend: Backend, gateway: str, call_id: str) -> None:
    eventually("the portal's route works", lambda: b"signed out" in get(f"{gateway}/enter", host=PORTAL)[1])
    link = backend.call("portal-links", {"role": "owner", "for": "1h"})["url"]
    entered = get(link.replace(f"https://{PORTAL}", gateway), host=PORTAL)[0]
    assert entered.status == 303
    cookie = entered.getheader("set-cookie").partition(";")[0]
    assert call_id.encode() in get(f"{gateway}/calls", host=PORTAL, cookie=cookie)[1]
    assert get(f"{gateway}/v1/tenants", backend.token, host=PORTAL)[0].status == 404
