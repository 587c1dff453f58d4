-- Keeps a daemon's report, ARGV[2], at KEYS[2] for a few seconds, and its id, ARGV[1], in the list at KEYS[1].
-- After the format's byte, that list has ` ID=TIME` for each daemon, with the time at which its report ends.
local LIFETIME_MS = 5000

local now, list = server_time(), { '\2' }
for id, ends_at in string.gmatch(call('GET', KEYS[1]) or '', '(%x+)=(%d+)') do
  if id ~= ARGV[1] and tonumber(ends_at) > now then list[#list + 1] = id .. '=' .. ends_at end
end
list[#list + 1] = string.format('%s=%.0f', ARGV[1], now + LIFETIME_MS * 1000)
call('SET', KEYS[2], ARGV[2], 'PX', LIFETIME_MS)
return call('SET', KEYS[1], table.concat(list, ' '), 'PX', LIFETIME_MS)
