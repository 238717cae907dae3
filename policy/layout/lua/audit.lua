-- Counts a split key's elements in one step, and has its marker say whether any are missing.
-- ARGV: 'fully'; or 'cheaply' to leave out a key with many buckets, 'unless-damaged' a damaged one.
-- Reply: {'plain' | 'unchecked' | 'whole' | 'damaged' | 'evicted', the marker}.
local state = kw.subject()
if not state.new then
  return {'plain'}
elseif ARGV[1] == 'cheaply' and kw.bucket_count(state) > kw.MOST_COUNTED or
    ARGV[1] == 'unless-damaged' and state.damaged then
  return {'unchecked', state.fields}
end
return {kw.judge(state, kw.recount(state)), state.fields}
