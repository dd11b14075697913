-- @noindex
-- The action "Separate".

local dialog = require("dialog")
local project = require("project")
local separation = require("separation")

local FIELDS = {
  dialog.text("query", "Sound (empty: what is seen)"),
  dialog.negative,
  dialog.picture,
  dialog.handles,
  dialog.model,
}

return function()
  local asker = project.current()
  local found = separation.selected(asker)
  if #found == 0 then return end
  local typed = dialog.ask("separate", "mmsep: separate " .. separation.count(found), FIELDS)
  if not typed then return end
  local order =
    { action = "separate", query = typed.query, negative = typed.negative, model = typed.model }
  local what = typed.query == "" and "by picture" or '"' .. typed.query .. '"'
  separation.run(asker, found, order, typed, "Separate " .. what)
end
