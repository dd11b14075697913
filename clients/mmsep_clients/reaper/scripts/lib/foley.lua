-- @noindex
-- The action "Generate Foley".

local dialog = require("dialog")
local items = require("items")
local picture = require("picture")
local project = require("project")
local report = require("report")
local selection = require("selection")
local tracks = require("tracks")

local FADE_S = 0.005 -- The item may end inside a sound. It has no fade-in, which would dull a hit.
local FIELDS = {
  dialog.text("query", "Sound (empty: what is seen)"),
  dialog.negative,
  dialog.picture,
  dialog.switch("hits", "Markers are hits"),
  dialog.number("takes", "Takes", "3", 1, 8, true),
  dialog.handles,
  dialog.model,
}

local function markers(asker, from, to)
  local times, index = {}, 0
  while true do
    local more, is_region, time = reaper.EnumProjectMarkers3(asker, index)
    if more == 0 then return times end
    if not is_region and time >= from and time < to then times[#times + 1] = time end
    index = index + 1
  end
end

local function sample_rate(asker)
  if reaper.GetSetProjectInfo(asker, "PROJECT_SRATE_USE", 0, false) == 0 then return nil end
  return math.floor(reaper.GetSetProjectInfo(asker, "PROJECT_SRATE", 0, false))
end

-- Asking again gives new takes.
local function next_seed()
  local seed = tonumber(dialog.recall("foley.seed", "-1")) + 1
  dialog.remember("foley.seed", tostring(seed))
  return seed
end

-- The sound's own track if it has room, so that earlier Foley is never covered.
local function track_for(asker, label, from, to, above)
  if above and not reaper.ValidatePtr2(asker, above, "MediaTrack*") then above = nil end
  local tag = "foley " .. label
  for _, track in ipairs(tracks.all(asker)) do
    if tracks.tagged(track, tag) then
      if #tracks.items(track, from, to) == 0 then return track end
      above = track
    end
  end
  return tracks.add(asker, "Foley: " .. label, tag, above, false)
end

local function land(asker, result, from, to, above)
  local label, rate = result.stems[1].query or "picture", result.rate
  local first, last = math.floor(from * rate + 0.5), math.floor(to * rate + 0.5)
  local item = items.add(track_for(asker, label, from, to, above), first / rate, last / rate)
  items.set(item, { D_FADEOUTLEN = FADE_S })
  for _, stem in ipairs(result.stems) do
    local name = ("%s, take %d"):format(label, stem.take)
    items.add_take(item, stem.path, name, (first - result.start_frame) / rate)
  end
  reaper.SetActiveTake(reaper.GetTake(item, 0))
end

return function()
  local asker = project.current()
  local from, to = selection.time(asker)
  if not from then report.refuse("Make a time selection over the stretch that needs Foley.") end
  local typed = dialog.ask("foley", ("mmsep: generate %.1f s of Foley"):format(to - from), FIELDS)
  if not typed then return end

  local start = math.max(from - typed.handles, 0)
  local task, above = { start = start, seconds = to + typed.handles - start }, nil
  if typed.picture then task.picture, above = picture.under(asker, from, to) end
  if typed.hits then task.hits = markers(asker, from, to) end
  local order = {
    action = "generate",
    tasks = { task },
    query = typed.query,
    negative = typed.negative,
    model = typed.model,
    takes = typed.takes,
    seed = next_seed(),
    rate = sample_rate(asker),
  }
  local title = "Generate " .. (typed.query == "" and "Foley" or '"' .. typed.query .. '"')
  local results = project.run(asker, order, title, {})
  if results then
    project.edit(asker, title, function() land(asker, results[1], from, to, above) end)
  end
end
