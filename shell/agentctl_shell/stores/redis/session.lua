-- Every change to a session, each atomic. Each is safe to send again when its answer was lost.
-- An answer is {"ok", ...} or one word that says what stood in the way.
local meta, journal, inbox, blobs, lease, index, used = unpack(KEYS)
local operation, session = ARGV[1], ARGV[2]
local call = redis.call
local kept = {meta, journal, inbox, blobs}
local anyone, holder = {}, {}

-- An id is `used` for ever once its session has held anything, so expiry leaves a tombstone as removal does.
local function absence()
  if call("EXISTS", meta) == 1 then return nil end
  return {call("SISMEMBER", used, session) == 1 and "removed" or "unknown"}
end

local function expire_with_session(key)
  local left = call("PTTL", meta)
  if left > 0 then call("PEXPIRE", key, left) end
end

function anyone.exists()
  return absence() or {"ok"}
end

function anyone.acquire(nonce, ms, create)
  local absent = absence()
  if absent and (absent[1] == "removed" or create == "0") then return absent end
  local token = call("GET", lease)
  if token and string.match(token, ":(.*)") ~= nonce then return {"busy"} end
  -- A full Redis refuses only a script's first write, and never this one. So `gc` can take a session, to remove it.
  if not absent then
    for _, key in ipairs(kept) do call("PERSIST", key) end
  end
  -- The nonce tells two tokens apart even if a loss of data has set the counter back.
  token = token or call("HINCRBY", meta, "fence", 1) .. ":" .. nonce
  call("SET", lease, token, "PX", ms)
  call("HSETNX", index, session, "")
  return {"ok", token, call("XLEN", journal)}
end

function anyone.post(name, letter, limit)
  local absent = absence()
  if absent then return absent end
  if call("HEXISTS", inbox, name) == 1 then return {"ok"} end
  if call("HLEN", inbox) >= tonumber(limit) then return {"full"} end
  call("HSET", inbox, name, call("HINCRBY", meta, "letters", 1) .. ":" .. letter)
  expire_with_session(inbox)
  return {"ok"}
end

function anyone.put_blob(digest, data)
  local absent = absence()
  if absent then return absent end
  call("HSET", blobs, digest, data)
  expire_with_session(blobs)
  return {"ok"}
end

-- The first place named for a session's blobs stays. It outlives the session, until they are deleted.
function anyone.place_blobs(location)
  local absent = absence()
  if absent then return absent end
  if (call("HGET", index, session) or "") == "" then call("HSET", index, session, location) end
  return {"ok", call("HGET", index, session)}
end

function holder.renew(ms, length)
  if call("XLEN", journal) < tonumber(length) then return {"short"} end
  call("PEXPIRE", lease, ms)
  return {"ok"}
end

function holder.append(length, lines)
  local missing = tonumber(length) - call("XLEN", journal)
  if missing > 0 then return {"short"} end
  local id = (length + 1) .. "-0"
  if missing == 0 then
    call("XADD", journal, id, "lines", lines)
    if length == "0" then call("SADD", used, session) end
  elseif call("XRANGE", journal, id, id)[1][2][2] ~= lines then
    return {"lost"}
  end
  return {"ok"}
end

function holder.describe(summary, expire_ms)
  local deadline = expire_ms == "0" and "" or string.format("%d", call("TIME")[1] * 1000 + 1000 + expire_ms)
  call("HSET", meta, "summary", summary, "deadline", deadline)
  return {"ok"}
end

function holder.keep_order(order)
  call("HSET", meta, "order", order)
  call("SADD", used, session)
  return {"ok"}
end

function holder.remove(letters)
  if call("HLEN", inbox) > tonumber(letters) then return {"ok", 0} end
  call("UNLINK", unpack(kept))  -- first, as in `acquire`
  call("SADD", used, session)
  return {"ok", 1}
end

function holder.release()
  local deadline = call("HGET", meta, "deadline") or ""
  if call("SISMEMBER", used, session) == 0 then
    call("UNLINK", unpack(kept))
  elseif deadline ~= "" then
    for _, key in ipairs(kept) do call("PEXPIREAT", key, deadline) end
  end
  call("DEL", lease)
  return absence() or {"ok"}
end

function anyone.forget()
  if absence() then call("HDEL", index, session) end
  return {"ok"}
end

if anyone[operation] then return anyone[operation](unpack(ARGV, 3)) end
if call("GET", lease) ~= ARGV[3] then return {"lost"} end
return holder[operation](unpack(ARGV, 4))
