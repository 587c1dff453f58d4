-- calendar_window.rs for a store. Lua has no calendar, so it is given the period that holds the call's
-- own time. The state is a period with its count.
local numbers, limit, given_end, given_length = ...

-- The count of the key's period, if that is still running.
local function used(held, now)
  if held.count == 0 or now >= held.ends then return 0 end
  -- The clock has stepped back to before the period.
  if now < held.ends - held.length then numbers.give_up() end
  return held.count
end

---@type Strategy
return {
  new = function() return { count = 0, ends = 0, length = 0 } end,

  decode = function(bytes, place)
    local held = {}
    held.count, place = numbers.read_varint(bytes, place)
    held.ends, place = numbers.read_varint(bytes, place)
    held.length, place = numbers.read_varint(bytes, place)
    return held, place
  end,

  encode = function(held)
    return numbers.varint(held.count) .. numbers.varint(held.ends) .. numbers.varint(held.length)
  end,

  fits = function(held, _, now, cost) return used(held, now) + cost <= limit end,

  count = function(held, _, now, cost)
    local count = used(held, now)
    if count > 0 then return { count = numbers.exact(count + cost), ends = held.ends, length = held.length } end
    -- The key's own time can be later than the call's.
    if now >= given_end then numbers.give_up() end
    return { count = cost, ends = given_end, length = given_length }
  end,

  reset_after = function(held, last) return used(held, last) > 0 and held.ends - last or 0 end,

  refund = function(held, _, now, cost, charged_at)
    local count = used(held, now)
    if charged_at and (charged_at < held.ends - held.length or charged_at >= held.ends) then return held end
    held.count = held.count - math.min(cost, count)
    return held
  end,
}
