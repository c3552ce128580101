-- Plans the balances from place `first` to `last`, and gives the position after them. A balance is a hash of what was
-- paid, what was used, and the holds of open requests. One command writes all but the removal of holds.

local plan, verdicts, now, position, first, last, length, has_debts, figures, allowance = ...
local BALANCE, MAX_AMOUNT, MAX_DEBT, UNASKED, EXACT = 6, 25e13, 3e13, 2 ^ 48 - 1, 2 ^ 52
local read, pack, format, try, argument = struct.unpack, struct.pack, string.format, redis.pcall, ARGV[1]

local start, finish, lease, day_start, day_end
position, start, finish = loadfile('window.lua')(now, length, position)
if not position then return end
lease, day_start, day_end, position = read('<I6I6I6', argument, position)

local keys, stored, values, chores, pcall = KEYS, plan.stored, plan.values, plan.chores or {}, pcall
plan.chores = chores
local lease_ends, before_carry = now + lease, pack('<BI6I6', BALANCE, now, 0)

-- This fails for what is no number, and costs half of what `tonumber` does.
local function numbers(fields)
  local held = fields[3] or '0'
  return (fields[1] or 0) + 0, (fields[2] or 0) + 0, held == '0' and 0 or held + 0
end

for i = first, last do
  local name, room, spent, release_count, hold_count, removal, fields = keys[i]
  room, spent, release_count, hold_count, position = read('<I6I6HH', argument, position)
  local releases_at, holds_at = position, position + 13 * release_count
  position = holds_at + 15 * hold_count
  if not has_debts then spent, release_count = 0, 0 end
  if release_count == 0 then
    fields = try('HMGET', name, 'paid', 'used', 'held', 'expiring', 'day_ends')
  elseif release_count == 1 then
    local field = argument:sub(releases_at, releases_at + 6)
    removal = { 'HDEL', name, field }
    fields = try('HMGET', name, 'paid', 'used', 'held', 'expiring', 'day_ends', field)
  else
    removal = { 'HDEL', name }
    for release = releases_at, holds_at - 1, 13 do removal[#removal + 1] = argument:sub(release, release + 6) end
    fields = try('HMGET', name, 'paid', 'used', 'held', 'expiring', 'day_ends', unpack(removal, 3))
  end

  local is_balance, paid, used, held = pcall(numbers, fields)
  values[i] = false
  if fields.err or not is_balance then
    if fields.err and not fields.err:find('WRONGTYPE') then plan.error = fields end
    plan.lacking = plan.lacking or {}
    stored[i], plan.lacking[i] = '???????????????????', {}
  else
    local left, has_terms, command = paid - used - spent, allowance > 0 or fields[4] and fields[4] ~= ''
    if has_terms then
      command = spent > 0 and { 'HSET', name, 'held', '0' }
    elseif paid >= EXACT or used >= EXACT then
      local used_text
      left, used_text = loadfile('long_totals.lua')(fields[1] or '0', fields[2] or '0', spent)
      command = spent > 0 and { 'HSET', name, 'held', '0', 'used', used_text }
    elseif spent > 0 then
      command = { 'HSET', name, 'held', '0', 'used', format('%d', used + spent) }
    end
    for release = 6, 5 + release_count do
      local hold = fields[release]
      if hold and #hold == 12 then
        held, command = held - read('<I6', hold), command or { 'HSET', name, 'held', '0' }
      end
    end

    -- No hold lapses before `lapse`. It is only brought up to date once it has passed.
    local lapse
    if held > 0 and (tonumber(redis.call('HGET', name, 'lapse')) or 0) <= now then
      removal = removal or { 'HDEL', name }
      held, lapse = loadfile('lapsed_holds.lua')(plan, now, lease, removal)
    end
    if held < 0 then held = 0 end

    -- Renewals come first, and have the run 0.
    local held_before_requests = held
    for entry = holds_at, position - 1, 15 do
      local run, field, amount = read('<Hc7I6', argument, entry)
      if run == 0 and has_debts or run > 0 and not (verdicts and verdicts.is_left_out(i, run)) then
        if command then
          command[#command + 1], command[#command + 2] = field, pack('<I6I6', amount, lease_ends)
        else
          command = { 'HSET', name, 'held', '0', field, pack('<I6I6', amount, lease_ends) }
        end
        held = held + amount
        if run == 0 then held_before_requests = held end
      end
    end

    -- With terms, requests find what they can spend, and the holds that have a claim on that.
    local spendable, has_refused = left, verdicts and verdicts.has_refused[i]
    if has_terms then
      local kept, allowance_left
      removal = removal or { 'HDEL', name }
      left, kept, allowance_left = loadfile('terms.lua')(plan, now, i, fields, allowance, start, finish, spent,
        held_before_requests, releases_at, release_count, removal, command or {}, room ~= UNASKED)
      spendable = allowance_left > 0 and allowance_left + math.max(left - kept, 0) or left - kept
      held_before_requests = held_before_requests - kept
      has_refused = has_refused and allowance_left * 20 <= allowance
    end

    if command then
      if held > 0 then command[4] = format('%d', held) end
      if lapse then command[#command + 1], command[#command + 2] = 'lapse', format('%d', lapse) end
      -- A hold alone changes no total, unless it finds credit that has expired.
      if (spent > 0 or has_terms) and (tonumber(fields[5]) or 0) <= now then
        local words = #command
        command[words + 1], command[words + 3] = 'day_ends', 'days'
        chores[#chores + 1], command[words + 2], command[words + 4] =
          loadfile('checkpoint.lua')(name, now, day_start, day_end)
      end
      values[i] = command
      if removal and removal[3] then chores[#chores + 1] = removal end
    end

    if room == UNASKED then
      stored[i] = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
    else
      -- It is shown as a counter, as limit/balance.rs describes.
      local shown = spendable > MAX_AMOUNT and MAX_AMOUNT or spendable < -MAX_DEBT and -MAX_DEBT or spendable
      held = held_before_requests < MAX_AMOUNT and held_before_requests or MAX_AMOUNT
      stored[i] = (held == 0 and before_carry or pack('<BI6I6', BALANCE, now, held)) .. pack('<I6', MAX_DEBT + shown)
      local load = shown > held and MAX_AMOUNT - shown + held or MAX_AMOUNT
      if load >= room then
        plan.lacking = plan.lacking or {}
        plan.lacking[i] = { load = load }
      end
    end

    if figures and (left <= figures[1] or has_refused) then
      plan.watches = plan.watches or {}
      plan.watches[i] = { figures, paid - left, paid, has_refused or false }
    end
  end
end
return position
