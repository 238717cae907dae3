-- The number of elements in a key, plain or split, or of bytes in a string.
kw.lengths = {string = 'STRLEN', hash = 'HLEN', set = 'SCARD', zset = 'ZCARD', list = 'LLEN',
  stream = 'XLEN'}

function kw.length(state)
  local command = kw.lengths[state.type]
  return state.new and state.count or command and redis.call(command, state.key) or 0
end
