-- Gives one proxy of a fleet its turn to sweep. KEYS: the registry.
-- ARGV: the ms until the next turn, and 'now' to put it off whether or not one is due.
-- Reply: nil if there is no registry, or {1 if it is the caller's turn, an unsafe eviction policy}.
local call, registry = redis.call, KEYS[1]
if call('HGET', registry, 'version') ~= '1' then
  return false
end
local now = call('TIME')[1] * 1000
local due = ARGV[2] == 'now' or now >= (tonumber(call('HGET', registry, 'sweep')) or 0)
-- A Redis that takes no writes gives no turns.
due = due and type(redis.pcall('HSET', registry, 'sweep', ('%d'):format(now + ARGV[1]))) == 'number'
return {due and 1 or 0, kw.eviction(true) or false}
