-- Decides the batch's requests in order, each all or nothing. Only the counters in `lacking` can refuse one: each has
-- its load, unless its name holds something else.
--
-- The verdicts have how much is `taken` of each counter, which have refused a request, and their part of the reply.

local lacking, position = ...
local TAKE, PREPAY, CHECK = 1, 2, 3
local MUST_BE_READ, SHADOW, MAY_WAIT = 0, 2, 4
local read, pack, floor, argument = struct.unpack, struct.pack, math.floor, ARGV[1]

local taken, has_refused, left_out, reply = {}, {}, {}, {}
for place, counter in pairs(lacking) do
  if counter.reserved then reply[#reply + 1] = pack('<HI6', place, math.min(counter.reserved, 25e13)) end
end
table.insert(reply, 1, pack('<H', #reply))

-- Of each charge of the current run, with how many of the run's requests it has room for.
local place_of, action_of, cost_of, room_of = {}, {}, {}, {}
local may_wait
local run = 0
while position < #argument do
  local asked, charge_count
  asked, charge_count, position = read('<HH', argument, position)
  local admitted = asked
  run = run + 1
  for charge = 1, charge_count do
    local place, action, need, cost, capacity
    place, action, need, cost, capacity, position = read('<HBBI6I6', argument, position)
    local counter, room = lacking[place], asked
    if counter and not counter.load then
      room = 0
      if need % MAY_WAIT == MUST_BE_READ then admitted = 0 end
    elseif counter and action <= CHECK then
      local free = capacity - counter.load
      if capacity == 0 or cost > 0 and free < cost then
        room = 0
      elseif action ~= CHECK and cost > 0 and free < asked * cost then
        room = floor(free / cost)
      end
      if need ~= SHADOW and room < admitted then admitted = room end
    end
    if need >= MAY_WAIT then
      may_wait = may_wait or {}
      may_wait[charge] = run
    end
    place_of[charge], action_of[charge], cost_of[charge], room_of[charge] = place, action, cost, room
  end

  for charge = 1, charge_count do
    local place, action, room = place_of[charge], action_of[charge], room_of[charge]
    if action == TAKE or action == PREPAY then
      -- A shadow limit can have room for fewer than were admitted.
      local amount, counter = (room < admitted and room or admitted) * cost_of[charge], lacking[place]
      taken[place] = (taken[place] or 0) + amount
      if amount == 0 then left_out[place * 65536 + run] = true end
      if counter and counter.load then counter.load = counter.load + amount end
    end
    -- It was this counter that had no room for the next request. To make one wait is no refusal.
    if action ~= PREPAY and room < asked and room <= admitted and not (may_wait and may_wait[charge] == run) then
      has_refused[place] = true
    end
  end
  reply[#reply + 1] = pack('<H', admitted)
end

return {
  taken = taken,
  has_refused = has_refused,
  is_left_out = function(place, its_run) return left_out[place * 65536 + its_run] end,
  reply = table.concat(reply),
}
