#!lua
-- The line above makes the server refuse the whole script when it is out of memory or a replica,
-- rather than stop it half way.
--
-- Numbers are doubles, exact up to 2^53. Times are whole microseconds. docs/redis.md has the format.

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local encode, decode, call = struct.pack, struct.unpack, redis.call

-- A state is an array that starts with the stored header. A, B and C belong to the algorithm.
local VERSION, ALGORITHM, LIMIT, PERIOD, BORN, AT, PAUSED, A, B, C = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local HEADER, FORMAT = '<BBdddddddd', 1
local FIXED_WINDOW, SLIDING_LOG, SLIDING_COUNTER, TOKEN_BUCKET, LEAKY_BUCKET = 1, 2, 3, 4, 5

-- Usage stops here, so that sums stay exact.
local MOST = 4e15

-- floor(a * b / c) and the remainder. Exact whenever the quotient is below 2^53.
local function muldiv(a, b, c)
  local product = a * b
  if product < 2 ^ 52 then
    local remainder = product % c
    return (product - remainder) / c, remainder
  end
  local part = math.fmod(a, c)
  local whole, quotient, remainder = (a - part) / c, 0, 0
  while b > 0 do
    local bit = b % 2
    quotient, remainder = quotient + bit * whole, remainder + bit * part
    if remainder >= c then quotient, remainder = quotient + 1, remainder - c end
    b, whole, part = (b - bit) / 2, 2 * whole, 2 * part
    if part >= c then whole, part = whole + 1, part - c end
  end
  return quotient, remainder
end

-- Each algorithm is a table of steps, made only if a call needs it:
--   advance(s, now)           ages the state, and returns true if that was work worth saving
--   used(s)                   the units in use, rounded up
--   charge(s, units)          records them, even beyond the capacity
--   refund(s, paid, cost, n)  `paid` is the header just after the charge
--   carry(s, limiter)         keeps the state under another limiter, or returns false
--   lasts(s)                  no less than the time until the state is idle
local makers = {}
