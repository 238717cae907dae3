-- Runs a batch of commands; policy/layout/batch.h describes the arguments and the reply.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local states, births, refusal, eviction = {}, 0, nil, nil

-- All are read before anything is written, so that a failure here leaves nothing half done.
for index = 1, #KEYS / 2 do
  states[index] = kw.open(KEYS[2 * index - 1], KEYS[2 * index])
end
kw.states = states

function kw.check_type(state, kind)
  if state.fault then
    kw.fail(state.fault)
  elseif state.type ~= kind and state.type ~= 'none' then
    kw.fail('WRONGTYPE Operation against a key holding the wrong kind of value')
  end
end

-- Makes a key that is about to be created a split one, if that is safe.
function kw.create(state, kind, buckets)
  if buckets == 0 or state.type ~= 'none' or
      call('EXISTS', state.stem .. 'busy', state.stem .. 'plain') > 0 or
      ARGV[2] ~= '' and call('HGET', kw.MARK .. 'registry', 'born') ~= ARGV[2] then
    return
  end
  if eviction == nil then
    eviction = kw.eviction() or false
  end
  if not eviction then
    births = births + 1
    local prefix = state.stem .. ('%s%04x:'):format(ARGV[1], births)
    state.type, state.count = kind, 0
    kw.lay_out(state, (tonumber(ARGV[1]:sub(1, 4), 16) + 2 * births) % 8191 + 1, 0,
      {buckets = buckets, n = buckets, prefix = prefix})
  end
end

-- After a write: a split key with no elements does not exist, and a plain one may have come or
-- gone.
function kw.settle(state)
  if not state.new then
    kw.load(state)
  elseif state.count <= 0 then
    state.expires = call('PTTL', state.key) >= 0
    call('UNLINK', state.key)
    kw.tend(state, 0)
  end
end

local function run(state, form, command, kind, effect, buckets, at, last)
  if effect ~= 'r' then
    if refusal == nil then
      refusal = kw.refusal(state) or false
    end
    if refusal and (effect == 'g' or not refusal:find('^OOM')) then
      kw.fail(refusal)
    end
  end
  if kind ~= 'none' and (kind ~= state.type or state.fault) then
    if form == kw.forms.update and state.type ~= 'none' and not state.fault then
      call(command, state.key, ARGV[at + 1], ARGV[at + 2]) -- a bad number is the earlier error
    end
    kw.check_type(state, kind)
    kw.create(state, kind, buckets)
  end
  return form(state, command, at, last)
end

local replies, count, at = {}, 2, 3

-- Once one HSET of a field has worked on a key at rest, its like need none of the checks.
local function set_fields(state, repeats)
  local prefix, n, try, format, added = state.new.prefix, state.new.n, redis.pcall, string.format, 0
  for i = at, at + 3 * repeats - 1, 3 do
    local reply = try('HSET', prefix .. format('%d', ARGV[i] % n), ARGV[i + 1], ARGV[i + 2])
    count = count + 1
    replies[count] = reply
    if reply == 1 then
      added = added + 1
    end
  end
  state.count, at = state.count + added, at + 3 * repeats
end

local form, command, kind, effect, buckets, width

local function take_heading(heading)
  form, command, kind, effect, buckets, width =
    heading:match('(%S+) (%S+) (%S+) (%S) (%d+) (%d+)')
  form, buckets, width = kw.forms[form], buckets + 0, width + 0
end

local function take_run(state, repeats)
  for left = repeats - 1, 0, -1 do
    local ok, reply = pcall(run, state, form, command, kind, effect, buckets, at, at + width - 1)
    if not ok then
      reply = type(reply) == 'table' and reply or {err = reply}
    end
    if effect ~= 'r' and not (state.new and state.count > 0) then
      kw.settle(state)
    end
    count, at = count + 1, at + width
    replies[count] = reply
    if left > 0 and ok and command == 'hset' and width == 3 and state.new and not state.old then
      return set_fields(state, left)
    end
  end
end

while ARGV[at] do
  local word = ARGV[at]
  local number = tonumber(word)
  at = at + 1
  if number then
    local index = number % 1000
    take_run(states[index], (number - index) / 1000)
  else
    take_heading(word)
  end
end

-- A table in a reply costs Redis far more than a string, so the usual marker goes without one.
local notes, noted = {}, 0
for _, state in ipairs(states) do
  if state.new and state.changed then
    kw.save(state)
  end
  if state.new and not state.old and not state.fault then
    notes[noted + 1], notes[noted + 2], noted = state.count, state.fields[6], noted + 2
  else
    notes[noted + 1], noted = not state.fault and state.fields or state.type, noted + 1
  end
end
replies[1], replies[2] = notes, kw.ended
return replies
