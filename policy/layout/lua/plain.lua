-- Runs a command that would take a marker for its key's value, unless the key has one.
-- ARGV: the error for a marker, and the command, whose first argument is the key.
local entry = redis.call('TYPE', ARGV[3]).ok == 'stream' and
  redis.pcall('XREVRANGE', ARGV[3], '+', '-', 'COUNT', '1')[1]
if entry and entry[2][1] == ':~keyweir~:' then
  return {err = ARGV[1]}
end
return redis.pcall(unpack(ARGV, 2))
