-- @noindex
-- A clip is an item's active take as it lies now: a stretch of one file, on the timeline.

local clips = {}

local item_value, take_value = reaper.GetMediaItemInfo_Value, reaper.GetMediaItemTakeInfo_Value
local HAS_LANES = tonumber(reaper.GetAppVersion():match("^%d+")) >= 7
local FIXED_LANES = 2

local function fade(item, key) -- A crossfade takes the place of the manual fade.
  local automatic = item_value(item, key .. "_AUTO")
  return automatic > 0 and automatic or item_value(item, key)
end

local function in_silent_lane(item, track)
  if not HAS_LANES then return false end
  local plays = item_value(item, "C_LANEPLAYS")
  local laned = reaper.GetMediaTrackInfo_Value(track, "I_FREEMODE") == FIXED_LANES
  return plays < 0 or plays == 0 and laned
end

-- Nil for an item with no take.
function clips.read(item)
  local take = reaper.GetActiveTake(item)
  if not take then return nil end
  local source, track = reaper.GetMediaItemTake_Source(take), reaper.GetMediaItem_Track(item)
  local section, _, _, reversed = reaper.PCM_Source_GetSectionInfo(source)
  while reaper.GetMediaSourceParent(source) do source = reaper.GetMediaSourceParent(source) end
  local position = item_value(item, "D_POSITION")
  return {
    item = item,
    take = take,
    track = track,
    source = source,
    name = reaper.GetTakeName(take),
    file = reaper.GetMediaSourceFileName(source),
    video = reaper.GetMediaSourceType(source) == "VIDEO",
    section = section,
    reversed = section and reversed,
    position = position,
    finish = position + item_value(item, "D_LENGTH"),
    offset = take_value(take, "D_STARTOFFS"),
    rate = take_value(take, "D_PLAYRATE"),
    loops = item_value(item, "B_LOOPSRC") ~= 0,
    muted = item_value(item, "B_MUTE") ~= 0 or in_silent_lane(item, track),
    fade_in = fade(item, "D_FADEINLEN"),
    fade_out = fade(item, "D_FADEOUTLEN"),
  }
end

function clips.file_time(clip, time) return clip.offset + (time - clip.position) * clip.rate end

function clips.project_time(clip, time) return clip.position + (time - clip.offset) / clip.rate end

-- Whether the active take's state has a line that starts so. Some settings have no call.
function clips.states(clip, pattern)
  local state = select(2, reaper.GetItemStateChunk(clip.item, "", false))
  local guid = select(2, reaper.GetSetMediaItemTakeInfo_String(clip.take, "GUID", "", false))
  for take in state:gsub("\nTAKE%f[%s]", "\0"):gmatch("[^\0]+") do
    if take:find(guid, 1, true) then return take:find("\n%s*" .. pattern) ~= nil end
  end
end

-- What keeps `file_time` from being true of it, if anything. Loops are left to the caller.
function clips.warp(clip)
  return clip.reversed and "is reversed"
    or clip.section and "is a section of its file"
    or reaper.GetTakeNumStretchMarkers(clip.take) > 0 and "has stretch markers"
end

return clips
