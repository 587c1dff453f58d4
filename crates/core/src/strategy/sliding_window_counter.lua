-- sliding_window_counter.rs for a store. The state is the counts in the window of the last counted
-- request, and in the one before it.
local numbers, limit, length = ...

local function index(time) return math.floor(time / length) end

local function left(time) return length - time % length end

-- The previous and the current count, as of `now`.
local function rolled(counts, last, now)
  local passed = index(now) - index(last)
  if passed == 0 then return counts.previous, counts.current end
  return passed == 1 and counts.current or 0, 0
end

---@type Strategy
return {
  new = function() return { previous = 0, current = 0 } end,

  decode = function(bytes, place)
    local previous, current_place = numbers.read_varint(bytes, place)
    local current, after = numbers.read_varint(bytes, current_place)
    return { previous = previous, current = current }, after
  end,

  encode = function(counts)
    return numbers.varint(counts.previous) .. numbers.varint(counts.current)
  end,

  used = function(counts, last, now)
    local previous, current = rolled(counts, last, now)
    local weight = previous * left(now)
    return math.ceil(weight / length) + current, weight < 2 ^ 53 and 0 or 2
  end,

  fits = function(counts, last, now, cost)
    local previous, current = rolled(counts, last, now)
    local weight, room = previous * left(now), (limit - current - cost) * length
    -- Large products are rounded, but that keeps their order. Only a tie has to be exact.
    if weight == room then numbers.exact(weight) end
    return weight <= room
  end,

  count = function(counts, last, now, cost)
    local previous, current = rolled(counts, last, now)
    return { previous = previous, current = numbers.exact(current + cost) }
  end,

  reset_after = function(counts, last)
    if counts.current > 0 then return left(last) + length end
    return counts.previous > 0 and left(last) or 0
  end,

  refund = function(counts, last, now, cost, charged_at)
    for age = 0, 1 - (index(now) - index(last)) do
      if not charged_at or index(charged_at) + age == index(last) then
        local which = age == 0 and 'current' or 'previous'
        local given = math.min(cost, counts[which])
        counts[which], cost = counts[which] - given, cost - given
      end
    end
    return counts
  end,
}
