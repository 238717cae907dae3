-- Runs a command that would take a marker for a key's value, unless the key has one.
-- ARGV: the error for a marker, the first and last of the keys to look at in ARGV, and the command.
for at = ARGV[2] + 0, ARGV[3] + 0 do
  local entry = redis.call('TYPE', ARGV[at]).ok == 'stream' and
    redis.pcall('XREVRANGE', ARGV[at], '+', '-', 'COUNT', '1')[1]
  if entry and entry[2][1] == ':~keyweir~:' then
    return {err = ARGV[1]}
  end
end
return redis.pcall(unpack(ARGV, 4))
