-- What Redis's memory allows. Nothing is known to a login that may not run INFO.

-- The cap in bytes, the policy, and the bytes that are left; nothing if there is no cap.
function kw.memory()
  local info = redis.acl_check_cmd('INFO') and redis.call('INFO', 'memory') or ''
  local cap, policy = info:match('\nmaxmemory:([1-9]%d*).-\nmaxmemory_policy:(%S+)')
  if cap then
    local exempt = info:match('\nmem_not_counted_for_evict:(%d+)') or 0
    return cap + 0, policy, cap - info:match('\nused_memory:(%d+)') + exempt
  end
end

-- The eviction policy, if it could drop a part of the key, or 'unknown'.
function kw.eviction(expires)
  if not redis.acl_check_cmd('INFO') then
    return 'unknown'
  end
  local _, policy = kw.memory()
  return policy and (policy:find('^all') or expires and policy:find('^vol')) and policy
end

-- Whether any bucket may be evicted.
function kw.evicts_buckets()
  return (kw.eviction() or ''):find('^all')
end

-- The bytes that a job may take, which leaves clients a twentieth of the cap.
function kw.room()
  local cap, _, left = kw.memory()
  return cap and left - cap / 20 or math.huge
end
