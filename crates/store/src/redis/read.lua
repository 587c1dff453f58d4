-- Gives a page of the list KEYS[1]. It starts at a daemon's position, ARGV[1], if the mark before that is
-- still ARGV[2], and else at the start. `Page`, in fleet/list.rs, describes the reply.
--
-- It also puts this daemon's vocabulary, ARGV[3], among those at KEYS[2], and gives the ones that differ.

local FORMAT, PRESENT_MS = '\2', 3000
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

-- After the format, there is a line for each vocabulary: the time at which it lapses, a space, and its text.
local lines, others = { FORMAT, string.format('%.0f %s', now + PRESENT_MS * 1000, ARGV[3]) }, {}
for ends_at, vocabulary in string.gmatch(call('GET', KEYS[2]) or '', '\n(%d+) ([^\n]*)') do
  if vocabulary ~= ARGV[3] and tonumber(ends_at) > now then
    lines[#lines + 1], others[#others + 1] = ends_at .. ' ' .. vocabulary, vocabulary
  end
end
-- A store that refuses writes can still be read.
redis.pcall('SET', KEYS[2], table.concat(lines, '\n'), 'PX', PRESENT_MS)
return { from, page, is_last and 1 or 0, last_mark, now, others }
