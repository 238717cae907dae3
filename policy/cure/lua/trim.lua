-- Removes the oldest entries of a list, sorted set or stream. KEYS: the key.
-- ARGV: a step and the planned type, the length to keep, the score or id below which entries go,
-- and a list's oldest end; the last three may be empty. The steps, what follows, and their replies:
--   plan   an age in ms or nothing, and 'strict' to fail where a criterion does not fit the key
--          {the type, the length, how many are due or -1, the score or id for the later steps}
--   count  a batch size, the last id counted           {how many are below the id, the last}
--   cut    a batch size                                {how many went, 1 if more may be due}
--   peek   a batch size                                {the entries, 1 if more may be due}
--   drop   those entries, or a stream's last id        how many went
local call, state = redis.call, kw.load({key = KEYS[1]})
local key, kind, step, keep, below, oldest = state.key, state.type, unpack(ARGV, 1, 4)
local length = kw.length(state)
local excess = keep ~= '' and math.max(length - keep, 0) or 0

local function misfit(reason)
  if ARGV[6] == 'strict' then
    kw.fail('ERR ' .. reason)
  end
  return ''
end

local function cutoff_ms()
  local time = call('TIME')
  return math.max(time[1] * 1000 + math.floor(time[2] / 1000) - ARGV[5], 0)
end

-- The lowest score tells the unit. A guess from any other could take seconds for milliseconds.
local function score_of_age()
  local lowest = tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
  for _, unit in ipairs({1, 1e3, 1e6, 1e9}) do
    if lowest >= 3e8 * unit and lowest < 1e10 * unit then
      return ('%.17g'):format(cutoff_ms() / 1000 * unit)
    end
  end
  return misfit('the lowest score is no Unix time, so the entries have no age')
end

-- An application may number its entries itself.
local function id_of_age()
  local first = call('XRANGE', key, '-', '+', 'COUNT', '1')[1]
  local time = first and tonumber(first[1]:match('^%d+'))
  if time and (time < 3e11 or time >= 1e13) then
    return misfit('the first id is no Unix time in milliseconds, so the entries have no age')
  end
  return ('%d'):format(cutoff_ms())
end

local function later(first, second)
  local function number(bound)
    return tonumber(bound) or tonumber(bound:match('^%d+')) or -math.huge
  end
  return second ~= '' and (first == '' or number(second) > number(first)) and second or first
end

local function plan()
  local aged = ARGV[5] ~= ''
  if kind == 'zset' then
    below = later(below, aged and score_of_age() or '')
    return math.max(excess, below ~= '' and call('ZCOUNT', key, '-inf', '(' .. below) or 0)
  elseif kind == 'stream' then
    below = later(ARGV[6] == 'strict' and below or '', aged and id_of_age() or '')
    below = below:find('^%d+$') and below .. '-0' or below
    below = below ~= '' and not below:find('^%d+%-%d+$') and misfit('that is no stream id') or below
    below = below:find('^0+%-0+$') and '' or below
    return below == '' and excess or -1
  elseif kind ~= 'list' or state.fault then
    misfit(kind == 'none' and 'no such key' or 'only lists, sorted sets and streams can be trimmed')
    return 0
  elseif aged or below ~= '' then
    below = misfit('the entries of a list have no score or age; trim it by length')
  end
  if oldest == '' then
    misfit('a list needs the oldest option: head if RPUSH fills it, tail if LPUSH does')
    return 0
  end
  return excess
end

local function due(batch)
  local usage = redis.pcall('MEMORY', 'USAGE', key)
  if type(usage) == 'number' then
    batch = math.min(batch, math.ceil(2 ^ 20 * length / usage))
  end
  local count = excess
  if below ~= '' and count < batch then
    count = math.max(count, kind == 'zset' and call('ZCOUNT', key, '-inf', '(' .. below) or
      #call('XRANGE', key, '-', '(' .. below, 'COUNT', batch))
  end
  return math.min(count, batch), count >= batch and count > 0 and 1 or 0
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
    while same < count and items[same + 1] == ARGV[5 + saved - count + same] do
      same = same + 1
    end
    if same == count then
      return count
    end
  end
  return 0
end

local function drop()
  if kind == 'stream' then
    return cut(#call('XRANGE', key, '-', ARGV[5], 'COUNT', 10000))
  elseif kind == 'list' then
    return cut(math.min(still_there(#ARGV - 4), excess))
  end
  local count = 0
  for i = 5, #ARGV, 2 do
    if call('ZSCORE', key, ARGV[i]) == ARGV[i + 1] then
      count = count + call('ZREM', key, ARGV[i])
    end
  end
  return count
end

if step:find('^plan') then
  local count = plan()
  return {kind, length, count, below}
end
local wanted
step, wanted = step:match('^(%l+) (%l+)$')
if kind ~= wanted and kind ~= 'none' or state.fault then
  kw.fail('WRONGTYPE the key was replaced meanwhile')
elseif step == 'count' then
  local entries = call('XRANGE', key, ARGV[6], '(' .. below, 'COUNT', ARGV[5])
  return {#entries, #entries > 0 and entries[#entries][1] or ''}
elseif step == 'drop' then
  return drop()
end
local count, more = 0, 0
if length > 0 then
  count, more = due(ARGV[5] + 0)
end
return {step == 'cut' and cut(count) or peek(count), more}
