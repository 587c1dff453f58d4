-- Counts usage, for groups of keys. Each group is written whole or not at all.
--
-- A daemon sends what it expects each key to hold, and what that then becomes. If it expected right,
-- that is written. If not, steps.lua runs the group's calls on what is really there.
--
-- Where it cannot, the group has lost, and its daemon decides again. That alone would starve whoever is
-- furthest away. So the group claims its keys, and groups with later tickets wait for it. The oldest
-- ticket never waits, so nothing deadlocks.
--
-- After the groups' keys come the record of the daemon's lane and the epoch: see remote/engine/partition.rs.
-- remote/value.rs describes a value, exchange.rs the arguments, and reply.rs the reply.
local FORMAT, HEADER, CLAIM = 2, 33, 17
local NEW, TOKEN, ANYTHING, LARGE = 0, 1, 2, 3
local LOST, READ, WRITTEN, REFUSED = 0, 1, 2, 3
local LEAVE, DELETE, APPEND, FOR_GOOD, NO_STEPS = 0, -1, -2, -3, -1
local ABSENT, AS_EXPECTED, OTHER, APPENDED = '\0', '\1', '\2', '\3'
local RAN, OUT_OF_TURN = 0, 1
-- Later than any ticket.
local UNCLAIMED = math.huge
local NO_WRITES = {}

local KEYS, pack, unpack_struct, sub = KEYS, struct.pack, struct.unpack, string.sub
local run_command, try = redis.call, redis.pcall
local plan, now = ARGV[1], server_time()
local deadline, claim_length, decided_at, slack, replay_grace, ride_out, new_token, large_bytes, key_count,
  last_number, own_number, known_epoch, is_fence, lane_lifetime, place = unpack_struct('<ddddddc8IIdddBs', plan)

-- There is no lane while a cluster has its slot half moved.
local lane, epoch, refusal = KEYS[key_count + 1], 0, nil
local record = lane and call('GET', lane)
local is_in_turn = not lane or (record and unpack_struct('<d', record, 2) or 0) == last_number
if lane and (last_number == 0 or not is_in_turn) then
  local name = KEYS[key_count + 2]
  local held = call('GET', name)
  if not held then refusal = try_write('SET', name, pack('<Bd', FORMAT, now)) end
  epoch = held and unpack_struct('<d', held, 2) or refusal and 0 or now
  is_in_turn = is_in_turn and (known_epoch == 0 or known_epoch == epoch)
end
if not is_in_turn then return { pack('<Bdd', OUT_OF_TURN, epoch, now), record or '', '' } end

local surprises, surprise_count, has_written, run_steps = {}, 0, false, nil

-- The group in hand: the place before its first key, and what is known of each key, by its number.
local group, before, size, ticket = 0, 0, 0, 0
local has_claim
local values, matches, claimants, lifetimes, new_values, lengths, news = {}, {}, {}, {}, {}, {}, {}

-- The header of a large value and what follows its first `length` bytes, if those end with the token.
local function read_news(key, length, token)
  local rest = try('GETRANGE', key, string.format('%d', length - #token), -1)
  if type(rest) ~= 'string' or sub(rest, 1, #token) ~= token then return nil end
  return call('GETRANGE', key, 0, HEADER - 1), sub(rest, #token + 1)
end

-- Reads a key and its part of the plan, and returns whether it is as its daemon expects. A token is read as two
-- numbers, since making a string of it takes longer.
local function read(number)
  local key, value, more = KEYS[before + number], nil, nil
  local expects, token_low, token_high, lifetime, new_value, after = unpack_struct('<BIIdIc0', plan, place)
  if expects == LARGE then
    lengths[number], after = unpack_struct('<I', plan, after)
    value, more = read_news(key, lengths[number], pack('<II', token_low, token_high))
    expects = TOKEN
  end
  value = value or try('GET', key)
  local match, claimant = expects == ANYTHING or (expects == NEW and not value), nil
  if value and #value >= HEADER then
    local format, low, high, forget_at, claimed_by, claim_end = unpack_struct('<BIIddd', value)
    -- Values of format 1 have the same header.
    if format == FORMAT or format == 1 then
      match = match or (expects == TOKEN and low == token_low and high == token_high)
        or (expects == NEW and forget_at <= decided_at)
      claimant = UNCLAIMED
      if claimed_by > 0 and claim_end > now then claimant, has_claim = claimed_by, true end
    end
  elseif value and value.err then
    value = 'of another type'
  end
  values[number], news[number], matches[number], claimants[number] = value, more, match, claimant
  lifetimes[number], new_values[number], place = lifetime, new_value, after
  return match
end

-- What to write in place of the daemon's values, by key; nothing if the daemon must decide.
---@param length integer That of the steps, which are next in the plan.
---@return table?
local function step(length)
  if length == 0 then return NO_WRITES end
  if length == NO_STEPS then return nil end
  for number = 1, size do
    if news[number] or #(values[number] or '') >= large_bytes then return nil end
  end
  run_steps = run_steps or load_steps({
    now = decided_at, slack = slack, replay_grace = replay_grace, ride_out = ride_out, token = new_token,
  })
  local ran, writes = pcall(run_steps, plan, place, place + length, values, size)
  return ran and writes or nil
end

-- A key's new value, and its lifetime in milliseconds or else LEAVE, DELETE or FOR_GOOD.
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

-- A store that is full refuses a script's first write, and no later one.
local function first_write(...)
  refusal = try_write(...)
  has_written = not refusal
end

local function write(stepped)
  for number = 1, size do
    local key, claimant = KEYS[before + number], claimants[number]
    local value, lifetime = new_values[number], lifetimes[number]
    if stepped then value, lifetime = stepped_write(number, stepped) end
    local run = has_written and run_command or first_write
    if lifetime > 0 then
      -- Some versions of Redis would turn a large round number into 1e+8, and then refuse it.
      -- Formatting only those, and calling no helper here, makes the `store` benchmark 4% faster.
      run('SET', key, value, 'PX', lifetime % 10 == 0 and string.format('%d', lifetime) or lifetime)
    elseif lifetime == FOR_GOOD then
      run('SET', key, value)
    elseif lifetime == DELETE then
      run('DEL', key)
    elseif lifetime == APPEND then
      run('SETRANGE', key, string.format('%d', lengths[number]), sub(value, HEADER + 1))
      if not refusal then call('SETRANGE', key, 0, sub(value, 1, HEADER)) end
    elseif claimant and ticket <= claimant and claimant < UNCLAIMED then
      try('SETRANGE', key, CLAIM, pack('<dd', 0, 0))
    end
    if refusal then return end
  end
end

-- Claims are only for fairness, so a store that refuses them fails no call.
local function claim()
  for number = 1, size do
    if claimants[number] and ticket <= claimants[number] then
      try('SETRANGE', KEYS[before + number], CLAIM, pack('<dd', ticket, now + claim_length))
    end
  end
end

local function report(outcome)
  surprises[#surprises + 1], surprise_count = pack('<IBI', group, outcome, size), surprise_count + 1
  for number = 1, size do
    local value, more = values[number], news[number]
    surprises[#surprises + 1] = matches[number] and AS_EXPECTED or not value and ABSENT
      or more and APPENDED .. pack('<I', #value + #more) .. value .. more
      or OTHER .. pack('<I', #value) .. value
  end
end

-- Any later, and a key that was live when the daemon decided may have expired.
local is_in_time = now <= deadline

while before < key_count do
  local steps_length
  ticket, size, steps_length, place = unpack_struct('<dIi', plan, place)
  has_claim = false
  local is_expected = true
  for number = 1, size do is_expected = read(number) and is_expected end

  local stepped = not is_expected and step(steps_length) or nil
  if refusal then
    report(REFUSED)
  elseif is_in_time and (is_expected or stepped) and not (has_claim and must_wait(stepped)) then
    write(stepped)
    if refusal or stepped then report(refusal and REFUSED or stepped and next(stepped) and WRITTEN or READ) end
  else
    if is_in_time and not stepped then claim() end
    report(LOST)
  end
  group, before, place = group + 1, before + size, steps_length > 0 and place + steps_length or place
end

local function make_record(number)
  return pack('<BddII', FORMAT, number, now, group, surprise_count) .. table.concat(surprises)
end

local is_recorded = lane and not refusal and (has_written or is_fence == 1)
record = make_record(is_recorded and own_number or 0)
if is_recorded then
  local run = has_written and call or first_write
  run('SET', lane, record, 'PX', lane_lifetime)
  if refusal then record = make_record(0) end
end
return { pack('<Bdd', RAN, epoch, now), record, refusal or '' }
