-- Notes hours' totals as sent, and adds their events to the backlog, unless another feed, a restore or a purge has
-- come between. Replies with how many events it has added, and how many hours it has left alone.
--
-- KEYS: the hash slot's epoch and its backlog, and then for each hour its history and what was sent of that.
-- ARGV: the epoch, and then for each hour what events.rs has read, with '' for nothing: the hour, the note of a
-- restore, what was sent, and the total; and last its event, if it has one.

local call, hours = redis.call, (#KEYS - 2) / 2
if call('GET', KEYS[1]) ~= ARGV[1] then return { 0, hours } end

local added, overtaken = 0, 0
for i = 1, hours do
  local history, record = KEYS[2 * i + 1], KEYS[2 * i + 2]
  local hour, restored, sent, total, event = unpack(ARGV, 5 * i - 3, 5 * i + 1)
  local noted, present = call('HMGET', record, hour, 'restored'), call('HGET', history, hour)
  local still_holds = total == '' and not present or total ~= '' and (tonumber(present) or -1) >= tonumber(total)
  if (noted[1] or '') ~= sent or (noted[2] or '') ~= restored or not still_holds then
    overtaken = overtaken + 1
  elseif total == '' then
    call('HDEL', record, hour)
  else
    if event ~= '' then added = added + call('ZADD', KEYS[2], 0, event) end
    call('HSET', record, hour, total)
  end
end
return { added, overtaken }
