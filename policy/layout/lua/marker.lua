-- Reads and writes the marker of a split key. docs/stored-format.md describes what is stored.
--
-- A `state` is what a script knows of one key. It has `new`, the layout that takes new elements,
-- only if the key is split, and `old` only during a move. Its `stem` starts the name of everything
-- that belongs to the key, and is itself never a key.
local call = redis.call
local GENERATION = 16 -- digits
local UNKNOWN = 'UNSUPPORTED This key was split in a format that this keyweir does not know'

kw.MARK = ':~keyweir~:'
kw.kinds = {
  hash = {width = 2, has = 'HEXISTS', add = 'HSET', del = 'HDEL', len = 'HLEN', scan = 'HSCAN',
    all = 'HGETALL', pick = 'HRANDFIELD'},
  set = {width = 1, has = 'SISMEMBER', add = 'SADD', del = 'SREM', len = 'SCARD', scan = 'SSCAN',
    all = 'SMEMBERS', pick = 'SRANDMEMBER'},
}

function kw.fail(text)
  error({err = text})
end

function kw.marker(key)
  local entry = call('XREVRANGE', key, '+', '-', 'COUNT', '1')[1]
  if entry and entry[2][1] == kw.MARK then
    return entry[2], entry[1]
  end
end

-- Whether the marker under this name may be using the buckets.
function kw.holds(key, prefix)
  local fields = call('TYPE', key).ok == 'stream' and kw.marker(key)
  return fields and (fields[2] ~= '1' or table.concat(fields, ' '):find(prefix, 1, true))
end

-- A prefix that bears another key's name is that of a marker that was renamed, or copied.
local function layout(state, buckets, prefix)
  if prefix:sub(1, -GENERATION - 2) ~= state.stem then
    local owner = prefix:match('^(.*):~keyweir~:')
    if not owner then
      state.fault = UNKNOWN
    elseif owner ~= state.key and kw.holds(owner, prefix) then
      state.fault = 'UNSUPPORTED This key is a copy of the marker of a split key; delete it'
    end
  end
  return {buckets = buckets, n = buckets > 0 and buckets or 1, prefix = prefix}
end

local function parse(state, fields)
  local text, count = fields[6] or '', tonumber(fields[4] or '')
  local kind, tag, limit, buckets, at = text:match('^(%l+) (%d+) (%d+) (%d+) ()')
  local old_buckets, old_prefix
  if fields[8] then
    old_buckets, old_prefix = fields[8]:match('^(%d+) (.*)')
  end
  if fields[2] ~= '1' or not (count and kw.kinds[kind]) or fields[8] and not old_buckets then
    state.fault = UNKNOWN
    return
  end
  state.type, state.fields, state.count = kind, fields, count
  state.tag, state.limit, state.new = tag + 0, limit + 0, layout(state, buckets + 0, text:sub(at))
  state.old = old_buckets and layout(state, old_buckets + 0, old_prefix)
end

function kw.load(state)
  state.type = call('TYPE', state.key).ok
  state.new, state.old, state.fields, state.fault, state.changed = nil, nil, nil, nil, nil
  if state.type == 'stream' then
    local fields, stamp = kw.marker(state.key)
    if fields then
      state.stamp = stamp
      parse(state, fields)
    end
  end
  return state
end

-- Naming every field sizes the table once, where growing it would cost as much as a command.
function kw.open(key, stem)
  return kw.load({key = key, stem = stem, type = nil, fault = nil, fields = nil, stamp = nil,
    count = nil, tag = nil, limit = nil, new = nil, old = nil, changed = nil})
end

-- Gives the state these layouts, to be stored by the next save.
function kw.lay_out(state, tag, limit, new, old)
  local text = ('%s %d %d %d '):format(state.type, tag, limit, new.buckets) .. new.prefix
  state.fields = {kw.MARK, '1', 'count', '', 'layout', text, old and 'old',
    old and old.buckets .. ' ' .. old.prefix}
  state.tag, state.limit, state.new, state.old = tag, limit, new, old
end

-- Emptying the stream frees its node. With MAXLEN 1 the old entries would only be marked as
-- deleted, and every later write would step over them.
function kw.save(state)
  state.fields[4], state.changed = ('%d'):format(state.count), nil
  call('XADD', state.key, 'MAXLEN', '0', '*', '', '')
  call('XADD', state.key, '*', unpack(state.fields))
end

-- Redis refuses a script for want of memory only at its first write, so ask with one that does
-- nothing. Returns the error, if any.
function kw.refusal(state)
  local reply = redis.pcall('XADD', state.stem, 'NOMKSTREAM', '*', '', '')
  return reply and reply.err
end

-- The eviction policy, if it could drop a part of the key. A login that may not ask gets 'unknown'.
function kw.eviction(expires)
  if not redis.acl_check_cmd('INFO') then
    return 'unknown'
  end
  local cap, policy = call('INFO', 'memory'):match('\nmaxmemory:(%d+).-\nmaxmemory_policy:(%S+)')
  return cap and cap ~= '0' and (policy:find('^all') or expires and policy:find('^vol')) and policy
end
