-- What the scripts that look after one key have in common. KEYS: the key and its stem.
local call = redis.call

function kw.subject()
  local state = kw.load(kw.state(KEYS[1], KEYS[2]))
  state.job = state.stem .. 'job'
  return state
end

-- Lets the script write though memory is full, as Redis does after a first write.
function kw.overdraw(state)
  call('UNLINK', state.stem)
end

-- A script cannot roll back, so one that moves data first makes sure that it will not be stopped.
-- Returns Redis's error if memory is full; the script may write all the same.
function kw.insist(state)
  local key, stem, kind, may = state.key, state.stem, kw.kinds[state.type], redis.acl_check_cmd
  if not (may('RENAME', key, stem) and may('RENAME', stem, key) and may('PERSIST', stem) and
      may('PEXPIREAT', key, '1') and may('HSET', stem, '', '') and may('UNLINK', key, stem) and
      may(kind.add, stem, '', '') and may(kind.del, stem, '') and may('TIME') and
      may('XADD', key, '*', '', '')) then
    kw.fail('NOPERM this login lacks the rights to move the key')
  end
  local refusal = state.fault or kw.refusal(state)
  if refusal and not refusal:find('^OOM') then
    kw.fail(refusal)
  end
  kw.overdraw(state)
  return refusal
end

-- Runs `action`, and `undo` before it passes on a failure.
function kw.or_undo(action, undo)
  local ok, failure = pcall(action)
  if not ok then
    undo()
    error(type(failure) == 'table' and failure or {err = failure})
  end
end

-- Gives the state these layouts, to be stored by the next save.
function kw.lay_out(state, tag, limit, new, old)
  local text = ('%s %d %d %d '):format(state.type, tag, limit, new.buckets) .. new.prefix
  state.fields = {kw.MARK, '1', 'count', '', 'layout', text}
  kw.append(state.fields, old and {'old', old.buckets .. ' ' .. old.prefix} or {})
  kw.append(state.fields, state.damaged and {'damaged', state.damaged} or {})
  state.tag, state.limit, state.new, state.old = tag, limit + 0, new, old
end

function kw.now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

function kw.expire(key, deadline)
  if deadline ~= '-1' then
    call('PEXPIREAT', key, deadline)
  end
end

-- Renames a key over the marker, whose deadline it gets in the same step.
function kw.replace_marker(state, name)
  kw.expire(name, kw.deadline(state))
  kw.or_undo(function()
    call('RENAME', name, state.key)
  end, function()
    call('PERSIST', name)
  end)
end

-- Fields of the job hash, if it is about the move in progress.
function kw.job(state)
  local job, fields = {}, state.old and kw.read('HGETALL', state.job, {}) or {}
  for i = 1, #fields, 2 do
    job[fields[i]] = fields[i + 1]
  end
  return tonumber(job.tag) == state.tag and job or {}
end

-- Makes the move in progress go back the way it came.
function kw.turn_round(state, job, id)
  -- Two new tags, because a cursor from before would miss what moves back behind it.
  kw.lay_out(state, kw.next_tag(kw.next_tag(state.tag)), tonumber(job['old-sizing']) or 0,
    state.old, state.new)
  kw.save(state)
  kw.record(state)
  call('UNLINK', state.job)
  call('HSET', state.job, 'tag', state.tag, 'id', id, 'total', job.moved or state.count,
    'cancelled', '1', 'paused', '0')
end

-- A server with field TTLs counts the hashes that have any.
function kw.field_ttls_exist(state)
  if state.type ~= 'hash' or not pcall(redis.acl_check_cmd, 'HPTTL', '', 'FIELDS', '1', '') then
    return false
  end
  local keyspace = redis.acl_check_cmd('INFO') and call('INFO', 'keyspace') or ''
  local counts = keyspace:find('subexpiry=') or keyspace:find('volatile_items=')
  return not counts or keyspace:find('subexpiry=[1-9]') or keyspace:find('volatile_items=[1-9]')
end

function kw.any_field_ttl(key, names)
  for first = 1, #names, 4000 do
    local last = math.min(first + 3999, #names)
    local ttls = call('HPTTL', key, 'FIELDS', last - first + 1, unpack(names, first, last))
    for _, ttl in ipairs(ttls) do
      if ttl >= 0 then
        return true
      end
    end
  end
  return false
end

-- The first db besides `home` in which the test passes, as far as this login can see.
function kw.other_db(home, test)
  local may = redis.acl_check_cmd
  for db in (may('INFO') and call('INFO', 'keyspace') or ''):gmatch('\ndb(%d+):') do
    if db ~= home and may('SELECT', db) then
      call('SELECT', db)
      local passed = test()
      call('SELECT', home)
      if passed then
        return db
      end
    end
  end
end
