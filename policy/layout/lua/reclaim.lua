-- Deletes some buckets of a layout, unless a marker still uses them. If a direct client has moved
-- the marker to another db, they are sent after it.
-- ARGV: the layout's bucket count and prefix, the first bucket to delete, how many, this db, and
-- 'orphan' if nobody saw the marker end.
-- Reply: {'live', the deadline or -1, an eviction policy that endangers it}, {'in-transit'}, or
-- {'dead', the bucket to go on from or 0, how many were deleted}.
local call, state = redis.call, kw.subject()
local buckets, prefix, first, home = math.max(ARGV[1], 1), ARGV[2], ARGV[3] + 0, ARGV[5]
local stop = math.min(first + ARGV[4], buckets)

if kw.holds(state.key, prefix) then
  local deadline = math.min(call('PEXPIRETIME', state.key), 2 ^ 53)
  return {'live', deadline, deadline >= 0 and kw.eviction(true) or false}
elseif kw.holds(prefix:match('^(.*):~keyweir~:'), prefix) then
  return {'live', -1, false}
end

-- Writes to the moved key may have made the bucket anew. What they wrote is the newer, and was
-- counted as added even if it replaced something.
local function join(name, db)
  call('SELECT', db)
  local moved = kw.open(state.key, state.stem)
  local kind = kw.kinds[moved.type]
  local newer = call(kind.all, name)
  call('SELECT', home)
  moved.count = moved.count - (#newer / kind.width - kw.spread(kind.add, name, newer))
  call('SELECT', db)
  kw.save(moved)
  call('UNLINK', name)
  call('SELECT', home)
end

local function send_to(db)
  for _, name in ipairs(kw.bucket_names(prefix, first, stop)) do
    if call('EXISTS', name) == 1 and call('MOVE', name, db) == 0 then
      join(name, db)
      call('MOVE', name, db)
    end
  end
  return 0
end

-- Keys that are carried between servers go one by one, so a marker may have left before its buckets
-- or be about to follow them. On a Cluster, MIGRATE is how whole slots move.
local function keys_travel()
  local info = redis.acl_check_cmd('INFO') and call('INFO', 'commandstats', 'cluster') or ''
  return info:find('\ncmdstat_restore:') or info:find('\ncmdstat_dump:') or
    info:find('\ncmdstat_migrate:') and not info:find('\ncluster_enabled:1')
end

local db = kw.other_db(home, function()
  return kw.holds(state.key, prefix) and not kw.open(state.key, state.stem).fault
end)
if not db and ARGV[6] == 'orphan' and first == 0 and keys_travel() then
  return {'in-transit'}
end
if not state.old and not state.fault then
  call('UNLINK', state.job)
end
return {'dead', stop % buckets, db and send_to(db) or kw.unlink(prefix, first, stop)}
