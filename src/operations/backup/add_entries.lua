-- Adds entries to the journal's list KEYS[1], unless Redis is short of memory, and says whether it has.
-- ARGV: the percentage of its memory at which Redis is short, how long the list is to last at least, and the entries.
-- luacheck: read globals memory_share

if memory_share() > ARGV[1] / 100 then return 0 end

for i = 3, #ARGV do redis.call('ZADD', KEYS[1], '0', ARGV[i]) end
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 1
