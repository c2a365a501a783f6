
-- Runs a batch: one operation for each of KEYS, in order, on one reading of the clock.
-- ARGV[1] holds the operations and ARGV[2] their limiters; wire.rs writes both.

local CHECK, TAKE, PEEK, SETTLE, SYNC, PAUSE, RESET = 1, 2, 3, 4, 5, 6, 7
local UNCHARGED, CHARGED, UNREADABLE = '\0', '\1', '\2'

local time = call('TIME')
local server_time = time[1] * 1e6 + time[2]
local operations = ARGV[1]
local injected_time, spare_seconds, has_log, position = decode('<ddB', operations)
local clock = injected_time < 0 and server_time or injected_time

local algorithms = setmetatable({}, {
  __index = function(made, code)
    made[code] = makers[code]()
    return made[code]
  end,
})

-- A limiter is laid out as a state that holds nothing, with its capacity in C.
local limiters = {}
for at = 1, #ARGV[2], 25 do
  local code, limit, period, capacity = decode('<Bddd', ARGV[2], at)
  limiters[#limiters + 1] = { FORMAT, code, limit, period, 0, 0, 0, 0, 0, capacity }
end

-- A log can be long, so only its header is fetched. `unpack` stops near 8,000 values.
local stored = has_log == 0 and #KEYS > 0 and #KEYS < 4096 and call('MGET', unpack(KEYS))
local states, changed, deleted = {}, {}, {}

local function advance(s, now)
  local worth_saving = algorithms[s[ALGORITHM]].advance(s, now)
  s[AT] = now
  return worth_saving
end

-- Empties a state and puts it under `limiter`.
local function restart(s, limiter, name)
  local code = limiter[ALGORITHM]
  s[ALGORITHM], s[LIMIT], s[PERIOD], s[A], s[B] = code, limiter[LIMIT], limiter[PERIOD], 0, 0
  s[C] = code >= TOKEN_BUCKET and limiter[C] or 0
  if code == SLIDING_LOG then algorithms[code].open(s, name) end
  advance(s, s[AT])
end

local function is_under(s, limiter)
  local code = limiter[ALGORITHM]
  return s[ALGORITHM] == code and s[LIMIT] == limiter[LIMIT] and s[PERIOD] == limiter[PERIOD]
    and (code < TOKEN_BUCKET or s[C] == limiter[C])
end

local function carry_over(s, limiter, name)
  local old = algorithms[s[ALGORITHM]]
  if old.carry(s, limiter) then
    s[ALGORITHM], s[LIMIT], s[PERIOD] = limiter[ALGORITHM], limiter[LIMIT], limiter[PERIOD]
  else
    local used = old.used(s)
    restart(s, limiter, name)
    algorithms[s[ALGORITHM]].charge(s, used)
  end
end

local function copy(s)
  local twin = { unpack(s) }
  if s[ALGORITHM] == SLIDING_LOG then algorithms[SLIDING_LOG].detach(twin) end
  return twin
end

local function end_pause(s, limiter, name)
  advance(s, s[PAUSED])
  s[PAUSED] = 0
  if algorithms[s[ALGORITHM]].used(s) == 0 then restart(s, limiter, name) end
  if s[ALGORITHM] == TOKEN_BUCKET and s[A] < s[C] - 1 then s[A], s[B] = s[C] - 1, 0 end
end

-- The state of KEYS[index] as of now, or nil if it is in a format that this script does not know.
-- With `switch`, it is put under `limiter`; with `scratch`, on a copy that is never saved.
local function open(index, limiter, switch, scratch)
  local name = KEYS[index]
  local s = states[name]
  if not s then
    local raw = stored and stored[index]
    -- While its slot moves, a cluster refuses to read a key that is gone.
    if deleted[name] then
      raw = false
    elseif not stored then
      raw = redis.pcall('GETRANGE', name, '0', '105')
    end
    if not raw or raw == '' then
      s = { FORMAT, 0, 0, 0, server_time, clock, 0, 0, 0, 0 }
      restart(s, limiter, name)
      if not scratch then states[name] = s end
      return s
    end
    if #raw < 66 then return nil end
    s = { decode(HEADER, raw) }
    if s[VERSION] ~= FORMAT or not makers[s[ALGORITHM]] then return nil end
    if s[ALGORITHM] == SLIDING_LOG then
      if #raw < 106 then return nil end
      algorithms[SLIDING_LOG].open(s, name, raw)
    end
    states[name] = s
  end

  if scratch then s = copy(s) end
  if clock > s[AT] then
    if s[PAUSED] > 0 and s[PAUSED] <= clock then
      end_pause(s, limiter, name)
      if not scratch then changed[name] = true end
    end
    if advance(s, clock) and not scratch then changed[name] = true end
  end
  if not is_under(s, limiter) and (switch or s[PAUSED] == 0 and algorithms[s[ALGORITHM]].used(s) == 0) then
    carry_over(s, limiter, name)
    if not scratch then changed[name] = true end
  end
  return s
end

-- The units that are free, or less than 0 if not even a cost of 0 passes.
local function room(s, limiter)
  return s[PAUSED] > 0 and -1 or limiter[C] - algorithms[s[ALGORITHM]].used(s)
end

local function charge(s, index, units)
  if units > 0 then
    algorithms[s[ALGORITHM]].charge(s, units)
    changed[KEYS[index]] = true
  end
end

local replies, count = {}, 0

local function reply(status, s, units, need)
  count = count + 1
  if not s then
    replies[count] = UNREADABLE
    return
  end
  replies[count] = encode('<c1dBBdddddddd', status, units, unpack(s, 1, C))
  if s[ALGORITHM] == SLIDING_LOG then
    if s[PAUSED] > 0 then
      s = copy(s)
      advance(s, s[PAUSED])
    end
    replies[count] = replies[count] .. algorithms[SLIDING_LOG].figures(s, need)
  end
end

-- Decides `size` operations from `first` together, and charges all or none.
local function decide(first, size, peek)
  local asks, passes, share = {}, not peek, MOST
  for index = first, first + size - 1 do
    local _, _, which, cost, least, twins, owed, patience
    _, _, which, cost, least, twins, owed, patience, position = decode('<BHHddddd', operations, position)
    local limiter = limiters[which]
    local s, need = open(index, limiter, true, peek), (least > 0 and least or cost) + twins
    local spare = s and room(s, limiter) - (need > 0 and owed or 0) or -1
    if spare < need then
      passes = false
    elseif s[ALGORITHM] == LEAKY_BUCKET and patience >= 0 and cost > 0 then
      passes = passes and not algorithms[LEAKY_BUCKET].is_above(s, muldiv(patience, s[LIMIT], s[PERIOD]))
    end
    if least > 0 then share = min(share, cost, spare - twins) end
    asks[index] = { s = s, need = need, cost = least == 0 and cost }
  end
  for index = first, first + size - 1 do
    local ask = asks[index]
    local units = passes and (ask.cost or share) or 0
    charge(ask.s, index, units)
    reply(passes and CHARGED or UNCHARGED, ask.s, units, passes and 0 or ask.need)
  end
end

local function adjust(index, verb, limiter, units)
  local name, paid, cost = KEYS[index], nil, nil
  if verb == SETTLE then
    cost, position = decode('<d', operations, position)
    paid = { decode(HEADER, operations, position) }
    position = table.remove(paid)
  elseif verb == RESET then
    call('DEL', name)
    states[name], changed[name], deleted[name] = nil, nil, true
  end
  local s = open(index, limiter, verb == SYNC)
  if not s or verb == RESET then return s end

  local algorithm = algorithms[s[ALGORITHM]]
  if verb == PAUSE then
    if units == 0 then return s end
    s[PAUSED] = max(s[PAUSED], s[AT] + units)
  elseif verb == SYNC then
    if units < 0 then algorithm.lower(s, -units, 0) else algorithm.charge(s, units) end
  elseif units > cost then
    algorithm.charge(s, units - cost)
  elseif paid[BORN] == s[BORN] and paid[ALGORITHM] == s[ALGORITHM] and paid[AT] <= s[AT] then
    -- A key that was born since the charge has been reset, and holds other requests' usage.
    algorithm.refund(s, paid, cost, cost - units)
  else
    return s
  end
  changed[name] = true
  return s
end

local index = 1
while index <= #KEYS do
  local verb, size, which, units, after = decode('<BHHd', operations, position)
  local limiter = limiters[which]
  if verb == CHECK then
    position = after
    local s = open(index, limiter, true)
    if s and room(s, limiter) >= units then
      charge(s, index, units)
      reply(CHARGED, s, units, 0)
    else
      reply(UNCHARGED, s, 0, units)
    end
  elseif verb == TAKE or verb == PEEK then
    decide(index, size, verb == PEEK)
  else
    position = after
    reply(UNCHARGED, adjust(index, verb, limiter, units), 0, 0)
  end
  index = index + size
end

-- Formatted here, since some servers would write a round number as 1e+8.
local formatted = {}
for name in pairs(changed) do
  local s = states[name]
  local code = s[ALGORITHM]
  local lasts = max(0, algorithms[code].lasts(s))
  if s[PAUSED] > 0 then
    lasts = lasts + s[PAUSED] - s[AT] + (code == TOKEN_BUCKET and s[C] * s[PERIOD] / s[LIMIT] or 0)
  end
  local seconds = min(ceil((lasts + s[AT] - clock) / 1e6) + spare_seconds, 1e15)
  formatted[seconds] = formatted[seconds] or string.format('%d', seconds)
  if code == SLIDING_LOG then
    algorithms[code].save(s, formatted[seconds])
  else
    call('SET', name, encode(HEADER, unpack(s, 1, C)), 'EX', formatted[seconds])
  end
end

return table.concat(replies)
