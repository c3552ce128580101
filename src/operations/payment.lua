-- Books a payment or a refund once. KEYS: the balance, and its entries. ARGV: the id, the amount with its sign, the
-- most that a balance holds, the millisecond at which the payment expires or 0, how many payments can be waiting to
-- expire, and the day's start and end. Replies with what became of it, and the entry.
-- luacheck: read globals open_expiring checkpoint

local id, amount, expires, format = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4]), string.format
local entry = redis.call('HGET', KEYS[2], id)
if entry then return { 'known', entry } end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local fields = redis.call('HMGET', KEYS[1], 'paid', 'used', 'held', 'expiring', 'day_ends')
local paid, used, expiring = fields[1] or 0, fields[2] or 0, open_expiring()
local lots, kept = expiring.read(fields[4])
-- Open holds may have a claim on what is due, which the proxies' script will see to.
local expired = tonumber(fields[3] or 0) > 0 and 0 or expiring.take_due(lots, now, paid - used - kept)
local balance = paid - used - expired + amount
if paid + amount < 0 then return { 'unpaid', '' } end
if amount > 0 and balance > tonumber(ARGV[3]) then return { 'full', '' } end
if expires > 0 and expires <= now then return { 'past', '' } end

-- A refund takes lasting credit first, and then what expires last. A payment first covers any debt.
local room, waiting = math.max(math.min(balance, balance - amount) - kept, 0), 0
for _, lot in ipairs(lots) do
  lot.amount = math.min(lot.amount, room)
  room, waiting = room - lot.amount, waiting + (lot.amount > 0 and 1 or 0)
end
entry = format('%s %d', ARGV[2], now)
if expires > 0 then
  if waiting >= tonumber(ARGV[5]) then return { 'crowded', '' } end
  lots[#lots + 1] = { ends = expires, amount = math.min(amount, balance - kept), id = redis.sha1hex(id):sub(1, 12) }
  entry = format('%s %d', entry, expires)
end

-- Redis does not roll a script back. So nothing has changed until it is known that both commands can run.
redis.call('HINCRBY', KEYS[1], 'paid', 0)
if (tonumber(fields[5]) or 0) <= now then
  local write, day_ends, days = checkpoint(KEYS[1], now, tonumber(ARGV[6]), tonumber(ARGV[7]))
  -- A payment matters more than its checkpoint.
  redis.pcall(unpack(write))
  redis.call('HSET', KEYS[1], 'day_ends', day_ends, 'days', days)
end
redis.call('HSET', KEYS[2], id, entry)
redis.call('HINCRBY', KEYS[1], 'paid', ARGV[2])
if expired > 0 then
  for _, field in ipairs({ 'used', 'forfeited' }) do redis.call('HINCRBY', KEYS[1], field, format('%d', expired)) end
end
if fields[4] or expires > 0 then redis.call('HSET', KEYS[1], 'expiring', expiring.text(lots, kept)) end
-- From here it can fall again, and make its notices anew.
if amount > 0 then
  redis.call('HSET', KEYS[1], 'low', format('%d', balance), 'refused', 0, 'last', ARGV[2])
end
return { 'booked', entry }
