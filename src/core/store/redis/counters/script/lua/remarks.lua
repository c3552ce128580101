-- Words what the reply must tell besides the counters, as ../reply.rs describes.

local plan, first_counter, failures, unrecorded, has_notice = ...
local UNSAVED, UNRECORDED, TROUBLE, NOTICE, DETAILS, UNWRITTEN = 1, 2, 3, 4, 5, 6

local remarks = {}
local function remark(kind, place, text)
  text = text:sub(1, 6e4)
  remarks[#remarks + 1] = struct.pack('<BHH', kind, place, #text) .. text
end

-- A counter and the note of its reservations no longer agree. Without the note nothing is handed back, which is safe.
for place, failure in pairs(failures) do
  if place < first_counter then
    redis.pcall('PEXPIREAT', KEYS[place], '1')
    remark(TROUBLE, 0, failure)
  else
    redis.pcall('PEXPIREAT', KEYS[place] .. '/l', '1')
    redis.pcall('PEXPIREAT', KEYS[place] .. '/r', '1')
    remark(UNSAVED, place, failure)
  end
end
for debt, failure in pairs(unrecorded) do remark(UNRECORDED, debt, failure) end
if plan.trouble then remark(TROUBLE, 0, plan.trouble) end
if plan.unwritten then remark(UNWRITTEN, plan.unwritten, plan.is_short and 'memory' or '') end
if has_notice then remark(NOTICE, 0, '') end
for place, text in pairs(plan.details or {}) do remark(DETAILS, place, text) end
return table.concat(remarks)
