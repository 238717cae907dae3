-- Gives the registry a new stamp, and notes the change so that readers need not read it all again.
-- KEYS: the registry.
local JOURNAL_BYTES = 16384

function kw.restamp(stamp, sign, field)
  local before = redis.call('HMGET', KEYS[1], 'stamp', 'changes')
  local change = ('\n%s %s %s%d '):format(before[1] or '', stamp, sign, #field) .. field
  redis.call('HSET', KEYS[1], 'version', '1', 'stamp', stamp, 'changes',
    ((before[2] or '') .. change):sub(-JOURNAL_BYTES))
end
