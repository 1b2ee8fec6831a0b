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
  local duplicates, seen, position = {}, {}, 0
  while taken < #ARGV do
    -- The head is the flags, the rank, the due time, and the ref from its id on.
    local head, body = arg(), arg()
    local flags, rank, due, id = read('>Bc2c9c16', head)
    local progress = bit.band(flags, 2) > 0 and arg()
    local death = bit.band(flags, 4) > 0 and arg()
    local seq = number()
    local ref = pack('>c2I8I8I8', rank, due_time(due), seq, seq) .. sub(head, 13)
    local key = key_of(ref)
    local first = (seen[id] or call('HEXISTS', P .. 'bodies', id) == 1) and id or key and take_key(key, id, bit.band(flags, 1) > 0)
    if first then
      duplicates[#duplicates + 1] = { position, first }
    else
      seen[id] = true
      ref = progress and with_progress(ref, progress) or ref
      write_body(ref, body)
      if death then
        bury(ref, sub(death, 9), sub(death, 1, 8))
      else
        enter(ref)
      end
    end
    position = position + 1
  end
  return duplicates
end

function ops.pause()
  state.paused, stirred = tonumber(arg()), true
end

function ops.revive()
  local spots, dues, moved = {}, {}, {}
  for at, letter in ipairs(rest_of_args()) do
    spots[at], dues[at] = sub(letter, 1, 24), sub(letter, 25)
  end
  for at, ref in ipairs(unbury(spots)) do
    moved[at] = ref and 1 or 0
    if ref then
      local rank, _, middle, more = read('>c2c16c28I4', ref)
      enter(remember(pack('>c2I8I8c28I4', rank, due_time(dues[at]), number(), middle, math.max(more, 1)) .. sub(ref, 51)))
    end
  end
  return moved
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
  local ref = call('HGET', P .. 'moved', id)
  local body = not ref and call('HGET', P .. 'bodies', id)
  return ref or body and sub(body, 3, 2 + read('>I2', body))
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
  local moved = 0
  while taken < #ARGV do
    local ref, slot = ref_of(arg()), arg()
    if ref and sub(ref, 3, 26) == slot and read('>I8', slot) > now and call('ZREM', P .. 'waiting', sub(ref, 3, 10) .. ref) == 1 then
      local rank, _, middle, more = read('>c2c8c36I4', ref)
      shelve(remember(pack('>c2I8c36I4', rank, now, middle, math.max(more, 1)) .. sub(ref, 51)))
      moved = moved + 1
    end
  end
  return moved
end
