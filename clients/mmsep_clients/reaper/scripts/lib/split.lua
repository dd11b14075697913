-- @noindex
-- The action "Split into dialogue, music and effects". It asks nothing.

local dialog = require("dialog")
local project = require("project")
local separation = require("separation")

return function()
  local asker = project.current()
  local found = separation.selected(asker)
  if #found == 0 then return end
  local handles = dialog.handles.read(dialog.recall("separate.handles", dialog.handles.default))
  local title = "Split " .. separation.count(found) .. " into dialogue, music and effects"
  separation.run(asker, found, { action = "split" }, { handles = handles }, title)
end
