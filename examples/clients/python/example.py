"""POSTs to each URL given."""

import os
import sys

from retry import Client

client = Client(attempts=int(os.environ.get("ATTEMPTS", "8")))
headers = {"Authorization": f"Bearer {os.environ['API_KEY']}", "Content-Type": "application/json"}
for url in sys.argv[1:]:
    response = client.request("POST", url, headers, b'{"room": 12}')
    print(f"{response.status} {response.error_code() or '-'}")
