-- @noindex
-- The action "Self-test": separates made-up takes in a new tab, and checks with Reaper's own
-- playback that the stems null against what they replaced.

local items = require("items")
local job = require("job")
local parts = require("parts")
local project = require("project")
local report = require("report")
local separation = require("separation")
local tracks = require("tracks")

local NEW_TAB = 40859
local RATE, FILE_S, FROM, TO, BLOCK = 48000, 1.5, 1, 1.75, 4000
local PASS_DB = -80 -- far below what one sample early or late leaves
local CASES = {
  { name = "Trimmed", channels = 2, take = { D_VOL = -0.5, I_CHANMODE = 1 } },
  { name = "Rate-changed", channels = 1, take = { D_PLAYRATE = 1.25, B_PPITCH = 0 } },
  { name = "5.1", channels = 6, take = {} },
}

-- A siren in noise, so that each stem has something to be misplaced.
local function write_scene(path, channels)
  local blocks, samples = {}, {}
  for block = 1, FILE_S * RATE // BLOCK do
    for index = 1, BLOCK * channels do
      local time = ((block - 1) * BLOCK + (index - 1) // channels) / RATE
      local siren = math.sin(2 * math.pi * 900 * time + 600 * math.sin(math.pi * time))
      samples[index] = string.pack("<i2", math.floor(8000 * siren) + math.random(-3000, 3000))
    end
    blocks[block] = table.concat(samples)
    coroutine.yield()
  end
  local frame = 2 * channels
  local format = string.pack("<I2I2I4I4I2I2", 1, channels, RATE, frame * RATE, frame, 16)
  local wave = "WAVE" .. string.pack("<c4s4c4s4", "fmt ", format, "data", table.concat(blocks))
  job.write(path, string.pack("<c4s4", "RIFF", wave))
end

local function empty(folder)
  reaper.EnumerateFiles(folder, -1) -- reads it afresh
  local names = {}
  while reaper.EnumerateFiles(folder, #names) do
    names[#names + 1] = reaper.EnumerateFiles(folder, #names)
  end
  for _, name in ipairs(names) do os.remove(folder .. name) end
end

local function lay_out(asker, case)
  case.track = tracks.add(asker, case.name, "self-test")
  reaper.SetMediaTrackInfo_Value(case.track, "I_NCHAN", math.max(case.channels, 2))
  local item = items.add(case.track, FROM, TO)
  items.set(item, { D_VOL = 0.8, D_FADEINLEN = 0.1, D_FADEOUTLEN = 0.2 })
  items.set_take(items.add_take(item, case.path, case.name, 0.3), case.take)
  return { item = item, from = FROM, to = TO, selected = true }
end

-- Adds `sign` times what the track's own items play to `sum`, and returns the peak of that.
local function mix(sum, track, channels, sign)
  channels = math.max(channels, 2)
  local frames, peak = math.floor((TO - FROM) * RATE), 0
  local accessor = reaper.CreateTrackAudioAccessor(track)
  local buffer = reaper.new_array(frames * channels)
  buffer.clear()
  reaper.GetAudioAccessorSamples(accessor, RATE, channels, FROM, frames, buffer)
  reaper.DestroyAudioAccessor(accessor)
  for index, sample in ipairs(buffer.table()) do
    sum[index] = (sum[index] or 0) + sign * sample
    peak = math.max(peak, math.abs(sum[index]))
  end
  return peak
end

local function verdict(asker, case)
  local left = case.peak
  for _, track in ipairs(tracks.all(asker)) do
    if reaper.GetParentTrack(track) == case.track then
      left = mix(case.sum, track, case.channels, -1)
    end
  end
  local decibels = 20 * math.log(math.max(left / case.peak, 1e-10), 10)
  local passed = case.peak > 0 and decibels < PASS_DB
  return ("%s: %s, with %.0f dB left"):format(case.name, passed and "nulls" or "FAILS", decibels)
end

return function()
  local folder = job.path("self-test")
  empty(folder)
  for _, case in ipairs(CASES) do
    case.path = folder .. case.name .. ".wav"
    write_scene(case.path, case.channels)
  end
  reaper.Main_OnCommand(NEW_TAB, 0)
  local asker, picks = project.current(), {}
  project.edit(asker, "Lay out the self-test", function()
    for index, case in ipairs(CASES) do picks[index] = lay_out(asker, case) end
  end)
  for _, case in ipairs(CASES) do
    case.sum = {}
    case.peak = mix(case.sum, case.track, case.channels, 1)
  end

  local order = { action = "separate", query = "siren", model = "builtin", output = folder }
  if separation.run(asker, parts.of(picks), order, { handles = 0.1 }, "Self-test") < #CASES then
    report.refuse("The self-test did not finish.")
  end
  local lines = {}
  for index, case in ipairs(CASES) do lines[index] = verdict(asker, case) end
  gfx.quit()
  lines[#lines + 1] = "\nIts tab need not be saved."
  reaper.ShowMessageBox(table.concat(lines, "\n"), "mmsep self-test", 0)
end
