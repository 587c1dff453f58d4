-- Copies the usage at KEYS[1] to KEYS[2], unless a new daemon has counted there already.
local FORMAT = 2

local value, lifetime = call('GET', KEYS[1]), call('PTTL', KEYS[1])
if value and lifetime > 0 and string.byte(call('GET', KEYS[2]) or '') ~= FORMAT then
  call('SET', KEYS[2], value, 'PX', string.format('%d', lifetime))
end
return 0
