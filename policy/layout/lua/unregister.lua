-- Takes an entry out of the registry, and deletes the registry with its last entry.
-- KEYS: the registry. ARGV: a random stamp, the least age in ms of an entry that may go, the entry.
-- Reply: 1 if it went.
local call, registry, entry = redis.call, KEYS[1], ARGV[3]
local since = call('HGET', registry, 'version') == '1' and call('HGET', registry, entry)
if not since or call('TIME')[1] * 1000 + 999 - since < ARGV[2] + 0 then
  return 0
end
call('HDEL', registry, entry)
kw.restamp(ARGV[1], '-', entry)
if call('HLEN', registry) <= 5 then
  call('UNLINK', registry)
end
return 1
