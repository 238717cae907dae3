-- Gives one proxy of a fleet a scheduled task, once in each period. KEYS: the hash of all tasks.
-- ARGV: the task, its period and offset, the proxy's token, for how long the task is to be its own
-- (0 once it is done), and 'claim' or 'hold'. Times are in ms.
-- Reply: 0 if it is the proxy's, or else the time until it is worth asking again.
local call, tasks, task, every, offset = redis.call, KEYS[1], ARGV[1], ARGV[2] + 0, ARGV[3] + 0
if (call('HGET', tasks, 'version') or '1') ~= '1' then
  return {err = 'UNSUPPORTED the schedule is in a format that this keyweir does not know'}
end
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local began = now - (now - offset) % every
local when, owner, held = (call('HGET', tasks, task) or ''):match('^(%d+) (%S+) (%d+)$')

if held and held + 0 > now and (ARGV[6] == 'claim' or owner ~= ARGV[4]) then
  return math.min(held - now, every)
elseif held == '0' and when + 0 >= began then
  return began + every - now
end
-- After one write, a script may go on though memory is full, which is when a scan matters most.
call('HDEL', tasks, task)
call('HSET', tasks, 'version', '1', task,
  ('%d %s %d'):format(now, ARGV[4], ARGV[5] == '0' and 0 or now + ARGV[5]))
return 0
