-- Deletes some buckets of a layout, unless a marker still uses them.
-- ARGV: the layout's bucket count and prefix, the first bucket to delete, and how many.
-- Reply: {'live', the deadline or -1, an eviction policy that endangers it}, or
-- {'dead', the bucket to go on from or 0, how many were deleted}.
local call, state = redis.call, kw.subject()
local buckets, prefix, first = math.max(ARGV[1], 1), ARGV[2], ARGV[3] + 0

if kw.holds(state.key, prefix) then
  local deadline = math.min(call('PEXPIRETIME', state.key), 2 ^ 53)
  return {'live', deadline, deadline >= 0 and kw.eviction(true) or false}
elseif kw.holds(prefix:match('^(.*):~keyweir~:'), prefix) then
  return {'live', -1, false}
end

if not state.old and not state.fault then
  call('UNLINK', state.job)
end
local stop = math.min(first + ARGV[4], buckets)
return {'dead', stop % buckets, kw.unlink(prefix, first, stop)}
