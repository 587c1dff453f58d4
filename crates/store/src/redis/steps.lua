-- step/ for a store: runs a group's calls on values that their daemon did not expect. It only works out
-- what to write. The daemon runs the same calls on the same values, for the answers.
--
-- steps.rs makes the bytes that this reads, and a test there holds the two equal byte for byte.

-- What a strategy's script returns. It is given `numbers` and then its rule's own numbers. `last` is
-- the time of the key's last counted request, and `now` is never before it. Counting two costs at one
-- time must be the same as counting their sum.
---@class Strategy
---@field new fun(): any The state of a new key.
---@field decode fun(bytes: string, place: integer): any, integer The state, and the place after it.
---@field encode fun(state: any): string
---@field fits fun(state: any, last: number, now: number, cost: number): boolean
---@field count fun(state: any, last: number, now: number, cost: number, tier: string): any The state after it.
---@field refund fun(state: any, last: number, now: number, cost: number, charged_at: number?): any
---@field reset_after fun(state: any, last: number): number From `last` until the key is new, or `numbers.NEVER`.
---@field used? fun(state: any, last: number, now: number): number, number? For thresholds, with its rounding error.
---@field delay? fun(state: any, last: number, now: number): number For a strategy that paces.
---@field paces? boolean Set here, from the rule.
---@field is_blocked? fun(state: any, now: number): boolean For a strategy that blocks keys.
---@field blocked_by? fun(state: any, now: number, cost: number): any Its state once a try has lacked room.
---@field leasing? Leasing For one that hands out leases. It calls `numbers.spend` for what it reads.

-- An id is 8 bytes. Each function but `holds` returns the state after it.
---@class Leasing
---@field holds fun(state: any, now: number, id: string): boolean
---@field acquire fun(state: any, now: number, cost: number, id: string): any
---@field renew fun(state: any, now: number, id: string): any
---@field release fun(state: any, id: string): any

local numbers, strategies, terms = ...
local now, exact, varint, read_varint = terms.now, numbers.exact, numbers.varint, numbers.read_varint
local floor, max, unpack_struct = math.floor, math.max, struct.unpack

local FORMAT, HEADER = 2, 33
-- The protobuf tags of a usage's fields, and of a receipt's: see step/usage.rs and step/request_id.rs.
local FORGET_AT, LAST, BY_CLOCK, STATE, TIER = '\8', '\16', '\24', '\34', '\74'
local COST, DECIDED_AT, DELAY, LEASE, KIND = '\8', '\16', '\24', '\33', '\48'
local NEVER, NEVER_STORED = numbers.NEVER, numbers.NEVER_STORED
-- In place of a lifetime, as exchange.lua has them.
local DELETE, FOR_GOOD = -1, -3
local ALTERNATIVE, REQUIRED = 1, 2
local NOTHING, COUNT, REFUND, COUNT_IF_DENIED, RENEW, RELEASE = 0, 1, 2, 3, 4, 5
-- Any of these three is denied in a block.
local JUDGED_IF_BLOCKED, JUDGED_IF_IT_COSTS, JUDGED = 1, 2, 3
local LEASE_ID = 8

local rules = {}

---@param argument integer The place in ARGV of the strategy's name, whether it paces, and the rule's numbers.
---@return Strategy
local function rule_at(argument)
  if not rules[argument] then
    local name, paces, place = unpack_struct('sB', ARGV[argument])
    local format = '<' .. string.rep('d', (#ARGV[argument] - place + 1) / 8)
    rules[argument] = strategies[name](numbers, unpack_struct(format, ARGV[argument], place))
    rules[argument].paces = paces == 1
  end
  return rules[argument]
end

-- If it does, this gives the time at which that is forgotten.
local function holds_anything(value)
  if not value then return false end
  local format, _, forget_at = unpack_struct('<Bc8d', value)
  if #value < HEADER or format ~= FORMAT then numbers.give_up() end
  return forget_at > now and forget_at
end

-- The number after the `tag` at `place`, and the place after that.
local function read_field(value, place, tag)
  if string.sub(value, place, place) ~= tag then numbers.give_up() end
  return read_varint(value, place + 1)
end

-- The place after a usage's first field, given the time that it holds.
local function after_forget_at(value, forget_at)
  if forget_at == NEVER then return HEADER + 2 + #NEVER_STORED end
  return (select(2, read_field(value, HEADER + 1, FORGET_AT)))
end

-- The usage in a key's value. A new key has none that is live.
local function decode(value, rule)
  local forget_at = holds_anything(value)
  if not forget_at then return { forget_at = 0 } end
  if not rule.leasing then numbers.spend(#value) end
  local last, by_clock_place = read_field(value, after_forget_at(value, forget_at), LAST)
  local by_clock, length_place = read_field(value, by_clock_place, BY_CLOCK)
  local length, state_place = read_field(value, length_place, STATE)
  local state, after = rule.decode(value, state_place)
  local tier, last_place = '', after
  if string.sub(value, after, after) == TIER then tier, last_place = numbers.read_text(value, after + 1) end
  if last_place ~= #value + 1 or after ~= state_place + length then numbers.give_up() end
  return {
    forget_at = forget_at, last = last, by_clock = by_clock == 1, state = state, tier = tier, changed_by = false,
  }
end

local function encode(usage, rule)
  local state = rule.encode(usage.state)
  return FORGET_AT .. (usage.forget_at == NEVER and NEVER_STORED or varint(usage.forget_at))
    .. LAST .. varint(usage.last) .. BY_CLOCK .. (usage.by_clock and '\1' or '\0') .. STATE .. varint(#state) .. state
    .. (usage.tier == '' and '' or TIER .. numbers.text(usage.tier))
end

local function holds(call, lease)
  return call.rule.leasing and call.rule.leasing.holds(call.state, call.at, lease)
end

-- Looks at the receipts of the two calls that a refund could undo: see step/request_id.rs. Returns the next place.
local function find_undone(call, steps, place, held, values)
  for kind = 1, 2 do
    local key
    key, place = unpack_struct('<I4', steps, place)
    local id, value = held[key + 1] or {}, values[key + 1]
    if id.receipt or id.is_undone then numbers.give_up() end
    held[key + 1] = id
    if not call.undone and holds_anything(value) then
      local cost, time_place = read_field(value, HEADER + 1, COST)
      if cost == call.cost then
        call.undone, call.kind = id, KIND .. varint(kind)
        call.charged_at = call.charged_at or read_field(value, time_place, DECIDED_AT)
      end
    end
  end
  return place
end

-- A receipt says which thresholds its call crossed. That is rare, and left to the daemon. Returns the next place.
local function check_thresholds(call, steps, place)
  local count
  count, place = unpack_struct('B', steps, place)
  if count == 0 then return place end
  local used, doubt = call.rule.used(call.state, call.last, call.at)
  local least, most = used - (doubt or 0), exact(used + (doubt or 0) + call.cost)
  for _ = 1, count do
    local threshold
    threshold, place = unpack_struct('<d', steps, place)
    call.may_cross = call.may_cross or least < threshold and threshold <= most
  end
  return place
end

-- Reads a call's request ids, and adds the cost of each. Returns the next call's place. An id that is remembered is
-- rare, and left to the daemon.
local function read_ids(call, count, steps, place, held, values)
  call.new_ids = {}
  for _ = 1, count do
    local key, cost, ttl
    key, cost, ttl, place = unpack_struct('<I4dd', steps, place)
    local id = held[key + 1] or {}
    if id.receipt or holds_anything(values[key + 1]) then numbers.give_up() end
    held[key + 1], call.cost = id, exact(call.cost + cost)
    if cost > 0 then table.insert(call.new_ids, { id = id, cost = cost, ttl = ttl }) end
  end
  if call.effect == REFUND then return find_undone(call, steps, place, held, values) end
  return check_thresholds(call, steps, place)
end

-- The call at `place`, with what it is decided on: a state, that state's time, and its own time. Also
-- returns the next call's place.
local function read_call(steps, place, held, values)
  local key, argument, judged, role, effect, cost, caller_time, charged_at, ids, tier, next_place =
    unpack_struct('<I4I4BBBdddHs', steps, place)
  local rule, by_caller = rule_at(argument), caller_time >= 0
  local usage = held[key + 1] or decode(values[key + 1], rule)
  held[key + 1] = usage

  local is_live, asked_at = usage.forget_at > now, by_caller and caller_time or now
  local last = is_live and usage.last or asked_at
  local by_clock = not by_caller
  -- Only the daemon settles a disagreement about a key's time: see step/timing.rs.
  if is_live and usage.by_clock and by_caller then numbers.give_up() end
  if by_clock and last - now > (usage.by_clock and terms.ride_out or 0) then numbers.give_up() end
  local call = {
    usage = usage, rule = rule, judged = judged, role = role, effect = effect, cost = cost, tier = tier,
    charged_at = charged_at >= 0 and charged_at, is_live = is_live, asked_at = asked_at, by_clock = by_clock,
    state = is_live and usage.state or rule.new(), last = last, at = max(last, asked_at), allowed = 0,
  }
  if rule.leasing then
    call.lease, next_place = string.sub(steps, next_place, next_place + LEASE_ID - 1), next_place + LEASE_ID
  end
  return call, ids > 0 and read_ids(call, ids, steps, next_place, held, values) or next_place
end

-- How many of `repeats` equal calls fit, one after another.
local function how_many_fit(call, repeats)
  local fitting, too_many, trial = 0, repeats + 1, repeats
  while trial > fitting do
    if call.rule.fits(call.state, call.last, call.at, exact(call.cost * trial)) then
      fitting = trial
    else
      too_many = trial
    end
    trial = floor((fitting + too_many) / 2)
  end
  return fitting
end

-- Gives the call's key this `state` as of the call's time.
local function advance(call, state)
  local usage, rule = call.usage, call.rule
  local reset_after = rule.reset_after(state, call.at)
  usage.state, usage.last, usage.by_clock, usage.changed_by = state, call.at, call.by_clock, rule
  usage.forget_at = reset_after == NEVER and NEVER
    or exact(now + reset_after + (call.at - call.asked_at) + (call.by_clock and 0 or terms.replay_grace))
end

-- Changes the key's state to what `give` makes, and leaves its last time alone.
local function amend(call, give, ...)
  local usage, rule = call.usage, call.rule
  usage.state, usage.changed_by = give(call.state, ...), rule
  local reset_after = rule.reset_after(usage.state, usage.last)
  if reset_after == NEVER then
    usage.forget_at = NEVER
  elseif usage.by_clock then
    usage.forget_at = exact(usage.last + reset_after)
  end
end

local function apply(call, times)
  local rule, leasing, effect, cost = call.rule, call.rule.leasing, call.effect, exact(call.cost * times)
  if (effect == COUNT or effect == COUNT_IF_DENIED) and cost > 0 then
    local state = leasing and leasing.acquire(call.state, call.at, cost, call.lease)
    advance(call, state or rule.count(call.state, call.last, call.at, cost, call.tier))
    call.usage.tier = call.tier
  elseif effect == REFUND and call.is_live then
    amend(call, rule.refund, call.last, call.at, cost, call.charged_at)
  elseif effect == RENEW and holds(call, call.lease) then
    advance(call, leasing.renew(call.state, call.at, call.lease))
  elseif effect == RELEASE and holds(call, call.lease) then
    amend(call, leasing.release, call.lease)
  end
end

-- Applies a call that has new request ids, and leaves a receipt under each.
local function apply_once(call)
  if call.may_cross then numbers.give_up() end
  if call.undone then call.undone.is_undone = true end
  local delay = call.rule.paces and call.rule.delay(call.state, call.last, call.at) or 0
  apply(call, 1)
  local decided_at = call.usage.forget_at > now and max(call.usage.last, call.asked_at) or call.asked_at
  for _, new in ipairs(call.new_ids) do
    new.id.forget_at = now + new.ttl
    new.id.receipt = COST .. varint(new.cost) .. DECIDED_AT .. varint(decided_at) .. DELAY .. varint(delay)
      .. (call.lease and LEASE .. call.lease or '') .. (call.kind or '')
  end
end

-- A try that lacked room starts its key's block, unless the key is in one by now.
local function start_block(call)
  local state = call.usage.forget_at > now and call.usage.state or call.state
  local blocked = not call.rule.is_blocked(state, call.at) and call.rule.blocked_by(state, call.at, call.cost)
  if blocked then advance(call, blocked) end
end

-- Runs the job at `place`, which is one call or an all-or-nothing batch. Returns the next one's place.
local function run_job(steps, place, held, values)
  local calls, passes, any_alternative = {}, true, nil
  local repeats, size
  repeats, size, place = unpack_struct('<I4H', steps, place)
  for number = 1, size do
    local call
    call, place = read_call(steps, place, held, values)
    local is_judged = call.judged == JUDGED or (call.judged == JUDGED_IF_IT_COSTS and call.cost > 0)
    call.is_blocked = call.rule.is_blocked and call.judged >= JUDGED_IF_BLOCKED
      and call.rule.is_blocked(call.state, call.at)
    call.allowed = call.is_blocked and 0 or is_judged and how_many_fit(call, repeats) or repeats
    if call.role == REQUIRED then passes = passes and call.allowed > 0 end
    if call.role == ALTERNATIVE then any_alternative = any_alternative or call.allowed > 0 end
    calls[number] = call
  end
  passes = passes and any_alternative ~= false
  for _, call in ipairs(calls) do
    local times = call.effect == COUNT_IF_DENIED and repeats or passes and call.allowed or 0
    if times > 0 and call.effect ~= NOTHING and not call.is_blocked then
      if call.new_ids and call.new_ids[1] then apply_once(call) else apply(call, times) end
    end
    if call.rule.blocked_by and call.effect == COUNT and call.allowed < repeats then start_block(call) end
  end
  return place
end

-- The daemon moves back a key that is far ahead of the clock even for a call that only reads it, and sends no
-- steps for such a call. It must not take that for done because other keys were written.
local function leave_a_step_back_to_the_daemon(value)
  local forget_at = holds_anything(value)
  if not forget_at then return end
  local last = read_field(value, after_forget_at(value, forget_at), LAST)
  if last - now > terms.ride_out then numbers.give_up() end
end

-- Runs `steps` from `place` up to `stop`, on the `values` of `size` keys. Returns the new values and their
-- lifetimes in milliseconds, by key, for those that have changed.
return function(steps, place, stop, values, size)
  -- Each key's usage or request id, by its number.
  local held, writes = {}, {}
  while place < stop do place = run_job(steps, place, held, values) end
  for key, it in pairs(held) do
    local rule = it.changed_by
    local usage = rule and encode(it, rule)
    if it.receipt or (usage and usage ~= string.sub(values[key] or '', HEADER + 1)) then
      local header = struct.pack('<Bc8ddd', FORMAT, terms.token, it.forget_at, 0, 0)
      local millis = floor((max(it.forget_at - now, 0) + terms.slack) / 1000)
      writes[key] = { header .. (it.receipt or usage), it.forget_at == NEVER and FOR_GOOD or millis }
    elseif it.is_undone then
      writes[key] = { '', DELETE }
    end
  end
  for key = 1, next(writes) and size or 0 do
    if not held[key] then leave_a_step_back_to_the_daemon(values[key]) end
  end
  return writes
end
