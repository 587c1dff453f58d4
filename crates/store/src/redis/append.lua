-- Adds elements to the list KEYS[1] if it still ends with the mark that a daemon last saw, and returns
-- whether it did. `Append`, in fleet/list.rs, describes the arguments.
local list, last_mark, cut_at, drop_before = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if (call('LINDEX', list, -1) or '') ~= last_mark then return 0 end

if cut_at == '0' then
  call('DEL', list)
elseif cut_at ~= '' then
  call('LTRIM', list, 0, cut_at - 1)
end
call('RPUSH', list, unpack(ARGV, 4))
if drop_before ~= '0' then call('LTRIM', list, drop_before, -1) end
return 1
