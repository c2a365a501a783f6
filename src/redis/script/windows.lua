
-- A: the window's start. B: its count.
makers[FIXED_WINDOW] = function()
  return {
    advance = function(s, now)
      local passed = floor((now - s[A]) / s[PERIOD])
      if passed > 0 then
        s[A], s[B] = s[A] + passed * s[PERIOD], max(0, s[B] - passed * s[LIMIT])
      end
    end,
    used = function(s) return s[B] end,
    charge = function(s, units) s[B] = min(MOST, s[B] + units) end,
    refund = function(s, paid, _, units)
      if paid[PERIOD] == s[PERIOD] and paid[A] == s[A] then s[B] = max(0, s[B] - units) end
    end,
    carry = function(s, limiter)
      return limiter[ALGORITHM] == FIXED_WINDOW and limiter[PERIOD] == s[PERIOD]
    end,
    lasts = function(s) return s[A] - s[AT] + ceil(s[B] / s[LIMIT]) * s[PERIOD] end,
  }
end

-- A: the current window's start. B: its count. C: the previous window's count.
makers[SLIDING_COUNTER] = function()
  local function used(s)
    return s[B] + muldiv(s[C], s[A] + s[PERIOD] - s[AT], s[PERIOD])
  end
  return {
    advance = function(s, now)
      local passed = floor((now - s[A]) / s[PERIOD])
      if passed > 0 then
        local last = max(0, s[B] - (passed - 1) * s[LIMIT])
        s[A], s[B], s[C] = s[A] + passed * s[PERIOD], max(0, last - s[LIMIT]), min(last, s[LIMIT])
      end
    end,
    used = used,
    charge = function(s, units) s[B] = min(MOST, s[B] + units) end,
    refund = function(s, paid, _, units)
      local age = s[A] - paid[A]
      local count = age == 0 and B or age == s[PERIOD] and C
      if count and paid[PERIOD] == s[PERIOD] then s[count] = max(0, s[count] - units) end
    end,
    carry = function(s, limiter)
      return limiter[ALGORITHM] == SLIDING_COUNTER and limiter[PERIOD] == s[PERIOD] and used(s) > 0
    end,
    lasts = function(s) return s[A] - s[AT] + (ceil(s[B] / s[LIMIT]) + 1) * s[PERIOD] end,
  }
end
