-- Readies a key for a command that has no split form.
-- ARGV: the most elements to merge (0: none), the fence's reason, and its length in ms (0: none).
-- Reply: {'plain' | 'merged' | 'split' | 'unknown', the marker that was found}.
local call, state = redis.call, kw.subject()
local outcome, fields = 'plain', state.fields or false

local function merge()
  kw.insist(state)
  local kind, whole = kw.kinds[state.type], state.stem .. 'whole'
  kw.spread(kind.add, whole, kw.gather(state, kind.all, kind.width))
  if call(kind.len, whole) ~= state.count then
    call('UNLINK', whole)
    return 'split'
  end
  kw.replace(state, function()
    call('RENAME', whole, state.key)
  end)
  for _, layout in ipairs(kw.layouts(state)) do
    kw.unlink(layout.prefix, 0, layout.n)
  end
  call('UNLINK', state.job)
  return 'merged'
end

if state.fault then
  outcome, fields = 'unknown', false
elseif state.new then
  local small = state.count <= ARGV[1] + 0 and kw.bucket_count(state) <= 32768
  outcome = small and merge() or 'split'
end

-- A fence keeps the key plain: a short one until the command has run, and a long one, which an
-- operator may overrule, for the like of it. A Redis that takes no writes splits nothing either.
local fence = state.stem .. (ARGV[2] == 'command' and 'busy' or 'plain')
if ARGV[3] ~= '0' and (outcome == 'plain' or outcome == 'merged') and
    call('PTTL', fence) < ARGV[3] * 0.9 then
  redis.pcall('SET', fence, ARGV[2], 'PX', ARGV[3])
end
return {outcome, fields}
