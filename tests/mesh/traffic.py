"""The API behind the proxies, and its callers."""

import base64
import collections
import hmac
import http.client
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import eventually

JWT_SECRET = b"a secret that is long enough for HS256"


class Api(BaseHTTPRequestHandler):
    """Answers 200, or 401 if the path says so. A path that ends in /stream/N takes N seconds."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        seconds = int(self.path.partition("/stream/")[2] or 0)
        self.send_response(401 if "unauthorized" in self.path else 200)
        self.send_header("content-length", str(seconds))
        self.end_headers()
        for _ in range(seconds):
            time.sleep(1)
            self.wfile.write(b".")

    def do_POST(self) -> None:
        """A language model that has read 40 tokens and written 10."""
        received = len(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps({"received": received, "usage": {"input_tokens": 40, "output_tokens": 10}}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_: object) -> None:
        """Proxies that are ended leave connections behind."""


def serve(port: int) -> Server:
    """At every pod's address, all of which are on loopback."""
    server = Server(("", port), Api)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def get(
    url: str, key: str | None = None, body: str | bytes | None = None, **headers: str
) -> tuple[http.client.HTTPResponse, bytes]:
    """With a body, it is a POST."""
    host, _, path = url.partition("/")
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection = http.client.HTTPConnection(host, timeout=30)
    try:
        connection.request(
            "POST" if body else "GET",
            f"/{path}",
            body,
            headers=headers | ({"authorization": f"Bearer {key}"} if key else {}),
        )
        response = connection.getresponse()
        return response, response.read()
    finally:
        connection.close()


def status(url: str, key: str | None = None, **headers: str) -> int:
    return get(url, key, **headers)[0].status


def limit_at(url: str, key: str = "probe") -> int | None:
    limit = get(url, key)[0].getheader("x-ratelimit-limit")
    return limit and int(limit)


def expect_limit(url: str, limit: int, key: str = "probe") -> None:
    eventually(f"{url} has the limit {limit}", lambda: all(limit_at(url, key) == limit for _ in range(4)))


def expect_a_limit_by_model(url: str, key: str) -> None:
    """Under `User.write_policy_by_model`, with a body that is larger than Envoy's buffers."""

    def call(key: str, model: str, size: int = 0) -> tuple[int, int | None]:
        body = json.dumps({"image": {"data": "A" * size}, "model": model, "max_tokens": 10})
        response, answer = get(url, key, body)
        return response.status, json.loads(answer)["received"] - len(body) if response.status == 200 else None

    eventually("models are checked", lambda: all(call("probe", "other")[0] == 403 for _ in range(8)))
    assert [call(key, model, 3 << 20) for model in ["a", "a-1", "a", "b"]] == [
        (200, 0),
        (200, 0),
        (429, None),
        (200, 0),
    ]
    eventually(
        "their usage is charged",
        lambda: get(url, key, '{"model": "a"}')[0].getheader("x-ratelimit-remaining-tokens") == "99850",
    )


def race(urls: list[str], count: int, key: str) -> dict[int, int]:
    """How many of `count` requests, spread over the URLs, got each status."""
    with ThreadPoolExecutor(16) as pool:
        return collections.Counter(pool.map(lambda number: status(urls[number % len(urls)], key), range(count)))


@contextmanager
def load(url: str, key: str) -> Iterator[list[int | str]]:
    """Four callers who go on until the block ends. The list then has each one's status, or error."""
    outcomes: list[int | str] = []
    is_over = threading.Event()

    def call() -> None:
        while not is_over.wait(0.01):
            try:
                outcomes.append(status(url, key))
            except (OSError, http.client.HTTPException) as error:
                outcomes.append(repr(error))

    callers = [threading.Thread(target=call) for _ in range(4)]
    for caller in callers:
        caller.start()
    try:
        yield outcomes
    finally:
        is_over.set()
        for caller in callers:
            caller.join()


def encoded(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


JWKS = json.dumps({"keys": [{"kty": "oct", "alg": "HS256", "k": encoded(JWT_SECRET)}]})


def token(**claims: str) -> str:
    body = ".".join(encoded(json.dumps(part).encode()) for part in [{"alg": "HS256"}, {"iss": "shop", **claims}])
    return f"{body}.{encoded(hmac.digest(JWT_SECRET, body.encode(), 'sha256'))}"
