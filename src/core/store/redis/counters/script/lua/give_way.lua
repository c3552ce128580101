-- A script of its own. While this server is nearly out of memory, it takes the older half out of the journal's lists,
-- in one bounded step. It has no `#!lua`, and adds nothing, so it runs even once Redis refuses writes.
-- ARGV: the start of the policy's names, and a cursor of SCAN. It replies with the next cursor, and the entries taken.

-- Refusals go first, so that a flood of them pushes no call out.
local SHORT_AT = { refusals = 0.75, calls = 0.8 }
-- A step looks at about this many names and entries, in some 3 ms.
local WORK_PER_STEP, NAMES_PER_SCAN, MOST_FROM_ONE_LIST = 5000, 100, 2000

local prefix, cursor, work, taken = ARGV[1], ARGV[2], 0, 0
local share = loadfile('memory_share.lua')()
if share <= SHORT_AT.refusals then return cursor .. ' 0' end
repeat
  local page = redis.call('SCAN', cursor, 'MATCH', prefix .. '*', 'COUNT', NAMES_PER_SCAN)
  cursor, work = page[1], work + NAMES_PER_SCAN
  for _, name in ipairs(page[2]) do
    local kind = work < WORK_PER_STEP and name:match('^(%a+):{', #prefix + 1)
    local size = share > (SHORT_AT[kind] or math.huge) and redis.pcall('ZLEXCOUNT', name, '-', '+')
    if type(size) == 'number' and size > 0 then
      local count = redis.call('ZREMRANGEBYRANK', name, -math.min(math.ceil(size / 2), MOST_FROM_ONE_LIST), -1)
      work, taken = work + count, taken + count
    end
  end
until cursor == '0' or work >= WORK_PER_STEP
return string.format('%s %d', cursor, taken)
