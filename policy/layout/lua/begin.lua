-- Starts a move. ARGV: buckets (0: back to a plain key), the count at which to regrow (0: never),
-- two generations, what the key was seen to be ('split', 'plain', or 'force' for a plain one whose
-- long fence does not count), job id, pace.
-- Reply: 'begun', or 'changed' if the key needs another look.
local call, state = redis.call, kw.subject()
local buckets, kind = ARGV[1] + 0, kw.kinds[state.type]
if not kind or state.old or (ARGV[5] == 'split') ~= (state.new ~= nil) then
  return 'changed'
end
kw.insist(state)

if not state.new and (call('EXISTS', state.stem .. 'busy') == 1 or
    ARGV[5] ~= 'force' and call('EXISTS', state.stem .. 'plain') == 1) then
  return 'changed'
end
local eviction = buckets > 0 and kw.eviction(call('PTTL', state.key) >= 0)
if eviction and eviction ~= 'unknown' then
  return 'changed'
end

local old_sizing = state.new and state.limit or 0
local new = {buckets = buckets, prefix = state.stem .. ARGV[3] .. ':'}
if state.new then
  kw.lay_out(state, kw.next_tag(state.tag), ARGV[2], new, state.new)
  kw.save(state)
else
  local aside = {buckets = 0, prefix = state.stem .. ARGV[4] .. ':'}
  state.count = call(kind.len, state.key)
  kw.lay_out(state, tonumber(ARGV[3]:sub(1, 4), 16) % 8191 + 1, ARGV[2], new, aside)
  kw.replace(state, function()
    call('RENAME', state.key, aside.prefix .. '0')
    call('PERSIST', aside.prefix .. '0')
    kw.save(state)
  end)
end
call('UNLINK', state.job, state.stem .. 'plain')
call('HSET', state.job, 'tag', state.tag, 'id', ARGV[6], 'pace', ARGV[7], 'total', state.count,
  'old-sizing', old_sizing)
return 'begun'
