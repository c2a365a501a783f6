
-- The same steps for the sliding log.
--
-- The entries follow the header in the same string, and are read and written in place, so a
-- decision does not cost more in a longer log. An entry is a time and a running total.
local function log_steps(ALGORITHM, LIMIT, PERIOD, AT, A, B, C, MOST)
  local floor, min, max = math.floor, math.min, math.max
  local encode, decode, call = struct.pack, struct.unpack, redis.call
  -- The live entries are HEAD up to but not including TAIL. SHIFT is added to each stored time.
  local HEAD, TAIL, DEBT, BASE, TOP, OLDEST, NEWEST, SHIFT = A, B, C, 11, 12, 13, 14, 15
  -- Not stored: the key, the entries read or changed so far, and the first one changed.
  local NAME, TIMES, TOTALS, CHANGED = 16, 17, 18, 19
  local LOG_HEADER, HEADER_BYTES, ENTRY_BYTES = HEADER .. 'ddddd', 106, 16
  local WRAP = 2 ^ 52

  local function offset(index, less)
    return string.format('%d', HEADER_BYTES + index * ENTRY_BYTES - less)
  end

  -- A caller that walks on through the entries has `count` of them read at a time.
  local function entry(s, index, count)
    local times, totals = s[TIMES], s[TOTALS]
    if not times[index] then
      local raw = call('GETRANGE', s[NAME], offset(index, 0), offset(index + (count or 1), 1))
      for read = 0, #raw / ENTRY_BYTES - 1 do
        if not times[index + read] then
          times[index + read], totals[index + read] = decode('<dd', raw, read * ENTRY_BYTES + 1)
        end
      end
    end
    return times[index] + s[SHIFT], totals[index]
  end

  local function put(s, index, at, total)
    s[TIMES][index], s[TOTALS][index], s[CHANGED] = at - s[SHIFT], total, min(s[CHANGED], index)
  end

  local function units_through(s, index)
    if index < s[HEAD] then return 0 end
    local _, total = entry(s, index)
    return (total - s[BASE]) % WRAP
  end

  local function logged(s) return (s[TOP] - s[BASE]) % WRAP end

  local function note_ends(s)
    if s[HEAD] == s[TAIL] then
      s[TOP] = s[BASE]
    else
      s[OLDEST] = entry(s, s[HEAD])
      s[NEWEST], s[TOP] = entry(s, s[TAIL] - 1)
    end
  end

  -- The first live index for which `holds`, or TAIL. It gallops, since that is mostly near HEAD.
  local function search(s, holds)
    local low, high, step = s[HEAD] - 1, s[HEAD], 1
    while high < s[TAIL] and not holds(high) do
      low, high, step = high, min(high + step, s[TAIL]), 2 * step
    end
    while high - low > 1 do
      local middle = floor((low + high) / 2)
      if holds(middle) then high = middle else low = middle end
    end
    return high
  end

  -- Logs what fits, with the debt before it, and keeps the rest as debt.
  local function record(s, at, units)
    units = min(MOST, s[DEBT] + units)
    local fitting = min(units, s[LIMIT] - logged(s))
    s[DEBT] = units - fitting
    if fitting > 0 then
      if s[HEAD] == s[TAIL] then s[OLDEST] = at end
      if s[HEAD] == s[TAIL] or s[NEWEST] < at then s[TAIL], s[NEWEST] = s[TAIL] + 1, at end
      s[TOP] = (s[TOP] + fitting) % WRAP
      put(s, s[TAIL] - 1, s[NEWEST], s[TOP])
    end
  end

  local function drop_before(s, index)
    local _, total = entry(s, index - 1)
    s[HEAD], s[BASE] = index, total
    if index < s[TAIL] then s[OLDEST] = entry(s, index) end
  end

  local function advance(s, now)
    local period = s[PERIOD]
    local laps = min(floor(s[DEBT] / s[LIMIT]), floor((now - s[NEWEST]) / period))
    if laps > 0 then
      for _, time in ipairs({ OLDEST, NEWEST, SHIFT }) do s[time] = s[time] + laps * period end
      s[DEBT] = s[DEBT] - laps * s[LIMIT]
    end
    while s[HEAD] < s[TAIL] and s[OLDEST] + period <= now do
      if s[DEBT] > 0 then
        local freed_at = s[OLDEST] + period
        if s[HEAD] + 1 < s[TAIL] then entry(s, s[HEAD] + 1, 16) end
        drop_before(s, s[HEAD] + 1)
        record(s, freed_at, 0)
      elseif s[NEWEST] + period <= now then
        s[HEAD], s[BASE] = s[TAIL], s[TOP]
      else
        drop_before(s, search(s, function(index) return entry(s, index) + period > now end))
      end
    end
    return s[CHANGED] < s[TAIL]
  end

  local function used(s) return logged(s) + s[DEBT] end

  local function time_until(s, target)
    local unit = used(s) - target - 1
    if unit < 0 then return 0 end
    local laps = floor(unit / s[LIMIT])
    unit = unit - laps * s[LIMIT]
    local at = s[NEWEST]
    if unit == 0 then
      at = s[OLDEST]
    elseif unit + 1 < logged(s) then
      at = entry(s, search(s, function(index) return units_through(s, index) > unit end))
    end
    return at - s[AT] + (laps + 1) * s[PERIOD]
  end

  return {
    advance = advance,
    used = used,
    charge = function(s, units) record(s, s[AT], units) end,
    refund = function(s, paid, _, units)
      local index = search(s, function(index) return entry(s, index) >= paid[AT] end)
      if index == s[TAIL] or entry(s, index) ~= paid[AT] then return end
      local held = units_through(s, index) - units_through(s, index - 1)
      local gone = units >= held and 1 or 0
      for from = index + gone, s[TAIL] - 1 do
        local at, total = entry(s, from, 256)
        put(s, from - gone, at, (total - min(units, held)) % WRAP)
      end
      s[TAIL] = s[TAIL] - gone
      note_ends(s)
      record(s, s[AT], 0)
    end,
    carry = function(s, limiter)
      if limiter[ALGORITHM] ~= SLIDING_LOG or limiter[PERIOD] < s[PERIOD] then return false end
      local limit = limiter[LIMIT]
      if logged(s) > limit then
        local last = search(s, function(index) return units_through(s, index) >= limit end)
        s[DEBT], s[TAIL] = s[DEBT] + logged(s) - limit, last + 1
        put(s, last, (entry(s, last)), (s[BASE] + limit) % WRAP)
        note_ends(s)
      end
      s[LIMIT] = limit
      record(s, s[AT], 0)
      return true
    end,
    lasts = function(s) return time_until(s, 0) end,

    -- What the client cannot work out without the entries.
    figures = function(s, cost)
      local units, limit = used(s), s[LIMIT]
      local wait = cost <= limit and time_until(s, limit - cost) or 0
      return encode('<dddd', units, wait, units > 0 and time_until(s, min(units, limit) - 1) or 0, time_until(s, 0))
    end,
    open = function(s, name, raw)
      s[BASE], s[TOP], s[OLDEST], s[NEWEST], s[SHIFT] = 0, 0, 0, 0, 0
      if raw then s[BASE], s[TOP], s[OLDEST], s[NEWEST], s[SHIFT] = decode('<ddddd', raw, 67) end
      s[NAME], s[TIMES], s[TOTALS], s[CHANGED] = name, {}, {}, s[TAIL]
    end,
    -- Makes a shallow copy safe to change.
    detach = function(s)
      s[TIMES] = setmetatable({}, { __index = s[TIMES] })
      s[TOTALS] = setmetatable({}, { __index = s[TOTALS] })
    end,
    save = function(s, seconds)
      local head, tail, name = s[HEAD], s[TAIL], s[NAME]
      local from, changed = max(head, min(s[CHANGED], tail)), {}
      for index = from, tail - 1 do
        changed[#changed + 1] = encode('<dd', s[TIMES][index], s[TOTALS][index])
      end
      changed = table.concat(changed)
      if from == head or head >= tail - head then
        local kept = from > head and call('GETRANGE', name, offset(head, 0), offset(from, 1)) or ''
        s[HEAD], s[TAIL] = 0, tail - head
        call('SET', name, encode(LOG_HEADER, unpack(s, 1, SHIFT)) .. kept .. changed, 'EX', seconds)
      else
        if from < tail then call('SETRANGE', name, offset(from, 0), changed) end
        call('SETRANGE', name, '0', encode(LOG_HEADER, unpack(s, 1, SHIFT)))
        call('EXPIRE', name, seconds)
      end
    end,
  }
end
