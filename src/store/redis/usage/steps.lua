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
---@field count fun(state: any, last: number, now: number, cost: number): any The state after it.
---@field refund fun(state: any, last: number, now: number, cost: number, charged_at: number?): any
---@field reset_after fun(state: any, last: number): number From `last` until the key is new.

local numbers, strategies, terms = ...
local now, exact, varint, read_varint = terms.now, numbers.exact, numbers.varint, numbers.read_varint
local floor, max, unpack_struct = math.floor, math.max, struct.unpack

local HEADER = 33
local ALTERNATIVE, REQUIRED = 1, 2
local COUNT, REFUND, COUNT_IF_DENIED = 1, 2, 3

-- The store does nothing else meanwhile, so one script decodes only a few milliseconds' worth.
local bytes_left = 128 * 1024

local rules = {}

---@param argument integer The place in ARGV of the strategy's name and the rule's numbers.
---@return Strategy
local function rule_at(argument)
  if not rules[argument] then
    local name, place = unpack_struct('s', ARGV[argument])
    local format = '<' .. string.rep('d', (#ARGV[argument] - place + 1) / 8)
    rules[argument] = strategies[name](numbers, unpack_struct(format, ARGV[argument], place))
  end
  return rules[argument]
end

-- The usage in a key's value. A new key has none that is live.
local function decode(value, rule)
  if not value then return { forget_at = 0 } end
  local format, _, header_forget_at = unpack_struct('<Bc8d', value)
  if #value < HEADER or format ~= 1 then numbers.give_up() end
  if header_forget_at <= now then return { forget_at = 0 } end
  bytes_left = exact(bytes_left - #value)
  local forget_at, last_place = read_varint(value, HEADER + 1)
  local last, state_place = read_varint(value, last_place)
  local state, after = rule.decode(value, state_place)
  if after ~= #value + 1 then numbers.give_up() end
  return { forget_at = forget_at, last = last, state = state, changed_by = false }
end

local function was_counted_by_clock(usage, rule)
  return usage.forget_at == usage.last + rule.reset_after(usage.state, usage.last)
end

-- The call at `place`, with what it is decided on: a state, that state's time, and its own time. Also
-- returns the next call's place.
local function read_call(steps, place, usages, values)
  local key, argument, is_judged, role, effect, cost, caller_time, charged_at, next_place =
    unpack_struct('<I4I4BBBddd', steps, place)
  local rule, by_caller = rule_at(argument), caller_time >= 0
  local usage = usages[key + 1] or decode(values[key + 1], rule)
  usages[key + 1] = usage

  local is_live, asked_at = usage.forget_at > now, by_caller and caller_time or now
  local last, grace = is_live and usage.last or asked_at, by_caller and terms.replay_grace or 0
  if not by_caller and last > now then
    if not was_counted_by_clock(usage, rule) then
      grace = max(terms.replay_grace, 1)
    elseif last - now > terms.ride_out then
      -- The clock has stepped back, and the key has to be mended.
      numbers.give_up()
    end
  end
  return {
    usage = usage, rule = rule, is_judged = is_judged == 1, role = role, effect = effect, cost = cost,
    charged_at = charged_at >= 0 and charged_at, is_live = is_live, asked_at = asked_at, grace = grace,
    state = is_live and usage.state or rule.new(), last = last, at = max(last, asked_at), allowed = 0,
  }, next_place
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

local function apply(call, times)
  local usage, rule, cost = call.usage, call.rule, exact(call.cost * times)
  if (call.effect == COUNT or call.effect == COUNT_IF_DENIED) and cost > 0 then
    usage.state, usage.last = rule.count(call.state, call.last, call.at, cost), call.at
    local reset_after = rule.reset_after(usage.state, call.at) + (call.at - call.asked_at)
    usage.forget_at, usage.changed_by = exact(now + reset_after + call.grace), rule
  elseif call.effect == REFUND and call.is_live then
    local by_clock = was_counted_by_clock(usage, rule)
    usage.state, usage.changed_by = rule.refund(call.state, call.last, call.at, cost, call.charged_at), rule
    if by_clock then usage.forget_at = usage.last + rule.reset_after(usage.state, usage.last) end
  end
end

-- Runs the job at `place`, which is one call or an all-or-nothing batch. Returns the next one's place.
local function run_job(steps, place, usages, values)
  local calls, passes, any_alternative = {}, true, nil
  local repeats, size
  repeats, size, place = unpack_struct('<I4H', steps, place)
  for number = 1, size do
    local call
    call, place = read_call(steps, place, usages, values)
    call.allowed = call.is_judged and how_many_fit(call, repeats) or repeats
    if call.role == REQUIRED then passes = passes and call.allowed > 0 end
    if call.role == ALTERNATIVE then any_alternative = any_alternative or call.allowed > 0 end
    calls[number] = call
  end
  passes = passes and any_alternative ~= false
  for _, call in ipairs(calls) do
    local times = call.effect == COUNT_IF_DENIED and repeats or passes and call.allowed or 0
    if times > 0 then apply(call, times) end
  end
  return place
end

-- Runs `steps` from `place` up to `stop`, on the keys' `values`. Returns the new values and their
-- lifetimes in milliseconds, by key, for those that have changed.
return function(steps, place, stop, values)
  local usages, writes = {}, {}
  while place < stop do place = run_job(steps, place, usages, values) end
  for key, usage in pairs(usages) do
    local rule = usage.changed_by
    local stored = rule and varint(usage.forget_at) .. varint(usage.last) .. rule.encode(usage.state)
    if stored and stored ~= string.sub(values[key] or '', HEADER + 1) then
      local header = struct.pack('<Bc8ddd', 1, terms.token, usage.forget_at, 0, 0)
      local millis = floor((max(usage.forget_at - now, 0) + terms.slack) / 1000)
      writes[key] = { header .. stored, millis }
    end
  end
  return writes
end
