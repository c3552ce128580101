"""Calls a rate-limited API politely."""

import json
import random
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message


@dataclass
class Response:
    status: int
    headers: Message
    body: bytes

    def number(self, header: str) -> int | None:
        value = self.headers.get(header, "")
        return int(value) if value.isdecimal() else None

    def error_code(self) -> str | None:
        """What to branch on. The message is for people, and may change."""
        try:
            body = json.loads(self.body)
            error = body.get("error", body)
            return str(error["code"] if isinstance(error, dict) else error)
        except (ValueError, KeyError, AttributeError):
            return None


class Client:
    def __init__(self, attempts: int = 8) -> None:
        self.attempts = attempts
        self._not_before = 0.0

    def request(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Response:
        """Retries on 429 and 503, and returns the last response."""
        request = urllib.request.Request(url, body, dict(headers), method=method)
        if method not in ("GET", "HEAD", "OPTIONS") and not request.has_header("Idempotency-key"):
            request.add_header("Idempotency-Key", str(uuid.uuid4()))
        time.sleep(max(0.0, self._not_before - time.monotonic()))
        response, wait = _send(request), 0.5
        for _ in range(self.attempts - 1):
            if response.status not in (429, 503):
                break
            wait = max(response.number("Retry-After") or 0, min(2 * wait, 60))
            time.sleep(wait * random.uniform(1, 1.25))
            response = _send(request)
        self._not_before = time.monotonic() + _pause_after(response)
        return response


def _pause_after(response: Response) -> float:
    """Below a tenth of the limit, spreads what is left over the time until the reset."""
    limit, remaining, reset = (response.number(f"X-RateLimit-{name}") for name in ("Limit", "Remaining", "Reset"))
    if limit is None or remaining is None or reset is None or 10 * remaining >= limit:
        return 0
    return min((reset - time.time()) / (remaining + 1), 60)


def _send(request: urllib.request.Request) -> Response:
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return Response(response.status, response.headers, response.read())
    except urllib.error.HTTPError as error:
        return Response(error.code, error.headers, error.read())
