-- concurrency.rs for a store. The leases stay as they are stored: records of an id, an end and a cost,
-- in the order of their ends and then of their ids.
local numbers, limit, length = ...
local sub, unpack_struct = string.sub, struct.unpack

local SIZE = 24
-- Copying a value costs the store about this many times less than decoding it would.
local COPYING = 16

-- The end, the cost, and the high and low halves of the id, of the record after this many bytes.
local function read(records, offset)
  local low, high, ends, cost = unpack_struct('<I4I4I8I8', records, offset + 1)
  return numbers.exact(ends), cost, high, low
end

-- The bytes that the leases which have ended take, and the cost of the rest.
local function ended(leases, now)
  local offset, held = 0, leases.total
  while offset < #leases.records do
    local ends, cost = read(leases.records, offset)
    if ends > now then break end
    offset, held = offset + SIZE, held - cost
  end
  numbers.spend(offset)
  return offset, held
end

-- The bytes before the record of `id`, if there is one.
local function find(records, id)
  numbers.spend(#records / COPYING)
  local place = string.find(records, id, 1, true)
  while place and place % SIZE ~= 1 do place = string.find(records, id, place + 1, true) end
  return place and place - 1
end

local function acquire(leases, now, cost, id)
  local record, records = id .. struct.pack('<I8I8', now + length, cost), leases.records
  local own_end, _, own_high, own_low = read(record, 0)
  local start, held = ended(leases, now)
  local first, after = start / SIZE, #records / SIZE
  while first < after do
    local middle = math.floor((first + after) / 2)
    local ends, _, high, low = read(records, middle * SIZE)
    local order = ends ~= own_end and ends - own_end or high ~= own_high and high - own_high or low - own_low
    if order < 0 then first = middle + 1 else after = middle end
  end
  numbers.spend(#records / COPYING)
  records = sub(records, start + 1, first * SIZE) .. record .. sub(records, first * SIZE + 1)
  return { total = held + cost, records = records }
end

-- Also returns the lease's cost.
local function release(leases, id)
  local records = leases.records
  local offset = find(records, id)
  local _, cost = read(records, offset)
  return { total = leases.total - cost, records = sub(records, 1, offset) .. sub(records, offset + SIZE + 1) }, cost
end

---@type Strategy
return {
  new = function() return { total = 0, records = '' } end,

  decode = function(bytes, place)
    local total, size_place = numbers.read_varint(bytes, place)
    local size, start = numbers.read_varint(bytes, size_place)
    if size % SIZE ~= 0 then numbers.give_up() end
    return { total = total, records = sub(bytes, start, start + size - 1) }, start + size
  end,

  encode = function(leases)
    return numbers.varint(leases.total) .. numbers.varint(#leases.records) .. leases.records
  end,

  fits = function(leases, _, now, cost) return select(2, ended(leases, now)) + cost <= limit end,

  reset_after = function(leases, last)
    return #leases.records > 0 and math.max(read(leases.records, #leases.records - SIZE) - last, 0) or 0
  end,

  -- A cost is counted and given back only under a lease's id.
  count = numbers.give_up,
  refund = numbers.give_up,

  leasing = {
    acquire = acquire,
    release = release,

    holds = function(leases, now, id)
      local offset = find(leases.records, id)
      return offset ~= nil and read(leases.records, offset) > now
    end,

    renew = function(leases, now, id)
      local others, cost = release(leases, id)
      return acquire(others, now, cost, id)
    end,
  },
}
