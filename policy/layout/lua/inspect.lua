-- Describes a key and changes nothing. ARGV: its db.
-- Reply: a flat list of names and values.
local call, state = redis.call, kw.subject()
local kind = kw.kinds[state.type]
local expires = call('PTTL', state.key) >= 0
local reply = {'type', state.type, 'fault', state.fault or false, 'marker', state.fields or false,
  'fence', call('GET', state.stem .. 'plain'), 'eviction', kw.eviction(expires) or false}
if not kind or state.fault then
  local emptied = state.type == 'stream' and not state.fault and kw.emptied_layout(state)
  return kw.append(reply, {'foreign', state.foreign and 1 or 0, 'emptied', emptied or false})
end

local sampled, bytes = 0, 0
kw.scan(state, 0, 16, {}, function(items)
  sampled = sampled + #items / kind.width
  for _, item in ipairs(items) do
    bytes = bytes + #item + 2
  end
end)

-- The db where a direct client's MOVE has left the buckets, if there is one.
local function stranded_in()
  return kw.other_db(ARGV[1], function()
    for _, layout in ipairs(kw.layouts(state)) do
      local names = kw.bucket_names(layout.prefix, 0, math.min(layout.n, 1024))
      if kw.spread('EXISTS', state.stem, names) > 0 and not kw.holds(state.key, layout.prefix) then
        return true
      end
    end
  end)
end

local job, encoding = kw.job(state), redis.pcall('OBJECT', 'ENCODING', state.key)
return kw.append(reply, {
  'count', state.new and state.count or call(kind.len, state.key),
  'element-size', math.ceil(bytes / math.max(sampled, 1)),
  'compact', (encoding == 'listpack' or encoding == 'intset') and 1 or 0,
  'compact-buckets', (state.type == 'hash' or redis.REDIS_VERSION_NUM >= 0x70200) and 1 or 0,
  'busy', call('EXISTS', state.stem .. 'busy'),
  'expires', expires and 1 or 0,
  'field-ttls', not state.new and kw.field_ttls_exist(state) and 1 or 0,
  'stranded', state.new and tonumber(stranded_in() or '') or false,
  'job', job.id or false, 'pace', job.pace or false, 'moved', tonumber(job.moved) or 0,
  'cancelled', job.cancelled and 1 or 0,
})
