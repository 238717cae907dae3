-- Pauses, resumes or turns round the move in progress. ARGV: 'pause', 'resume' or 'cancel', and the
-- move's tag. Reply: 1, or 0 if that move is over.
local call, state = redis.call, kw.open()
if not state.old or state.tag ~= ARGV[2] + 0 then
  return 0
end
local job = kw.job(state)
if ARGV[1] == 'cancel' then
  kw.insist(state)
  -- Two new tags, because a cursor from before would miss what moves back behind it.
  kw.lay_out(state, kw.next_tag(kw.next_tag(state.tag)), 0, state.old, state.new)
  kw.save(state)
  job = {id = job.id, total = job.moved}
end
if not job.tag then
  call('UNLINK', state.job)
  call('HSET', state.job, 'tag', state.tag, 'id', job.id or '', 'total', job.total or state.count)
end
call('HSET', state.job, 'paused', ARGV[1] == 'pause' and '1' or '0')
return 1
