
-- The level is A + B / PERIOD units. C: the capacity.
makers[TOKEN_BUCKET] = function()
  local function lower(s, whole, part)
    whole, part = s[A] - whole, s[B] - part
    if part < 0 then whole, part = whole - 1, part + s[PERIOD] end
    if whole < 0 then whole, part = 0, 0 end
    s[A], s[B] = whole, part
  end

  local function advance(s, now)
    lower(s, muldiv(now - s[AT], s[LIMIT], s[PERIOD]))
  end

  local function is_above(s, whole, part)
    return s[A] > whole or s[A] == whole and s[B] > part
  end

  local function rescale(s, limiter)
    local part, remainder = muldiv(s[B], limiter[PERIOD], s[PERIOD])
    if remainder > 0 then part = part + 1 end
    if part == limiter[PERIOD] then s[A], part = s[A] + 1, 0 end
    s[B], s[LIMIT], s[PERIOD] = part, limiter[LIMIT], limiter[PERIOD]
  end

  return {
    advance = advance,
    lower = lower,
    is_above = is_above,
    used = function(s) return s[B] > 0 and s[A] + 1 or s[A] end,
    charge = function(s, units) s[A] = min(MOST, s[A] + units) end,
    refund = function(s, paid, cost, units)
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
    end,
    carry = function(s, limiter)
      if limiter[ALGORITHM] < TOKEN_BUCKET then return false end
      rescale(s, limiter)
      s[C] = limiter[C]
      return true
    end,
    lasts = function(s) return (s[A] + 1) * s[PERIOD] / s[LIMIT] end,
  }
end

makers[LEAKY_BUCKET] = makers[TOKEN_BUCKET]
