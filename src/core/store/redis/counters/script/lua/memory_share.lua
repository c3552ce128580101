-- Gives the share of its `maxmemory` that this server uses, or 0 if it has none or does not tell.

local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then return 0 end
local used, most = tonumber(info:match('used_memory:(%d+)')), tonumber(info:match('\nmaxmemory:(%d+)'))
return used and most and most > 0 and used / most or 0
