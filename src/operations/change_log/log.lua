-- The log of changes. KEYS are its entries by id, its lists, and a name that holds nothing.
-- A list is the members `LIST\0ID` of one sorted set. Ids sort by time.
-- An entry is stored after its lists, as two lines of JSON, so that dropping it can take it out of each.

local entries, lists, task = KEYS[1], KEYS[2], ARGV[1]
local call = redis.call

local function range_of(list) return '[' .. list .. '\0', '(' .. list .. '\1' end

local function drop(id)
  local stored = call('HGET', entries, id)
  for _, list in ipairs(stored and cjson.decode(stored:match('[^\n]*')) or {}) do
    call('ZREM', lists, list .. '\0' .. id)
  end
  call('HDEL', entries, id)
end

local function drop_oldest(list, count)
  local first, last = range_of(list)
  local members = count > 0 and call('ZRANGEBYLEX', lists, first, last, 'LIMIT', 0, count) or {}
  for _, member in ipairs(members) do
    drop(member:sub(#list + 2))
    call('ZREM', lists, member)
  end
  return #members
end

-- Replies with the entries of a list that come before an id, newest first.
if task == 'read' then
  local list, before, found = ARGV[2], ARGV[3], {}
  local first, last = range_of(list)
  if before ~= '' then last = '(' .. list .. '\0' .. before end
  for _, member in ipairs(call('ZREVRANGEBYLEX', lists, last, first, 'LIMIT', 0, ARGV[4])) do
    local stored = call('HGET', entries, member:sub(#list + 2))
    found[#found + 1] = stored and stored:match('\n(.*)') or nil
  end
  return found
end

-- A full Redis lets a script go on that has begun with a DEL. The log is bounded.
call('DEL', KEYS[3])

if task == 'forget' then return drop_oldest(ARGV[2], tonumber(ARGV[3])) end

-- Adds an entry to its lists, each given with its bound or with 0.
local id, names = ARGV[2], {}
for position = 4, #ARGV, 2 do names[#names + 1] = ARGV[position] end
if call('HSETNX', entries, id, cjson.encode(names) .. '\n' .. ARGV[3]) == 0 then return 0 end
for _, list in ipairs(names) do call('ZADD', lists, 0, list .. '\0' .. id) end
for position = 4, #ARGV, 2 do
  local list, bound = ARGV[position], tonumber(ARGV[position + 1])
  if bound > 0 then drop_oldest(list, call('ZLEXCOUNT', lists, range_of(list)) - bound) end
end
return 1
