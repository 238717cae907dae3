-- KEYS: a key. Reply: {its type, its length, its TTL in ms, 1 if it is split}.
local state = kw.load({key = KEYS[1]})
if state.fault then
  kw.fail(state.fault)
end
return {state.type, kw.length(state), redis.call('PTTL', state.key), state.new and 1 or 0}
