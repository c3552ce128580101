-- Adds a settlement's costs to their histories. Gives the errors of any debts that could not be recorded.
-- A debt whose counter is among the `failures` is left out, since it will come again.
--
-- For the usage feed it lists the hours that are growing, each with the time until which it may. That takes a command
-- only when an hour begins, or when a cost comes after its hour is over.

local plan, now, failures = ...
local HOUR, read, try, argument = 36e5, struct.unpack, redis.pcall, ARGV[2]

local mark_kept_for, index, position = read('<I6H', argument, 13)
if mark_kept_for > 0 then try('PEXPIREAT', KEYS[1], string.format('%d', now + mark_kept_for)) end

local unrecorded, growing, last_hour, hour_ends
local place = index
while position < #argument do
  local entry, amount, hour, amount_text = position
  amount, hour, amount_text, position = read('<I6ss', argument, entry + 10)
  place = place + 1
  if not (failures and failures[read('<H', argument, entry + 2)]) then
    local name = KEYS[place]
    local total = try('HINCRBY', name, hour, amount_text)
    if hour ~= last_hour then last_hour, hour_ends = hour, (hour + 1) * HOUR end
    if total == amount or hour_ends <= now then
      growing = growing or KEYS[index] .. ':growing'
      -- Scores that differ let the list be trimmed in parts.
      local score = string.format('%d', math.max(hour_ends, now) + now % 6e4)
      local listed = try('ZADD', growing, score, hour .. ' ' .. name)
      if type(listed) == 'table' then plan.trouble = listed.err end
    end
    if total == amount then
      -- A new hour has begun.
      local listed, kept = try('ZADD', KEYS[index], '0', name), read('<I6', argument, entry + 4)
      if type(listed) == 'table' then plan.trouble = listed.err end
      -- Release 0.2 gave history an expiry.
      try('PERSIST', name)
      for _, old in ipairs(try('HKEYS', name)) do
        if ((tonumber(old) or 0) + 1) * HOUR + kept <= now then try('HDEL', name, old) end
      end
    elseif type(total) == 'table' then
      unrecorded = unrecorded or {}
      unrecorded[read('<H', argument, entry)] = total.err
    end
  end
end
if growing then loadfile('trim_growing.lua')(growing, now) end
return unrecorded
