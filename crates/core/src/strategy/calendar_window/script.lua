-- calendar-window for a store. Lua has no calendar, so it is given the period that holds the call's own time, and
-- leaves the step from one period to the next to the daemon. The state is the `Books` of billing.rs.
local numbers, limit, ceiling, retention, given_end, given_length, zone, anchor = ...
local min, max, exact = math.min, math.max, numbers.exact

local HEAD, TOTAL = { 'credit', 'complete_since', 'zone', 'anchor' }, { 'ends', 'length', 'used', 'paid', 'owed' }
local IDLE = { used = 0, paid = 0 }

local function read(fields, bytes, place)
  local record = {}
  for _, name in ipairs(fields) do record[name], place = numbers.read_varint(bytes, place) end
  return record, place
end

local function write(fields, record, parts)
  for _, name in ipairs(fields) do parts[#parts + 1] = numbers.varint(record[name]) end
end

-- The total of the key's period, if that is still running.
local function running(books, now)
  local newest = books.totals[1]
  return newest and now < newest.ends and newest or nil
end

local function pay_what_is_owed(books, total)
  local owed = min(total.owed, max(total.used - total.paid - limit, 0))
  local paid = min(owed, books.credit)
  total.owed, total.paid, books.credit = owed - paid, total.paid + paid, books.credit - paid
end

---@type Strategy
return {
  new = function() return { credit = 0, complete_since = 0, zone = 0, anchor = 0, totals = {} } end,

  decode = function(bytes, start)
    local books, count_place = read(HEAD, bytes, start)
    local count, place = numbers.read_varint(bytes, count_place)
    books.totals = {}
    for number = 1, count do
      local total, tier_place = read(TOTAL, bytes, place)
      total.tier, place = numbers.read_text(bytes, tier_place)
      books.totals[number] = total
    end
    return books, place
  end,

  encode = function(books)
    local parts = {}
    write(HEAD, books, parts)
    parts[#parts + 1] = numbers.varint(#books.totals)
    for _, total in ipairs(books.totals) do
      write(TOTAL, total, parts)
      parts[#parts + 1] = numbers.text(total.tier)
    end
    return table.concat(parts)
  end,

  used = function(books, _, now) return (running(books, now) or IDLE).used end,

  fits = function(books, _, now, cost)
    local total, credit = running(books, now) or IDLE, ceiling == limit and books.credit or 0
    local unpaid = total.used - total.paid
    return (credit > 0 and min(unpaid, ceiling) or unpaid) + cost <= exact(ceiling + credit)
  end,

  count = function(books, _, now, cost, tier)
    local total = running(books, now)
    if not total then
      -- The key's own time can be later than the call's.
      if books.totals[1] or now >= given_end then numbers.give_up() end
      total = { ends = given_end, length = given_length, used = 0, paid = 0, owed = 0 }
      books.totals[1], books.zone, books.anchor = total, zone, anchor
    end
    if now < total.ends - total.length then numbers.give_up() end
    local covered = max(limit - (total.used - total.paid), 0)
    total.used, total.owed, total.tier = exact(total.used + cost), total.owed + max(cost - covered, 0), tier
    pay_what_is_owed(books, total)
    return books
  end,

  reset_after = function(books, last)
    if books.credit > 0 then return numbers.NEVER end
    return books.totals[1] and max(books.totals[1].ends + retention - last, 0) or 0
  end,

  refund = function(books, _, now, cost, charged_at)
    local time = charged_at or now
    for number = #books.totals, 1, -1 do
      local total = books.totals[number]
      if total.ends - total.length <= time and time < total.ends then
        cost = min(cost, total.used)
        local forgiven = min(cost, total.owed)
        local repaid = min(cost - forgiven, total.paid)
        total.used, total.owed = total.used - cost, total.owed - forgiven
        total.paid, books.credit = total.paid - repaid, exact(books.credit + repaid)
        if running(books, now) then pay_what_is_owed(books, books.totals[1]) end
        if total.used == 0 then table.remove(books.totals, number) end
        break
      end
    end
    return books
  end,
}
