# shellcheck shell=bash
# Calls a rate-limited API politely. Source this file; it needs curl 7.84 and jq.

_not_before=0

# api_request METHOD URL [CURL_OPTION...]
# Retries on 429 and 503, up to $ATTEMPTS tries, and leaves the last response in API_STATUS and
# API_BODY. A write is sent with $IDEMPOTENCY_KEY, or else with a new one.
api_request() {
  local method=$1 url=$2 attempt reply retry_after limit remaining reset wait=500
  shift 2
  if [[ ! $method =~ ^(GET|HEAD|OPTIONS)$ ]]; then
    set -- --header "Idempotency-Key: ${IDEMPOTENCY_KEY:-$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')}" "$@"
  fi
  local figures='%{http_code}|%header{retry-after}|%header{x-ratelimit-limit}'
  figures+='|%header{x-ratelimit-remaining}|%header{x-ratelimit-reset}'
  _sleep_millis $((_not_before - $(_now_millis)))
  for ((attempt = 1; ; attempt++)); do
    reply=$(curl --silent --show-error --request "$method" --write-out "\n$figures" "$@" --url "$url") || return
    API_BODY=${reply%$'\n'*}
    IFS='|' read -r API_STATUS retry_after limit remaining reset <<<"${reply##*$'\n'}"
    if [[ ! $API_STATUS =~ ^(429|503)$ ]] || ((attempt >= ${ATTEMPTS:-8})); then break; fi
    ((wait = 2 * wait < 60000 ? 2 * wait : 60000))
    if _are_numbers "$retry_after" && ((1000 * retry_after > wait)); then wait=$((1000 * retry_after)); fi
    _sleep_millis $((wait + wait * (RANDOM % 250) / 1000))
  done
  # Below a tenth of the limit, spread what is left over the time until the reset.
  if _are_numbers "$limit" "$remaining" "$reset" && ((10 * remaining < limit)); then
    local pause=$(((1000 * reset - $(_now_millis)) / (remaining + 1)))
    _not_before=$(($(_now_millis) + (pause < 60000 ? pause : 60000)))
  fi
}

# Prints what to branch on, if the last response has it. The message is for people, and may change.
api_error_code() {
  jq --raw-output '.error.code? // .error // .code // empty' <<<"$API_BODY" 2>/dev/null || true
}

# Arithmetic would run any other text as code.
_are_numbers() {
  local value
  for value; do [[ $value =~ ^(0|[1-9][0-9]{0,14})$ ]] || return; done
}

_now_millis() {
  jq --null-input 'now * 1000 | floor'
}

_sleep_millis() {
  if (($1 > 0)); then sleep "$(printf '%d.%03d' $(($1 / 1000)) $(($1 % 1000)))"; fi
}
