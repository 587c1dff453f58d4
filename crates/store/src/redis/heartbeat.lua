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
local CENSUS_MICROS = 250000
local MOST_RESETS, RESETS_AT_ONCE = 4096, 16

local now, refusal = server_time(), nil

local function write(...)
  refusal = refusal or try_write(...)
end

local function text(number)
  return string.format('%.0f', number)
end

-- Every time has one width, so that a beat can overwrite the last.
local function stamp(time)
  return string.format('%016.0f', time)
end

-- After the format, the key has the latest census: the time from which it surely names all daemons, when it was taken,
-- how many daemons there are, how many are present, and `FILE*COUNT,` for each file of those. Then it has
-- ` ID=FILES=TIME` for each daemon, with the time of its last beat. One that has fallen silent has `-` for its files.
local held = call('GET', daemons_key)
local sure_from, counted_at, fleet_size, present, files_in_use =
  string.match(held or '', '^.(%d+):(%d+):(%d+):(%d+):(%S*)')
sure_from = tonumber(sure_from) or 0
local own_entry, has_gone_back = ' ' .. own_id .. '=' .. own_files .. '=', false

-- A time far ahead is from before the store's clock stepped back.
local function age(time)
  return math.abs(now - (tonumber(time) or 0))
end

local function take_census()
  local entries, holders, own_beat, has_lapsed = {}, {}, 0, false
  present = 0
  local function add(id, files, beat)
    entries[#entries + 1] = ' ' .. id .. '=' .. files .. '=' .. beat
    if files ~= '-' then present = present + 1 end
    for file in string.gmatch(files, '%x+') do holders[file] = (holders[file] or 0) + 1 end
  end
  for id, files, beat in string.gmatch(held or '', '(%x+)=([%x,%-]*)=(%d+)') do
    local is_present = age(beat) < PRESENT_MICROS and files ~= '-'
    has_lapsed = has_lapsed or (not is_present and (files ~= '-' or id == own_id))
    if id == own_id then
      own_beat = tonumber(beat) or 0
    elseif age(beat) < COUNTED_MICROS then
      add(id, is_present and files or '-', beat)
    end
  end
  add(own_id, own_files, stamp(now))
  fleet_size, has_gone_back = #entries, own_beat < last_beat
  local is_lost = has_gone_back or (not held and call('EXISTS', list_key) == 1)
  if has_lapsed or is_lost or sure_from > now + UNSURE_MICROS then sure_from = now + UNSURE_MICROS end
  files_in_use = ''
  for file, count in pairs(holders) do files_in_use = files_in_use .. file .. '*' .. count .. ',' end
  -- The next beat takes a census without a daemon that leaves.
  if is_leaving then entries[#entries] = nil end
  local census = { text(sure_from), is_leaving and 0 or text(now), fleet_size, present, files_in_use }
  write('SET', daemons_key, FORMAT .. table.concat(census, ':') .. table.concat(entries))
end

-- A census reads every entry, so most beats of a large fleet go by the latest. Any change brings a new one.
local _, offset = string.find(held or '', own_entry, 1, true)
local held_beat = offset and tonumber(string.match(held, '%d+', offset)) or 0
local is_routine = offset and not is_leaving and held_beat >= last_beat and age(held_beat) < PRESENT_MICROS
if is_routine and age(counted_at) < CENSUS_MICROS then
  write('SETRANGE', daemons_key, offset, stamp(now))
else
  take_census()
end

local others_files = {}
for file, count in string.gmatch(files_in_use, '(%x+)%*(%d+)') do
  local _, own = string.gsub(own_files, '%f[%x]' .. file .. '%f[%X]', '')
  if tonumber(count) > own then others_files[#others_files + 1] = file end
end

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

local counts = { now, fleet_size, present - 1, now >= sure_from and 1 or 0, has_gone_back and 1 or 0 }
for place, count in ipairs(counts) do counts[place] = text(count) end
return { counts, table.concat(others_files, ','), call('LINDEX', list_key, -1) or '', resets, refusal or '' }
