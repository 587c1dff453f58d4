-- Counts usage, for groups of keys. Each group is written whole or not at all.
--
-- A daemon sends what it expects each key to hold, and what that then becomes. If it expected right,
-- that is written. If not, steps.lua runs the group's calls on what is really there.
--
-- Where it cannot, the group has lost, and its daemon decides again. That alone would starve whoever is
-- furthest away. So the group claims its keys, and groups with later tickets wait for it. The oldest
-- ticket never waits, so nothing deadlocks.
--
-- value.rs describes a value, and exchange.rs the arguments and the reply.
local HEADER, CLAIM, STEPS = 33, 17, 23
local NEW, TOKEN, ANYTHING = 0, 1, 2
local LOST, READ, WRITTEN = 0, 1, 2
local ABSENT, AS_EXPECTED = 0, 1

local deadline, claim_length, decided_at, slack, replay_grace, ride_out, new_token =
  struct.unpack('<ddddddc8', ARGV[1])

-- Any later, and a key that was live when the daemon decided may have expired.
local now = server_time()
if now > deadline then return { now, 0, {} } end

local values, matches, claimants, surprises, run_steps = {}, {}, {}, {}, nil

-- Reads a key, and returns whether it is as its daemon expects.
local function read(key, expects, token)
  local value = redis.pcall('GET', KEYS[key])
  if type(value) == 'table' then value = 'of another type' end
  local match = expects == ANYTHING or (expects == NEW and not value)
  if value and #value >= HEADER and string.byte(value) == 1 then
    local held, forget_at, claimant, claim_end = struct.unpack('<c8ddd', value, 2)
    match = match or (expects == TOKEN and held == token) or (expects == NEW and forget_at <= decided_at)
    claimants[key] = claimant > 0 and claim_end > now and claimant or math.huge
  end
  values[key], matches[key] = value, match
  return match
end

-- What to write in place of the daemon's values, by key; nothing if the daemon must decide.
local function step(steps, first)
  run_steps = run_steps or load_steps({
    now = decided_at, slack = slack, replay_grace = replay_grace, ride_out = ride_out, token = new_token,
  })
  local ran, writes = pcall(run_steps, steps, STEPS, values, first)
  return ran and writes
end

-- A key's new value and its lifetime, where '0' leaves the key alone and '-1' deletes it.
local function write_for(key, stepped)
  if not stepped then return ARGV[3 * key], ARGV[3 * key + 1] end
  if stepped[key] then return stepped[key][1], stepped[key][2] end
  return '', '0'
end

local function must_wait(first, last, ticket, stepped)
  for key = first, last do
    if (claimants[key] or ticket) < ticket and select(2, write_for(key, stepped)) ~= '0' then return true end
  end
end

local function write(first, last, ticket, stepped)
  for key = first, last do
    local value, lifetime = write_for(key, stepped)
    if lifetime == '-1' then
      call('DEL', KEYS[key])
    elseif lifetime ~= '0' then
      redis.call('SET', KEYS[key], value, 'PX', lifetime)
    elseif claimants[key] and ticket <= claimants[key] and claimants[key] < math.huge then
      call('SETRANGE', KEYS[key], CLAIM, struct.pack('<dd', 0, 0))
    end
  end
end

local function claim(first, last, ticket)
  for key = first, last do
    if claimants[key] and ticket <= claimants[key] then
      call('SETRANGE', KEYS[key], CLAIM, struct.pack('<dd', ticket, now + claim_length))
    end
  end
end

local first = 1
while first <= #KEYS do
  local heading = ARGV[3 * first - 1]
  local expects, token, ticket, size, has_steps = struct.unpack('<Bc8dI4B', heading)
  local last, is_expected = first + size - 1, read(first, expects, token)
  for key = first + 1, last do
    is_expected = read(key, struct.unpack('<Bc8', ARGV[3 * key - 1])) and is_expected
  end

  local stepped, outcome = not is_expected and has_steps == 1 and step(heading, first), LOST
  if (is_expected or stepped) and not must_wait(first, last, ticket, stepped) then
    write(first, last, ticket, stepped)
    outcome = stepped and (next(stepped) and WRITTEN or READ)
  elseif not stepped then
    claim(first, last, ticket)
  end

  if outcome then
    local found = {}
    for key = first, last do found[key - first + 1] = matches[key] and AS_EXPECTED or values[key] or ABSENT end
    surprises[#surprises + 1] = { first - 1, outcome, found }
  end
  first = last + 1
end
return { now, 1, surprises }
