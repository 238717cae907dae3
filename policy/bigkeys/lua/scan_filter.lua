-- A page of SCAN, less the keys that are certainly within every rule's limits.
-- ARGV: the cursor, pattern and count; the samples to take; the memory up to which any key is
-- small; then the least of the limits on a string, on a collection's bytes, and on its length.
-- Reply: {the next cursor, the names that are left, how many there were}.
local try, samples, small = redis.pcall, ARGV[4], ARGV[5] + 0
local most_value, most_bytes, most_length = ARGV[6] + 0, ARGV[7] + 0, ARGV[8] + 0
local lengths = {hash = 'HLEN', set = 'SCARD', zset = 'ZCARD', list = 'LLEN'}

local function may_be_big(key, usage)
  local kind = try('TYPE', key).ok
  if kind == 'string' then
    return usage > most_value
  end
  local length = lengths[kind] and usage <= most_bytes and try(lengths[kind], key)
  return type(length) ~= 'number' or length > math.min(most_length, samples + 0)
end

local page, left = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3]), {}
local names = page[2]
for i = 1, #names do
  local hidden = names[i]:find(':~keyweir~:', 1, true)
  local usage = not hidden and try('MEMORY', 'USAGE', names[i], 'SAMPLES', samples)
  if hidden or type(usage) == 'table' or
      usage and usage > small and may_be_big(names[i], usage) then
    left[#left + 1] = names[i]
  end
end
return {page[1], left, #names}
