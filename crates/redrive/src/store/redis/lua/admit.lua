-- Adding messages, and moving them on an operator's word.

-- Returns false if the condition does not hold, or else the position and first id of each duplicate.
function ops.admit()
  local condition = arg()
  if condition == 'mark' then
    local name, old, new = arg(), arg(), arg()
    local mark = call('HGET', P .. 'marks', name)
    if old ~= (mark and '=' .. mark or '') then
      return false
    end
    call('HSET', P .. 'marks', name, new)
  elseif condition == 'replaces' then
    local ref = unbury({ arg() })[1]
    if not ref then
      return false
    end
    remove(ref)
    flush()
  end

  -- Forgetting at least as many keys as are added keeps them from growing without end.
  forget_keys(2 * tonumber(arg()))
  local ids = {}
  for at = 1, tonumber(arg()) do
    ids[at] = arg()
  end
  local duplicates, seen, held = {}, {}, call_many('HMGET', 'bodies', ids)
  for position, id in ipairs(ids) do
    -- The head is the flags, the rank, the due time, and the ref from its size on.
    local head, body = ARGV[taken + 1], ARGV[taken + 2]
    taken = taken + 2
    local flags, rank, kind, due = read('>BI2BI8', head)
    local progress = flags % 4 >= 2 and arg()
    local death = flags >= 4 and arg()
    local seq = number()
    local ref = pack('>I2I8I8I8c16c0', rank, due_time(kind, due), seq, seq, id, sub(head, 13))
    local key = key_of(ref)
    local first = (seen[id] or held[position]) and id or key and take_key(key, id, flags % 2 == 1)
    if first then
      duplicates[#duplicates + 1] = { position - 1, first }
    else
      seen[id] = true
      ref = progress and with_progress(ref, progress) or ref
      write_body(id, ref, body)
      if death then
        bury(ref, sub(death, 9), sub(death, 1, 8))
      else
        enter(ref)
      end
    end
  end
  return duplicates
end

function ops.pause()
  state.paused, stirred = tonumber(arg()), true
end

function ops.revive()
  local dues, spots, were_there = arg(), rest_of_args(), {}
  for at, ref in ipairs(unbury(spots)) do
    were_there[at] = ref and 1 or 0
    if ref then
      local kind, value = read('>BI8', dues, 9 * at - 8)
      enter(moved(ref, due_time(kind, value), number()))
    end
  end
  return were_there
end

function ops.delete()
  local deleted = 0
  for _, ref in ipairs(unbury(rest_of_args())) do
    if ref then
      remove(ref)
      deleted = deleted + 1
    end
  end
  return deleted
end

-- A message's present ref, or false.
local function ref_of(id)
  return call('HGET', P .. 'moved', id) or ref_in(call('HGET', P .. 'progress', id) or call('HGET', P .. 'bodies', id))
end

function ops.cancel()
  local cancelled, fronts = 0, {}
  while taken < #ARGV do
    local id, slot, death, progress = arg(), arg(), arg(), arg()
    local ref = ref_of(id)
    if ref and sub(ref, 3, 26) == slot then
      local lane = lane_of(ref)
      local was_front = call('ZREM', P .. 'ready', ref) == 1 or call('ZREM', P .. 'waiting', sub(ref, 3, 10) .. ref) == 1
      if was_front or lane and call('ZREM', P .. 'blocked', as_blocked(lane, ref)) == 1 then
        push(fronts, was_front and ref or nil)
        bury(with_progress(ref, progress), sub(death, 9), sub(death, 1, 8))
        cancelled = cancelled + 1
      end
    end
  end
  for _, ref in ipairs(fronts) do
    leave(ref)
  end
  return cancelled
end

function ops.hasten()
  local count = 0
  while taken < #ARGV do
    local ref, slot = ref_of(arg()), arg()
    if ref and sub(ref, 3, 26) == slot and read('>I8', slot) > now and call('ZREM', P .. 'waiting', sub(ref, 3, 10) .. ref) == 1 then
      shelve(moved(ref, now))
      count = count + 1
    end
  end
  return count
end
