"""Receives Tollgate's usage feed, and keeps each event once in an SQLite file.

pip install cloudevents standardwebhooks
TOLLGATE_WEBHOOK_SECRET=whsec_... python3 receiver.py 9000 usage.db
"""

import json
import os
import sqlite3
import sys
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

from cloudevents.core.formats.json import JSONFormat
from standardwebhooks import Webhook, WebhookVerificationError

MAX_BODY_BYTES = 10_000_000
SCHEMA = """CREATE TABLE IF NOT EXISTS usage (
    source TEXT, id TEXT, tenant TEXT, hour TEXT, "limit" TEXT, key TEXT, per TEXT,
    used TEXT, currency TEXT, PRIMARY KEY (source, id))"""


def row(item: object) -> tuple[object, ...]:
    """One event as a row of the table."""
    event = JSONFormat().read(None, json.dumps(item))
    data, hour = event.get_data(), event.get_time()
    if not isinstance(data, dict) or hour is None:
        raise ValueError("this is no usage event")
    # Money stays text, so that nothing adds it up in floating point.
    used = format(Decimal(str(data["used"])), "f")
    what = (data["limit"], data["key"], data["per"], used, data.get("currency"))
    return (event.get_source(), event.get_id(), event.get_subject(), hour.isoformat(), *what)


def serve(port: int, database: sqlite3.Connection, webhook: Webhook) -> None:
    """Takes batches on loopback until it is stopped."""

    class Receiver(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            length = self.headers.get("content-length", "")
            if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
                return self.send_error(413)
            try:
                batch = webhook.verify(self.rfile.read(int(length)), dict(self.headers))
            except WebhookVerificationError:
                return self.send_error(401)
            # Tollgate forgets a batch once it is answered, so it is committed first.
            with database:
                insert = "INSERT OR IGNORE INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
                database.executemany(insert, map(row, batch))
            self.send_response(204)
            self.end_headers()

    database.execute(SCHEMA)
    HTTPServer(("127.0.0.1", port), Receiver).serve_forever()


if __name__ == "__main__":
    secret = os.environ["TOLLGATE_WEBHOOK_SECRET"]
    serve(int(sys.argv[1]), sqlite3.connect(sys.argv[2]), Webhook(secret))
