-- KEYS: a key and its stem. Reply: {the type, the length, and the marker or nil} that it had.
local state = kw.load({key = KEYS[1]})
return {state.type, kw.discard(state), state.fields or false}
