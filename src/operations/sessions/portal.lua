-- A tenant's links and sessions. KEYS[1] has each, scored by the millisecond at which it ends.
-- ARGV has one that must be there and is taken out, or ''; one to add; how long that lasts; and how many are kept.
-- Replies with 1 if it was added.

local name, taken, added, call = KEYS[1], ARGV[1], ARGV[2], redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A full Redis lets a script go on that has begun with a DEL. A leaked key can then still be revoked.
call('DEL', KEYS[2])
call('ZREMRANGEBYSCORE', name, '-inf', now)
if taken ~= '' and call('ZREM', name, taken) == 0 then return 0 end
local excess = call('ZCARD', name) + 1 - ARGV[4]
if excess > 0 then call('ZREMRANGEBYRANK', name, 0, excess - 1) end
call('ZADD', name, now + ARGV[3], added)
if call('PTTL', name) < tonumber(ARGV[3]) then call('PEXPIRE', name, ARGV[3]) end
return 1
