-- @noindex
-- A part is the stretch of one take that gets separated. It is kept in the time of the take's
-- file, which stays true wherever the item is moved.

local clips = require("clips")
local picture = require("picture")
local report = require("report")

local parts = {}

local item_value = reaper.GetMediaItemInfo_Value

-- Why stems could not stand in for this stretch of it, if they could not.
function parts.fault(clip, file, from, to)
  if item_value(clip.item, "C_LOCK") & 1 == 1 then return "It is locked. Unlock it first." end
  local beyond = math.max(-clips.file_time(clip, from), clips.file_time(clip, to) - file.seconds)
  local cause = clips.warp(clip)
    or clip.loops and beyond > 1 / file.rate and "is looped"
    or reaper.TakeFX_GetCount(clip.take) > 0 and "has take FX"
    or reaper.CountTakeEnvelopes(clip.take) > 0 and "has a take envelope"
    or clips.states(clip, "SPECTRAL_EDIT") and "has spectral edits"
    or clips.states(clip, "<SPLS") and "has sample edits"
    or item_value(clip.item, "B_ALLTAKESPLAY") ~= 0 and reaper.CountTakes(clip.item) > 1
      and "plays all of its takes"
  return cause and ("It %s, which stems cannot follow. Glue it first."):format(cause)
end

-- Where to cut the clip for a range: on whole samples from its start, and never inside a fade,
-- since Reaper would shorten the fade.
function parts.span(clip, file, from, to)
  local function on_sample(time)
    return clip.position + math.floor((time - clip.position) * file.rate + 0.5) / file.rate
  end
  local faded_in, fading_out = clip.position + clip.fade_in, clip.finish - clip.fade_out
  local slack = 1 / file.rate
  from, to = math.min(from, fading_out), math.max(to, faded_in)
  from = from < faded_in + slack and clip.position or on_sample(from)
  to = to > fading_out - slack and clip.finish or on_sample(to)
  return from, to
end

-- Why there is nothing to hear in it, if there is not.
function parts.silence(clip)
  if not clip or clip.file == "" or reaper.TakeIsMIDI(clip.take) then
    return "It is not a recording. Render it to audio first."
  elseif clip.muted or item_value(clip.item, "D_VOL") == 0 then
    return "It is muted. Unmute it first."
  elseif clip.video and clips.states(clip, "AUDIO 0") then
    return "Its audio is disabled. Enable it in the source's properties."
  end
end

-- Read once: Reaper may set its media offline while it is in the background.
local function measure(clip)
  return {
    path = clip.file,
    rate = reaper.GetMediaSourceSampleRate(clip.source),
    channels = reaper.GetMediaSourceNumChannels(clip.source),
    seconds = reaper.GetMediaSourceLength(clip.source),
  }
end

-- A part, or nil, the reason, and whether it is only that the item makes no sound.
local function make(clip, pick)
  local silence = parts.silence(clip)
  if silence then return nil, silence, true end
  local file = measure(clip)
  if file.rate == 0 or file.channels == 0 then
    return nil, "Its file is offline, or has no sound.", clip.video
  end
  local from, to = parts.span(clip, file, pick.from, pick.to)
  local fault = parts.fault(clip, file, from, to)
  if fault then return nil, fault end
  local start, stop = clips.file_time(clip, from), clips.file_time(clip, to)
  if math.min(stop, file.seconds) - math.max(start, 0) < 1 / file.rate then
    return nil, "Its file has no sound there.", true
  end
  local guid = select(2, reaper.GetSetMediaItemTakeInfo_String(clip.take, "GUID", "", false))
  return { clip = clip, file = file, guid = guid, start = start, stop = stop }
end

-- The parts of each take are in order, and apart.
function parts.of(picks)
  local found = {}
  for _, pick in ipairs(picks) do
    local clip = clips.read(pick.item)
    local part, reason, silent = make(clip, pick)
    local last = found[#found]
    if not part then
      -- A mute picture is often grouped with the sound, and so is selected with it.
      local meant = pick.selected and not (clip and picture.in_file(clip))
      if meant or not silent then report.fail(reason, clip and clip.name or "Empty item") end
    elseif last and last.guid == part.guid and part.start <= last.stop then
      last.stop = math.max(last.stop, part.stop)
    else
      found[#found + 1] = part
    end
  end
  return found
end

return parts
