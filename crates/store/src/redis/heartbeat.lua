-- All that an idle daemon does: it says that it is running, and hears what the others have done.
--
-- heartbeat.rs describes the arguments and the reply. Every number goes back as text, which all servers pass on alike.
local daemons_key, list_key, vocabularies_key, resets_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local own_id, own_files, own_vocabulary, is_leaving = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'
local last_beat, FIRST_RESET = tonumber(ARGV[5]), 6

local FORMAT, PRESENT_MICROS = '\2', 3000000
-- Long enough, after an outage, for every daemon to have come back.
local UNSURE_MICROS = 2000000
-- A daemon that has fallen silent may only be cut off, and still be spending its shares.
local COUNTED_MICROS = 600000000
local MOST_RESETS, RESETS_AT_ONCE = 4096, 16

local now, refusal = server_time(), nil

local function write(...)
  refusal = refusal or try_write(...)
end

local function text(number)
  return string.format('%.0f', number)
end

-- After the format, the key has the time from which it surely names all daemons, and then ` ID=FILES=TIME` for each,
-- with the time of its last beat. One that has fallen silent has `-` for its files.
local held = call('GET', daemons_key)
local sure_from = tonumber(string.match(held or '', '%d+')) or 0
local lines, others_files, others_present, own_beat, has_lapsed = {}, {}, 0, 0, false
for id, files, beat in string.gmatch(held or '', '(%x+)=([%x,%-]*)=(%d+)') do
  -- A time far ahead is from before the store's clock stepped back.
  local age = math.abs(now - tonumber(beat))
  local is_present = age < PRESENT_MICROS and files ~= '-'
  has_lapsed = has_lapsed or (not is_present and (files ~= '-' or id == own_id))
  if id == own_id then
    own_beat = tonumber(beat) or 0
  elseif age < COUNTED_MICROS then
    lines[#lines + 1] = id .. '=' .. (is_present and files or '-') .. '=' .. beat
    if is_present then others_files[#others_files + 1], others_present = files, others_present + 1 end
  end
end
local fleet_size, has_gone_back = #lines + 1, own_beat < last_beat
local is_lost = has_gone_back or (not held and call('EXISTS', list_key) == 1)
if has_lapsed or is_lost or sure_from > now + UNSURE_MICROS then sure_from = now + UNSURE_MICROS end
if not is_leaving then lines[#lines + 1] = own_id .. '=' .. own_files .. '=' .. text(now) end
write('SET', daemons_key, FORMAT .. text(sure_from) .. ' ' .. table.concat(lines, ' '))

-- After the format, there is a line for each vocabulary: the time at which it lapses, a space, and its text.
local vocabularies = { FORMAT, text(now + PRESENT_MICROS) .. ' ' .. own_vocabulary }
for ends_at, vocabulary in string.gmatch(call('GET', vocabularies_key) or '', '\n(%d+) ([^\n]*)') do
  if vocabulary ~= own_vocabulary and tonumber(ends_at) > now then
    vocabularies[#vocabularies + 1] = ends_at .. ' ' .. vocabulary
  end
end
write('SET', vocabularies_key, table.concat(vocabularies, '\n'), 'PX', text(PRESENT_MICROS / 1000))

-- Each of the latest resets is the format, the time at which it was added, a space, and what its daemon gave.
local resets = {}
while last_beat > 0 do
  local count = #resets
  local page = call('LRANGE', resets_key, -count - RESETS_AT_ONCE, -count - 1)
  for place = #page, 1, -1 do
    local added_at, reset = string.match(page[place], '^.(%d+) (.*)')
    if (tonumber(added_at) or 0) > last_beat then resets[#resets + 1] = reset end
  end
  if #resets < count + RESETS_AT_ONCE then break end
end
for place = FIRST_RESET, #ARGV do
  if not refusal then redis.pcall('RPUSH', resets_key, FORMAT .. text(now) .. ' ' .. ARGV[place]) end
end
if #ARGV >= FIRST_RESET then redis.pcall('LTRIM', resets_key, -MOST_RESETS, -1) end

local counts = { now, fleet_size, others_present, now >= sure_from and 1 or 0, has_gone_back and 1 or 0 }
for place, count in ipairs(counts) do counts[place] = text(count) end
return { counts, table.concat(others_files, ','), call('LINDEX', list_key, -1) or '', resets, refusal or '' }
