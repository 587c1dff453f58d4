-- lockout.rs for a store. The state is the key's latest window, and the blocks before that one.
local numbers, limit, length, first_block, factor, max_block = ...

local FIELDS = { 'count', 'opened_at', 'blocked_until', 'earlier_blocks', 'freed_at' }

local function new() return { count = 0, opened_at = 0, blocked_until = 0, earlier_blocks = 0, freed_at = 0 } end

-- A copy of `held` without what has ended by `now`.
local function as_of(held, now)
  local tries = new()
  if now >= held.blocked_until and held.blocked_until > 0 then
    tries.earlier_blocks, tries.freed_at = math.min(held.earlier_blocks + 1, 2 ^ 32 - 1), held.blocked_until
  else
    for _, field in ipairs(FIELDS) do tries[field] = held[field] end
  end
  if now < tries.blocked_until then return tries end
  if now >= tries.opened_at + length then tries.count = 0 end
  if now >= tries.freed_at + max_block then tries.earlier_blocks = 0 end
  return tries
end

local function blocked(held, now)
  local tries, block = as_of(held, now), first_block
  -- 64 doublings are past any maximum, and a product that is below it is exact.
  for _ = 1, math.min(tries.earlier_blocks, 64) do block = block * factor end
  tries.blocked_until = now + math.min(block, max_block)
  return tries
end

local function remembered(block_end) return factor > 1 and block_end + max_block or block_end end

---@type Strategy
return {
  new = new,

  decode = function(bytes, place)
    local tries = {}
    for _, field in ipairs(FIELDS) do tries[field], place = numbers.read_varint(bytes, place) end
    return tries, place
  end,

  encode = function(tries)
    local parts = {}
    for number, field in ipairs(FIELDS) do parts[number] = numbers.varint(tries[field]) end
    return table.concat(parts)
  end,

  is_blocked = function(tries, now) return now < tries.blocked_until end,
  blocked_by = function(tries, now, cost) return cost <= limit and blocked(tries, now) or nil end,
  fits = function(tries, _, now, cost) return as_of(tries, now).count + cost <= limit end,

  count = function(held, _, now, cost)
    local tries = as_of(held, now)
    if tries.count == 0 then tries.opened_at = now end
    tries.count = numbers.exact(tries.count + cost)
    return tries.count >= limit and blocked(tries, now) or tries
  end,

  reset_after = function(held, last)
    local tries = as_of(held, last)
    if tries.blocked_until > 0 then return remembered(tries.blocked_until) - last end
    local window = tries.count > 0 and tries.opened_at + length or 0
    return math.max(window, tries.earlier_blocks > 0 and remembered(tries.freed_at) or 0, last) - last
  end,

  refund = function(tries, _, now, cost, charged_at)
    local acts = now >= tries.blocked_until and as_of(tries, now).count > 0
    if charged_at then
      local is_for_this_window = charged_at >= tries.opened_at and charged_at < tries.opened_at + length
      acts = is_for_this_window and (acts or now < tries.blocked_until)
    end
    if acts and cost > 0 then tries.count, tries.blocked_until = math.max(tries.count - cost, 0), 0 end
    return tries
  end,
}
