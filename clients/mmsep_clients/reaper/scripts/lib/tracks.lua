-- @noindex
-- Walks tracks, and finds or adds those that stems go on.

local tracks = {}

local TAG = "P_EXT:mmsep" -- says which stem a track is for, whatever it is renamed to
local get, set = reaper.GetMediaTrackInfo_Value, reaper.SetMediaTrackInfo_Value

function tracks.all(project)
  local found = {}
  for index = 1, reaper.CountTracks(project) do
    found[index] = reaper.GetTrack(project, index - 1)
  end
  return found
end

-- By more than rounding: an item that ends where a selection starts is not in it.
function tracks.overlaps(item, from, to)
  local position = reaper.GetMediaItemInfo_Value(item, "D_POSITION")
  local finish = position + reaper.GetMediaItemInfo_Value(item, "D_LENGTH")
  return math.min(to, finish) - math.max(from, position) > 1e-4
end

-- Those that overlap the range, from left to right.
function tracks.items(track, from, to)
  local found = {}
  for index = 0, reaper.CountTrackMediaItems(track) - 1 do
    local item = reaper.GetTrackMediaItem(track, index)
    if tracks.overlaps(item, from, to) then found[#found + 1] = item end
  end
  return found
end

function tracks.muted(track)
  return track ~= nil and (get(track, "B_MUTE") ~= 0 or tracks.muted(reaper.GetParentTrack(track)))
end

function tracks.tagged(track, tag)
  return select(2, reaper.GetSetMediaTrackInfo_String(track, TAG, "", false)) == tag
end

-- Adds a track below `above` and all that it holds, or with no `above` at the end. It is the last
-- in the folder of `above` if `inside`, and otherwise its sibling.
function tracks.add(project, name, tag, above, inside)
  local index, level, last = reaper.CountTracks(project), 0, nil
  if above then
    index = math.floor(get(above, "IP_TRACKNUMBER")) - 1
    repeat
      last, index = reaper.GetTrack(project, index), index + 1
      level = level + get(last, "I_FOLDERDEPTH")
    until level <= 0 or index == reaper.CountTracks(project)
  end
  local opens = (inside and 1 or 0) - level
  local depth = last and get(last, "I_FOLDERDEPTH")
  reaper.InsertTrackAtIndex(index, false)
  local track = reaper.GetTrack(project, index)
  if last then
    set(last, "I_FOLDERDEPTH", depth + opens)
    set(track, "I_FOLDERDEPTH", math.min(-opens, 0))
  end
  reaper.GetSetMediaTrackInfo_String(track, "P_NAME", name, true)
  reaper.GetSetMediaTrackInfo_String(track, TAG, tag, true)
  return track
end

-- Stems go inside the source's track, so that its fader, FX, sends and automation still apply.
function tracks.for_stem(project, source, label, tag)
  for _, track in ipairs(tracks.all(project)) do
    if reaper.GetParentTrack(track) == source and tracks.tagged(track, tag) then return track end
  end
  local name = select(2, reaper.GetTrackName(source)) .. ": " .. label
  local track = tracks.add(project, name, tag, source, true)
  set(track, "I_NCHAN", get(source, "I_NCHAN"))
  -- Whatever the defaults for new tracks are, the sound passes unchanged.
  for _, key in ipairs({ "D_VOL", "D_PANLAW", "B_MAINSEND" }) do set(track, key, 1) end
  return track
end

return tracks
