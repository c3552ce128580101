-- Replies with the epoch in KEYS[1], which is ARGV[1] if there was none.

redis.call('SET', KEYS[1], ARGV[1], 'NX')
return redis.call('GET', KEYS[1])
