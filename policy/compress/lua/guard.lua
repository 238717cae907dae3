-- Runs a command that cannot see through an envelope, unless it would meet one.
-- KEYS: the command's. ARGV: a letter for each key, the client's protocol, then the command.
-- The letters: r reads the value, w changes it, o replaces it, - is a key that is never compressed.
-- What follows the letters is ignored.
-- With no ARGV it touches the first key that has an envelope, to fail a WATCH, and then replies 1.
local call = redis.call

local function seal(key)
  return '\255KWZ' .. redis.sha1hex(key):sub(1, 12)
end

local function head_of(key)
  local head
  if redis.acl_check_cmd('GETRANGE', key, '0', '21') then
    head = redis.pcall('GETRANGE', key, '0', '21')
  else
    head = redis.pcall('GET', key) or ''
  end
  if head.err and not head.err:find('^WRONGTYPE') then
    error(head)
  end
  return head.err and '' or head:sub(1, 22)
end

local function is_sealed(key)
  local head = head_of(key)
  return head:find('^\255KWZ') and head:sub(1, 16) == seal(key)
end

if #ARGV == 0 then
  for _, key in ipairs(KEYS) do
    if is_sealed(key) then
      call('SETRANGE', key, '0', seal(key))
      return 1
    end
  end
  return 0
end

local roles, name, carried = ARGV[1]:sub(1, #KEYS), ARGV[3]:lower(), false
local moves = name == 'rename' or name == 'renamenx' or name == 'copy'
local known, permitted = pcall(redis.acl_check_cmd, unpack(ARGV, 3))
if known and not permitted then
  return {err = 'NOPERM this user has no permissions to run ' .. name .. ' on these keys'}
end
for i, key in ipairs(KEYS) do
  if roles:find('^[rw]', i) and is_sealed(key) then
    if name == 'strlen' then
      return {head_of(key), call('STRLEN', key)}
    elseif name == 'getrange' or name == 'substr' then
      return {call('GET', key)}
    elseif not (moves and roles == 'ro' and redis.acl_check_cmd('SETRANGE', KEYS[2], '0', '')) then
      return {err = 'UNSUPPORTED compressed'}
    end
    carried = true
  end
end

-- Only LCS has a reply that differs in RESP3.
redis.setresp(name == 'lcs' and ARGV[2] + 0 or 2)
local reply = redis.pcall(unpack(ARGV, 3))
if type(reply) == 'table' and reply.err or moves and reply == 0 or name == 'set' then
  return reply
end
for i, key in ipairs(KEYS) do
  if carried and i == 2 then
    call('SETRANGE', key, '0', seal(key))
  elseif roles:find('^[wo]', i) and is_sealed(key) then
    call('SET', key, seal(key) .. '1s' .. call('GET', key), 'KEEPTTL')
  end
end
return reply
