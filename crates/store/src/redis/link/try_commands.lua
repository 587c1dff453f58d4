-- Tries the commands that scripts use besides the probe's, on the scratch key KEYS[1]. Returns the
-- names of those that failed.
local key, refused = KEYS[1], {}

local function try(name, ...)
  if not pcall(call, name, key, ...) then refused[#refused + 1] = name end
end

try('EXISTS')
try('PTTL')
try('DEL')
-- Without DEL the probe's value is still there, and the rest would fail for that alone.
if refused[#refused] == 'DEL' then return refused end
try('SETRANGE', 0, '')
try('LINDEX', 0)
try('LRANGE', 0, 0)
try('RPUSH', '')
try('LTRIM', 1, 0)
call('DEL', key)
return refused
