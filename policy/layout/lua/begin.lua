-- Starts a move. ARGV: buckets (0: back to a plain key), the count at which to regrow (0: never),
-- two generations, what the key was seen to be ('split', 'rescue' for a split one that eviction
-- threatens, 'plain', or 'force' for a plain one whose long fence does not count), job id, pace,
-- the bytes that the move will take, and a token.
-- Reply: {'begun' | 'changed' | 'damaged' | 'evicted'}, or {'no-room', the bytes that it may take}.
local call, state = redis.call, kw.subject()
local buckets, kind, growth = ARGV[1] + 0, kw.kinds[state.type], ARGV[8] + 0
local was_split = ARGV[5] == 'split' or ARGV[5] == 'rescue'
if not kind or state.old or was_split ~= (state.new ~= nil) then
  return {'changed'}
end
local full = kw.insist(state)

if not state.new and (call('EXISTS', state.stem .. 'busy') == 1 or
    ARGV[5] ~= 'force' and call('EXISTS', state.stem .. 'plain') == 1) then
  return {'changed'}
end
local eviction = buckets > 0 and kw.eviction(call('PTTL', state.key) >= 0)
if eviction and eviction ~= 'unknown' then
  return {'changed'}
end

local room = full and 0 or kw.room()
local fits = not full and (growth == 0 or growth <= room)
local counts = state.new and fits and state.new.n <= kw.MOST_COUNTED
local health = counts and kw.judge(state, kw.recount(state)) or
  state.damaged and 'damaged' or 'whole'
if health ~= 'evicted' and (health == 'damaged' or not fits) and ARGV[5] == 'rescue' and
    kw.evicts_buckets() then
  kw.evict(state)
  return {'evicted'}
elseif health ~= 'whole' then
  return {health}
elseif not fits then
  return {'no-room', math.max(room, 0)}
end

local old_sizing = state.new and state.limit or 0
local new = kw.layout(state, buckets .. ' ' .. state.stem .. ARGV[3] .. ':')
if state.new then
  kw.lay_out(state, kw.next_tag(state.tag), ARGV[2], new, state.new)
  kw.save(state)
else
  local aside, deadline = kw.layout(state, '0 ' .. state.stem .. ARGV[4] .. ':'), kw.deadline(state)
  local bucket = aside.prefix .. '0'
  state.count, state.stamp = call(kind.len, state.key), ('%d'):format(kw.now())
  kw.lay_out(state, tonumber(ARGV[3]:sub(1, 4), 16) % 8191 + 1, ARGV[2], new, aside)
  call('RENAME', state.key, bucket)
  kw.or_undo(function()
    call('PERSIST', bucket)
    kw.save(state)
    kw.expire(state.key, deadline)
  end, function()
    call('RENAME', bucket, state.key)
    kw.expire(state.key, deadline)
  end)
end
kw.record(state, ARGV[9])
call('UNLINK', state.job, state.stem .. 'plain')
call('HSET', state.job, 'tag', state.tag, 'id', ARGV[6], 'pace', ARGV[7], 'total', state.count,
  'old-sizing', old_sizing)
return {'begun'}
