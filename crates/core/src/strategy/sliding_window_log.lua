-- sliding_window_log.rs for a store. The entries stay as they are stored, as pairs of the time since
-- the entry before and the cost, since a count changes only the two ends.
local numbers, limit, length = ...
local read_varint, varint, byte = numbers.read_varint, numbers.varint, string.byte

-- The time since the entry before, the cost, and the place of the next entry. The usual short forms
-- are spelled out, since this is where a long log's time goes.
local function read_entry(bytes, place)
  local a, b, c = byte(bytes, place, place + 2)
  if a < 128 and b < 128 then return a, b, place + 2 end
  if a >= 128 and b < 128 and c < 128 then return a - 128 + b * 128, c, place + 3 end
  local gap, cost_place = read_varint(bytes, place)
  return gap, read_varint(bytes, cost_place)
end

-- The log without the entries that have expired by `now`.
local function live(log, now)
  local place, time, size, total = 1, 0, log.size, log.total
  while size > 0 do
    local gap, cost, next_place = read_entry(log.entries, place)
    if time + gap + length > now then
      if place == 1 then return log end
      local entries = varint(time + gap) .. varint(cost) .. string.sub(log.entries, next_place)
      return { entries = entries, size = size, total = total, newest = log.newest, newest_cost = log.newest_cost }
    end
    place, time, size, total = next_place, time + gap, size - 1, total - cost
  end
  return { entries = '', size = 0, total = 0, newest = 0, newest_cost = 0 }
end

---@type Strategy
return {
  new = function() return live({ size = 0 }) end,

  decode = function(bytes, place)
    local size, start = read_varint(bytes, place)
    local newest, total, cost = 0, 0, 0
    place = start
    for _ = 1, size do
      local gap
      gap, cost, place = read_entry(bytes, place)
      newest, total = newest + gap, total + cost
    end
    numbers.exact(newest + length)
    local entries = string.sub(bytes, start, place - 1)
    return { entries = entries, size = size, total = numbers.exact(total), newest = newest, newest_cost = cost }, place
  end,

  encode = function(log) return varint(log.size) .. log.entries end,

  used = function(log, _, now) return live(log, now).total end,

  fits = function(log, _, now, cost) return live(log, now).total + cost <= limit end,

  count = function(log, _, now, cost)
    log = live(log, now)
    local entries, size, newest_cost = log.entries, log.size, cost
    if size > 0 and log.newest == now then
      entries, newest_cost = string.sub(entries, 1, -1 - #varint(log.newest_cost)), log.newest_cost + cost
    else
      entries, size = entries .. varint(now - log.newest), size + 1
    end
    local total = numbers.exact(log.total + cost)
    entries = entries .. varint(newest_cost)
    return { entries = entries, size = size, total = total, newest = now, newest_cost = newest_cost }
  end,

  reset_after = function(log, last) return log.size > 0 and math.max(log.newest + length - last, 0) or 0 end,

  -- It would have to read the entries backwards.
  refund = numbers.give_up,
}
