-- Uses the commands that every decision needs on the scratch key KEYS[1], and returns the time. SET
-- is the first write, since Redis checks only that one against its memory limit.
call('GET', KEYS[1])
call('SET', KEYS[1], '', 'PX', 1000)
redis.pcall('DEL', KEYS[1])
return server_time()
