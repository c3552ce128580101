-- One visit to a server. It replies with how many keys that has evicted, and any error. Each further line is a
-- history that it has removed.
--
-- With ARGV it also takes one bounded step of the sweep. History and marks have no expiry, lest they be
-- evicted, so it is the sweep that removes those which have aged out.
-- KEYS[1] holds the sweep's cursor. ARGV: the start of the policy's names, how long a mark is kept, how
-- long the history of an unknown limit is, and then each limit's name and how long its history is.

-- Histories age by the hour, so the sweep rests once it has been through all names.
local HOUR, LEAST_PAUSE, REST = 36e5, 1000, 6e5
-- A step looks at about this many names and hours, in some 3 ms.
local WORK_PER_STEP, NAMES_PER_SCAN, WORK_PER_REMOVAL = 5000, 10, 3

local removed = {}

local function sweep()
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local state = redis.call('GET', KEYS[1]) or ''
  local last_step, cursor = state:match('^(%d+) (%d+)$')
  if last_step and math.abs(now - last_step) < (cursor == '0' and REST or LEAST_PAUSE) then return end

  local prefix, kept = ARGV[1], {}
  for i = 4, #ARGV, 2 do kept[ARGV[i]] = ARGV[i + 1] end
  local function has_aged_out(name)
    local rest = name:sub(#prefix + 1)
    local limit = rest:match('^{[^}]*}:([^:/]+)[^/]*/h$')
    if limit then
      -- Release 0.2 gave history an expiry.
      redis.call('PERSIST', name)
      local hours, newest = redis.pcall('HKEYS', name), 0
      for _, hour in ipairs(hours) do newest = math.max(newest, tonumber(hour) or 0) end
      return not hours.err and (newest + 1) * HOUR + (kept[limit] or ARGV[3]) < now, #hours
    end
    -- What the usage feed has sent of a history goes once that has.
    if rest:find('^sent:{') then return redis.call('EXISTS', prefix .. rest:sub(6) .. '/h') == 0, 0 end
    local mark = rest:find('^mark:') and redis.pcall('GET', name)
    return type(mark) == 'string' and #mark >= 6 and struct.unpack('<I6', mark) + ARGV[2] < now, 0
  end

  local work = 0
  repeat
    local page = redis.call('SCAN', cursor or '0', 'MATCH', prefix .. '*', 'COUNT', NAMES_PER_SCAN)
    cursor, work = page[1], work + NAMES_PER_SCAN
    for _, name in ipairs(page[2]) do
      local is_old, hours = has_aged_out(name)
      if is_old then redis.call('PEXPIREAT', name, 1) end
      if is_old and hours > 0 then removed[#removed + 1], work = name, work + WORK_PER_REMOVAL end
      work = work + hours
    end
  until cursor == '0' or work >= WORK_PER_STEP
  redis.call('SET', KEYS[1], string.format('%d %s', now, cursor))
end

local function text_of(problem) return type(problem) == 'table' and problem.err or tostring(problem) end

local stats = redis.pcall('INFO', 'stats')
local evicted = type(stats) == 'string' and stats:match('evicted_keys:(%d+)')
local problem = type(stats) == 'table' and text_of(stats) or ''
if #ARGV > 0 then
  local has_swept, why_not = pcall(sweep)
  if not has_swept then problem = text_of(why_not) end
end
return (evicted or '') .. ' ' .. problem:gsub('\n', ' ') .. '\n' .. table.concat(removed, '\n')
