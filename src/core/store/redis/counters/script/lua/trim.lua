-- Takes the oldest entries out of a list that has more than `most`. With `keep` it also takes out those that are
-- older than that, and sets the list's expiry. Gives any error.

local name, now, most, keep, slack = ...
-- Bounds how long this holds Redis. What is left goes with the next entries.
local MOST_AT_ONCE = 2000
local try = redis.pcall

local size = try('ZLEXCOUNT', name, '-', '+')
if type(size) == 'table' then return size.err end
local surplus = size - most
if keep then
  -- An entry begins with its time, big-endian and inverted.
  local oldest = struct.pack('<I6', 2 ^ 48 - (now - keep)):reverse()
  local aged = try('ZLEXCOUNT', name, '[' .. oldest, '+')
  if type(aged) == 'table' then return aged.err end
  surplus = math.max(surplus, aged)
elseif surplus <= 0 then
  return
end

-- With no surplus this takes out nothing, and shows that the user may trim.
local first_out = size - math.max(0, math.min(surplus, MOST_AT_ONCE))
local reply = try('ZREMRANGEBYRANK', name, string.format('%d', first_out), '-1')
if keep and surplus <= MOST_AT_ONCE and type(reply) ~= 'table' then
  reply = try('PEXPIREAT', name, string.format('%d', now + keep + slack))
end
return type(reply) == 'table' and reply.err
