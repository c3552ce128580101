-- Spends `spent` of the balance at place `i`, which has an allowance or credit that expires. A cost is taken from what
-- its hold has kept of expired credit, then from the allowance, then from the credit that expires first.
--
-- It adds what is to be written to the HSET `command` and the HDEL `removal`. It gives the balance, how much of that
-- only holds can spend, and what is left of the allowance.

local plan, now, i, fields, allowance, start, finish, spent, held, releases_at, release_count, removal, command,
  is_asked = ...
local MAX_AMOUNT, MAX_DEBT = 25e13, 3e13
local name, min, max, format = KEYS[i], math.min, math.max, string.format
local expiring, totals = loadfile('expiring.lua')(), loadfile('long_totals.lua')

local function write(field, value) command[#command + 1], command[#command + 2] = field, value end

local more = redis.call('HMGET', name, 'included', 'forfeited', 'all_included')
local included, ends = (more[1] or ''):match('^(%d+) (%d+)$')
included, ends = tonumber(included) or 0, tonumber(ends) or 0
-- After a change of the billing day, the old period goes on to the end of the new one that it overlaps.
if ends <= start then included = 0 end
if ends <= now then ends = finish end
local allowance_left = max(allowance - included, 0)

local lots, kept = expiring.read(fields[4])
local due = expiring.take_due(lots, now, totals(fields[1] or '0', fields[2] or '0', 0) - kept)
local expired, from_credit = due, 0
if kept > 0 or due > 0 then
  kept, expired, from_credit = loadfile('kept_credit.lua')(
    name, kept, due, allowance_left, held, releases_at, release_count, removal, write)
end

local rest = max(spent - from_credit, 0)
local from_allowance = min(rest, allowance_left)
rest, included, allowance_left = rest - from_allowance, included + from_allowance, allowance_left - from_allowance
from_credit = from_credit + rest
for _, lot in ipairs(lots) do
  local part = min(rest, lot.amount)
  rest, lot.amount = rest - part, lot.amount - part
end

-- What has expired counts as used, so that the balance is always `paid` less `used`.
local left, used = totals(fields[1] or '0', fields[2] or '0', from_credit + expired)
local all_expired = (tonumber(more[2]) or 0) + expired
if from_credit + expired > 0 then write('used', used) end
if expired > 0 then write('forfeited', format('%d', all_expired)) end
if from_allowance > 0 then write('all_included', select(2, totals('0', more[3] or '0', from_allowance))) end
if included > 0 and allowance > 0 then write('included', format('%d %d', included, ends)) end
if fields[4] then write('expiring', expiring.text(lots, kept)) end

if is_asked then
  local shown = MAX_DEBT + max(min(left, MAX_AMOUNT), -MAX_DEBT)
  local parts = { struct.pack('<I6I6I6I6I8', shown, min(held, MAX_AMOUNT), included, ends, all_expired) }
  for _, lot in ipairs(lots) do
    if lot.amount > 0 then parts[#parts + 1] = struct.pack('<I6I6', lot.amount, lot.ends) end
  end
  plan.details = plan.details or {}
  plan.details[i] = table.concat(parts)
end
return left, kept, allowance_left
