-- Lists an entry in the registry, unless it is there. KEYS: the registry.
-- ARGV: the entry, a random stamp, and 'new' if its key has yet to be split.
-- Reply: {the entry's age in ms, the registry's first stamp}.
local MOST_ENTRIES = 100000
local call, registry = redis.call, KEYS[1]
local version = call('HGET', registry, 'version')
if version and version ~= '1' then
  return {err = 'UNSUPPORTED the registry is in a format that this keyweir does not know'}
end
-- Scripts that split need Redis 7.
if not redis.acl_check_cmd then
  return {err = 'UNSUPPORTED splitting needs Redis 7.0 or later'}
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if call('HEXISTS', registry, ARGV[1]) == 0 then
  if ARGV[3] == 'new' and call('HLEN', registry) >= MOST_ENTRIES then
    return {err = 'UNSUPPORTED this db has ' .. MOST_ENTRIES .. ' split keys, which is the most'}
  end
  kw.restamp(ARGV[2], '+', ARGV[1])
  call('HSET', registry, ARGV[1], ('%d'):format(now))
  call('HSETNX', registry, 'born', ARGV[2])
  call('HSETNX', registry, 'sweep', ('%d'):format(now + 10000))
end
return {now - call('HGET', registry, ARGV[1]), call('HGET', registry, 'born')}
