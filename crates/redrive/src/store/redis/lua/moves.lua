-- The moves that every operation is made of: shelves, order keys, keys and death.

local function shelve(ref)
  local due = read('>I8', ref, 3)
  stirred = true
  if due <= now then
    push(later('ZADD', 'ready'), '0', ref)
  else
    push(later('ZADD', 'waiting'), '0', pack('>I8c0', due, ref))
  end
end

local function as_blocked(lane, ref)
  return lane .. sub(ref, 11, 26) .. ref
end

local open_lanes = {}
local function enter(ref)
  local lane = lane_of(ref)
  if lane and (open_lanes[lane] or call('SADD', P .. 'lanes', lane) == 0) then
    push(later('ZADD', 'blocked'), '0', as_blocked(lane, ref))
  else
    shelve(ref)
  end
  open_lanes[lane] = true
end

-- Takes the first message out of its order key, and lets the next one go.
local function leave(ref)
  local lane = lane_of(ref)
  if not lane then
    return
  end
  local next = call('ZRANGE', P .. 'blocked', '[' .. lane, '(' .. lane .. '\255', 'BYLEX', 'LIMIT', '0', '1')[1]
  if next then
    call('ZREM', P .. 'blocked', next)
    shelve(sub(next, #lane + 17))
  else
    call('SREM', P .. 'lanes', lane)
  end
end

-- Returns the id of the message that has the key, or nothing if this one now holds it.
local function take_key(key, id, is_checked)
  if call('HSETNX', P .. 'keys', key, id .. '1') == 1 then
    return
  end
  local value = call('HGET', P .. 'keys', key)
  local first, holders = sub(value, 1, 16), tonumber(sub(value, 17))
  if holders == 0 and tonumber(call('ZSCORE', P .. 'ended', key)) + KEY_LIFE <= now then
    first = id
  elseif is_checked then
    return first
  end
  call('ZREM', P .. 'ended', key)
  call('HSET', P .. 'keys', key, first .. (holders + 1))
end

local function forget_keys(most)
  if most > 0 then
    local old = call('ZRANGE', P .. 'ended', '-inf', digits(now - KEY_LIFE), 'BYSCORE', 'LIMIT', 0, most)
    call_many('HDEL', 'keys', old)
    call_many('ZREM', 'ended', old)
  end
end

-- Removes a message that is on no shelf, and lets go of its key.
local function remove(ref)
  local key, id, _, more = key_of(ref), read('>c16I4I4', ref, 27)
  push(later('HDEL', 'bodies'), id)
  if more % MOVED > 0 then
    push(later('HDEL', 'progress'), id)
  end
  if more >= MOVED then
    push(later('HDEL', 'moved'), id)
  end
  if key then
    local value = call('HGET', P .. 'keys', key)
    local holders = tonumber(sub(value, 17)) - 1
    call('HSET', P .. 'keys', key, sub(value, 1, 16) .. holders)
    if holders == 0 then
      push(later('ZADD', 'ended'), digits(now), key)
    end
  end
end

-- A group is 6 bytes of family and 6 of cause. This follows the rule at `GroupId`.
local chosen = {}
local function choose_group(group, label)
  local function exists(id)
    return call('HEXISTS', P .. 'groups', id) == 1
  end
  if exists(group) then
    return group
  end
  local family, zero = sub(group, 1, 6), '\0\0\0\0\0\0'
  local in_queue, in_family = call('HLEN', P .. 'groups'), tonumber(call('HGET', P .. 'families', family)) or 0
  if in_family >= @FAMILY_GROUPS@ or in_queue >= @QUEUE_GROUPS@ then
    group = (in_queue < 2 * @QUEUE_GROUPS@ or exists(family .. zero)) and family .. zero or zero .. zero
  end
  if call('HSETNX', P .. 'groups', group, label) == 1 then
    call('HINCRBY', P .. 'families', sub(group, 1, 6), 1)
  end
  return group
end

local function dead_key(ref)
  local key = key_of(ref)
  return key and sub(key, 1, (string.find(key, '\0', 1, true))) .. sub(ref, 19, 26)
end

-- A spot is 8 bytes each of the time of failure, the serial and the seq. The time is in milliseconds
-- past 2^50, so that any date sorts rightly and is exact.
local FAILED_NOW = pack('>I8', math.floor(now / 1000) + 2 ^ 50)

-- Makes a dead letter of a message that is on no shelf. `death` is its group and then the label.
local function bury(ref, death, failed_at)
  chosen[death] = chosen[death] or choose_group(sub(death, 1, 12), sub(death, 13))
  state.died = state.died + 1
  local group, seq, key = chosen[death], sub(ref, 19, 26), dead_key(ref)
  local spot = pack('>c8I8c8', failed_at, state.died, seq)
  push(later('ZADD', 'dead:' .. group), '0', spot)
  push(later('HSET', 'dead'), seq, spot .. group .. ref)
  if key then
    push(later('ZADD', 'dead_keys'), '0', key)
  end
end

-- The ref of each letter that is still in its spot, or false.
local function find_letters(spots)
  local seqs, refs, groups = {}, {}, {}
  for at, spot in ipairs(spots) do
    seqs[at] = sub(spot, 17, 24)
  end
  for at, letter in ipairs(call_many('HMGET', 'dead', seqs)) do
    local is_there = letter and sub(letter, 1, 24) == spots[at]
    refs[at], groups[at] = is_there and sub(letter, 37), is_there and sub(letter, 25, 36)
  end
  return refs, groups, seqs
end

-- As a rule they are neighbours, in order, and go as one range.
local function remove_spots(key, spots)
  local from, to, last_time, last_serial = '[' .. spots[1], '[' .. spots[#spots], 0, 0
  for _, spot in ipairs(spots) do
    local time, serial = read('>I8I8', spot)
    if time < last_time or time == last_time and serial < last_serial then
      return call_many('ZREM', key, spots)
    end
    last_time, last_serial = time, serial
  end
  if call('ZLEXCOUNT', P .. key, from, to) == #spots then
    return call('ZREMRANGEBYLEX', P .. key, from, to)
  end
  return call_many('ZREM', key, spots)
end

-- Takes letters out of their groups, and returns the ref of each that was in its spot, or false.
local function unbury(spots)
  local refs, groups, seqs = find_letters(spots)
  local seen, touched, gone = {}, {}, later('HDEL', 'dead')
  for at, spot in ipairs(spots) do
    local ref, group = not seen[spot] and refs[at], groups[at]
    refs[at] = ref
    if ref then
      seen[spot], touched[group] = true, touched[group] or {}
      push(touched[group], spot)
      gone[#gone + 1] = seqs[at]
      if key_of(ref) then
        push(later('ZREM', 'dead_keys'), dead_key(ref))
      end
    end
  end
  flush()
  for group, its_spots in pairs(touched) do
    remove_spots('dead:' .. group, its_spots)
    if call('EXISTS', P .. 'dead:' .. group) == 0 then
      call('HDEL', P .. 'groups', group)
      if call('HINCRBY', P .. 'families', sub(group, 1, 6), -1) == 0 then
        call('HDEL', P .. 'families', sub(group, 1, 6))
      end
    end
  end
  return refs
end

-- A due time comes as 'a' and a delay, or 't' and a time.
local AFTER = byte('a')
local function due_time(kind, value)
  return kind == AFTER and now + value or math.max(value, now)
end
