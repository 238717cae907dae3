-- One page of a key's elements, plain or split, for a job that reads it all.
-- ARGV: cursor, count, and maybe 'unchecked' to read a damaged key too, or 'ttls' to look for field
-- TTLs instead.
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

if not ARGV[3] then
  kw.check_page(state, cursor, kw.MOST_COUNTED)
elseif ARGV[3] == 'ttls' then
  local names = {}
  for i = 1, state.new and 0 or #found[1][3], 2 do
    names[#names + 1] = found[1][3][i]
  end
  found = kw.any_field_ttl(state.key, names) and 1 or 0
end
local stamp = state.new and state.stamp .. (kw.job(state).moved or '') or ''
return {cursor, state.new and state.count or call(kind.len, state.key), stamp, found}
