-- Replaces an envelope with its value, unless it has changed. KEYS: the key.
-- ARGV: the envelope's SHA-1, and the value. Reply: 1 if it did.
local stored = redis.pcall('GET', KEYS[1])
if type(stored) ~= 'string' or redis.sha1hex(stored) ~= ARGV[1] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return 1
