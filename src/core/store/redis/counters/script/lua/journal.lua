-- Adds a settlement's entries to their lists, as ../journal.rs describes. It notes in the plan how many it has not
-- written (`unwritten`), and whether that is for want of memory (`is_short`).

local plan, now = ...
local read, try, words, terms = struct.unpack, redis.pcall, ARGV, ARGV[3]

local place, looks, keep, most, position = read('<HBI6I6', terms)
if looks == 1 then
  -- The rest of Redis's memory is for the counters and the ledger. give_way.lua makes room well before this.
  local FULL_AT = 0.85
  if loadfile('memory_share.lua')() > FULL_AT then
    plan.unwritten, plan.is_short = (#words - 3) / 2, true
    return
  end
end

-- A list outlasts its newest entry by up to this, so that its expiry need not be set each time.
local slack, first = keep / 100, 4
while position < #terms do
  local count, trims
  count, trims, position = read('<HB', terms, position)
  local name, last = KEYS[place], first + 2 * count - 1
  local reply = try('ZADD', name, unpack(words, first, last))
  local failure = reply ~= count and type(reply) == 'table' and reply.err
  if not failure then
    local lasts = try('PTTL', name)
    local is_due = type(lasts) ~= 'number' or lasts < keep or lasts > keep + slack + 1000
    failure = (is_due or trims == 1) and loadfile('trim.lua')(name, now, most, is_due and keep, slack)
    -- A list that cannot be trimmed must not grow.
    for entry = first + 1, failure and last or 0, 2 do try('ZREM', name, words[entry]) end
  end
  if failure then plan.unwritten = (plan.unwritten or 0) + count end
  place, first = place + 1, last + 1
end
