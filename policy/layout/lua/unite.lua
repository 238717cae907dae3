-- Lists the split keys of each of two dbs in the other too, so that a swap surprises no proxy.
-- KEYS: the registry. ARGV: the two dbs, and a random stamp. Reply: 1 if there are any.
local call, registry, any = redis.call, KEYS[1], 0
for from = 1, 2 do
  call('SELECT', ARGV[from])
  local fields = call('MEMORY', 'USAGE', registry) and
    call('HGET', registry, 'version') == '1' and call('HKEYS', registry) or {}
  call('SELECT', ARGV[3 - from])
  local now, added = fields[1] and call('TIME')[1] .. '999', 0
  for _, field in ipairs(fields) do
    if field:find('^[kp]:') then
      if any == 0 then
        call('UNLINK', registry .. ':none') -- a first write, after which full memory stops none
      end
      any, added = 1, added + call('HSETNX', registry, field, now)
    end
  end
  if added > 0 then
    call('HSET', registry, 'stamp', ARGV[3], 'changes', '')
    call('HSETNX', registry, 'version', '1')
    call('HSETNX', registry, 'born', ARGV[3])
    call('HSETNX', registry, 'sweep', now)
  end
end
return any
