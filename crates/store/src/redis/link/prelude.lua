-- Every script starts with this.

-- Runs a command. Redis does not always say which one it refused inside a script, so this does.
local function call(name, ...)
  local reply = redis.pcall(name, ...)
  if type(reply) == 'table' and reply.err then error(name .. ' failed: ' .. reply.err, 0) end
  return reply
end

-- Runs a command that writes. If the store refuses, as a full one does, this returns why. A replica is an error, since
-- the primary is then somewhere else.
local function try_write(name, ...)
  local reply = redis.pcall(name, ...)
  if type(reply) ~= 'table' or not reply.err then return nil end
  local refusal = name .. ' failed: ' .. reply.err
  if string.find(refusal, 'READONLY', 1, true) then error(refusal, 0) end
  return refusal
end

-- Unix time in microseconds.
local function server_time()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

