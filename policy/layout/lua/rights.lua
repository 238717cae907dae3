-- What the calling login may do to a key; the reply is an enum kw_rights, or nil if it may not use
-- this key, which says nothing of others.
-- ARGV: the key, its stem, then pairs of a command and its least number of arguments.
local may = redis.acl_check_cmd

local function may_run_all(name)
  for i = 3, #ARGV, 2 do
    local words = {ARGV[i]}
    for at = 2, ARGV[i + 1] + 0 do
      words[at] = name
    end
    local known, allowed = pcall(may, unpack(words))
    if known and not allowed then
      return false
    end
  end
  return may('EVAL', '', '1', name) and may('EVALSHA', '', '1', name) and
    may('EVALSHA_RO', '', '1', name)
end

if not may('TYPE', ARGV[1]) and not may('HSET', ARGV[1], '', '') then
  return false
elseif not (may_run_all(ARGV[1]) and may_run_all(ARGV[2])) then
  return 0
end
return may_run_all(':~keyweir~:registry') and may_run_all('\1' .. math.random()) and 2 or 1
