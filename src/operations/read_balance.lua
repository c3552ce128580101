-- Replies, as of one moment, with the time, the fields ARGV of the balance KEYS[1], and each further hash in KEYS.

local time, hashes = redis.call('TIME'), {}
for i = 2, #KEYS do hashes[i - 1] = redis.call('HGETALL', KEYS[i]) end
return { time[1] * 1000 + math.floor(time[2] / 1000), redis.call('HMGET', KEYS[1], unpack(ARGV)), hashes }
