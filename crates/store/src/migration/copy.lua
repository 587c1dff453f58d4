-- Copies the usage at KEYS[1] to KEYS[2], which may be the same, with ARGV[1] more milliseconds to live.
-- It does nothing if a new daemon has counted there already.
local FORMAT = 2

local value, lifetime = call('GET', KEYS[1]), call('PTTL', KEYS[1])
if value and lifetime > 0 and string.byte(call('GET', KEYS[2]) or '') ~= FORMAT then
  call('SET', KEYS[2], value, 'PX', string.format('%d', lifetime + tonumber(ARGV[1])))
end
return 0
