-- Describes a key and changes nothing. The reply is a flat list of names and values.
local call, state = redis.call, kw.subject()
local kind = kw.kinds[state.type]
local expires = call('PTTL', state.key) >= 0
local reply = {'type', state.type, 'fault', state.fault or false, 'marker', state.fields or false,
  'fence', call('GET', state.stem .. 'plain'), 'eviction', kw.eviction(expires) or false}
if not kind or state.fault then
  return reply
end

local sampled, bytes = 0, 0
kw.scan(state, 0, 16, {}, function(items)
  sampled = sampled + #items / kind.width
  for _, item in ipairs(items) do
    bytes = bytes + #item + 2
  end
end)

-- A server with field TTLs counts the hashes that have any.
local function field_ttls_exist()
  if state.type ~= 'hash' or not pcall(redis.acl_check_cmd, 'HPTTL', '', 'FIELDS', '1', '') then
    return false
  end
  local keyspace = redis.acl_check_cmd('INFO') and call('INFO', 'keyspace') or ''
  local counts = keyspace:find('subexpiry=') or keyspace:find('volatile_items=')
  return not counts or keyspace:find('subexpiry=[1-9]') or keyspace:find('volatile_items=[1-9]')
end

local job = kw.job(state)
return kw.append(reply, {
  'count', state.new and state.count or call(kind.len, state.key),
  'element-size', math.ceil(bytes / math.max(sampled, 1)),
  'busy', call('EXISTS', state.stem .. 'busy'),
  'expires', expires and 1 or 0,
  'field-ttls', not state.new and field_ttls_exist() and 1 or 0,
  'job', job.id or false, 'pace', job.pace or false, 'moved', tonumber(job.moved) or 0,
  'cancelled', job.cancelled and 1 or 0,
})
