-- One step of a move: moves the elements that the step before named, and names the next ones. The
-- proxy works out their CRCs in between. Any number of proxies may do this to one move at once.
-- ARGV: the marker's `layout`, this proxy's name, how many to name, then for each old bucket its
-- index and a count, followed by that many pairs of a new bucket's index and an element.
-- Reply: {status, moved, total, {{old bucket's index, {element...}}...}}.
local call, ARGV, state = redis.call, ARGV, kw.subject()
local OWNER_SILENCE_MS, MOST_BYTES, MOST_BUCKETS, TRIFLING_BYTES = 1500, 2 ^ 20, 2048, 2 ^ 16

if not state.old or state.fields[6] ~= ARGV[1] then
  if not state.old then
    call('UNLINK', state.job)
  end
  return {'changed', 0, 0, {}}
end

local job, now, kind = kw.job(state), kw.now(), kw.kinds[state.type]
local moved, total = tonumber(job.moved) or 0, tonumber(job.total) or state.count
if job.paused == '1' then
  return {'paused', moved, total, {}}
elseif job.owner and job.owner ~= ARGV[2] and
    math.abs(now - (tonumber(job.beat) or 0)) < OWNER_SILENCE_MS then
  return {'taken', moved, total, {}}
end

-- A split mostly frees memory, so it is stopped only if it has been seen to take some.
local full, room = kw.insist(state), kw.room()
if not job.tag then
  call('UNLINK', state.job)
end
local grown = tonumber(job.grown) or 0
if (full or room < 0) and not job.final and (state.new.buckets == 0 or grown > TRIFLING_BYTES) then
  if kw.evicts_buckets() then
    kw.evict(state)
    return {'evicted', moved, total, {}}
  end
  kw.turn_round(state, job, job.id or '')
  call('HSET', state.job, 'final', '1')
  return {'no-room', moved, total, {}}
end

-- Redis has confirmed each element as new, or else it is read back.
local function check(bucket, name, value)
  if call(kind.has, bucket, name) == 0 or value and call('HGET', bucket, name) ~= value then
    kw.fail('ERR a batch did not arrive in its bucket; its source was kept')
  end
end

-- For a batch whose elements mostly go to different buckets.
local function copy_each(first, names, values)
  local prefix, is_hash = state.new.prefix, kind.width == 2
  for i = 1, #names do
    local bucket, value = prefix .. ARGV[first + 2 * i - 2], values[i]
    if is_hash and value and call('HSET', bucket, names[i], value) == 0 then
      check(bucket, names[i], value)
    elseif value == 1 and call('SADD', bucket, names[i]) == 0 then
      check(bucket, names[i])
    end
  end
end

local function copy_in_groups(first, names, values)
  local groups, is_hash = {}, kind.width == 2
  for i = 1, #names do
    if values[i] and values[i] ~= 0 then
      local index = ARGV[first + 2 * i - 2]
      local items = groups[index] or {}
      groups[index], items[#items + 1] = items, names[i]
      items[#items + 1] = is_hash and values[i] or nil
    end
  end
  for index, items in pairs(groups) do
    local bucket = state.new.prefix .. index
    if kw.spread(kind.add, bucket, items) * kind.width ~= #items then
      for i = 1, #items, kind.width do
        check(bucket, items[i], is_hash and items[i + 1])
      end
    end
  end
end

-- A field may have got a TTL since the plain key was searched for one.
local ttls_possible = state.old.buckets == 0 and kw.field_ttls_exist(state)

-- Reads the elements again, since they may have changed or gone. Returns false, and moves nothing,
-- if one has a TTL.
local function move(source, first, count)
  local names = {}
  for i = 1, count do
    names[i] = ARGV[first + 2 * i - 1]
  end
  if ttls_possible and kw.any_field_ttl(source, names) then
    return false
  end
  local values = call(kind.width == 2 and 'HMGET' or 'SMISMEMBER', source, unpack(names))
  local copy = state.new.n / state.old.n > count / 2 and copy_each or copy_in_groups
  kw.or_undo(function()
    copy(first, names, values)
    moved = moved + call(kind.del, source, unpack(names))
  end, function()
    for i = 1, count do
      if values[i] and values[i] ~= 0 then
        redis.pcall(kind.del, state.new.prefix .. ARGV[first + 2 * i - 2], names[i])
      end
    end
  end)
  return true
end

-- Nothing is ever added to the old layout, so a bucket that is once empty stays so.
local function first_left(position, most)
  local stop = math.min(position + (most or MOST_BUCKETS), state.old.n)
  while position < stop and call('EXISTS', state.old.prefix .. position) == 0 do
    position = position + 1
  end
  return position
end

-- Returns the groups, and the cursor to go on from in the first bucket.
local function name_next(position, cursor, wanted)
  local groups, bytes = {}, 0
  for index = position, math.min(position + MOST_BUCKETS, state.old.n) - 1 do
    local reply = call(kind.scan, state.old.prefix .. index, index == position and cursor or '0',
      'COUNT', math.ceil(wanted * 0.9))
    local items, names = reply[2], {}
    groups[#groups + 1] = items[1] and {index, names}
    for i = 1, #items, kind.width do
      if wanted == 0 or bytes > MOST_BYTES then
        return groups, cursor
      end
      names[#names + 1], wanted = items[i], wanted - 1
      bytes = bytes + #items[i + kind.width - 1] + #items[i]
    end
    cursor = index == position and reply[1] or cursor
    if reply[1] ~= '0' or wanted == 0 then
      break
    end
  end
  return groups, cursor
end

-- A merge that falls short leaves its key split, in one bucket, so that it is known as damaged.
local function finish()
  local new, old, merges = state.new, state.old, state.new.buckets == 0
  state.old = nil
  local found = new.n <= kw.MOST_COUNTED and kw.recount(state)
  call('UNLINK', state.job)
  if found == 0 and state.count == 0 then
    call('UNLINK', state.key, old.prefix .. 'owner', new.prefix .. 'owner')
    return {'done', moved, total, {}}
  elseif merges and found >= state.count then
    kw.replace_marker(state, new.prefix .. '0')
    call('UNLINK', old.prefix .. 'owner', new.prefix .. 'owner')
    return {'done', moved, total, {}}
  end
  new.buckets = new.n
  kw.lay_out(state, state.tag, merges and 1 or state.limit, new)
  kw.save(state)
  kw.record(state)
  kw.disown(state, old)
  return {found and kw.judge(state, found) == 'evicted' and 'evicted' or 'done', moved, total, {}}
end

local at = 4
while ARGV[at] do
  if not move(state.old.prefix .. ARGV[at], at + 2, ARGV[at + 1] + 0) then
    kw.turn_round(state, job, job.id or '')
    call('HSET', state.job, 'final', '1')
    return {'field-ttl', moved, total, {}}
  end
  at = at + 2 + 2 * ARGV[at + 1]
end

grown = room < math.huge and grown + room - kw.room() or 0

-- The job hash only saves time, so the end is checked from the start where that is quick.
local position = first_left(math.min((job.position or ''):match('^%d+$') or 0, state.old.n))
if position == state.old.n and state.old.n <= kw.MOST_COUNTED then
  position = first_left(0, state.old.n)
end
if position == state.old.n then
  return finish()
end
local cursor = position == tonumber(job.position) and
  (job.cursor or ''):match('^%d+$') or '0'
local groups, next_cursor = name_next(position, cursor, ARGV[3] + 0)
call('HSET', state.job, 'tag', state.tag, 'total', total, 'moved', moved, 'position', position,
  'cursor', next_cursor, 'owner', ARGV[2], 'beat', now, 'paused', '0',
  'grown', ('%d'):format(grown))
return {'moving', moved, total, groups}
