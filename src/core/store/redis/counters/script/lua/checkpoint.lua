-- Before a balance first changes on a day, its totals are noted, so that a statement can tell what they were at any
-- midnight. docs/storage.md has the format. The day is the one that the caller expects, which may be wrong.
--
-- Gives the command that writes the checkpoint, and the balance's new `day_ends` and `days`.

local name, now, day_start, day_end = ...
local KEPT = 400
local format = string.format

local fields = redis.call('HMGET', name, 'day_ends', 'days', 'used', 'forfeited', 'all_included', 'expiring')
local time, days = format('%d', now), tonumber(fields[2]) or 0
local words = { fields[1] or time, time, fields[3] or '0', fields[4] or '0', fields[5] or '0' }
for ends, amount in (fields[6] or ''):gmatch('(%d+) (%d+) %x+;') do
  if ends ~= '0' and ends + 0 <= now then words[#words + 1] = ends .. ' ' .. amount end
end
local day_ends = now < day_start and day_start or math.max(day_end, now)
return { 'HSET', name:sub(1, -2) .. 'd', format('%d', days % KEPT), table.concat(words, ' ') },
  format('%d', day_ends), format('%d', days + 1)
