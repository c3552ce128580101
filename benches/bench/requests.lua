-- wrk's requests: `-- KEYS FIRST` goes round that many keys, in 1,000 tenants.

local key_count, sent

function init(arguments)
  key_count, sent = tonumber(arguments[1]), tonumber(arguments[2])
end

function request()
  sent = sent + 1
  local key = sent % key_count
  return 'GET /api/v1/things/7 HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer sk_bench_0123456789abcdef_' .. key
    .. '\r\nX-Tenant: tenant-' .. key % 1000 .. '\r\n\r\n'
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('result %d %d %d %d %d\n', summary.requests, summary.duration, latency:percentile(50),
    latency:percentile(99), errors.connect + errors.read + errors.write + errors.timeout))
end
