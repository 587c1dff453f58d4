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
local now, varint, read_varint = terms.now, numbers.varint, numbers.read_varint

local HEADER, FORGET_AT = 33, 10
local ALTERNATIVE, REQUIRED = 1, 2
local COUNT, REFUND = 1, 2

-- The store does nothing else meanwhile, so one script decodes only a few milliseconds' worth.
local bytes_left = 128 * 1024

local rules = {}

---@param argument integer The place in ARGV of the strategy's name and the rule's numbers.
---@return Strategy
local function rule_at(argument)
  if not rules[argument] then
    local name, place = struct.unpack('s', ARGV[argument])
    local format = '<' .. string.rep('d', (#ARGV[argument] - place + 1) / 8)
    rules[argument] = strategies[name](numbers, struct.unpack(format, ARGV[argument], place))
  end
  return rules[argument]
end

-- The usage in a key's value. A new key has none that is live.
local function decode(value, rule)
  local usage, place = { forget_at = 0 }, HEADER + 1
  if not value then return usage end
  if #value < HEADER or string.byte(value) ~= 1 then numbers.give_up() end
  if struct.unpack('<d', value, FORGET_AT) <= now then return usage end
  bytes_left = numbers.exact(bytes_left - #value)
  usage.forget_at, place = read_varint(value, place)
  usage.last, place = read_varint(value, place)
  usage.state, place = rule.decode(value, place)
  if place ~= #value + 1 then numbers.give_up() end
  usage.stored = string.sub(value, HEADER + 1)
  return usage
end

local function was_counted_by_clock(usage, rule)
  return usage.forget_at == usage.last + rule.reset_after(usage.state, usage.last)
end

-- Adds to a call what it is decided on: a state, that state's time, and its own.
local function prepare(call, usage)
  call.usage, call.is_live, call.asked_at = usage, usage.forget_at > now, call.caller_time or now
  call.state = call.is_live and usage.state or call.rule.new()
  call.last = call.is_live and usage.last or call.asked_at
  call.at = math.max(call.last, call.asked_at)
  call.grace = call.caller_time and terms.replay_grace or 0
  if not call.caller_time and call.last > now then
    if not was_counted_by_clock(usage, call.rule) then
      call.grace = math.max(terms.replay_grace, 1)
    elseif call.last - now > terms.ride_out then
      -- The clock has stepped back, and the key has to be mended.
      numbers.give_up()
    end
  end
end

-- How many of `repeats` equal calls fit, one after another.
local function how_many_fit(call, repeats)
  local fitting, too_many, trial = 0, repeats + 1, repeats
  while trial > fitting do
    if call.rule.fits(call.state, call.last, call.at, numbers.exact(call.cost * trial)) then
      fitting = trial
    else
      too_many = trial
    end
    trial = math.floor((fitting + too_many) / 2)
  end
  return fitting
end

local function apply(call)
  local usage, rule, cost = call.usage, call.rule, numbers.exact(call.cost * call.allowed)
  if call.effect == COUNT and cost > 0 then
    usage.state, usage.last = rule.count(call.state, call.last, call.at, cost), call.at
    local reset_after = rule.reset_after(usage.state, call.at) + (call.at - call.asked_at)
    usage.forget_at, usage.rule = numbers.exact(now + reset_after + call.grace), rule
  elseif call.effect == REFUND and call.is_live then
    local by_clock = was_counted_by_clock(usage, rule)
    usage.state, usage.rule = rule.refund(call.state, call.last, call.at, cost, call.charged_at), rule
    if by_clock then usage.forget_at = usage.last + rule.reset_after(usage.state, usage.last) end
  end
end

-- Runs the job at `place`, which is one call or an all-or-nothing batch. Returns the next one's place.
local function run_job(steps, place, usages, values, first_key)
  local calls, passes, any_alternative, repeats, size = {}, true, nil, nil, nil
  repeats, size, place = struct.unpack('<I4H', steps, place)
  for number = 1, size do
    local key, rule, is_judged, role, effect, cost, caller_time, charged_at
    key, rule, is_judged, role, effect, cost, caller_time, charged_at, place =
      struct.unpack('<I4I4BBBddd', steps, place)
    local call = {
      rule = rule_at(rule), effect = effect, cost = cost, allowed = repeats,
      caller_time = caller_time >= 0 and caller_time, charged_at = charged_at >= 0 and charged_at,
    }
    key = first_key + key
    usages[key] = usages[key] or decode(values[key], call.rule)
    prepare(call, usages[key])
    if is_judged == 1 then call.allowed = how_many_fit(call, repeats) end
    if role == REQUIRED then passes = passes and call.allowed > 0 end
    if role == ALTERNATIVE then any_alternative = any_alternative or call.allowed > 0 end
    calls[number] = call
  end
  if passes and any_alternative ~= false then
    for number = 1, size do
      if calls[number].allowed > 0 then apply(calls[number]) end
    end
  end
  return place
end

-- Runs `steps` from `place` on the keys' `values`. Returns the new values and their lifetimes in
-- milliseconds, by key, for those that have changed.
return function(steps, place, values, first_key)
  local usages, writes = {}, {}
  while place <= #steps do place = run_job(steps, place, usages, values, first_key) end
  for key, usage in pairs(usages) do
    local stored = usage.rule and varint(usage.forget_at) .. varint(usage.last) .. usage.rule.encode(usage.state)
    if stored and stored ~= usage.stored then
      local header = struct.pack('<Bc8ddd', 1, terms.token, usage.forget_at, 0, 0)
      writes[key] = { header .. stored, math.floor((math.max(usage.forget_at - now, 0) + terms.slack) / 1000) }
    end
  end
  return writes
end
