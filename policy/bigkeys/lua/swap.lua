-- Puts a key that was built under a temporary name in its place.
-- KEYS: the key, its stem, and that name.
-- ARGV: the TTL in ms or -1, 'replace' or nothing, and its length or -1.
-- Reply: the marker that it replaced, or nil.
local call, may, state, temp = redis.call, redis.acl_check_cmd, kw.load({key = KEYS[1]}), KEYS[3]
local built = {key = temp, type = call('TYPE', temp).ok}
if built.type == 'none' or ARGV[3] ~= '-1' and kw.length(built) ~= ARGV[3] + 0 then
  kw.fail('ERR nothing was restored: the snapshot is empty, or Redis dropped the part built so far')
elseif state.type ~= 'none' and ARGV[2] ~= 'replace' then
  kw.fail('BUSYKEY the key has been created meanwhile, and is left as it is')
elseif not (may('RENAME', temp, state.key) and may('UNLINK', state.key)) then
  kw.fail('NOPERM this login lacks the right to RENAME or UNLINK the key')
end

if ARGV[1] + 0 < 0 then
  call('PERSIST', temp)
else
  call('PEXPIRE', temp, ARGV[1] == '0' and '1' or ARGV[1])
end
-- RENAME alone would free the old value on the spot.
kw.discard(state)
call('RENAME', temp, state.key)
return state.fields or false
