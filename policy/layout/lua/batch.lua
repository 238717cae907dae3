-- Runs a batch of commands; policy/layout/batch.h describes the arguments and the reply.
--
-- A script does not roll back, and its commands may be of many clients. So whatever can fail is
-- caught where it concerns one command or one key, and every marker is saved at the end.
local KEYS, ARGV = KEYS, ARGV
local states, refusal = {}, nil

local function as_error(failure)
  return type(failure) == 'table' and failure or {err = failure}
end

for index = 1, #KEYS / 2 do
  local state = kw.state(KEYS[2 * index - 1], KEYS[2 * index])
  local ok, failure = pcall(kw.load, state)
  states[index], state.fault = state, ok and state.fault or not ok and as_error(failure).err or nil
end
kw.states = states

function kw.check_type(state, kind)
  if state.fault then
    kw.fail(state.fault)
  elseif state.type ~= kind and state.type ~= 'none' then
    kw.fail('WRONGTYPE Operation against a key holding the wrong kind of value')
  end
end

-- After a write: a plain key may have come or gone, and a split one with no elements does not
-- exist. A count can be wrong, so the buckets have the last word. If they are too many to ask,
-- they are left as orphans.
local function settle(state)
  if not state.new then
    kw.load(state)
  elseif state.count <= 0 then
    local counted = kw.bucket_count(state) <= 2 ^ 17
    state.count = counted and kw.recount(state) or 0
    if state.count == 0 then
      state.expires = redis.call('PTTL', state.key) >= 0
      redis.call('UNLINK', state.key)
      kw.tend(state, counted)
    end
  end
end

function kw.settle(state)
  return pcall(settle, state) or pcall(settle, state)
end

local function run(state, form, command, kind, effect, at, last)
  if effect ~= 'r' then
    local why = refusal == nil and kw.refusal(state) or refusal
    local full = why and why:find('^OOM')
    if full or not why then -- any other error may be about this key alone
      refusal = why or false
    end
    if why and (effect == 'g' or not full) then
      kw.fail(why)
    end
  end
  if kind ~= 'none' and (kind ~= state.type or state.fault) then
    if form == kw.forms.update and state.new then
      redis.call(command, state.key, ARGV[at + 1], ARGV[at + 2]) -- a bad number is the first error
    end
    if state.new or state.fault or form ~= kw.forms.update then
      kw.check_type(state, kind)
    end
  end
  return form(state, command, at, last)
end

local replies, count, at = {}, 2, 1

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

local form, command, kind, effect, width

local function take_heading(heading)
  form, command, kind, effect, width = heading:match('(%S+) (%S+) (%S+) (%S) (%d+)')
  form, width = kw.forms[form], width + 0
end

local function take_run(state, repeats)
  for left = repeats - 1, 0, -1 do
    local ok, reply = pcall(run, state, form, command, kind, effect, at, at + width - 1)
    if effect ~= 'r' and not (state.new and state.count > 0) then
      kw.settle(state)
    end
    count, at = count + 1, at + width
    replies[count] = not ok and as_error(reply) or reply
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
    pcall(kw.save, state)
  end
  if state.new and not state.old and not state.damaged then
    notes[noted + 1], notes[noted + 2], noted = state.count, state.fields[6], noted + 2
  else
    notes[noted + 1], noted = state.fields or not state.fault and state.type or 'none', noted + 1
  end
end
replies[1], replies[2] = notes, kw.ended
return replies
