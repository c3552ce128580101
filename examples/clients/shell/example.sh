#!/usr/bin/env bash
# POSTs to each URL given.
set -euo pipefail
# shellcheck source=examples/clients/shell/retry.sh
source "$(dirname "$0")/retry.sh"

for url; do
  api_request POST "$url" --header "Authorization: Bearer $API_KEY" --json '{"room": 12}'
  code=$(api_error_code)
  echo "$API_STATUS ${code:--}"
done
