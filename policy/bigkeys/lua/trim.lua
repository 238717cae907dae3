-- Removes the oldest entries of a list, sorted set or stream. KEYS: the key.
-- ARGV: a step and the planned type, the length to keep, the score or id below which entries go,
-- a list's oldest end, and 'force' to disregard consumer groups; all but the first may be empty.
-- The steps, what follows, and their replies:
--   plan   an age in ms, the unit of scores, and 'strict' to fail where a criterion does not fit
--          {the type, the length, how many are due or -1 if they must be counted, the score or id
--          for the later steps, why a criterion does not fit}
--   count  a batch size, where to start, how many have been counted
--          {how many are due, the last id, how many of them a group needs, such a group}
--   cut    a batch size            {how many went, 1 if more may be due, the group in the way}
--   peek   a batch size            {the entries, 1 if more may be due, the group in the way}
--   drop   those entries, or a stream's ids       {how many went, the group in the way}
local call, state = redis.call, kw.load({key = KEYS[1]})
local key, kind, step, keep, below, oldest, force = state.key, state.type, unpack(ARGV, 1, 5)
local arguments = {}
for i = 6, #ARGV do
  arguments[i - 5] = ARGV[i]
end
local length = kw.length(state)
local excess = keep ~= '' and math.max(length - keep, 0) or 0

-- A marker is a stream, and still one if a direct client has added entries behind it.
local first = kind == 'stream' and call('XRANGE', key, '-', '+', 'COUNT', '1')[1]
local split = state.fields or state.fault or first and first[2][1] == kw.MARK

local unfit = ''
local function misfit(reason)
  if arguments[3] == 'strict' then
    kw.fail('ERR ' .. reason)
  end
  unfit = reason
  return ''
end

local function cutoff_ms()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000) - arguments[1]
end

local function score_of_age()
  local per_second = ({s = 1, ms = 1e3, us = 1e6, ns = 1e9})[arguments[2]]
  if not per_second then
    return misfit('a sorted set has no age without --unit or trim-unit: ' ..
      's, ms, us or ns, if its scores are Unix times')
  end
  return ('%.17g'):format(cutoff_ms() * per_second / 1000)
end

-- Redis makes ids from the time in milliseconds, but an application may number its entries itself.
local function id_of_age()
  local time = first and tonumber(first[1]:match('^%d+'))
  if time and (time < 3e11 or time >= 1e13) then
    return misfit('the first id is no Unix time in milliseconds, so the entries have no age')
  end
  return ('%d-0'):format(math.max(cutoff_ms(), 0))
end

-- Ids have more bits than Lua's numbers, so they are compared as text of one width.
local function padded(id)
  local time, sequence = id:match('^0*(%d+)%-0*(%d+)$')
  return ('0'):rep(20 - #time) .. time .. ('0'):rep(20 - #sequence) .. sequence
end

local function groups()
  local found = {}
  for i, fields in ipairs(kind == 'stream' and call('XINFO', 'GROUPS', key) or {}) do
    found[i] = {}
    for at = 1, #fields, 2 do
      found[i][fields[at]] = fields[at + 1]
    end
  end
  return found
end

local function plan_stream(aged)
  below = arguments[3] ~= 'strict' and '' or below:find('^%d+$') and below .. '-0' or below
  if below ~= '' and not below:find('^%d+%-%d+$') then
    misfit('that is no stream id')
  elseif not aged and keep == '' and below == '' then
    misfit('the entries of a stream have no score')
  end
  local by_age = aged and id_of_age() or ''
  if by_age ~= '' and (below == '' or padded(by_age) > padded(below)) then
    below = by_age
  end
  below = below:find('^0+%-0+$') and '' or below
  return (below ~= '' or excess > 0 and force == '' and groups()[1]) and -1 or excess
end

local function plan_zset(aged)
  local count = below ~= '' and call('ZCOUNT', key, '-inf', '(' .. below) or 0
  local by_age = aged and score_of_age() or ''
  if by_age ~= '' and (below == '' or tonumber(by_age) > tonumber(below)) then
    below, count = by_age, call('ZCOUNT', key, '-inf', '(' .. by_age)
  end
  return math.max(excess, count)
end

local function plan()
  local aged = arguments[1] ~= ''
  if kind == 'none' then
    return arguments[3] == 'strict' and misfit('no such key') or 0
  elseif split or kind ~= 'list' and kind ~= 'zset' and kind ~= 'stream' then
    misfit('only lists, sorted sets and streams can be trimmed' ..
      (split and ', and this is a split key' or ''))
    return 0
  elseif kind ~= 'list' then
    return (kind == 'zset' and plan_zset or plan_stream)(aged)
  elseif aged or below ~= '' then
    below = misfit('the entries of a list have no score or age; trim it by length')
  end
  if oldest == '' and keep ~= '' then
    misfit('a list needs the oldest option (--oldest or trim-oldest): ' ..
      'head if RPUSH fills it, tail if LPUSH does')
    return 0
  end
  return excess
end

-- For each of these consecutive entries, a group that has yet to read or acknowledge it, if any.
local function needs(entries, all_groups)
  local needed, places = {}, {}
  for i, entry in ipairs(entries) do
    places[entry[1]] = i
  end
  for _, group in ipairs(#entries > 0 and all_groups or {}) do
    local delivered, at = padded(group['last-delivered-id']), #entries
    while at > 0 and padded(entries[at][1]) > delivered do
      needed[at], at = group.name, at - 1
    end
    local from, last = group.pending > 0 and entries[1][1], entries[#entries][1]
    while from do
      local rows = call('XPENDING', key, group.name, from, last, 1000)
      for _, row in ipairs(rows) do
        needed[places[row[1]] or 0] = group.name
      end
      from = #rows == 1000 and rows[1000][1] ~= last and '(' .. rows[1000][1]
    end
  end
  needed[0] = nil
  return needed
end

-- How many of the first `count` entries may go, and the group that needs the next.
local function spare(count)
  local all_groups = count > 0 and force == '' and groups() or {}
  local needed = all_groups[1] and needs(call('XRANGE', key, '-', '+', 'COUNT', count), all_groups)
  for i = 1, needed and count or 0 do
    if needed[i] then
      return i - 1, needed[i]
    end
  end
  return count, false
end

local function batch_size()
  local usage = redis.pcall('MEMORY', 'USAGE', key)
  return math.min(arguments[1], type(usage) == 'number' and math.ceil(2 ^ 20 * length / usage) or
    math.huge)
end

local function count_page()
  local entries = length > 0 and call('XRANGE', key, arguments[2], '+', 'COUNT', batch_size()) or {}
  local bound = below ~= '' and padded(below)
  while #entries > math.max(excess - arguments[3], 0) and
    not (bound and padded(entries[#entries][1]) < bound) do
    entries[#entries] = nil
  end
  local count, group = 0, false
  for _, name in pairs(needs(entries, force == '' and groups() or {})) do
    count, group = count + 1, name
  end
  return {#entries, #entries > 0 and entries[#entries][1] or '', count, group}
end

local function due(batch)
  local count = excess
  if below ~= '' and count < batch then
    count = math.max(count, kind == 'zset' and call('ZCOUNT', key, '-inf', '(' .. below) or
      #call('XRANGE', key, '-', '(' .. below, 'COUNT', batch))
  end
  return math.min(count, batch)
end

local function peek(count)
  if count == 0 then
    return {}
  elseif kind == 'zset' then
    return call('ZRANGE', key, 0, count - 1, 'WITHSCORES')
  elseif kind == 'stream' then
    return call('XRANGE', key, '-', '+', 'COUNT', count)
  elseif oldest == 'head' then
    return call('LRANGE', key, 0, count - 1)
  end
  local items, reversed = call('LRANGE', key, -count, -1), {}
  for i = 1, #items do
    reversed[i] = items[#items + 1 - i]
  end
  return reversed
end

local function cut(count)
  if count > 0 and kind == 'zset' then
    call('ZREMRANGEBYRANK', key, 0, count - 1)
  elseif count > 0 and kind == 'stream' then
    call('XTRIM', key, 'MAXLEN', length - count)
  elseif count > 0 then
    call('LTRIM', key, oldest == 'head' and count or 0, oldest == 'head' and -1 or -count - 1)
  end
  return count
end

-- How many of the saved entries are still at the old end; a consumer may have taken the first.
local function still_there(saved)
  local items = peek(saved)
  for count = math.min(saved, #items), 1, -1 do
    local same = 0
    while same < count and items[same + 1] == arguments[1 + saved - count + same] do
      same = same + 1
    end
    if same == count then
      return count
    end
  end
  return 0
end

local function drop()
  local count = 0
  if kind == 'stream' then
    local saved = {}
    for _, id in ipairs(arguments) do
      saved[id] = true
    end
    local entries = peek(#arguments)
    while entries[count + 1] and saved[entries[count + 1][1]] do
      count = count + 1
    end
    local spared, group = spare(count)
    return cut(spared), group
  elseif kind == 'list' then
    return cut(math.min(still_there(#arguments), excess))
  end
  for i = 1, #arguments, 2 do
    if call('ZSCORE', key, arguments[i]) == arguments[i + 1] then
      count = count + call('ZREM', key, arguments[i])
    end
  end
  return count
end

if step:find('^plan') then
  local count = plan()
  return {kind, length, count, below, unfit}
end
local wanted
step, wanted = step:match('^(%l+) (%l+)$')
if kind ~= wanted and kind ~= 'none' or split then
  kw.fail('WRONGTYPE the key was replaced meanwhile')
elseif step == 'count' then
  return count_page()
elseif step == 'drop' then
  return {drop()}
end
local batch = length > 0 and batch_size()
local count, group = spare(batch and due(batch) or 0)
return {step == 'cut' and cut(count) or peek(count), count == batch and 1 or 0, group}
