-- One page of a key's elements, plain or split, for a job that reads it all.
-- ARGV: cursor, count, and 'ttls' to look for field TTLs instead.
-- Reply: {next cursor, count, a stamp of the last change, {{buckets, index, items}...}}, where for
-- 'ttls' the last is 1 if a field has one.
local call, state = redis.call, kw.subject()
local kind = kw.kinds[state.type]
if state.fault or not kind then
  kw.fail(state.fault or 'WRONGTYPE the key is no longer a hash or a set')
end

local found = {}
local cursor = kw.scan(state, ARGV[1] + 0, ARGV[2] + 0, {}, function(items, buckets, index)
  found[#found + 1] = {buckets, index, items}
end)

local function has_ttl(items)
  for i = 1, #items, 2 do
    if call('HPTTL', state.key, 'FIELDS', '1', items[i])[1] >= 0 then
      return 1
    end
  end
  return 0
end

if ARGV[3] == 'ttls' then
  found = not state.new and has_ttl(found[1][3]) or 0
end
local stamp = state.new and state.stamp .. (kw.job(state).moved or '') or ''
return {cursor, state.new and state.count or call(kind.len, state.key), stamp, found}
