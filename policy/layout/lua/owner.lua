-- A layout's owner record says whose the buckets are, what became of that key, and what its marker
-- said. Unlike a marker, it can be written only by a login that may touch the buckets.
local call, try = redis.call, redis.pcall

function kw.record_of(prefix)
  local record, fields = {}, try('HGETALL', prefix .. 'owner')
  if fields.err and not fields.err:find('^WRONGTYPE') then
    error(fields)
  end
  for i = 1, #fields, 2 do
    record[fields[i]] = fields[i + 1]
  end
  if record.version and record.version ~= '1' then
    kw.fail('UNSUPPORTED an owner record is in a format that this keyweir does not know')
  end
  return record
end

-- Makes the records of a split key's layouts say what its marker does. `token` is for those that
-- have none. Without the right to XGROUP, a marker that is renamed or emptied needs an operator.
function kw.record(state, token)
  local tokens, deadline = kw.tokens(state.key), kw.deadline(state)
  for _, layout in ipairs(kw.layouts(state)) do
    local prefix, name = layout.prefix, layout.prefix .. 'owner'
    local own = kw.record_of(prefix).token or tokens[prefix] or token
    if own then
      if call('TYPE', name).ok ~= 'hash' then
        call('UNLINK', name)
      end
      call('HSET', name, 'version', '1', 'key', state.key, 'token', own, 'deadline', deadline,
        'layout', state.fields[6], 'old', state.old and state.fields[8] or '',
        'expiring', kw.expiring(state))
      call('HDEL', name, 'ended', 'orphaned')
      if not tokens[prefix] then
        try('XGROUP', 'CREATE', state.key, own .. ' ' .. prefix, '$')
      end
    end
  end
end

-- For a layout that has been emptied.
function kw.disown(state, layout)
  local token = kw.tokens(state.key)[layout.prefix]
  if token then
    try('XGROUP', 'DESTROY', state.key, token .. ' ' .. layout.prefix)
  end
  call('UNLINK', layout.prefix .. 'owner')
end

-- Ends a split key as Redis's eviction would have ended the plain one. The proxy frees the buckets.
function kw.evict(state)
  call('UNLINK', state.key, state.job)
  for _, layout in ipairs(kw.layouts(state)) do
    kw.note(state, layout, 'ended', '1')
  end
end

-- Takes in how many elements the buckets hold. Returns 'whole', 'damaged' or 'evicted'.
function kw.judge(state, found)
  local damaged = found < state.count and ('%d'):format(state.count - found) or nil
  if damaged and kw.evicts_buckets() then
    kw.evict(state)
    return 'evicted'
  elseif damaged ~= state.damaged or found > state.count then
    kw.overdraw(state)
    state.damaged, state.count = damaged, math.max(found, state.count)
    kw.lay_out(state, state.tag, state.limit, state.new, state.old)
    kw.save(state)
  end
  return damaged and 'damaged' or 'whole'
end

-- For a stream with no marker: the prefix of a layout whose marker it was, until a direct client
-- trimmed it or added to it.
function kw.emptied_layout(state)
  for prefix, token in pairs(kw.tokens(state.key)) do
    local name = prefix .. 'owner'
    local record = kw.named(prefix) and try('HMGET', name, 'token', 'layout', 'ended') or {}
    if record[1] == token and record[2] and not record[3] then
      return prefix
    end
  end
end

-- Gives the state the layouts of a record. Returns whether it could: a login that can write one
-- record may have named another key's buckets in it.
function kw.recall(state, record)
  local old = record.old ~= '' and record.old or nil
  kw.parse(state, {kw.MARK, '1', 'count', '0', 'layout', record.layout, old and 'old', old})
  for _, layout in ipairs(kw.layouts(state)) do
    if layout.named ~= state.key and not kw.inherits(state.key, layout) then
      state.new, state.old, state.fields = nil, nil, nil
    end
  end
  return state.new
end

-- Writes the marker of a state that has been recalled. `deadline` is for a key that had gone.
-- Returns as kw.judge.
function kw.rebuild(state, token, deadline)
  local stream, found = try('XINFO', 'STREAM', state.key), kw.recount(state)
  for i = 1, #stream, 2 do
    if stream[i] == 'last-generated-id' then
      state.stamp, state.count = stream[i + 1], stream[i + 1]:match('%d+$') + 0
    end
  end
  state.count = math.max(state.count, found, 1)
  kw.overdraw(state)
  kw.or_undo(function()
    kw.save(state)
    kw.expire(state.key, deadline or '-1')
  end, function()
    if stream.err then
      call('UNLINK', state.key)
    end
  end)
  kw.record(state, token)
  return kw.judge(state, found)
end
