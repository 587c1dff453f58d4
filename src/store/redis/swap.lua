-- Compare-and-set for groups of keys. Each group is written whole or not at all.
--
-- A value is: format (1 byte), token (8), forget-at (8), claim's ticket (8), claim's end (8), usage.
-- ARGV[1] is the time that the daemon decided at, and ARGV[2] how long a claim lasts. Then, for each
-- key: its group's ticket (8) and size (2) followed by the expected token; the new value; its
-- lifetime in milliseconds, where 0 leaves the key alone and -1 deletes it. The token '' expects a
-- key that is as good as new, and '*' expects nothing.
--
-- Plain compare-and-set starves whoever is furthest away. So a group that loses claims its keys, and
-- groups with later tickets wait for it. The oldest ticket never waits, so nothing deadlocks.
--
-- Returns, for each group that lost, its first key's place and what its keys now hold.
local HEADER, CLAIM, AS_EXPECTED, ABSENT = 33, 17, 1, 0
local decided_at, lost, clock = tonumber(ARGV[1]), {}, nil

local function now()
  if not clock then
    local time = redis.call('TIME')
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end

local found, claims = {}, {}
local first = 1
while first <= #KEYS do
  local ticket, size = struct.unpack('<dH', ARGV[3 * first])
  local last, wins = first + size - 1, true

  for i = first, last do
    local value, expected = redis.pcall('GET', KEYS[i]), string.sub(ARGV[3 * i], 11)
    if type(value) == 'table' then value = '?' end
    local matches = expected == '*' or (not value and expected == '')
    if value and #value >= HEADER and string.byte(value) == 1 then
      local token, forget_at, claimant, claim_end = struct.unpack('<c8ddd', value, 2)
      matches = matches or token == expected or (expected == '' and forget_at <= decided_at)
      claims[i] = claimant > 0 and claim_end > now() and claimant or math.huge
      if claims[i] < ticket and ARGV[3 * i + 2] ~= '0' then wins = false end
    end
    found[i] = matches and AS_EXPECTED or value or ABSENT
    wins = wins and matches
  end

  for i = first, last do
    local lifetime, claim = ARGV[3 * i + 2], claims[i]
    if not wins then
      if claim and ticket <= claim then
        redis.call('SETRANGE', KEYS[i], CLAIM, struct.pack('<dd', ticket, now() + ARGV[2]))
      end
    elseif lifetime == '-1' then
      redis.call('DEL', KEYS[i])
    elseif lifetime ~= '0' then
      redis.call('SET', KEYS[i], ARGV[3 * i + 1], 'PX', lifetime)
    elseif claim and ticket <= claim and claim < math.huge then
      redis.call('SETRANGE', KEYS[i], CLAIM, struct.pack('<dd', 0, 0))
    end
  end
  if not wins then lost[#lost + 1] = { first - 1, { unpack(found, first, last) } } end
  first = last + 1
end
return lost
