-- Reads and writes the marker of a split key. docs/stored-format.md describes what is stored.
--
-- A `state` is what a script knows of one key. It has `new`, the layout that takes new elements,
-- only if the key is split, and `old` only during a move. Its `stem` starts the name of everything
-- that belongs to the key, and is itself never a key.
local call, try = redis.call, redis.pcall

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

function kw.fail_damaged()
  kw.fail('DAMAGED This split key has lost elements; see keyweir repair')
end

local function marker(key)
  local entry = call('XREVRANGE', key, '+', '-', 'COUNT', '1')[1]
  if entry and entry[2][1] == kw.MARK then
    return entry[2], entry[1]
  end
end

-- Whether the marker under this name may be using the buckets.
function kw.holds(key, prefix)
  local fields = call('TYPE', key).ok == 'stream' and marker(key)
  return fields and (fields[2] ~= '1' or table.concat(fields, ' '):find(prefix, 1, true))
end

-- The key that a prefix was made for; nil if it is no prefix.
function kw.named(prefix)
  return prefix:match('^(.*):~keyweir~:[{@-O}]*' .. ('[0-9a-f]'):rep(16) .. ':$')
end

-- The token that a stream holds for each prefix, as the name of a consumer group.
function kw.tokens(key)
  local tokens = {}
  for _, group in ipairs(try('XINFO', 'GROUPS', key)) do
    tokens[group[2]:sub(18)] = group[2]:sub(1, 16)
  end
  return tokens
end

-- Anyone who may XADD can write a marker, so one that names another key's buckets must show the
-- token of their owner record. Buckets that have no record go to a marker once theirs has gone.
function kw.inherits(key, layout)
  local prefix = layout.prefix
  if not redis.acl_check_cmd('HMGET', prefix .. 'owner', '') then
    kw.fail('NOPERM this login may not read the buckets')
  end
  local record = try('HMGET', prefix .. 'owner', 'key', 'token', 'ended')
  if record[1] == key or record.err or record[3] or kw.holds(record[1] or layout.named, prefix) then
    return record[1] == key
  elseif record[1] then
    return kw.tokens(key)[prefix] == record[2]
  end
  for index = 0, math.min(layout.n, 4096) - 1 do
    if call('EXISTS', prefix .. index) == 1 then
      return true
    end
  end
end

-- From a bucket count and a prefix; nil if the text is not that.
function kw.layout(state, text)
  local buckets, prefix = text:match('^(%d+) (.*)')
  buckets = tonumber(buckets or '')
  local named = buckets and buckets <= 2 ^ 24 and (prefix:sub(1, -18) == state.stem and
    prefix:find('^[0-9a-f]*:$', -17) and state.key or kw.named(prefix))
  return named and {buckets = buckets, n = math.max(buckets, 1), prefix = prefix, named = named}
    or nil
end

-- Takes the fields as the state's marker, unless they are malformed.
function kw.parse(state, fields)
  local text, count = fields[6] or '', (fields[4] or ''):match('^%d+$')
  local kind, tag, limit, at = text:match('^(%l+) (%d+) (%d+) ()')
  local new = count and kw.kinds[kind] and kw.layout(state, text:sub(at))
  local old = fields[7] == 'old' and kw.layout(state, fields[8])
  if new and old ~= nil and (old and old.prefix ~= new.prefix or not old and new.buckets > 0) then
    state.type, state.fields, state.count, state.tag = kind, fields, count + 0, tag + 0
    state.limit, state.new, state.old = limit + 0, new, old or nil
    state.damaged = fields[#fields - 1] == 'damaged' and fields[#fields] or nil
  end
end

-- Oldest first: elements only ever go from the old layout to the new, so this order misses none.
function kw.layouts(state)
  return {state.old or state.new, state.old and state.new}
end

-- A state with a `fault` can only be deleted. A marker that is another key's is kept as `foreign`.
function kw.load(state)
  state.new, state.old, state.fields, state.changed, state.damaged = nil, nil, nil, nil, nil
  state.fault, state.foreign = 'ERR keyweir could not read the key', nil
  state.type = call('TYPE', state.key).ok
  local fields, fault
  if state.type == 'stream' then
    fields, state.stamp = marker(state.key)
  end
  if fields and fields[2] ~= '1' then
    fault = 'UNSUPPORTED This key was split in a format that this keyweir does not know'
  elseif fields then
    kw.parse(state, fields)
  end
  local new, old = state.new, state.old
  if new and (new.named ~= state.key or old and old.named ~= state.key) then
    state.type, state.new, state.old, state.fields = 'stream', nil, nil, nil
    if (new.named == state.key or kw.inherits(state.key, new)) and
        (not old or old.named == state.key or kw.inherits(state.key, old)) then
      kw.parse(state, fields)
    else
      fault, state.foreign = "UNSUPPORTED This key is a copy of another key's marker", fields
    end
  end
  state.fault = fault
  return state
end

-- Naming every field sizes the table once, where growing it would cost as much as a command.
function kw.state(key, stem)
  return {key = key, stem = stem, type = nil, fault = nil, fields = nil, stamp = nil, count = nil,
    tag = nil, limit = nil, new = nil, old = nil, changed = nil, damaged = nil, foreign = nil}
end

-- Emptying the stream frees its node. With MAXLEN 1 the old entries would only be marked as
-- deleted, and every later write would step over them. The entry's id repeats the count, because
-- XTRIM leaves the last id behind.
function kw.save(state)
  local key, fields = state.key, state.fields
  local id = ('%d-'):format((state.stamp or '0'):match('%d+') + 1)
  fields[4] = ('%d'):format(state.count)
  try('XADD', key, 'MAXLEN', '0', id .. '0', '', '')
  state.stamp = try('XADD', key, id .. fields[4], unpack(fields))
  if type(state.stamp) ~= 'string' then
    state.stamp = nil
    state.stamp = call('XADD', key, 'MAXLEN', '1', '*', unpack(fields))
  end
  state.changed = nil
end

-- Reads a bucket. One that a direct client has made something else has lost its elements.
function kw.read(command, bucket, lost)
  local reply = try(command, bucket)
  if type(reply) == 'table' and reply.err then
    return reply.err:find('^WRONGTYPE') and lost or error(reply)
  end
  return reply
end

function kw.bucket_count(state)
  return state.new.n + (state.old and state.old.n or 0)
end

-- The elements that the buckets really hold.
function kw.recount(state)
  local total, len = 0, kw.kinds[state.type].len
  for _, layout in ipairs(kw.layouts(state)) do
    for index = 0, layout.n - 1 do
      total = total + kw.read(len, layout.prefix .. ('%d'):format(index), 0)
    end
  end
  return total
end

-- Notes in a layout's owner record what has become of its key.
function kw.note(state, layout, ...)
  local record = layout.prefix .. 'owner'
  if (call('HGET', record, 'key') or state.key) == state.key then
    call('HSET', record, 'version', '1', 'key', state.key, ...)
  end
end

-- The key's deadline in Unix ms, as text; -1 if it has none.
function kw.deadline(state)
  return ('%.0f'):format(math.min(call('PEXPIRETIME', state.key), 9.2e18))
end

-- The deadline, if it is so near that a marker which is gone after it must have expired.
function kw.expiring(state)
  local ttl = call('PTTL', state.key)
  return ttl >= 0 and ttl <= 250 and kw.deadline(state) or ''
end

-- Redis refuses a script for want of memory only at its first write, so ask with one that does
-- nothing. Returns the error, if any.
function kw.refusal(state)
  local reply = try('XADD', state.stem, 'NOMKSTREAM', '*', '', '')
  return reply and reply.err and not reply.err:find('^WRONGTYPE') and reply.err
end
