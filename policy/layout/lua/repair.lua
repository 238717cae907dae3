-- Makes a key usable again, for an operator. ARGV: 'accept' to accept a loss, a token, and then the
-- bucket count and prefix of each layout that was found under the key's name.
-- Reply: {'plain' | 'whole' | 'rebuilt' | 'damaged' | 'accepted' | 'evicted', elements, lost}.
local call, state = redis.call, kw.subject()

local function crc32(text)
  local crc = -1
  for at = 1, #text do
    crc = bit.bxor(crc, text:byte(at))
    for _ = 1, 8 do
      crc = bit.bxor(bit.rshift(crc, 1), bit.band(0xedb88320, -bit.band(crc, 1)))
    end
  end
  return bit.bnot(crc) % 2 ^ 32
end

-- Buckets with no record show their type. Their number is one that puts their elements where they
-- are, and no less than `least`, as the last ones may be empty.
local function guess(least, prefix)
  local name = call('TYPE', prefix .. (least - 1)).ok
  local kind, sample = kw.kinds[name], {}
  for index = 0, kind and least - 1 or -1 do
    for _, element in ipairs(#sample < 1000 and call(kind.pick, prefix .. index, 32) or {}) do
      sample[#sample + 1] = #element <= 1000 and {crc32(element), index} or nil
    end
  end
  for buckets = least, #sample > 0 and math.max(least, 2 ^ 20) or 0 do
    local at = 1
    while sample[at] and sample[at][1] % buckets == sample[at][2] do
      at = at + 1
    end
    if not sample[at] then
      return {layout = ('%s 1 1 %d '):format(name, buckets) .. prefix}
    end
  end
  kw.fail('ERR its buckets have no owner record, and fit no bucket count')
end

-- The layout that lost its marker last. Both records of a move describe all of it.
local function find_record()
  local latest, guesses = nil, {}
  for at = 3, #ARGV, 2 do
    local prefix = ARGV[at + 1]
    local record = kw.record_of(prefix)
    record.orphaned = tonumber(record.orphaned) or math.huge
    if not record.ended and not kw.holds(record.key or state.key, prefix) then
      if not record.layout then
        guesses[#guesses + 1] = ARGV[at] ~= '0' and guess(ARGV[at] + 0, prefix) or nil
      elseif not latest or record.orphaned > latest.orphaned then
        latest = record
      end
    end
  end
  if not latest and #guesses > 1 then
    kw.fail('ERR several sets of buckets have its name, and none has an owner record')
  end
  return latest or guesses[1]
end

-- The operator vouches for a marker that was renamed, but not for one whose original is there.
local function adopt()
  kw.parse(state, state.foreign)
  for _, layout in ipairs(kw.layouts(state)) do
    local owner = kw.record_of(layout.prefix).key or layout.named
    if owner ~= state.key and kw.holds(owner, layout.prefix) then
      kw.fail(state.fault .. '; delete it')
    end
  end
  kw.overdraw(state)
  kw.record(state, ARGV[2])
end

local outcome = 'whole'
if state.foreign then
  adopt()
elseif state.fault then
  kw.fail(state.fault)
elseif not state.new then
  local emptied = state.type == 'stream' and kw.emptied_layout(state)
  local record = emptied and kw.record_of(emptied) or find_record()
  if not record then
    return {'plain', 0, 0}
  end
  local deadline = state.type == 'none' and (tonumber(record.deadline) or 0) > kw.now() and
    record.deadline
  if state.type ~= 'none' and not emptied and
      (state.type ~= 'stream' or call('XLEN', state.key) > 0) then
    kw.fail('BUSYKEY the key has been written anew; rename that out of the way first')
  elseif not kw.recall(state, record) then
    kw.fail('ERR its owner record is malformed, or names buckets that are not its own')
  end
  if kw.rebuild(state, ARGV[2], deadline) == 'evicted' then
    return {'evicted', 0, state.count}
  end
  outcome = 'rebuilt'
end

local found = kw.recount(state)
local lost = math.max(state.count - found, 0)
if lost > 0 and ARGV[1] == 'accept' then
  kw.overdraw(state)
  for _, layout in ipairs(kw.layouts(state)) do
    for _, bucket in ipairs(kw.bucket_names(layout.prefix, 0, layout.n)) do
      if kw.read(kw.kinds[state.type].len, bucket, -1) < 0 then
        call('UNLINK', bucket)
      end
    end
  end
  state.count, state.damaged, outcome = found, 'until it is judged', 'accepted'
  if found == 0 then
    kw.evict(state)
    return {outcome, 0, lost}
  end
end
local health = kw.judge(state, found)
return {health == 'whole' and outcome or health, found, lost}
