-- Adds one item of a backup to what KEYS[2] holds, once. ARGV: the item's number among those of its
-- hash slot, its kind, and its values. The witness KEYS[1] has how many items have been added.
-- luacheck: read globals open_expiring

local call, format = redis.call, string.format
local witness, name, number = KEYS[1], KEYS[2], tonumber(ARGV[1])
local HOUR, add = 36e5, {}

local function plus(hash, field, amount) return format('%d', (call('HGET', hash, field) or 0) + amount) end

-- The values are a time, a token of this restore, and then hours and their totals. KEYS[3] is the histories' index,
-- KEYS[4] what the usage feed has sent of this one, and KEYS[5] the hours that are growing.
--
-- All that is restored counts as sent. The feed passes over the hours before that time, so it needs no copy of those.
function add.history()
  local sums, sent = {}, { 'restored', ARGV[3] .. ' ' .. ARGV[4] }
  for i = 5, #ARGV, 2 do
    local hour, total = ARGV[i], ARGV[i + 1]
    sums[i - 4], sums[i - 3] = hour, plus(name, hour, total)
    if (tonumber(hour) or 0) * HOUR >= tonumber(ARGV[3]) then
      sent[#sent + 1], sent[#sent + 2] = hour, plus(KEYS[4], hour, total)
      call('ZADD', KEYS[5], format('%d', (hour + 1) * HOUR + number % 6e4), hour .. ' ' .. name)
    end
  end
  call('ZADD', KEYS[3], 0, name)
  call('HSET', KEYS[4], unpack(sent))
  call('HSET', name, unpack(sums))
end

-- Of two allowances, the later period's stands. In the same period both were used.
local function join_included(live, saved)
  if not live then return saved end
  local used, ends = live:match('(%d+) (%d+)')
  local saved_used, saved_ends = saved:match('(%d+) (%d+)')
  if ends == saved_ends then return format('%d %s', used + saved_used, ends) end
  return tonumber(ends) > tonumber(saved_ends) and live or saved
end

-- What was used since the loss would have been taken from the saved credit that expires first. A saved lot's id gets a
-- thirteenth digit, which tells it from the lot of a payment that was booked again.
local function join_expiring(live, saved)
  local expiring, used = open_expiring(), tonumber(call('HGET', name, 'used') or 0)
  local lots, kept = expiring.read(saved)
  for _, lot in ipairs(lots) do
    local part = math.min(used, lot.amount)
    used, lot.amount, lot.id = used - part, lot.amount - part, lot.id:sub(1, 12) .. '0'
  end
  return (live or '') .. expiring.text(lots, kept)
end

-- The checkpoints since the loss get the saved totals on top, and follow the saved ones. Nothing that is restored
-- changed between the end of the backup's day and the first of them.
local function join_checkpoints(checkpoints, totals, saved_day_ends)
  local KEPT, live = 400, call('HGETALL', KEYS[3])
  for i = 2, #live, 2 do
    local from, to, used, forfeited, included, lots = live[i]:match('^(%d+) (%d+) (%d+) (%d+) (%d+)(.*)')
    if from then
      if from == to and saved_day_ends then from = math.min(to, saved_day_ends) end
      checkpoints[#checkpoints + 1] = format('%d %s %d %d %d%s', from, to, used + totals.used,
        forfeited + (totals.forfeited or 0), included + (totals.all_included or 0), lots)
    end
  end
  local function time_of(checkpoint) return tonumber(checkpoint:match('^%d+ (%d+)')) or 0 end
  table.sort(checkpoints, function(one, other) return time_of(one) < time_of(other) end)
  local kept = math.min(#checkpoints, KEPT)
  call('DEL', KEYS[3])
  for day = 0, kept - 1 do call('HSET', KEYS[3], day, checkpoints[#checkpoints - kept + day + 1]) end
  if kept > 0 then call('HSET', name, 'days', kept) end
end

-- The values are fields and their values, and the checkpoints, which belong in KEYS[3].
function add.balance()
  local joins, totals = { included = join_included, expiring = join_expiring }, { used = '0' }
  local checkpoints, day_ends = {}
  for i = 3, #ARGV, 2 do
    local field, value = ARGV[i], ARGV[i + 1]
    if field == 'day_ends' then day_ends = value end
    if field == 'used' or field == 'forfeited' or field == 'all_included' then
      totals[field] = value
    elseif field:find('^checkpoint ') then
      checkpoints[#checkpoints + 1] = value
    elseif joins[field] then
      call('HSET', name, field, joins[field](call('HGET', name, field), value))
    else
      call('HSETNX', name, field, value)
    end
  end
  join_checkpoints(checkpoints, totals, day_ends)
  for field, total in pairs(totals) do call('HINCRBY', name, field, total) end
end

-- The values are payments' ids and entries. KEYS[3] is their balance.
function add.payments()
  -- No payment is noted unless its amount can be added.
  call('HINCRBY', KEYS[3], 'paid', 0)
  for i = 3, #ARGV, 2 do
    if call('HSETNX', name, ARGV[i], ARGV[i + 1]) == 1 then
      call('HINCRBY', KEYS[3], 'paid', ARGV[i + 1]:match('^%S+'))
    else
      -- It was booked again after the loss. What is left of it to expire is what the backup has.
      local lots = call('HGET', KEYS[3], 'expiring')
      local again = '%d+ %d+ ' .. redis.sha1hex(ARGV[i]):sub(1, 12) .. ';'
      if lots then call('HSET', KEYS[3], 'expiring', (lots:gsub(again, ''))) end
    end
  end
end

local COUNTER, COUNTER_SIZE, TOKEN_BUCKET, SLIDING_WINDOW = '<BI6I6I6', 19, 2, 3

-- A label can be as long as a counter, but begins with text.
local function is_counter(value) return #value == COUNTER_SIZE and value:byte() <= SLIDING_WINDOW end

-- Gives the live counter with the saved use on top, and how long that lasts. Each comes with the time that it has left.
local function sum(live, live_left, saved, saved_left, now, most)
  local algorithm, at, used, carry = struct.unpack(COUNTER, live)
  local saved_algorithm, saved_at, saved_used, saved_carry = struct.unpack(COUNTER, saved)
  if algorithm == TOKEN_BUCKET and saved_algorithm == algorithm then
    -- A bucket refills evenly, and expires when it is full.
    used = used + math.ceil(saved_used * saved_left / (saved_left + math.max(now - saved_at, 0)))
    live_left = live_left + saved_left
  elseif algorithm ~= SLIDING_WINDOW or saved_algorithm ~= algorithm then
    used = used + saved_used
  elseif saved_used > 0 and live_left > saved_left + HOUR then
    -- The saved window has become the previous one.
    carry = math.min(carry + saved_used, most)
  else
    used, carry = used + saved_used, math.min(carry + saved_carry, most)
  end
  return struct.pack(COUNTER, algorithm, at, math.min(used, most), carry), live_left
end

-- The values are the bytes, the millisecond at which they expire or 0, and the most that a counter holds.
-- Anything but a counter is written only if there is nothing.
function add.bytes()
  local time = call('TIME')
  local now, value, expires = time[1] * 1000 + math.floor(time[2] / 1000), ARGV[3], tonumber(ARGV[4])
  if expires == 0 then return call('SET', name, value, 'NX') end
  local live, left = call('GET', name), expires - now
  if left <= 0 or live and not (is_counter(live) and is_counter(value)) then return end
  if live then value, left = sum(live, math.max(call('PTTL', name), 1), value, left, now, tonumber(ARGV[5])) end
  call('SET', name, value, 'PX', format('%d', left))
end

local added = tonumber(call('HGET', witness, 'added'))
if not added then return redis.error_reply('ERR another run has ended this restore, or Redis has lost data again') end
if added >= number then return end
if added ~= number - 1 then return redis.error_reply('ERR an earlier item of this hash slot was not restored') end
add[ARGV[2]]()
call('HSET', witness, 'added', ARGV[1])
