-- Sees to a layout's buckets: deletes some if their key is known to have ended, and otherwise notes
-- what has become of it. If a direct client has moved the marker to another db, they follow it.
-- ARGV: the layout's bucket count and prefix, the first bucket to delete, how many, this db, a
-- token, and what the proxy knows: nothing, that the agenda says it is 'due', that the db has been
-- 'swept' and no marker found, that the key has 'ended', or that an operator wants it 'freed'.
-- Replies:
--   {'live', the deadline or -1, the time, an eviction policy that endangers the key}
--   {'held'} by another key, or by a marker of another version
--   {'rebuilt'}, or {'emptied', the key} if its marker is left to an operator
--   {'orphan', the ms to keep it, 'new', 'old' or, if it has no record to tell, 'none'}
--   {'unsure'} until the db has been swept
--   {'dead', the bucket to go on from or 0, how many were deleted}
local call, state = redis.call, kw.subject()
local buckets, prefix, first, home = math.max(ARGV[1], 1), ARGV[2], ARGV[3] + 0, ARGV[5]
local stop, token, evidence = math.min(first + ARGV[4], buckets), ARGV[6], ARGV[7]
local DAY_MS = 24 * 3600 * 1000

local function uses_them(subject)
  return subject.new and (subject.new.prefix == prefix or (subject.old or {}).prefix == prefix)
end

local function shows_token(record)
  return kw.tokens(state.key)[prefix] == (record.token or false)
end

local record, now = kw.record_of(prefix), kw.now()
local owner = record.key or kw.named(prefix)
if (owner ~= state.key or state.fault) and kw.holds(owner, prefix) then
  return {'held'}
elseif uses_them(state) then
  kw.overdraw(state)
  kw.record(state, token)
  local deadline = math.min(kw.deadline(state), 2 ^ 53)
  return {'live', deadline, now, deadline >= 0 and kw.eviction(true) or false}
end

-- A stream that was their marker keeps them for as long as it is there.
if state.type == 'stream' and not state.fault and record.layout and not record.ended and
    shows_token(record) and kw.recall(state, record) then
  if kw.bucket_count(state) > kw.MOST_COUNTED then
    return {'emptied', state.key}
  end
  kw.rebuild(state, token)
  return {'rebuilt'}
elseif not record.ended and evidence ~= 'ended' and call('TYPE', owner).ok == 'stream' and
    call('XLEN', owner) == 0 and (not next(kw.tokens(owner)) or kw.tokens(owner)[prefix]) then
  return {'emptied', owner}
end

-- Writes to the moved key may have made the bucket anew. What they wrote is the newer, and was
-- counted as added even if it replaced something.
local function join(name, db)
  call('SELECT', db)
  local moved = kw.subject()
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
  if stop == buckets and call('MOVE', prefix .. 'owner', db) == 0 then
    call('UNLINK', prefix .. 'owner')
  end
  call('SELECT', db)
  local moved = kw.subject()
  if stop == buckets and moved.damaged and kw.bucket_count(moved) <= kw.MOST_COUNTED then
    kw.judge(moved, kw.recount(moved))
  end
  return 0
end

local db = not record.ended and kw.other_db(home, function()
  return uses_them(kw.subject()) and (not record.token or shows_token(record))
end)

-- A marker that was not seen just before its deadline may have expired or been evicted, or may live
-- on under another name, which only a sweep can rule out. One that went early did not expire.
-- Buckets with no record have only the agenda to go by.
local deadline, kept_ms = tonumber(record.deadline) or -1, DAY_MS + (record.orphaned or now) - now
local expired = deadline >= 0 and now >= deadline and not record.orphaned
local likely = expired or deadline >= 0 and kw.room() < 0 and kw.eviction(true)
local ended = record.ended or evidence == 'freed' or evidence == 'ended' and owner == state.key or
  evidence == 'due' and not record.key or expired and record.expiring == record.deadline or
  evidence == 'swept' and (likely or kept_ms <= 0)
kw.overdraw(state)
if not db and not ended then
  if likely or kept_ms <= 0 then
    return {'unsure'}
  elseif record.key then
    call('HSETNX', prefix .. 'owner', 'orphaned', ('%d'):format(now))
  end
  return {'orphan', kept_ms, not record.key and 'none' or record.orphaned and 'old' or 'new'}
end

if not state.old and not state.fault then
  call('UNLINK', state.job)
end
if db then
  return {'dead', stop % buckets, send_to(db)}
elseif record.key then
  call('HSET', prefix .. 'owner', 'ended', '1')
end
local deleted = kw.unlink(prefix, first, stop)
if stop == buckets then
  call('UNLINK', prefix .. 'owner')
end
return {'dead', stop % buckets, deleted}
