-- Writes what the plan has for the places from `first` to `last`, and then the histories, the notices and the journal.
-- It goes on past any error, and gives its remarks for the reply.

local plan, now, first, first_counter, last_string, last, is_settling = ...
local try, unpack, keys, values, expiries = redis.pcall, unpack, KEYS, plan.values, plan.expiries

-- A chore that fails leaves only litter.
local chores = plan.chores
for i = 1, chores and #chores or 0 do
  local reply = try(unpack(chores[i]))
  if reply ~= 1 and type(reply) == 'table' then plan.trouble = reply.err end
end

-- The error of each place that could not be written.
local failures = plan.others and loadfile('write_others.lua')(plan.others)
-- Redis 6.0 has no PXAT.
local has_pxat = redis.REDIS_VERSION
for place = first, last do
  local value, expiry = values[place], expiries[place]
  local failure
  if place > last_string then
    local reply = value and try(unpack(value))
    failure = reply ~= 1 and reply ~= 0 and type(reply) == 'table' and reply.err
  elseif not expiry then
    failure = value and try('SET', keys[place], value, 'KEEPTTL').err
  elseif value and has_pxat then
    failure, expiry = try('SET', keys[place], value, 'PXAT', expiry).err, nil
  else
    failure = value and try('SET', keys[place], value).err
  end
  if failure then
    failures = failures or {}
    failures[place] = failure
  elseif expiry then
    -- The value is written, so an error here must not make its debts come again.
    local reply = try('PEXPIREAT', keys[place], expiry)
    if reply ~= 1 and type(reply) == 'table' then plan.trouble = reply.err end
  end
end

local unrecorded = is_settling and loadfile('ledger.lua')(plan, now, failures)
local has_notice = plan.watches and loadfile('watches.lua')(plan, now, keys[last + 1], failures)
if is_settling and ARGV[3] then loadfile('journal.lua')(plan, now) end
if not (failures or unrecorded or has_notice or plan.trouble or plan.details or plan.unwritten) then return '' end
return loadfile('remarks.lua')(plan, first_counter, failures or {}, unrecorded or {}, has_notice)
