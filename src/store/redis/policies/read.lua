-- Gives a page of the list KEYS[1]. It starts at a daemon's place, ARGV[1], if the mark before that is
-- still ARGV[2], and else at the start. list.rs describes the reply.
--
-- It also notes that the daemon's config file, KEYS[3], is in use, and says whether the one in force,
-- KEYS[4], is.
local UNFINISHED = 2
-- Either of these is a few milliseconds of the store's time.
local MOST_BYTES, MOST_ELEMENTS = 1024 * 1024, 4096
local ELEMENTS_AT_ONCE = 32

local list, from = KEYS[1], tonumber(ARGV[1])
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

local file_is_in_use = call('EXISTS', KEYS[4])
-- A store that refuses writes can still be read.
redis.pcall('SET', KEYS[3], '\1', 'PX', 3000)
return { from, page, is_last and 1 or 0, last_mark, call('GET', KEYS[2]) or '', server_time(), file_is_in_use }
