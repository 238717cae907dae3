-- Random picks: HRANDFIELD, SRANDMEMBER and SPOP.
local call, random = redis.call, math.random

-- Some buckets of each layout, each weighted by the elements that it stands for.
local function sample(state, breadth)
  local buckets, elements, weight = {}, 0, 0
  for _, layout in ipairs(kw.layouts(state)) do
    local start, taken = random(layout.n), math.min(layout.n, breadth)
    for i = 1, taken do
      local name = layout.prefix .. ('%d'):format((start + i) % layout.n)
      local size = call(kw.kinds[state.type].len, name)
      if size > 0 then
        elements, weight = elements + size, weight + size * layout.n / taken
        buckets[#buckets + 1] = {name = name, size = size, upto = weight, picks = 0}
      end
    end
  end
  return buckets, elements
end

-- Enough buckets for the picks to be well spread.
local function candidates(state, wanted)
  local breadth, most = math.max(8, wanted), math.max(2 ^ 17, 8 * wanted)
  while true do
    local buckets, elements = sample(state, breadth)
    if breadth >= kw.bucket_count(state) and elements < state.count then
      kw.fail_damaged()
    elseif elements >= math.min(math.max(2 * wanted, 256), state.count) or
        breadth >= kw.bucket_count(state) or breadth >= most and elements >= wanted then
      return buckets, elements
    elseif breadth >= most then
      kw.fail('UNSUPPORTED This split key has too many empty buckets for a random pick; ' ..
        'run keyweir split with fewer')
    end
    breadth = breadth * 4
  end
end

local function draw(buckets)
  local point, low, high = random() * buckets[#buckets].upto, 1, #buckets
  while low < high do
    local middle = math.floor((low + high) / 2)
    if buckets[middle].upto > point then
      high = middle
    else
      low = middle + 1
    end
  end
  return buckets[low]
end

-- Returns the bucket of each pick, in order.
local function allot(state, wanted, repeats)
  local buckets, elements = candidates(state, math.min(wanted, state.count))
  local order = {}
  if not repeats and wanted >= elements then
    for _, bucket in ipairs(buckets) do
      bucket.picks = bucket.size
      for _ = 1, bucket.size do
        order[#order + 1] = bucket
      end
    end
    return order
  end
  while #order < wanted and elements > 0 do
    local bucket = draw(buckets)
    if repeats or random(bucket.size) > bucket.picks then
      bucket.picks, order[#order + 1] = bucket.picks + 1, bucket
    end
  end
  return order
end

-- A bucket for one pick, accepted in proportion to its size. That takes a few looks where a sample
-- takes many, but only if the buckets are well filled. Returns nil to leave it to a sample.
local function try_for_one(state)
  local layout, len = state.new, kw.kinds[state.type].len
  local mean = state.count / layout.n
  local most = mean + 5 * mean ^ 0.5 + 4
  for _ = 1, not state.old and mean >= 4 and 16 or 0 do
    local name = layout.prefix .. ('%d'):format(random(layout.n) - 1)
    local size = call(len, name)
    if size > most then
      return
    elseif random() * most < size then
      return name
    end
  end
end

-- Arguments: the client's count and WITHVALUES, if it gave them.
function kw.forms.pick(state, command, at, last)
  if not state.new then
    return call(command, state.key, unpack(ARGV, at, last))
  elseif state.damaged then
    kw.fail_damaged()
  end
  local one = at > last and try_for_one(state)
  if one then
    local element = call(command, one)
    if command == 'spop' then
      kw.changed(state, -1)
    end
    return element
  end
  local count, width = at <= last and ARGV[at] + 0 or 1, last > at and 2 or 1
  if count < -1e7 then
    kw.fail('UNSUPPORTED Too many random picks from a split key; ask for fewer at a time')
  end
  local items = {}
  for _, bucket in ipairs(allot(state, math.abs(count), count < 0)) do
    if not bucket.items then
      local picks = ('%d'):format(count < 0 and -bucket.picks or bucket.picks)
      bucket.items, bucket.used = call(command, bucket.name, picks, unpack(ARGV, at + 1, last)), 0
      if command == 'spop' then
        kw.changed(state, -bucket.picks)
      end
    end
    for _ = 1, width do
      bucket.used = bucket.used + 1
      items[#items + 1] = bucket.items[bucket.used]
    end
  end
  return at <= last and items or items[1] or false
end
