-- What belongs to the whole store, under a hash tag of its own: `format`, the set of `queues`, and the
-- workers' `info`, their expiry in `live`, and those told to `stop`.

function ops.format()
  local version = arg()
  if version and call('EXISTS', P .. 'format') == 0 then
    call('SET', P .. 'format', version)
  end
  return call('GET', P .. 'format')
end

function ops.list()
  call('SADD', P .. 'queues', arg())
end

function ops.queues()
  return call('SMEMBERS', P .. 'queues')
end

function ops.announce()
  local worker, info, life = arg(), arg(), tonumber(arg())
  call('HSET', P .. 'info', worker, info)
  call('ZADD', P .. 'live', digits(now + life), worker)
  local is_told = call('SISMEMBER', P .. 'stop', worker)
  local gone = call('ZRANGE', P .. 'live', '-inf', digits(now), 'BYSCORE', 'LIMIT', 0, BATCH_COUNT)
  call_many('HDEL', 'info', gone)
  call_many('ZREM', 'live', gone)
  call_many('SREM', 'stop', gone)
  return is_told
end

function ops.workers()
  local live = call('ZRANGE', P .. 'live', '(' .. digits(now), '+inf', 'BYSCORE')
  return { live, call_many('HMGET', 'info', live) }
end

function ops.stop()
  for _, worker in ipairs(rest_of_args()) do
    if call('HEXISTS', P .. 'info', worker) == 1 then
      call('SADD', P .. 'stop', worker)
    end
  end
end

local reply = ops[ARGV[1]]()
save()
return reply or false
