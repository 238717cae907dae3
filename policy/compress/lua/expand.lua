-- Replaces an envelope with its value, unless it has changed. ARGV: the envelope's SHA-1, and the
-- value. KEYS: the key, and for a value too large to copy, the name that it waits under.
-- Reply: 1 if it did.
local call, key, aside = redis.call, KEYS[1], KEYS[2]
local stored = redis.pcall('GET', key)
if type(stored) ~= 'string' or redis.sha1hex(stored) ~= ARGV[1] then
  if aside then
    call('UNLINK', aside)
  end
  return 0
elseif not aside then
  call('SET', key, ARGV[2], 'KEEPTTL')
  return 1
end
local deadline = call('PEXPIRETIME', key)
call('RENAME', aside, key)
if deadline < 0 then
  call('PERSIST', key)
else
  call('PEXPIREAT', key, ('%d'):format(deadline))
end
return 1
