
-- Runs a batch: one operation for each of KEYS, in order, on one reading of the clock.
-- ARGV[1] holds the limiters and the operations; wire.rs writes it and reads the reply.

local keys, operations, call, encode, decode = KEYS, ARGV[1], redis.call, struct.pack, struct.unpack
local time = call('TIME')
local server_time = time[1] * 1e6 + time[2]
local injected_time, spare, has_log, limiter_count, position = decode('<ddBH', operations)
local clock = injected_time < 0 and server_time or injected_time

-- A limiter is laid out as a header that holds nothing, with its capacity last.
local limiters = { false }
for which = 1, limiter_count do
  local code, limit, period, capacity
  code, limit, period, capacity, position = decode('<Bddd', operations, position)
  limiters[which] = { FORMAT, code, limit, period, 0, 0, 0, 0, 0, capacity }
end

-- A log can be long, so where there is one, only headers are fetched. `unpack` stops near 8,000.
local stored = has_log == 0 and #keys > 1 and #keys < 4096 and call('MGET', unpack(keys))
-- Sized for a lone call, since growing a table costs more than the decision does.
local written, replies, replied = { [keys[1] or 0] = false }, { '', '' }, 0

local function fetch(index)
  local name = keys[index]
  return written[name] or stored and (stored[index] or '') or redis.pcall('GETRANGE', name, '0', '105')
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
    local raw, is_bucket = written[name] or stored and stored[index] or fetch(index), code >= TOKEN_BUCKET
    local version, its_code, its_limit, its_period, born, at, paused, a, b, c, expires
    if #raw == 74 then
      version, its_code, its_limit, its_period, born, at, paused, a, b, c, expires = decode(WITH_EXPIRY, raw)
    elseif #raw == 66 then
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
        -- Setting a TTL is the dearest part of a check. So the value notes when its TTL ends, and
        -- a bucket, whose end moves with every charge, gets twice the time that it needs.
        local needed = now - clock + lasts(code, limit, period, a, b, now)
        if expires and server_time + needed + spare <= expires then
          call('SETRANGE', name, '0', header)
        else
          local seconds, text = time_to_live((is_bucket and 2 * needed or needed) + spare)
          call('SET', name, header .. encode('<d', server_time + seconds * 1e6), 'EX', text)
        end
        written[name] = header
      end
      replies[replied + 1], replies[replied + 2] = passes and '\1' or '\0', header
      index, position, replied = index + 1, after, replied + 2
    end
  end

  if not header then
    if not run then
      states, run, save = general_path(operations, limiters, replies, written, fetch, spare, clock, server_time)
    end
    index, position, replied = run(index, position, replied)
  end
end

if save then save() end
return table.concat(replies)
