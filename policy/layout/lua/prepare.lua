-- Readies a key for a command that has no split form.
-- ARGV: the most elements to merge (0: none), the fence's reason, and its length in ms (0: none).
-- Reply: {'plain' | 'merged' | 'split' | 'damaged' | 'unknown', the marker that was found}.
local call, state = redis.call, kw.subject()
local outcome, fields = 'plain', state.fields or false

local function merge()
  local kind, whole, full = kw.kinds[state.type], state.stem .. 'whole', kw.insist(state)
  local items, bytes = kw.gather(state, kind.all), 0
  local health = kw.judge(state, #items / kind.width)
  if health ~= 'whole' then
    return health == 'evicted' and 'merged' or health
  end
  for _, item in ipairs(items) do
    bytes = bytes + #item
  end
  local _, _, left = kw.memory()
  if full or left and left < bytes then
    kw.fail("OOM command not allowed when used memory > 'maxmemory'.")
  end
  call('UNLINK', whole)
  kw.or_undo(function()
    kw.spread(kind.add, whole, items)
    kw.replace_marker(state, whole)
  end, function()
    call('UNLINK', whole)
  end)
  for _, layout in ipairs(kw.layouts(state)) do
    kw.unlink(layout.prefix, 0, layout.n)
    call('UNLINK', layout.prefix .. 'owner', state.job)
  end
  return 'merged'
end

if state.fault and not state.foreign then
  outcome = 'unknown'
elseif state.new then
  local small = state.count <= ARGV[1] + 0 and kw.bucket_count(state) <= 32768
  outcome = small and merge() or 'split'
end

-- A fence asks that the key stay plain: a short one until the command has run, and a long one,
-- which an operator may overrule, for the like of it. If it lapses too soon, the command fails.
local fence = state.stem .. (ARGV[2] == 'command' and 'busy' or 'plain')
if ARGV[3] ~= '0' and (outcome == 'plain' or outcome == 'merged') and
    call('PTTL', fence) < ARGV[3] * 0.9 then
  redis.pcall('SET', fence, ARGV[2], 'PX', ARGV[3])
end
return {outcome, fields}
