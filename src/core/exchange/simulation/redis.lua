-- As much of Redis as our scripts use, on a clock that the simulation sets.

local values, expiries, now, started_at, percent_used = {}, {}, 0, 0, 0

local function live(name)
  if expiries[name] and expiries[name] < now then values[name], expiries[name] = nil, nil end
  return values[name]
end

-- A sorted set or a hash, as a table from member to number.
local function members(name)
  values[name] = live(name) or {}
  return values[name]
end

local commands = {}

function commands.TIME() return { math.floor(now / 1000), now % 1000 * 1000 } end

function commands.CLUSTER()
  return { { 0, 5460, { '', 0, 'a' } }, { 5461, 10922, { '', 0, 'b' } }, { 10923, 16383, { '', 0, 'c' } } }
end

function commands.GET(name) return type(live(name)) == 'string' and values[name] end

function commands.MGET(...)
  local found = { ... }
  for i, name in ipairs(found) do found[i] = commands.GET(name) end
  return found
end

function commands.EXISTS(...)
  local count = 0
  for _, name in ipairs({ ... }) do count = count + (live(name) and 1 or 0) end
  return count
end

function commands.SET(name, value, option, expiry)
  live(name)
  if option == 'PX' then expiry = now + expiry end
  values[name], expiries[name] = value, option == 'KEEPTTL' and expiries[name] or tonumber(expiry)
  return { ok = 'OK' }
end

function commands.PEXPIREAT(name, expiry) expiries[name] = live(name) and tonumber(expiry) end

function commands.PTTL(name) return not live(name) and -2 or expiries[name] and expiries[name] - now or -1 end

-- For each sorted set, a score that none of its members is below. It spares most walks through a large set.
local floors = setmetatable({}, { __mode = 'k' })

local function has_none_up_to(set, most)
  if not floors[set] then
    floors[set] = math.huge
    for _, score in pairs(set) do floors[set] = math.min(floors[set], score) end
  end
  return most < floors[set]
end

function commands.ZADD(name, ...)
  local words, set = { ... }, members(name)
  for i = 1, #words, 2 do
    local score = tonumber(words[i])
    set[words[i + 1]], floors[set] = score, floors[set] and math.min(floors[set], score)
  end
end

function commands.SADD(name, member) members(name)[member] = 0 end

function commands.ZREM(name, member) members(name)[member] = nil end

function commands.ZCOUNT(name, above, most)
  local count, low, high = 0, above == '-inf' and -1 or tonumber(above:sub(2)), tonumber(most) or math.huge
  if not live(name) or has_none_up_to(live(name), high) then return 0 end
  for _, score in pairs(live(name)) do count = count + (score > low and score <= high and 1 or 0) end
  return count
end

function commands.ZREMRANGEBYSCORE(name, _, most)
  if has_none_up_to(members(name), tonumber(most)) then return end
  for member, score in pairs(members(name)) do
    if score <= tonumber(most) then values[name][member] = nil end
  end
end

-- The members of a sorted set whose scores are all the same.
local function in_order(name)
  local all = {}
  for member in pairs(live(name) or {}) do all[#all + 1] = member end
  table.sort(all)
  return all
end

function commands.ZLEXCOUNT(name, from)
  local count = 0
  for member in pairs(live(name) or {}) do count = count + (member >= from:sub(2) and 1 or 0) end
  return count
end

-- It takes out all from the rank `first` on.
function commands.ZREMRANGEBYRANK(name, first)
  local all = in_order(name)
  first = tonumber(first) < 0 and #all + first or tonumber(first)
  for rank = first + 1, #all do values[name][all[rank]] = nil end
  return #all - first
end

function commands.HINCRBY(name, field, amount)
  local hash = members(name)
  hash[field] = (hash[field] or 0) + amount
  return hash[field]
end

function commands.HGET(name, field)
  local value = (live(name) or {})[field]
  return value and tostring(value) or false
end

function commands.HMGET(name, ...)
  local found = { ... }
  for i, field in ipairs(found) do found[i] = commands.HGET(name, field) end
  return found
end

function commands.HGETALL(name)
  local all = {}
  for field, value in pairs(live(name) or {}) do all[#all + 1], all[#all + 2] = field, tostring(value) end
  return all
end

function commands.HSET(name, ...)
  local words = { ... }
  for i = 1, #words, 2 do members(name)[words[i]] = words[i + 1] end
end

function commands.HKEYS(name)
  local fields = {}
  for field in pairs(live(name) or {}) do fields[#fields + 1] = field end
  return fields
end

function commands.HDEL(name, ...)
  for _, field in ipairs({ ... }) do members(name)[field] = nil end
end

function commands.PERSIST(name) expiries[name] = nil end

-- Of a stream, only its length is kept.
function commands.XADD(name) return tostring(commands.HINCRBY(name, 'length', 1)) end

function commands.XRANGE() return {} end

function commands.XREAD() end

function commands.INFO(section)
  if section == 'memory' then return 'used_memory:' .. percent_used .. '\nmaxmemory:100' end
  return 'evicted_keys:0 uptime_in_seconds:' .. math.floor((now - started_at) / 1000)
end

function commands.SCAN()
  local names = {}
  for name in pairs(values) do names[#names + 1] = name end
  return { '0', names }
end

-- The rest are the simulation's own.

function commands.NUMBER(name, field) return tostring(commands.HGET(name, field) or 0) end

function commands.FILL(percent) percent_used = percent end

-- In hex, one on each line.
function commands.MEMBERS(name)
  local lines = in_order(name)
  for i, member in ipairs(lines) do
    lines[i] = member:gsub('.', function(byte) return string.format('%02x', byte:byte()) end)
  end
  return table.concat(lines, '\n')
end

function commands.SUM(ending)
  local sum = 0
  for name, hash in pairs(values) do
    if name:sub(-#ending) == ending then
      for _, amount in pairs(hash) do sum = sum + amount end
    end
  end
  return tostring(sum)
end

local function copy(original)
  local new = {}
  for key, value in pairs(original) do new[key] = type(value) == 'table' and copy(value) or value end
  return new
end

local saved = { {}, {} }

function commands.SAVE() saved = copy({ values, expiries }) end

function commands.LOAD() values, expiries = unpack(copy(saved)) end

function commands.EVICT(ending)
  for name in pairs(expiries) do
    if ending == '' or name:sub(-#ending) == ending then values[name], expiries[name] = nil, nil end
  end
end

function commands.START(time) started_at = tonumber(time) end

-- The command that scripts may not run, and how many commands of any kind they may run before one fails.
local denied, until_failure

function commands.DENY(command) denied = command end

function commands.FAIL_AFTER(count) until_failure = tonumber(count) end

local function try(command, ...)
  until_failure = until_failure and until_failure - 1
  if command == denied or until_failure == -1 then return { err = 'NOPERM this user has no permissions' } end
  local reply = commands[command](...)
  return reply == nil and 1 or reply
end

local function call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

-- Each layout's kinds and sizes, which are worked out once.
local layouts = setmetatable({}, {
  __index = function(known, layout)
    local kinds, sizes = {}, {}
    for kind, digit in layout:gmatch('(%a)(%d?)') do
      kinds[#kinds + 1], sizes[#sizes + 1] = kind, tonumber(digit) or kind == 'H' and 2 or 1
    end
    known[layout] = { kinds, sizes }
    return known[layout]
  end,
})

local function pack(layout, ...)
  local numbers, sizes, bytes, length = { ... }, layouts[layout][2], {}, 0
  for field = 1, #sizes do
    local number = math.floor(numbers[field])
    for place = length + 1, length + sizes[field] do
      bytes[place] = number % 256
      number = (number - bytes[place]) / 256
    end
    length = length + sizes[field]
  end
  return string.char(unpack(bytes))
end

local function read(layout, bytes, position)
  local kinds, sizes, fields, first = layouts[layout][1], layouts[layout][2], {}, position or 1
  for field = 1, #kinds do
    local last = kinds[field] == 's' and bytes:find('\0', first, true) or first + sizes[field] - 1
    assert(last <= #bytes, 'data string too short')
    if kinds[field] == 's' then
      fields[field] = bytes:sub(first, last - 1)
    elseif kinds[field] == 'c' then
      fields[field] = bytes:sub(first, last)
    else
      local a, b, c, d, e, f = bytes:byte(first, last)
      fields[field] = a + 256 * ((b or 0) + 256 * ((c or 0) + 256 * ((d or 0) + 256 * ((e or 0) + 256 * (f or 0)))))
    end
    first = last + 1
  end
  fields[#kinds + 1] = first
  return unpack(fields)
end

local libraries = setmetatable({
  redis = { call = call, pcall = try, error_reply = function(text) return { err = text } end, REDIS_VERSION = '7' },
  struct = { pack = pack, unpack = read },
  cjson = { decode = function(text) return { tenant = text:match('"tenant":"(.-)"') } end },
}, { __index = _G })

local scripts = {}

-- Runs one command, given as a list of words. Gives its reply, and any error.
return function(time, words)
  now = time
  if words[1] ~= 'EVAL' then return commands[words[1]](unpack(words, 2)) end
  local source, last_key = words[2], 3 + words[3]
  scripts[source] = scripts[source] or setfenv(assert(loadstring((source:gsub('^#!lua', '')))), libraries)
  libraries.KEYS, libraries.ARGV = { unpack(words, 4, last_key) }, { unpack(words, last_key + 1) }
  local has_ended, reply = pcall(scripts[source])
  assert(has_ended or type(reply) == 'table', reply)
  return reply, type(reply) == 'table' and reply.err or nil
end
