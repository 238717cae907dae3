-- Deletes a key without a stall. KEYS[2] is its stem.
local try = redis.pcall

-- Redis frees a value in the background only if it has more than 64 parts, whatever their size.
local fillers = {
  hash = function(key, i) try('HSET', key, kw.MARK .. i, '') end,
  set = function(key, i) try('SADD', key, kw.MARK .. i) end,
  zset = function(key, i) try('ZADD', key, '0', kw.MARK .. i) end,
  list = function(key) try('RPUSH', key, ('.'):rep(40000)) end,
  stream = function(key, i) try('XGROUP', 'CREATE', key, kw.MARK .. i, '$') end,
}

-- Returns the length that it had.
function kw.discard(state)
  local key, length = state.key, kw.length(state)
  local filler = not state.new and not state.fault and fillers[state.type]
  local few = length <= 64 or (state.type == 'list' or state.type == 'stream') and length < 2 ^ 21
  local usage = filler and few and try('MEMORY', 'USAGE', key, 'SAMPLES', '65')
  if type(usage) == 'number' and usage > 2 ^ 24 and redis.acl_check_cmd('UNLINK', key) then
    -- After one write, a script may go on though memory is full.
    try('UNLINK', KEYS[2])
    for i = 1, 65 do
      filler(key, i)
    end
  end
  redis.call('UNLINK', key)
  return length
end
