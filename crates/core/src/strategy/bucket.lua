-- bucket.rs for a store, in the same whole units. The state is the level at the last counted request,
-- and the rate then. Only the level must be exact: a capacity that is too large for that is above it.
local numbers, capacity, per_sec, units_per_token, units_per_micro, fullest, floor = ...

local function units(level)
  -- A level from another rate is in other units, which takes 128 bits to convert.
  if level.units > 0 and level.per_sec ~= per_sec then numbers.give_up() end
  return level.units
end

local function current(level, last, now)
  return math.max(units(level) - (now - last) * units_per_micro, 0)
end

local function filled(level, last, now, cost)
  return numbers.exact(math.max(current(level, last, now), floor) + cost * units_per_token)
end

---@type Strategy
return {
  new = function() return { units = 0, per_sec = 0 } end,

  decode = function(bytes, place)
    local held, rate_place = numbers.read_varint(bytes, place)
    local rate, after = struct.unpack('<d', bytes, rate_place)
    return { units = held, per_sec = rate }, after
  end,

  encode = function(level) return numbers.varint(level.units) .. struct.pack('<d', level.per_sec) end,

  used = function(level, last, now) return math.ceil(current(level, last, now) / units_per_token) end,

  fits = function(level, last, now, cost) return filled(level, last, now, cost) <= capacity end,

  count = function(level, last, now, cost)
    return { units = math.min(filled(level, last, now, cost), fullest), per_sec = per_sec }
  end,

  reset_after = function(level) return math.ceil(units(level) / units_per_micro) end,

  delay = function(level, last, now) return math.ceil(current(level, last, now) / units_per_micro) end,

  refund = function(level, last, now, cost)
    level.units = level.units - math.min(current(level, last, now), cost * units_per_token)
    return level
  end,
}
