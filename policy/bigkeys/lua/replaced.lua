-- Tells a key that was replaced from one that was only written to. Redis gives a value no identity,
-- so this goes by a sample that is taken before the key is read, and looked for afterwards.
-- KEYS: the key. ARGV: 'take', or 'seek' and the sample.
-- Reply: the sample, which starts with the type; or 1 if the key has been replaced.
local call, state = redis.call, kw.load({key = KEYS[1]})
local key, kind = state.key, state.type
local SAMPLES, LONGEST, REACH = 16, 4096, 10000

local function none_of(sample, has)
  for _, item in ipairs(sample) do
    if has(item) then
      return false
    end
  end
  return #sample > 0
end

local function members(pick, has)
  return {
    take = function() return call(pick, key, SAMPLES) end,
    replaced = function(sample)
      return none_of(sample, function(item) return (call(has, key, item) or 0) ~= 0 end)
    end}
end

local function slices(length)
  local found = {}
  for i = 0, SAMPLES - 1 do
    local at = math.floor(math.max(length - 32, 0) * i / (SAMPLES - 1))
    found[i + 1] = call('GETRANGE', key, at, math.min(at + 31, length - 1))
  end
  return found
end

local function counters()
  local fields, info = call('XINFO', 'STREAM', key), {}
  for i = 1, #fields, 2 do
    info[fields[i]] = fields[i + 1]
  end
  local first = info['first-entry']
  return info['entries-added'], info['entries-added'] - info.length,
    first and redis.sha1hex(first[1] .. table.concat(first[2])) or ''
end

local ways = {
  hash = members('HRANDFIELD', 'HEXISTS'),
  set = members('SRANDMEMBER', 'SISMEMBER'),
  zset = members('ZRANDMEMBER', 'ZSCORE'),
  list = {
    take = function() return {call('LINDEX', key, 0), call('LINDEX', key, -1)} end,
    replaced = function(sample)
      return none_of(sample, function(item)
        return call('LPOS', key, item, 'MAXLEN', REACH) or
          call('LPOS', key, item, 'RANK', -1, 'MAXLEN', REACH)
      end)
    end},
  -- No command shortens a string but by replacing it.
  string = {
    take = function()
      local length = kw.length(state)
      return {('%d'):format(length), unpack(slices(length))}
    end,
    replaced = function(sample)
      local changed = 0
      for i, slice in ipairs(slices(sample[1] + 0)) do
        changed = changed + (slice == sample[i + 1] and 0 or 1)
      end
      return kw.length(state) < sample[1] + 0 or changed > SAMPLES / 2
    end},
  -- Its counts of added and removed entries only grow, and its first entry changes only by going.
  stream = {
    take = function()
      local added, removed, first = counters()
      return {('%d'):format(added), ('%d'):format(removed), first}
    end,
    replaced = function(sample)
      local added, removed, first = counters()
      return added < sample[1] + 0 or removed < sample[2] + 0 or
        removed == sample[2] + 0 and sample[3] ~= '' and first ~= sample[3]
    end},
}

-- A split key is known by its layout, and so also counts as replaced once another move has begun or
-- it has been merged. A login may lack a command used here.
local way, layout = not state.fields and ways[kind], state.fields and redis.sha1hex(state.fields[6])
for prefix in pairs(kind == 'stream' and kw.tokens(key) or {}) do
  if kw.named(prefix) then
    kw.fail('DAMAGED Its marker has been overwritten; run keyweir repair on it')
  end
end
if ARGV[1] == 'take' and layout then
  return {'split', layout}
elseif ARGV[2] == 'split' then
  return layout == ARGV[3] and 0 or 1
elseif ARGV[1] == 'seek' then
  local ok, replaced = pcall(function()
    return way and ARGV[2] == kind and ARGV[3] and way.replaced({unpack(ARGV, 3)})
  end)
  return ok and replaced and 1 or 0
end
local ok, sample = pcall(function() return way and way.take() end)
for _, item in ipairs(ok and sample or {}) do
  ok = ok and #item <= LONGEST
end
return {kind, unpack(ok and sample or {})}
