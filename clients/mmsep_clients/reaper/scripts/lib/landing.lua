-- @noindex
-- Puts a part's stems in the place of its source, as the source lies when they arrive.

local clips = require("clips")
local items = require("items")
local parts = require("parts")
local picture = require("picture")
local report = require("report")
local tracks = require("tracks")

local landing = {}

local get = reaper.GetMediaItemTakeInfo_Value
-- In this order: setting a fade's shape resets its curve.
local ITEM_KEYS = {
  "D_VOL", "D_SNAPOFFSET", "C_BEATATTACHMODE",
  "C_FADEINSHAPE", "C_FADEOUTSHAPE", "D_FADEINDIR", "D_FADEOUTDIR",
}
local TAKE_KEYS = { -- A negative D_VOL is flipped polarity.
  "D_VOL", "D_PAN", "D_PANLAW", "D_PLAYRATE", "D_PITCH", "B_PPITCH", "I_PITCHMODE", "I_CHANMODE",
}

-- The `clip` to replace `from` and `to`, or nil and the reason.
function landing.find(project, part, result)
  local take = reaper.GetMediaItemTakeByGUID(project, part.guid)
  if not take then return nil, "It was deleted." end
  local clip, file = clips.read(reaper.GetMediaItemTake_Item(take)), part.file
  if not clip or clip.take ~= take or clip.file ~= file.path then
    return nil, "It plays another take or file now."
  elseif result.channels ~= file.channels then
    return nil, ("Reaper plays %d channels of it, and mmsep read %d. Glue it first.")
      :format(file.channels, result.channels)
  end
  local silence = parts.silence(clip)
  if silence then return nil, silence end

  -- An edge that was the item's own follows a trim, as far as the handles reach.
  local function at(frame) return clips.project_time(clip, frame / result.rate) end
  local first = result.start_frame == 0 and -math.huge or at(result.start_frame)
  local last = part.to_end and math.huge or at(result.start_frame + result.frames)
  local asked = part.clip
  local from = clips.project_time(clip, part.start)
  local to = clips.project_time(clip, part.stop)
  if part.start == clips.file_time(asked, asked.position) then from = math.min(from, first) end
  if part.stop == clips.file_time(asked, asked.finish) then to = math.max(to, last) end
  if not tracks.overlaps(clip.item, from, to) then return nil, "It was trimmed past its stems." end
  from, to = parts.span(clip, file, from, to)
  local slack = 1 / file.rate
  if from < first - slack or to > last + slack then return nil, "It was trimmed past its stems." end
  local fault = parts.fault(clip, file, from, to)
  if fault then return nil, fault end
  return { clip = clip, from = from, to = to }
end

local function add_stem(project, clip, stem, offset)
  local label = stem.role == "target" and (stem.query or "picture") or stem.role
  local track = tracks.for_stem(project, clip.track, label, stem.role .. " " .. label)
  local item = items.add(track, clip.position, clip.finish)
  local take = items.add_take(item, stem.path, clip.name .. ": " .. label, offset)
  for _, key in ipairs(TAKE_KEYS) do
    items.set_take(take, { [key] = get(clip.take, key) })
  end
  for _, key in ipairs(ITEM_KEYS) do
    items.set(item, { [key] = reaper.GetMediaItemInfo_Value(clip.item, key) })
  end
  items.set(item, { D_FADEINLEN = clip.fade_in, D_FADEOUTLEN = clip.fade_out })
end

-- The take that `find` looks for stays with the left of any cut.
function landing.place(project, spot, result)
  local clip = spot.clip
  if spot.to < clip.finish then items.cut(clip.item, spot.to) end
  clip = clips.read(spot.from > clip.position and items.cut(clip.item, spot.from) or clip.item)
  for _, stem in ipairs(result.stems) do
    add_stem(project, clip, stem, clip.offset - result.start_frame / result.rate)
  end
  -- Muting a video would hide its picture.
  items.set(clip.item, picture.in_file(clip) and { D_VOL = 0 } or { B_MUTE = 1 })

  if get(clip.take, "B_PPITCH") ~= 0 and clip.rate ~= 1 or get(clip.take, "D_PITCH") ~= 0 then
    report.note("Reaper shifts the pitch of each stem apart, so they may not null.", clip.name)
  end
end

return landing
