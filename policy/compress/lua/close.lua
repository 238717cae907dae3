-- Ends compression in a db. KEYS: the registry. ARGV: a random stamp, the job's token, and a step:
-- 'close' to stop new values, 'drop' for the patterns that no proxy has opened since, or
-- 'unlink' for the whole registry if it has none.
-- Reply: the patterns that are listed afterwards.
local call, registry, closed = redis.call, KEYS[1], 'closing ' .. ARGV[2]
local fields, left, changed = call('HGETALL', registry), {}, false
for i = 1, #fields, 2 do
  local field = fields[i]
  if field:find('^z:') and ARGV[3] == 'drop' and fields[i + 1] == closed then
    changed = call('HDEL', registry, field)
  elseif field:find('^z:') then
    changed = ARGV[3] == 'close' and call('HSET', registry, field, closed) or changed
    left[#left + 1] = field:sub(3)
  end
end
if changed then
  call('HDEL', registry, 'changes')
end
if ARGV[3] == 'unlink' and #left == 0 or changed and call('HLEN', registry) <= 4 then
  call('UNLINK', registry)
elseif changed then
  call('HSET', registry, 'stamp', ARGV[1])
end
return left
