-- Uses the commands that every decision needs on the scratch key KEYS[1], and returns the time.
call('GET', KEYS[1])
try_write('SET', KEYS[1], '', 'PX', 1000)
redis.pcall('DEL', KEYS[1])
return string.format('%.0f', server_time())
