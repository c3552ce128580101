-- Drops the hours from the list `name` that stopped growing two hours ago. It takes only about so many at once, lest it
-- hold up Redis, and finds those by their scores, since the ACL of 0.3 allows no command for ranks.

local name, now = ...
local LISTED_FOR, MOST_AT_ONCE = 72e5, 2000
local try, format = redis.pcall, string.format

local function are_too_many(score)
  local count = try('ZCOUNT', name, '-inf', format('%d', score))
  return type(count) == 'number' and count > MOST_AT_ONCE
end

local low, high = 0, now - LISTED_FOR
if are_too_many(high) then
  while high - low > 1 do
    local middle = math.floor((low + high) / 2)
    if are_too_many(middle) then high = middle else low = middle end
  end
end
try('ZREMRANGEBYSCORE', name, '-inf', format('%d', high))
