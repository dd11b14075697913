-- @noindex
-- What the editor means: razor edits, else selected items, else the time selection.

local tracks = require("tracks")

local selection = {}

-- Nil if there is none.
function selection.time(project)
  local from, to = reaper.GetSet_LoopTimeRange2(project, false, false, 0, 0, false)
  if to > from then return from, to end
end

-- Item by item, so that the picks of one item follow each other, from left to right.
local function sweep(picks, track, areas)
  table.sort(areas, function(a, b) return a.from < b.from end)
  for _, item in ipairs(tracks.items(track, -math.huge, math.huge)) do
    for _, area in ipairs(areas) do
      if tracks.overlaps(item, area.from, area.to) then
        picks[#picks + 1] = { item = item, from = area.from, to = area.to }
      end
    end
  end
end

local function by_razor(project)
  local picks, any = {}, false
  for _, track in ipairs(tracks.all(project)) do
    local text = select(2, reaper.GetSetMediaTrackInfo_String(track, "P_RAZOREDITS", "", false))
    local areas = {}
    for from, to, envelope in text:gmatch('(%S+) (%S+) "(.-)"') do
      if envelope == "" then areas[#areas + 1] = { from = tonumber(from), to = tonumber(to) } end
    end
    any = any or #areas > 0
    if #areas > 0 then sweep(picks, track, areas) end
  end
  return any and picks
end

-- A time selection that touches none of them is left over from something else.
local function by_item(project)
  local whole, within = {}, {}
  local from, to = selection.time(project)
  for index = 1, reaper.CountSelectedMediaItems(project) do
    local item = reaper.GetSelectedMediaItem(project, index - 1)
    whole[index] = { item = item, from = -math.huge, to = math.huge, selected = true }
    if from and tracks.overlaps(item, from, to) then
      within[#within + 1] = { item = item, from = from, to = to, selected = true }
    end
  end
  return #within > 0 and within or #whole > 0 and whole
end

local function by_time(project)
  local picks, from, to = {}, selection.time(project)
  local everywhere = reaper.CountSelectedTracks(project) == 0
  for _, track in ipairs(from and tracks.all(project) or {}) do
    local selected = reaper.GetMediaTrackInfo_Value(track, "I_SELECTED") ~= 0
    if selected or everywhere and not tracks.muted(track) then
      sweep(picks, track, { { from = from, to = to } })
    end
  end
  return picks
end

-- Each pick is an `item` between `from` and `to`, which the editor may have `selected` by hand.
function selection.picks(project)
  return by_razor(project) or by_item(project) or by_time(project)
end

return selection
