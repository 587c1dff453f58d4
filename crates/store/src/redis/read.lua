-- Gives a page of the list KEYS[1]. It starts at a daemon's position, ARGV[1], if the mark before that is
-- still ARGV[2], and else at the start. `Page`, in fleet/list.rs, describes the reply.
--
-- It also gives the vocabularies that heartbeat.lua keeps at KEYS[2], where they differ from this daemon's, ARGV[3].

-- A mark of an unfinished change has this protobuf tag after its random bytes, and then where the change starts.
local UNFINISHED = 9
-- Either of these is a few milliseconds of the store's time.
local MOST_BYTES, MOST_ELEMENTS = 1024 * 1024, 4096
local ELEMENTS_AT_ONCE = 32

local list, from, now = KEYS[1], tonumber(ARGV[1]), server_time()
if call('LINDEX', list, from - 1) ~= ARGV[2] then from = 0 end
local last_mark, stop = call('LINDEX', list, -1) or '', math.huge
if string.byte(last_mark, 10) == UNFINISHED then stop = struct.unpack('<d', last_mark, 11) end

local page, bytes, is_last = {}, 0, false
while not is_last and bytes < MOST_BYTES and #page < MOST_ELEMENTS do
  local first = from + #page
  local after = math.min(first + ELEMENTS_AT_ONCE, stop)
  local elements = first < after and call('LRANGE', list, first, after - 1) or {}
  for _, element in ipairs(elements) do page[#page + 1], bytes = element, bytes + #element end
  is_last = #elements < ELEMENTS_AT_ONCE
end

local others = {}
for ends_at, vocabulary in string.gmatch(call('GET', KEYS[2]) or '', '\n(%d+) ([^\n]*)') do
  if vocabulary ~= ARGV[3] and tonumber(ends_at) > now then others[#others + 1] = vocabulary end
end
return { string.format('%d', from), page, is_last and 1 or 0, last_mark, string.format('%.0f', now), others }
