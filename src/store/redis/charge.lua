#!lua
-- The line above makes Redis refuse the script whenever it could not write, even for a batch that only
-- checks. Otherwise limits that are charged after the response would stand open through such a fault.
--
-- Settles a batch of requests, each all or nothing, on this server's clock.
-- script.rs describes the argument and the reply. src/limit/ is the model for the arithmetic.

local FIXED_WINDOW, TOKEN_BUCKET, SLIDING_WINDOW = 1, 2, 3
local TAKE, CHECK, FORCE = 1, 2, 3
local MAX_AMOUNT, DAY, HOUR, LAST_TIME = 1e12, 864e5, 36e5, 253402300800000
local COUNTER = '<BI6I6I6'
local MISSING = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local FOREIGN = '???????????????????'

local call, pack, read, floor, min, max = redis.call, struct.pack, struct.unpack, math.floor, math.min, math.max

local time = call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000)
local batch = ARGV[1]
local deadline, counter_count, request_count, position = read('<I6HH', batch)
-- The proxy has given up on these requests, or has not yet learnt this clock.
if now > deadline then return pack('<I6', now) end

-- The quotient and remainder of a * b / divisor. Doubles are exact only below 2^53.
local function mul_div(a, b, divisor)
  local product = a * b
  if product < 2 ^ 52 then return floor(product / divisor), product % divisor end
  local quotient, rest = 0, 0
  for shift = 40, 0, -8 do
    local part = rest * 256 + floor(a / 2 ^ shift) % 256 * b
    quotient, rest = quotient * 256 + floor(part / divisor), part % divisor
  end
  return quotient, rest
end

-- A length of 0 is the calendar month.
local function window_around(moment, length)
  if length > 0 then
    local start = moment - moment % length
    return start, start + length
  end
  local function first_moment(month)
    local year, of_year = floor((month + 23638) / 12), (month + 23638) % 12
    local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
    return (year * 365 + leap_days + floor((153 * of_year + 2) / 5) - 719468) * DAY
  end
  local month = floor(moment / (30.436875 * DAY)) + 1
  while first_moment(month) > moment do month = month - 1 end
  return first_moment(month), first_moment(month + 1)
end

local stored = call('MGET', unpack(KEYS, 1, counter_count))
local counters, missing = {}, {}
for i = 1, counter_count do
  local algorithm, length, limit, history
  algorithm, length, limit, history, position = read('<BI6I6I6', batch, position)
  local value, at, used, carry = stored[i], now, 0, 0
  if not value then
    stored[i] = MISSING
    missing[#missing + 1] = KEYS[i]
  else
    local was = 0
    if #value == #MISSING then was, at, used, carry = read(COUNTER, value) end
    if was < FIXED_WINDOW or was > SLIDING_WINDOW or at > LAST_TIME or used > MAX_AMOUNT or carry > MAX_AMOUNT then
      stored[i], at = FOREIGN, now
    elseif was ~= algorithm then
      carry = 0
    end
  end

  local current = at > now and at or now
  local start, finish = window_around(current, length)
  if algorithm == TOKEN_BUCKET then
    local tokens, fraction = mul_div(current - at, limit, length)
    carry = min(carry, length - 1) + fraction
    used, carry = used - tokens - floor(carry / length), carry % length
    if used <= 0 then used, carry = 0, 0 end
  elseif algorithm == FIXED_WINDOW then
    if at < start then used = 0 end
    carry = 0
  elseif at < start then
    used, carry = 0, at + length >= start and used or 0
  end
  counters[i] = {
    algorithm = algorithm, limit = limit, start = start, finish = finish,
    at = current, used = used, carry = carry, history = history,
  }
end

-- MGET reports a value of another type as missing.
if #missing > 0 and call('EXISTS', unpack(missing)) > 0 then
  for i = 1, counter_count do
    if stored[i] == MISSING and call('EXISTS', KEYS[i]) > 0 then stored[i] = FOREIGN end
  end
end

local function fits(counter, cost, capacity)
  local load = counter.used
  if counter.algorithm == SLIDING_WINDOW then
    local share, rest = mul_div(counter.carry, counter.finish - counter.at, counter.finish - counter.start)
    load = load + share + (rest > 0 and 1 or 0)
  end
  return load + cost <= capacity
end

local function hand_back(counter, cost, since)
  local length = counter.finish - counter.start
  if counter.algorithm == TOKEN_BUCKET then
    local repaid, fraction = mul_div(max(counter.at - since, 0), counter.limit, length)
    if repaid < cost then
      local borrow = counter.carry < fraction and 1 or 0
      counter.used = max(counter.used + borrow - (cost - repaid), 0)
      counter.carry = counter.used > 0 and counter.carry + borrow * length - fraction or 0
    end
  elseif since >= counter.start then
    counter.used = max(counter.used - cost, 0)
  elseif counter.algorithm == SLIDING_WINDOW and since + length >= counter.start then
    counter.carry = max(counter.carry - cost, 0)
  end
end

local spent = {}
local pending_counter, pending_action, pending_cost, pending_since = {}, {}, {}, {}
for request = 1, request_count do
  local charge_count
  charge_count, position = read('<H', batch, position)
  local admitted, pending = true, 0
  for _ = 1, charge_count do
    -- `bound` is the capacity, or for a hand-back its `since`.
    local i, action, shadow, cost, bound
    i, action, shadow, cost, bound, position = read('<HBBI6I6', batch, position)
    if stored[i] == FOREIGN or (action <= CHECK and not fits(counters[i], cost, bound)) then
      admitted = admitted and shadow == 1
    elseif action ~= CHECK then
      pending = pending + 1
      pending_counter[pending], pending_action[pending], pending_cost[pending], pending_since[pending] =
        i, action, cost, bound
    end
  end
  for charge = 1, admitted and pending or 0 do
    local i, action, cost = pending_counter[charge], pending_action[charge], pending_cost[charge]
    local counter = counters[i]
    local used, carry = counter.used, counter.carry
    if action == TAKE or action == FORCE then
      counter.used = min(counter.used + cost, MAX_AMOUNT)
    else
      hand_back(counter, cost, pending_since[charge])
      cost = -cost
    end
    if counter.used ~= used or counter.carry ~= carry then spent[i] = (spent[i] or 0) + cost end
  end
  stored[counter_count + request] = admitted and 'y' or 'n'
end

local function full_at(counter)
  local length = counter.finish - counter.start
  if counter.algorithm == FIXED_WINDOW then return counter.finish end
  if counter.used == 0 then return counter.carry > 0 and counter.finish or counter.at end
  if counter.algorithm == SLIDING_WINDOW then return counter.finish + length end
  local limit = max(counter.limit, 1)
  local wait, rest = mul_div(counter.used - 1, length, limit)
  return counter.at + min(wait + math.ceil((rest + length - counter.carry) / limit), 3650 * DAY)
end

-- History is a report, so a fault in it must not fail a charge that is already written.
local function record_history(name, amount, keep)
  local hour = floor(now / HOUR)
  if redis.pcall('HINCRBY', name, hour, amount) ~= amount then return end
  redis.pcall('PEXPIREAT', name, (hour + 1) * HOUR + keep)
  for _, old in ipairs(redis.pcall('HKEYS', name)) do
    if (tonumber(old) or 0) < hour - keep / HOUR then redis.pcall('HDEL', name, old) end
  end
end

-- Writing a number out is slow, and fixed windows share their expiries.
local expiry_texts = {}
local history_key = counter_count
for i = 1, counter_count do
  local counter = counters[i]
  if counter.history > 0 then history_key = history_key + 1 end
  if spent[i] then
    local value = pack(COUNTER, counter.algorithm, counter.at, counter.used, counter.carry)
    local expiry = full_at(counter)
    expiry_texts[expiry] = expiry_texts[expiry] or string.format('%d', expiry)
    call('SET', KEYS[i], value, 'PXAT', expiry_texts[expiry])
    if counter.history > 0 then record_history(KEYS[history_key], spent[i], counter.history) end
  end
end

return pack('<I6', now) .. table.concat(stored)
