-- Takes entries out of the registry, and deletes it with the last. KEYS: the registry.
-- ARGV: a random stamp, the least age in ms of an entry that may go, then the entries.
local call, registry = redis.call, KEYS[1]
if call('HGET', registry, 'version') ~= '1' then
  return 0
end
local now, removed = call('TIME')[1] * 1000 + 999, 0
for i = 3, #ARGV do
  if now - (call('HGET', registry, ARGV[i]) or now) >= ARGV[2] + 0 then
    removed = removed + call('HDEL', registry, ARGV[i])
  end
end
if call('HLEN', registry) <= 4 then
  call('UNLINK', registry)
elseif removed > 0 then
  call('HSET', registry, 'stamp', ARGV[1])
end
return removed
