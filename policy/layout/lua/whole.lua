-- The split forms of commands that look at a key as a whole, and of the rarer ones.
local call, forms = redis.call, kw.forms

-- The argument is the most work to do in one step, or 0. Past it, nil tells the proxy to scan.
function forms.all(state, command, at)
  if not state.new then
    return call(command, state.key)
  end
  local most = ARGV[at] + 0
  if state.damaged then
    kw.fail_damaged()
  elseif most > 0 and state.count + kw.bucket_count(state) / 2 > most then
    call(command, state.stem)
    return false
  end
  local items = kw.gather(state, command)
  if #items < state.count * (command == 'hgetall' and 2 or 1) then
    kw.fail_damaged()
  end
  return items
end

-- Arguments: cursor, count, other options. A small key comes in one piece, as a plain one does.
local function scan(state, at, last, most_counted)
  local items, wanted = {}, ARGV[at + 1] + 0
  if state.new and state.count <= 128 then
    wanted = math.max(wanted, 129)
  end
  local cursor = kw.scan(state, ARGV[at] + 0, wanted, {unpack(ARGV, at + 2, last)}, function(found)
    kw.append(items, found)
  end)
  kw.check_page(state, cursor, most_counted)
  return {cursor, items}
end

function forms.scan(state, _, at, last)
  return state.type == 'none' and {'0', {}} or scan(state, at, last, kw.MOST_COUNTED)
end

-- A page of a whole read, with the layout that it is of; nil once the key is not split. Counting
-- the buckets takes a small part of the time that the plain command would have.
function forms.page(state, _, at, last)
  if not state.new then
    return false
  end
  local page = scan(state, at, last, kw.MOST_COUNTED + math.min(state.count / 16, 2 ^ 19))
  page[3] = state.fields[6]
  return page
end

-- Commands that end in FIELDS and a list.
function forms.listed(state, command, at, last)
  kw.refuse_misses(state, at, last)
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

-- Arguments: the destination's index, and the member. It is added first, so that no failure loses
-- it. The SMOVE that does nothing is a write, after which SADD too is allowed when memory is full.
function forms.move(state, command, at)
  call(command, state.stem, state.stem, '')
  if state.type == 'none' then
    return 0
  end
  local destination = kw.states[ARGV[at] + 0]
  kw.check_type(destination, 'set')
  local found = forms.get(state, 'sismember', at + 1)
  if found == 1 and destination ~= state then
    forms.toggle(destination, 'sadd', at + 1, at + 2)
    kw.settle(destination)
    forms.toggle(state, 'srem', at + 1, at + 2)
  end
  return found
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
