-- Pauses, resumes, turns round or takes over the move in progress.
-- ARGV: 'pause', 'resume', 'cancel' or 'take', the job's id, and its name for lua/step.lua.
-- Reply: 1, or 0 if that job has no move.
local call, state = redis.call, kw.subject()
local job = kw.job(state)
if not state.old or job.id and job.id ~= ARGV[2] and ARGV[1] ~= 'take' then
  return 0
end
if ARGV[1] == 'cancel' and not job.cancelled then
  kw.insist(state)
  kw.turn_round(state, job, ARGV[2])
  return 1
end
kw.overdraw(state)
if not job.tag then
  call('UNLINK', state.job)
  call('HSET', state.job, 'tag', state.tag, 'id', ARGV[2], 'total', state.count)
end
if ARGV[1] == 'take' then
  call('HSET', state.job, 'id', ARGV[2], 'owner', ARGV[3], 'beat', kw.now())
  call('HDEL', state.job, 'cancelled', 'pace')
end
call('HSET', state.job, 'paused', ARGV[1] == 'pause' and '1' or '0')
return 1
