-- @noindex
-- Takes an order from the project that is open now, and brings its stems back to that project.

local job = require("job")
local report = require("report")
local window = require("window")

local project = {}

local PLAYING, RECORDING = 1, 4

function project.current()
  return (reaper.EnumProjects(-1))
end

-- Returns a test of whether it is still open. A tab keeps its pointer when another project is
-- opened in it, and a project changes its name when it is saved, so it is given a mark.
local function watch(asker)
  local key = reaper.genGuid(""):gsub("%W", "")
  local function open()
    return reaper.ValidatePtr2(0, asker, "ReaProject*")
      and select(2, reaper.GetProjExtState(asker, "mmsep", key)) == "waiting"
  end
  reaper.SetProjExtState(asker, "mmsep", key, "waiting")
  reaper.atexit(function()
    if open() then reaper.SetProjExtState(asker, "mmsep", key, "") end
  end)
  return open
end

local function build_peaks(path)
  local source, wanted = reaper.PCM_Source_CreateFromFile(path), true
  if not source then report.refuse("Reaper cannot open " .. path .. ". Check its drive.") end
  if reaper.PCM_Source_BuildPeaks(source, 0) ~= 0 then
    while wanted and reaper.PCM_Source_BuildPeaks(source, 1) ~= 0 do
      wanted = window.wait("Drawing waveforms", 1)
    end
    reaper.PCM_Source_BuildPeaks(source, 2)
  end
  reaper.PCM_Source_Destroy(source)
  return wanted
end

-- No edit is made during a recording, and a change of tabs would stop playback too.
local function busy(asker)
  local states = asker == project.current() and RECORDING or PLAYING | RECORDING
  return reaper.GetPlayState() & states ~= 0
end

-- False if the editor cancels.
local function get_ready(asker, results)
  for _, result in pairs(results) do
    for _, stem in ipairs(result.stems) do
      if not build_peaks(stem.path) then return false end
    end
  end
  while busy(asker) do
    if not window.wait("Ready: waiting for the transport to stop", 1) then return false end
  end
  return true
end

-- The results by task, where `names` says what to call each. Nil if there is nothing to land.
function project.run(asker, order, title, names)
  local open = watch(asker)
  order.output = order.output or reaper.GetProjectPathEx(asker)
  local results = {}
  for index, outcome in ipairs(job.run(order, title) or {}) do
    results[index] = outcome.result
    if outcome.error then report.fail(outcome.error, names[index]) end
    for _, notes in ipairs({ outcome.notes, outcome.result and outcome.result.warnings }) do
      for _, note in ipairs(notes) do report.note(note, names[index]) end
    end
  end
  if next(results) == nil then return nil end
  if not get_ready(asker, results) then
    report.note("Nothing was placed. The stems are in " .. order.output .. ".")
  elseif not open() then
    report.fail("The project was closed. Its stems are in " .. order.output .. ".")
  else
    return results
  end
end

-- Makes one undo step of `change`, which must not yield. Tracks can only be added to the open tab.
function project.edit(asker, title, change)
  local shown = project.current()
  reaper.PreventUIRefresh(1)
  if shown ~= asker then reaper.SelectProjectInstance(asker) end
  reaper.Undo_BeginBlock2(asker)
  local ok, fault = xpcall(change, debug.traceback)
  reaper.Undo_EndBlock2(asker, "mmsep: " .. title, -1)
  if shown ~= asker then reaper.SelectProjectInstance(shown) end
  reaper.PreventUIRefresh(-1)
  reaper.TrackList_AdjustWindows(false)
  reaper.UpdateArrange()
  if not ok then error(fault, 0) end
end

return project
