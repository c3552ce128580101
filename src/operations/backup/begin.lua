-- Readies the witness KEYS[1] for a restore of the file with the checksum ARGV[1]. Another run may have begun or even
-- finished that since this one looked, and counting again from 0 would then add its use twice.

local since, restoring = unpack(redis.call('HMGET', KEYS[1], 'since', 'restoring'))
if not restoring and since ~= '0' then redis.call('HSET', KEYS[1], 'restoring', ARGV[1], 'added', 0) end
