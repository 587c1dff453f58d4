-- Gives KEYS[2] the usage at KEYS[1] if ARGV[1] says to keep it, and else none.
local value, lifetime = call('GET', KEYS[1]), call('PTTL', KEYS[1])
if value and lifetime > 0 and ARGV[1] == '1' then
  return call('SET', KEYS[2], value, 'PX', string.format('%d', lifetime))
end
return call('DEL', KEYS[2])
