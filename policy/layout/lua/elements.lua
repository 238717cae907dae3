-- The split forms of commands that name their elements. Each is right for a plain key too.
--
-- A form gets the key's state, the client's command, and the first and last of its arguments in
-- ARGV. Every element is preceded by its CRC32. A form runs the client's own command at least
-- once, so that Redis checks the right to it.
local call, ARGV = redis.call, ARGV
local forms = {}
kw.forms, kw.ended = forms, {}

-- An element stays in the old layout until a move takes it, and a new one goes in the new layout.
local function locate(state, crc, element)
  local new, old = state.new, state.old
  if not new then
    return state.key
  end
  if old then
    local bucket = old.prefix .. ('%d'):format(crc % old.n)
    if call(kw.kinds[state.type].has, bucket, element) == 1 then
      return bucket
    end
  end
  return new.prefix .. ('%d'):format(crc % new.n)
end
kw.locate = locate

local function changed(state, added)
  state.count, state.changed = (state.count or 0) + added, true
  return added
end
kw.changed = changed

-- An element that a damaged key lacks may be a lost one, so nothing may be concluded from that.
local function refuse_misses(state, at, last)
  for i = at, state.damaged and last or 0, 2 do
    if call(kw.kinds[state.type].has, locate(state, ARGV[i], ARGV[i + 1]), ARGV[i + 1]) == 0 then
      kw.fail_damaged()
    end
  end
end
kw.refuse_misses = refuse_misses

local function on_element(state, command, at)
  return call(command, locate(state, ARGV[at], ARGV[at + 1]), ARGV[at + 1])
end

function forms.get(state, command, at)
  refuse_misses(state, at, at)
  return on_element(state, command, at)
end

function forms.each(state, command, at, last)
  refuse_misses(state, at, last)
  local replies = {}
  for i = at, last, 2 do
    replies[#replies + 1] = on_element(state, command, i)[1]
  end
  return replies
end

function forms.count(state, command)
  return call(command, state.new and state.stem or state.key) + (state.new and state.count or 0)
end

-- HMSET runs as HSET, which counts what it adds.
function forms.set(state, command, at, last)
  if command ~= 'hset' and not redis.acl_check_cmd(command, state.key, '', '') then
    kw.fail('NOPERM this login may not run HMSET')
  end
  local added = 0
  for i = at, last, 3 do
    local bucket = locate(state, ARGV[i], ARGV[i + 1])
    added = added + changed(state, call('HSET', bucket, ARGV[i + 1], ARGV[i + 2]))
  end
  return added
end

-- SADD, SREM and HDEL change the key only if they count something.
function forms.toggle(state, command, at, last)
  local total = 0
  if command ~= 'sadd' then
    refuse_misses(state, at, last)
  end
  for i = at, last, 2 do
    if on_element(state, command, i) == 1 then
      total = total + 1
      changed(state, command == 'sadd' and 1 or -1)
    end
  end
  return total
end

-- A result of HINCRBY that Lua would round goes back as text.
function forms.update(state, command, at)
  refuse_misses(state, at, at)
  local field = ARGV[at + 1]
  local bucket = locate(state, ARGV[at], field)
  local added = state.new and 1 - call('HEXISTS', bucket, field) or 0
  local reply = call(command, bucket, field, ARGV[at + 2])
  if command ~= 'hsetnx' or reply == 1 then
    changed(state, added)
  end
  return command == 'hincrby' and math.abs(reply) >= 2 ^ 53 and call('HGET', bucket, field) or reply
end

function forms.type(state)
  return state.new and {ok = state.type} or call('TYPE', state.key)
end

-- The marker is gone or has another deadline, and its owner records are told in the same step.
-- Few buckets go at once, and the proxy sees to the rest; none go unless the key has `ended`.
function kw.tend(state, ended)
  local layouts, count, ending = kw.layouts(state), state.count, {state.key, state.fields}
  kw.ended[#kw.ended + 1] = ending
  local deadline = kw.load(state).new and kw.deadline(state)
  local new = layouts[1]
  if ended and not deadline and #layouts == 1 and new.n <= 256 and count <= 16384 then
    local names = {}
    for i = 1, new.n do
      names[i] = new.prefix .. (i - 1)
    end
    call('UNLINK', new.prefix .. 'owner', unpack(names))
    kw.ended[#kw.ended] = state.expires and ending or nil
  elseif ended or deadline then
    for _, layout in ipairs(layouts) do
      kw.note(state, layout, deadline and 'deadline' or 'ended', deadline or '1', 'expiring',
        kw.expiring(state))
    end
  end
end

-- DEL, EXPIRE and their kin act on the marker. A deadline that is only put off needs nothing of the
-- proxy: the look that is due at the old one finds the new one.
function forms.key(state, command, at, last)
  if not state.new then
    return call(command, state.key, unpack(ARGV, at, last))
  end
  if state.changed then
    kw.save(state)
  end
  local ttl = call('PTTL', state.key)
  local reply = call(command, state.key, unpack(ARGV, at, last))
  state.expires = ttl >= 0
  if reply == 1 and pcall(kw.tend, state, true) and state.new and state.expires and
      call('PTTL', state.key) >= ttl then
    kw.ended[#kw.ended] = nil
  end
  return reply
end
