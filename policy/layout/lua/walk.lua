-- Visits the buckets of a split key.
local call = redis.call

-- Counting this many buckets in one step takes some milliseconds.
kw.MOST_COUNTED = 20000

function kw.append(list, items)
  local size = #list
  for i = 1, #items do
    list[size + i] = items[i]
  end
  return list
end

-- Calls a command with any number of arguments after the key, and adds up the replies.
function kw.spread(command, key, items)
  local total = 0
  for i = 1, #items, 4000 do
    total = total + call(command, key, unpack(items, i, math.min(i + 3999, #items)))
  end
  return total
end

-- From `first` up to, but not including, `stop`.
function kw.bucket_names(prefix, first, stop)
  local names = {}
  for index = first, stop - 1 do
    names[#names + 1] = prefix .. ('%d'):format(index)
  end
  return names
end

function kw.unlink(prefix, first, stop)
  return kw.spread('UNLINK', KEYS[2], kw.bucket_names(prefix, first, stop))
end

-- Joins a command's replies for every bucket.
function kw.gather(state, command)
  local items, lost = {}, {}
  for _, layout in ipairs(kw.layouts(state)) do
    for index = 0, layout.n - 1 do
      kw.append(items, kw.read(command, layout.prefix .. ('%d'):format(index), lost))
    end
  end
  return items
end

-- For each page of a scan. Pages cannot be added up while the key changes, so the last one counts
-- the buckets, if they are no more than `most`.
function kw.check_page(state, cursor, most)
  if state.damaged or state.new and cursor == '0' and kw.bucket_count(state) <= most and
      kw.recount(state) < state.count then
    kw.fail_damaged()
  end
end

-- A cursor is a tag above 40 bits of position: a bucket, and Redis's own cursor inside it. The new
-- layout has the marker's tag and the old one the tag before it. No tag means a plain key's cursor.
local SPAN = 2 ^ 40

function kw.next_tag(tag)
  return tag % 8191 + 1
end

local function resume(state, cursor)
  local tag, position = math.floor(cursor / SPAN), cursor % SPAN
  local first = state.old or state.new
  if tag == state.tag then
    return state.new, position
  end
  local valid = tag == 0 and first.n == 1 or tag > 0 and state.old and kw.next_tag(tag) == state.tag
  return first, valid and position or 0
end

-- Hands `visit` about `wanted` elements, a bucket at a time. Returns the next cursor.
function kw.scan(state, cursor, wanted, options, visit)
  local kind = kw.kinds[state.type]
  if not state.new then
    local reply = call(kind.scan, state.key, ('%d'):format(cursor < SPAN and cursor or 0), 'COUNT',
      ('%d'):format(wanted), unpack(options))
    visit(reply[2], 1, 0)
    return reply[1]
  end
  local layout, position = resume(state, cursor)
  local index, inner = position % layout.n, math.floor(position / layout.n)
  for _ = 1, math.max(wanted, 1024) do
    local bucket = layout.prefix .. ('%d'):format(index)
    local size = kw.read(kind.len, bucket, 0)
    if size > 0 then
      local reply = call(kind.scan, bucket, ('%d'):format(inner), 'COUNT', ('%d'):format(wanted),
        unpack(options))
      visit(reply[2], layout.n, index)
      inner, wanted = reply[1] + 0, wanted - size
    else
      inner = 0
    end
    index = inner == 0 and index + 1 or index
    if index == layout.n then
      if layout == state.new then
        return '0'
      end
      layout, index = state.new, 0
    end
    if wanted <= 0 or inner > 0 then
      break
    end
  end
  local tag = layout == state.new and state.tag or (state.tag - 2) % 8191 + 1
  return ('%d'):format(tag * SPAN + inner * layout.n + index)
end
