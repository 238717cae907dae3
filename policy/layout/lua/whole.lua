-- The split forms of commands that look at a key as a whole, and of the rarer ones.
local call, forms = redis.call, kw.forms

-- The argument is the most work to do in one step, or 0. Past it, nil tells the proxy to scan.
function forms.all(state, command, at)
  if not state.new then
    return call(command, state.key)
  end
  local most = ARGV[at] + 0
  if most > 0 and state.count + kw.bucket_count(state) / 2 > most then
    call(command, state.stem)
    return false
  end
  local width = command == 'hgetall' and 2 or 1
  local items = kw.gather(state, command, width)
  if #items < state.count * width then
    kw.fail('UNSUPPORTED This split key has lost buckets; run keyweir verify on it')
  end
  return items
end

-- Arguments: cursor, count, other options. A small key comes in one piece, as a plain one does.
function forms.scan(state, _, at, last)
  if state.type == 'none' then
    return {'0', {}}
  end
  local items, wanted = {}, ARGV[at + 1] + 0
  if state.new and state.count <= 128 then
    wanted = math.max(wanted, 129)
  end
  local cursor = kw.scan(state, ARGV[at] + 0, wanted, {unpack(ARGV, at + 2, last)}, function(found)
    kw.append(items, found)
  end)
  return {cursor, items}
end

-- Commands that end in FIELDS and a list.
function forms.listed(state, command, at, last)
  local replies = {}
  for i = at, last, 2 do
    local bucket = kw.locate(state, ARGV[i], ARGV[i + 1])
    local reply = call(command, bucket, 'FIELDS', '1', ARGV[i + 1])[1]
    if reply and command == 'hgetdel' then
      kw.changed(state, -1)
    end
    replies[#replies + 1] = reply
  end
  return replies
end

-- Arguments: the destination's index and bucket count, and the member. Removing comes first because
-- SMOVE is allowed when memory is full, and SADD then only after another write.
function forms.move(state, command, at)
  call(command, state.stem, state.stem, '')
  if state.type == 'none' then
    return 0
  end
  local destination = kw.states[ARGV[at] + 0]
  kw.check_type(destination, 'set')
  if destination.key == state.key then
    return forms.get(state, 'sismember', at + 2)
  end
  if forms.toggle(state, 'srem', at + 2, at + 3) == 0 then
    return 0
  end
  kw.create(destination, 'set', ARGV[at + 1] + 0)
  forms.toggle(destination, 'sadd', at + 2, at + 3)
  kw.settle(destination)
  return 1
end

function forms.encoding(state)
  local encoding = call('OBJECT', 'ENCODING', state.key)
  return state.new and 'hashtable' or encoding
end

-- An estimate from a few buckets, as Redis's own is from a few elements.
function forms.usage(state, _, at, last)
  local function usage(key)
    return call('MEMORY', 'USAGE', key, unpack(ARGV, at, last))
  end
  if not state.new then
    return usage(state.key)
  end
  local total = usage(state.key) or 0
  for _, layout in ipairs(kw.layouts(state)) do
    local samples = math.min(layout.n, 64)
    for i = 0, samples - 1 do
      local bucket = layout.prefix .. math.floor(i * layout.n / samples)
      total = total + (usage(bucket) or 0) * layout.n / samples
    end
  end
  return total
end
