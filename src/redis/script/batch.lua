
-- Runs a batch: one operation for each of KEYS, in order, on one reading of the clock.
-- ARGV[1] holds the limiters and the operations; wire.rs writes it and reads the reply.

local keys, operations, call, encode, decode = KEYS, ARGV[1], redis.call, struct.pack, struct.unpack
local time = call('TIME')
local server_time = time[1] * 1e6 + time[2]
local injected_time, spare_seconds, has_log, limiter_count, position = decode('<ddBH', operations)
local clock = injected_time < 0 and server_time or injected_time

-- A limiter is laid out as a header that holds nothing, with its capacity last.
local limiters = {}
for which = 1, limiter_count do
  local code, limit, period, capacity
  code, limit, period, capacity, position = decode('<Bddd', operations, position)
  limiters[which] = { FORMAT, code, limit, period, 0, 0, 0, 0, 0, capacity }
end

-- A log can be long, so where there is one, only headers are fetched.
local stored = has_log == 0 and #keys > 1 and call('MGET', unpack(keys))
local written, replies, formatted = {}, {}, {}

local function fetch(index)
  local name = keys[index]
  return written[name] or stored and (stored[index] or '') or redis.pcall('GETRANGE', name, '0', '105')
end

-- Whole seconds, as text, since some servers would write a round number as 1e+8.
local function expiry(micros)
  local seconds = (micros - micros % 1e6) / 1e6 + 1 + spare_seconds
  local text = formatted[seconds]
  if not text then
    text = string.format('%d', math.min(seconds, 1e15))
    formatted[seconds] = text
  end
  return text
end

local states, run, save
local index, count = 1, #keys
while index <= count do
  local verb, _, which, cost, after = decode('<BHHd', operations, position)
  local name, limiter, header = keys[index], limiters[which], nil
  local code, limit, period, capacity = limiter[2], limiter[3], limiter[4], limiter[10]

  -- The tuned path, with no table for the state: a plain check of a key that is new, or is under
  -- this very limiter and not paused.
  if verb == 1 and code ~= SLIDING_LOG and not (states and states[name]) then
    local raw, is_bucket = fetch(index), code >= TOKEN_BUCKET
    local version, its_code, its_limit, its_period, born, at, paused, a, b, c
    if #raw == 66 then
      version, its_code, its_limit, its_period, born, at, paused, a, b, c = decode(HEADER, raw)
    elseif raw == '' then
      version, its_code, its_limit, its_period = FORMAT, code, limit, period
      born, at, paused, a, b, c = server_time, clock, 0, 0, 0, is_bucket and capacity or 0
    end
    if version == FORMAT and its_code == code and its_limit == limit and its_period == period
      and paused == 0 and (c == capacity or not is_bucket) then
      local now, used = clock > at and clock or at, nil
      a, b, c, used = age(code, limit, period, a, b, c, at, now)
      local passes = used + cost <= capacity
      if passes and is_bucket then a = a + cost elseif passes then b = b + cost end
      header = encode(HEADER, version, code, limit, period, born, now, 0, a, b, c)
      if passes and cost > 0 then
        written[name] = header
        call('SET', name, header, 'EX', expiry(now - clock + lasts(code, limit, period, a, b, now)))
      end
      local last = #replies
      replies[last + 1], replies[last + 2] = passes and '\1' or '\0', header
      index, position = index + 1, after
    end
  end

  if not header then
    if not run then
      states, run, save = general_path(operations, limiters, replies, written, fetch, expiry, clock, server_time)
    end
    index, position = run(index, position)
  end
end

if save then save() end
return table.concat(replies)
