-- @noindex
-- What the editor is told when an action ends: failures in a box, and notes in the console.

local report = {}

local MAX_NAMES, MAX_FAILURES = 3, 8 -- for a box that fits the screen
local failures, notes = {}, {}

-- Items that have the same thing said of them share a line.
local function add(list, text, name)
  if not list[text] then
    list[text] = {}
    list[#list + 1] = text
  end
  if name then table.insert(list[text], '"' .. name .. '"') end
end

local function lines(list)
  local found = {}
  for index, text in ipairs(list) do
    local names = list[text]
    local who = table.concat(names, ", ", 1, math.min(#names, MAX_NAMES))
    if #names > MAX_NAMES then who = ("%s and %d more"):format(who, #names - MAX_NAMES) end
    found[index] = (#names > 0 and who .. ": " or "") .. text
  end
  return found
end

function report.fail(text, name) add(failures, text, name) end

function report.note(text, name) add(notes, text, name) end

function report.failed() return #failures > 0 end

-- Ends the action.
function report.refuse(text) error({ refusal = text }) end

function report.show()
  local logged, boxed = lines(notes), lines(failures)
  if #boxed > MAX_FAILURES then
    table.move(boxed, 1, #boxed, #logged + 1, logged)
    boxed[MAX_FAILURES] = "The console has the rest."
  end
  if #logged > 0 then
    reaper.ShowConsoleMsg("mmsep: " .. table.concat(logged, "\nmmsep: ") .. "\n")
  end
  if #boxed > 0 then
    local text = table.concat(boxed, "\n\n", 1, math.min(#boxed, MAX_FAILURES))
    reaper.ShowMessageBox(text, "mmsep", 0)
  end
end

return report
