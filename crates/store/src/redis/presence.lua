-- Notes at KEYS[1] that the daemon ARGV[1] is running with the config files ARGV[2], or with none has stopped. Gives
-- the files of the other daemons that are running, and whether those are surely all.
--
-- After the format, the key has the time from which that is sure, and then ` ID=FILES=TIME` for each daemon, with the
-- time at which it lapses. KEYS[2] is the list of policies. ARGV[3] is 1 if this daemon has been noted before.
local FORMAT, PRESENT_MICROS = '\2', 3000000
-- Long enough, after an outage, for every daemon to have come back.
local UNSURE_MICROS = 2000000

local now, held, own_id = server_time(), call('GET', KEYS[1]), ARGV[1]
local sure_from = tonumber(string.match(held or '', '%d+')) or 0
local lines, others, has_own, has_lapsed = {}, {}, false, false
for line, id, files, ends_at in string.gmatch(held or '', '((%x+)=([%x,]+)=(%d+))') do
  -- A time far ahead is from before the store's clock stepped back.
  local is_present = math.abs(tonumber(ends_at) - now) <= 2 * PRESENT_MICROS and tonumber(ends_at) > now
  has_own, has_lapsed = has_own or id == own_id, has_lapsed or not is_present
  if is_present and id ~= own_id then lines[#lines + 1], others[#others + 1] = line, files end
end
local is_lost = (ARGV[3] == '1' and not has_own) or (not held and call('EXISTS', KEYS[2]) == 1)
if has_lapsed or is_lost or sure_from > now + UNSURE_MICROS then sure_from = now + UNSURE_MICROS end

if ARGV[2] ~= '' then lines[#lines + 1] = string.format('%s=%s=%.0f', own_id, ARGV[2], now + PRESENT_MICROS) end
call('SET', KEYS[1], string.format('%s%.0f %s', FORMAT, sure_from, table.concat(lines, ' ')))
return { table.concat(others, ','), now >= sure_from and 1 or 0 }
