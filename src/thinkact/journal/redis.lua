-- Every change to the Redis journal. Redis runs a script alone, so each is one transaction.
-- Each is safe to run twice, since a reply can be lost. redis.py describes the keys.

local function now()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

local function holds(id, token)
  return redis.call('HGET', 'thinkact:claim:' .. id, 'token') == token
end

local function hold(id, token, seconds)
  redis.call('HSET', 'thinkact:claim:' .. id, 'token', token, 'expires', now() + seconds)
end

local function listings(status, user)
  local keys = {'thinkact:by::', 'thinkact:by:' .. status .. ':'}
  if user ~= '' then
    keys[3], keys[4] = keys[1] .. user, keys[2] .. user
  end
  return keys
end

local function unlist(id)
  local head = redis.call('HMGET', 'thinkact:head:' .. id, 'status', 'user')
  for _, key in ipairs(head[1] and listings(head[1], head[2]) or {}) do
    redis.call('ZREM', key, id)
  end
end

local operation, id, token = ARGV[1], ARGV[2], ARGV[3]

if operation == 'renew' then -- seconds, then ids and tokens in turn
  local lost = {}
  for i = 3, #ARGV, 2 do
    if holds(ARGV[i], ARGV[i + 1]) then
      hold(ARGV[i], ARGV[i + 1], ARGV[2])
    else
      lost[#lost + 1] = ARGV[i]
    end
  end
  return lost
end

local claim, head, events = 'thinkact:claim:' .. id, 'thinkact:head:' .. id, 'thinkact:events:' .. id

if operation == 'claim' then -- id, token, seconds, force
  local expires = tonumber(redis.call('HGET', claim, 'expires')) or 0
  if ARGV[5] == '0' and expires > now() and not holds(id, token) then
    return 'refused'
  end
  hold(id, token, ARGV[4])
elseif not holds(id, token) then
  return 'refused'
elseif operation == 'release' then
  redis.call('DEL', claim)
elseif operation == 'delete' then
  unlist(id)
  redis.call('DEL', head, events)
elseif operation == 'append' then -- id, token, start, the head's four fields, records
  local start, user, status, updated, summary = tonumber(ARGV[4]), unpack(ARGV, 5, 8)
  if redis.call('LLEN', events) ~= start then
    return 'out of step'
  end
  for i = 9, #ARGV do
    redis.call('RPUSH', events, ARGV[i])
  end
  if status ~= '' then
    unlist(id)
    redis.call('HSET', head, 'user', user, 'status', status, 'updated', updated, 'summary', summary)
    for _, key in ipairs(listings(status, user)) do
      redis.call('ZADD', key, updated, id)
    end
  end
end
return 'done'
