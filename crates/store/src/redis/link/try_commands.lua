-- Tries the commands that scripts use, on the scratch key KEYS[1]. Returns the
-- names of those that failed.
local key, refused = KEYS[1], {}

local function try(name, ...)
  if not pcall(call, name, key, ...) then refused[#refused + 1] = name end
end

-- A store that takes no writes at all is reported where it refuses one.
local refusal = try_write('SET', key, '', 'PX', 1000)
if refusal and (string.find(refusal, 'OOM') or string.find(refusal, 'NOREPLICAS')) then return refused end
if refusal then refused[1] = 'SET' end

try('EXISTS')
try('PTTL')
try('GETRANGE', 0, 0)
try('DEL')
-- Without DEL that value is still there, and the rest would fail for that alone.
if refused[#refused] == 'DEL' then return refused end
try('SETRANGE', 0, '')
try('LINDEX', 0)
try('LRANGE', 0, 0)
try('RPUSH', '')
try('LTRIM', 1, 0)
call('DEL', key)
return refused
