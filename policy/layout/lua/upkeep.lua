-- What the scripts that look after one key have in common. KEYS: the key and its stem.
local call = redis.call

function kw.subject()
  local state = kw.open(KEYS[1], KEYS[2])
  state.job = state.stem .. 'job'
  return state
end

-- A script cannot roll back, so one that moves data first makes sure that it will not be stopped.
function kw.insist(state)
  local key, stem, kind, may = state.key, state.stem, kw.kinds[state.type], redis.acl_check_cmd
  if not (may('RENAME', key, stem) and may('RENAME', stem, key) and may('PERSIST', stem) and
      may('PEXPIREAT', key, '1') and may('HSET', stem, '', '') and may('UNLINK', key, stem) and
      may(kind.add, stem, '', '') and may(kind.del, stem, '') and may('TIME')) then
    kw.fail('NOPERM this login lacks the rights to move the key')
  end
  local refusal = state.fault or kw.refusal(state)
  if refusal then
    kw.fail(refusal)
  end
end

function kw.now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Puts something else under the key's name, with the same deadline.
function kw.replace(state, action)
  local deadline = call('PEXPIRETIME', state.key)
  action()
  if deadline >= 0 then
    call('PEXPIREAT', state.key, ('%.0f'):format(math.min(deadline, 9.2e18)))
  end
end

-- Fields of the job hash, if it is about the move in progress.
function kw.job(state)
  local job, fields = {}, state.old and call('HGETALL', state.job) or {}
  for i = 1, #fields, 2 do
    job[fields[i]] = fields[i + 1]
  end
  return tonumber(job.tag) == state.tag and job or {}
end
