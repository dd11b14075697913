-- @noindex
-- Has the companion run an order. Reaper cannot tell whether a process that it does not wait for
-- still lives, so the two talk through files: see companion.py and order.py.

local config = require("config")
local json = require("json")
local report = require("report")
local window = require("window")

local job = {}

local SILENCE_S = 60 -- The companion beats several times a second, however long its job takes.
local LONGEST_TICK_S = 1 -- A longer one means that Reaper, or the computer, stood still.
local SLASH = package.config:sub(1, 1)

-- A path in the folder that is mmsep's own, which is made if need be.
function job.path(...)
  local folder = table.concat({ reaper.GetResourcePath(), "Data", "mmsep", ... }, SLASH)
  reaper.RecursiveCreateDirectory(folder, 0)
  return folder .. SLASH
end

function job.write(path, bytes)
  local file, fault = io.open(path, "wb")
  local ok = file
  if file then ok, fault = file:write(bytes) end
  if ok then ok, fault = file:close() end
  if not ok then
    report.refuse(("%s cannot be written (%s). Check the disk's space."):format(path, fault))
  end
end

-- Nil while the file is missing or half written. Its text is loaded with access to nothing.
local function read_status(path)
  local file = io.open(path, "rb")
  if not file then return nil end
  local chunk = load("return " .. (file:read("a") or ""), "status", "t", {})
  file:close()
  return chunk and chunk()
end

local function describe(status)
  if not status.seconds_left then return "Waiting for the model" end
  local left = math.ceil(status.seconds_left)
  return ("%d%%, %d:%02d left"):format(math.floor(100 * status.fraction), left // 60, left % 60)
end

local function follow(path)
  local status, silent_s, before = { fraction = 0 }, 0, reaper.time_precise()
  while silent_s < SILENCE_S do
    local wanted = window.wait(describe(status), status.fraction)
    local now, latest = reaper.time_precise(), read_status(path) or status
    if latest.outcomes or latest.error then return latest end
    if not wanted then return {} end
    silent_s = latest.beat == status.beat and silent_s + math.min(now - before, LONGEST_TICK_S) or 0
    status, before = latest, now
  end
  return { error = 'mmsep has stopped answering. Run "mmsep doctor" in a terminal.' }
end

-- An outcome for each of the order's tasks, or nil if the editor cancels.
function job.run(order, title)
  local name = job.path() .. reaper.genGuid(""):gsub("%W", "")
  local function withdraw()
    os.remove(name .. ".job")
    os.remove(name .. ".status")
  end
  reaper.atexit(withdraw)
  order.home, order.stamp = config.home, config.stamp
  job.write(name .. ".job", json(order))

  local command = ('"%s" -P -m %s "%s.job"'):format(config.python, config.module, name)
  if not (reaper.file_exists(config.python) and reaper.ExecProcess(command, -1)) then
    report.refuse(config.python .. ' cannot be started. Run "mmsep install reaper" again.')
  end
  window.open(title, order.output)
  local status = follow(name .. ".status")
  withdraw()
  if status.error then report.refuse(status.error) end
  return status.outcomes
end

return job
