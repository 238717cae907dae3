-- Goes before register.lua, so that a pattern which is being closed is listed anew.
if not tonumber(redis.call('HGET', KEYS[1], ARGV[1]) or 0) then
  redis.call('HDEL', KEYS[1], ARGV[1])
end
