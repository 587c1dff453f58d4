-- Every script starts with this.

-- Runs a command. Redis does not always say which one it refused inside a script, so this does.
local function call(name, ...)
  local reply = redis.pcall(name, ...)
  if type(reply) == 'table' and reply.err then error(name .. ' failed: ' .. reply.err, 0) end
  return reply
end

-- Unix time in microseconds.
local function server_time()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

