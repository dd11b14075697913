-- @noindex
-- Finds the picture that Reaper shows over a stretch of the timeline.

local clips = require("clips")
local report = require("report")
local tracks = require("tracks")

local picture = {}

-- Reaper opens these with its video decoder, and so calls them video.
local SOUND_ONLY = { m4a = true, m4b = true, aac = true, wma = true, ac3 = true, mka = true }

function picture.in_file(clip)
  return clip.video and not SOUND_ONLY[clip.file:lower():match("%.(%w+)$")]
end

-- One segment, or for a loop one for each pass that reaches the range.
local function add(segments, clip, from, to)
  local length, first, last = reaper.GetMediaSourceLength(clip.source), 0, 0
  local looped = clip.loops and length > 0
  if looped then
    first = clips.file_time(clip, math.max(from, clip.position)) // length
    last = math.ceil(clips.file_time(clip, math.min(to, clip.finish)) / length - 1e-6) - 1
  end
  for pass = first, last do
    local start, finish = clip.position, clip.finish
    if looped then
      start = math.max(start, clips.project_time(clip, pass * length))
      finish = math.min(finish, clips.project_time(clip, (pass + 1) * length))
    end
    if finish - start > 1e-4 then
      local offset = clips.file_time(clip, start) - pass * length
      segments[#segments + 1] =
        { path = clip.file, start = start, ["end"] = finish, offset = offset, rate = clip.rate }
    end
  end
end

-- Segments in project time, with the top one last, and the lowest track that shows any.
function picture.under(project, from, to)
  local segments, lowest, all = {}, nil, tracks.all(project)
  for index = #all, 1, -1 do
    for _, item in ipairs(tracks.muted(all[index]) and {} or tracks.items(all[index], from, to)) do
      local clip = clips.read(item)
      local shown = clip and picture.in_file(clip) and not clip.muted
      if shown and not clips.states(clip, "VIDEO_DISABLED") then
        local warp = clips.warp(clip)
        if warp then -- Leaving out only this one would show what it hides.
          report.note(("The picture was not used: it %s. Glue it first."):format(warp), clip.name)
          return {}
        end
        add(segments, clip, from, to)
        lowest = lowest or all[index]
      end
    end
  end
  return segments, lowest
end

-- The same segments in the time of a clip's file, which is what a separation counts in.
function picture.against(clip, segments)
  for _, segment in ipairs(segments) do
    segment.start = clips.file_time(clip, segment.start)
    segment["end"] = clips.file_time(clip, segment["end"])
    segment.rate = segment.rate / clip.rate
  end
  return segments
end

return picture
