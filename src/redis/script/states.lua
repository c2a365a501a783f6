
-- Every operation, on any state. `fetch` reads a key's header, unless the batch has `written` it.
-- Returns the states that it holds, a function that runs one group, and one that saves them all.
local function general_path(operations, limiters, replies, written, fetch, spare, clock, server_time)
  local VERSION, ALGORITHM, LIMIT, PERIOD, BORN, AT, PAUSED, A, B, C = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
  local CHECK, TAKE, PEEK, SETTLE, SYNC, PAUSE, RESET = 1, 2, 3, 4, 5, 6, 7
  local UNCHARGED, CHARGED, UNREADABLE, PARTLY = '\0', '\1', '\2', '\3'
  -- Usage stops here, so that sums stay exact.
  local MOST = 4e15
  local min, max, encode, decode, call = math.min, math.max, struct.pack, struct.unpack, redis.call

  local algorithms = setmetatable({}, {
    __index = function(made, code)
      made[code] = (code == SLIDING_LOG and log_steps or count_steps)(ALGORITHM, LIMIT, PERIOD, AT, A, B, C, MOST)
      return made[code]
    end,
  })
  local states, changed, position, replied = {}, {}, nil, nil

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
      local raw = fetch(index)
      if raw == '' then
        s = { FORMAT, 0, 0, 0, server_time, clock, 0, 0, 0, 0 }
        restart(s, limiter, name)
        if not scratch then states[name] = s end
        return s
      end
      if #raw < 66 then return nil end
      s = { decode(HEADER, raw) }
      if s[VERSION] ~= FORMAT or s[ALGORITHM] < FIXED_WINDOW or s[ALGORITHM] > LEAKY_BUCKET then return nil end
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

  local function reply(status, s, need)
    replied = replied + 2
    replies[replied - 1], replies[replied] = s and status or UNREADABLE, s and encode(HEADER, unpack(s, 1, C)) or ''
    if s and s[ALGORITHM] == SLIDING_LOG then
      if s[PAUSED] > 0 then
        s = copy(s)
        advance(s, s[PAUSED])
      end
      replies[replied] = replies[replied] .. algorithms[SLIDING_LOG].figures(s, need)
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
      local status = not passes and UNCHARGED or ask.cost and CHARGED or PARTLY .. encode('<d', units)
      reply(status, ask.s, passes and 0 or ask.need)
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
      states[name], changed[name], written[name] = nil, nil, ''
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

  -- Runs the group that starts at KEYS[index] and at `start`, and returns where the next one starts.
  local function run(index, start, replied_so_far)
    replied = replied_so_far
    local verb, size, which, units, after = decode('<BHHd', operations, start)
    local limiter = limiters[which]
    if verb == TAKE or verb == PEEK then
      position = start
      decide(index, size, verb == PEEK)
      return index + size, position, replied
    end
    position = after
    if verb == CHECK then
      local s = open(index, limiter, true)
      local passes = s and room(s, limiter) >= units
      charge(s, index, passes and units or 0)
      reply(passes and CHARGED or UNCHARGED, s, passes and 0 or units)
    else
      reply(UNCHARGED, adjust(index, verb, limiter, units), 0)
    end
    return index + 1, position, replied
  end

  local function save()
    for name in pairs(changed) do
      local s = states[name]
      local code = s[ALGORITHM]
      local ends = s[AT] + max(0, algorithms[code].lasts(s))
      if s[PAUSED] > 0 then
        ends = ends + s[PAUSED] - s[AT] + (code == TOKEN_BUCKET and s[C] * s[PERIOD] / s[LIMIT] or 0)
      end
      local _, seconds = time_to_live(ends - clock + spare)
      if code == SLIDING_LOG then
        algorithms[code].save(s, seconds)
      else
        call('SET', name, encode(HEADER, unpack(s, 1, C)), 'EX', seconds)
      end
    end
  end

  return states, run, save
end
