-- @noindex
-- What separating, splitting and the self-test share: from parts to stems on the timeline.

local clips = require("clips")
local landing = require("landing")
local parts = require("parts")
local picture = require("picture")
local project = require("project")
local report = require("report")
local selection = require("selection")

local separation = {}

function separation.selected(asker)
  local found = parts.of(selection.picks(asker))
  if #found == 0 and not report.failed() then
    report.refuse("No sound is selected. Select items, or make a time selection or a razor edit.")
  end
  return found
end

function separation.count(found) return #found == 1 and "1 item" or #found .. " items" end

-- The handles are the timeline's seconds, and go as far as the file does.
local function task(asker, part, settings)
  local clip, seconds = part.clip, part.file.seconds
  local start = math.max(part.start - settings.handles * clip.rate, 0)
  local stop = math.min(part.stop + settings.handles * clip.rate, seconds)
  part.to_end = stop == seconds
  local made = { audio = clip.file, start = start, seconds = stop - start, to_end = part.to_end }
  if settings.picture then
    local from, to = clips.project_time(clip, part.start), clips.project_time(clip, part.stop)
    made.picture = picture.against(clip, (picture.under(asker, from, to)))
  end
  return made
end

-- Returns how many parts were replaced.
function separation.run(asker, found, order, settings, title)
  local names = {}
  order.tasks = {}
  for index, part in ipairs(found) do
    order.tasks[index], names[index] = task(asker, part, settings), part.clip.name
  end
  local results = project.run(asker, order, title, names)
  if not results then return 0 end

  local function find(index)
    if not results[index] then return nil end
    local spot, reason = landing.find(asker, found[index], results[index])
    if reason then
      report.fail(reason .. " Its stems are in " .. order.output .. ".", names[index])
    end
    return spot
  end
  local ready, placed = {}, 0
  for index = 1, #found do ready[#ready + 1] = find(index) and index or nil end
  if #ready == 0 then return 0 end
  project.edit(asker, title, function()
    -- From right to left, and found again, since each cut changes the item for the next.
    for place = #ready, 1, -1 do
      local spot = find(ready[place])
      if spot then
        landing.place(asker, spot, results[ready[place]])
        placed = placed + 1
      end
    end
  end)
  return placed
end

return separation
