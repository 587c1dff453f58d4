-- Counts usage, for groups of keys. Each group is written whole or not at all.
--
-- A daemon sends what it expects each key to hold, and what that then becomes. If it expected right,
-- that is written. If not, steps.lua runs the group's calls on what is really there.
--
-- Where it cannot, the group has lost, and its daemon decides again. That alone would starve whoever is
-- furthest away. So the group claims its keys, and groups with later tickets wait for it. The oldest
-- ticket never waits, so nothing deadlocks.
--
-- remote/value.rs describes a value, and exchange.rs the arguments and the reply.
local HEADER, CLAIM = 33, 17
local NEW, TOKEN, ANYTHING = 0, 1, 2
local LOST, READ, WRITTEN = 0, 1, 2
local LEAVE, DELETE, NO_STEPS = 0, -1, -1
local ABSENT, AS_EXPECTED = 0, 1
-- Later than any ticket.
local UNCLAIMED = math.huge
local NO_WRITES = {}

local plan = ARGV[1]
local deadline, claim_length, decided_at, slack, replay_grace, ride_out, new_token, place =
  struct.unpack('<ddddddc8', plan)

-- Any later, and a key that was live when the daemon decided may have expired.
local now = server_time()
if now > deadline then return { now, 0, {} } end

local KEYS, ARGV, unpack_struct, run, try = KEYS, ARGV, struct.unpack, redis.call, redis.pcall
local surprises, run_steps = {}, nil

-- The group in hand: the place before its first key, and what is known of each key, by its number.
local before, size, ticket, has_claim = 0, 0, 0, false
local values, matches, claimants, lifetimes = {}, {}, {}, {}

-- Reads a key and its part of the plan, and returns whether it is as its daemon expects. A token is
-- read as two numbers, since making a string of it takes longer.
local function read(number)
  local expects, token_low, token_high
  expects, token_low, token_high, lifetimes[number], place = unpack_struct('<BI4I4d', plan, place)
  local value, claimant = try('GET', KEYS[before + number]), nil
  local match = expects == ANYTHING or (expects == NEW and not value)
  if value and value.err then value = 'of another type' end
  if value and #value >= HEADER then
    local format, low, high, forget_at, claimed_by, claim_end = unpack_struct('<BI4I4ddd', value)
    -- Values of format 1 have the same header.
    if format == 2 or format == 1 then
      match = match or (expects == TOKEN and low == token_low and high == token_high)
        or (expects == NEW and forget_at <= decided_at)
      claimant = claimed_by > 0 and claim_end > now and claimed_by or UNCLAIMED
      has_claim = has_claim or claimant < UNCLAIMED
    end
  end
  values[number], matches[number], claimants[number] = value, match, claimant
  return match
end

-- What to write in place of the daemon's values, by key; nothing if the daemon must decide.
---@param length integer That of the steps, which are next in the plan.
---@return table?
local function step(length)
  if length == NO_STEPS then return nil end
  if length == 0 then return NO_WRITES end
  run_steps = run_steps or load_steps({
    now = decided_at, slack = slack, replay_grace = replay_grace, ride_out = ride_out, token = new_token,
  })
  local ran, writes = pcall(run_steps, plan, place, place + length, values, size)
  return ran and writes or nil
end

-- A key's new value, and its lifetime in milliseconds or else LEAVE or DELETE.
local function stepped_write(number, stepped)
  if stepped[number] then return stepped[number][1], stepped[number][2] end
  return '', LEAVE
end

local function must_wait(stepped)
  for number = 1, size do
    local lifetime = stepped and select(2, stepped_write(number, stepped)) or lifetimes[number]
    if (claimants[number] or UNCLAIMED) < ticket and lifetime ~= LEAVE then return true end
  end
end

local function write(stepped)
  for number = 1, size do
    local key, claimant = KEYS[before + number], claimants[number]
    local value, lifetime = ARGV[1 + before + number], lifetimes[number]
    if stepped then value, lifetime = stepped_write(number, stepped) end
    if lifetime == DELETE then
      call('DEL', key)
    elseif lifetime ~= LEAVE then
      -- Some versions of Redis would turn a large round number into 1e+8, and then refuse it.
      -- Formatting only those, and calling no helper here, makes the `store` benchmark 4% faster.
      run('SET', key, value, 'PX', lifetime % 10 == 0 and string.format('%d', lifetime) or lifetime)
    elseif claimant and ticket <= claimant and claimant < UNCLAIMED then
      try('SETRANGE', key, CLAIM, struct.pack('<dd', 0, 0))
    end
  end
end

-- Claims are only for fairness, so a store that refuses them fails no call.
local function claim()
  for number = 1, size do
    if claimants[number] and ticket <= claimants[number] then
      try('SETRANGE', KEYS[before + number], CLAIM, struct.pack('<dd', ticket, now + claim_length))
    end
  end
end

local function report(outcome)
  surprises[#surprises + 1] = before
  surprises[#surprises + 1] = outcome
  for number = 1, size do
    surprises[#surprises + 1] = matches[number] and AS_EXPECTED or values[number] or ABSENT
  end
end

while before < #KEYS do
  local steps_length
  ticket, size, steps_length, place = unpack_struct('<dI4i4', plan, place)
  has_claim = false
  local is_expected = true
  for number = 1, size do is_expected = read(number) and is_expected end

  local stepped = not is_expected and step(steps_length) or nil
  if (is_expected or stepped) and not (has_claim and must_wait(stepped)) then
    write(stepped)
    if stepped then report(next(stepped) and WRITTEN or READ) end
  else
    if not stepped then claim() end
    report(LOST)
  end
  before, place = before + size, steps_length > 0 and place + steps_length or place
end
return { now, 1, surprises }
