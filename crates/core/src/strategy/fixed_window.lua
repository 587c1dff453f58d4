-- fixed_window.rs for a store. The state is the count in the window of the last counted request.
local numbers, limit, length = ...

local function index(time) return math.floor(time / length) end

local function used(count, last, now) return index(last) == index(now) and count or 0 end

---@type Strategy
return {
  new = function() return 0 end,
  decode = numbers.read_varint,
  encode = numbers.varint,

  used = used,
  fits = function(count, last, now, cost) return used(count, last, now) + cost <= limit end,
  count = function(count, last, now, cost) return numbers.exact(used(count, last, now) + cost) end,
  reset_after = function(count, last) return count > 0 and length - last % length or 0 end,

  refund = function(count, last, now, cost, charged_at)
    if charged_at and index(charged_at) ~= index(now) then return count end
    return count - math.min(cost, used(count, last, now))
  end,
}
