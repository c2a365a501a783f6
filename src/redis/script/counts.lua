
-- The steps of the algorithms that keep counts, on a state: an array laid out as the header is.
--   advance(s, now)           ages the state, and returns true if that was work worth saving
--   used(s)                   the units in use, rounded up
--   charge(s, units)          records them, even beyond the capacity
--   refund(s, paid, cost, n)  `paid` is the header just after the charge
--   carry(s, limiter)         keeps the state under another limiter, or returns false
--   lasts(s)                  no less than the time until the state is idle
local function count_steps(ALGORITHM, LIMIT, PERIOD, AT, A, B, C, MOST)
  local function advance(s, now)
    s[A], s[B], s[C] = age(s[ALGORITHM], s[LIMIT], s[PERIOD], s[A], s[B], s[C], s[AT], now)
  end

  local function used(s)
    local _, _, _, units = age(s[ALGORITHM], s[LIMIT], s[PERIOD], s[A], s[B], s[C], s[AT], s[AT])
    return units
  end

  local function is_above(s, whole, part)
    return s[A] > whole or s[A] == whole and s[B] > part
  end

  local function lower(s, whole, part)
    if not is_above(s, whole, part) then whole, part = s[A], s[B] end
    s[A], s[B] = s[A] - whole, s[B] - part
    if s[B] < 0 then s[A], s[B] = s[A] - 1, s[B] + s[PERIOD] end
  end

  local function rescale(s, limiter)
    local part, remainder = muldiv(s[B], limiter[PERIOD], s[PERIOD])
    if remainder > 0 then part = part + 1 end
    if part == limiter[PERIOD] then s[A], part = s[A] + 1, 0 end
    s[B], s[LIMIT], s[PERIOD] = part, limiter[LIMIT], limiter[PERIOD]
  end

  local function refund_bucket(s, paid, cost, units)
    -- What was owed just after the charge, aged under the old rate and under the new.
    local owed, other = paid, { unpack(paid) }
    local same_rate = paid[LIMIT] == s[LIMIT] and paid[PERIOD] == s[PERIOD]
    advance(owed, s[AT])
    rescale(owed, s)
    rescale(other, s)
    advance(other, s[AT])
    if is_above(owed, other[A], other[B]) then owed = other end

    if s[ALGORITHM] == LEAKY_BUCKET then
      local is_last = same_rate and owed[A] == s[A] and owed[B] == s[B]
      if is_last and is_above(s, cost, 0) then lower(s, units, 0) end
    elseif is_above(owed, units, 0) then
      lower(s, units, 0)
    else
      lower(s, owed[A], owed[B])
    end
  end

  return {
    advance = advance,
    used = used,
    lower = lower,
    is_above = is_above,
    charge = function(s, units)
      local count = s[ALGORITHM] >= TOKEN_BUCKET and A or B
      s[count] = math.min(MOST, s[count] + units)
    end,
    refund = function(s, paid, cost, units)
      if s[ALGORITHM] >= TOKEN_BUCKET then return refund_bucket(s, paid, cost, units) end
      local since = s[A] - paid[A]
      local count = since == 0 and B or since == s[PERIOD] and C
      if count and paid[PERIOD] == s[PERIOD] then s[count] = math.max(0, s[count] - units) end
    end,
    carry = function(s, limiter)
      if s[ALGORITHM] < TOKEN_BUCKET or limiter[ALGORITHM] < TOKEN_BUCKET then
        return limiter[ALGORITHM] == s[ALGORITHM] and limiter[PERIOD] == s[PERIOD] and used(s) > 0
      end
      rescale(s, limiter)
      s[C] = limiter[C]
      return true
    end,
    lasts = function(s) return lasts(s[ALGORITHM], s[LIMIT], s[PERIOD], s[A], s[B], s[AT]) end,
  }
end
