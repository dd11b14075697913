-- @noindex
-- Asks for an action's settings, and remembers them from one session to the next.

local report = require("report")

local dialog = {}

local SECTION = "mmsep"
-- Reaper runs the defaults together if one holds an unpaired quote or bracket, so they are shown
-- as look-alikes.
local LOOK_ALIKES = { ["'"] = "\u{2BC}", ['"'] = "\u{2BA}", ["("] = "\u{2768}", [")"] = "\u{2769}" }

-- Stored in hex, since an ini file drops the quotes round a value.
function dialog.recall(key, default)
  local hex = reaper.GetExtState(SECTION, key):match("^x(%x*)$")
  if not hex then return default end
  return (hex:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end))
end

function dialog.remember(key, text)
  local hex = text:gsub(".", function(char) return ("%02x"):format(char:byte()) end)
  reaper.SetExtState(SECTION, key, "x" .. hex, true)
end

function dialog.text(key, caption)
  return { key = key, caption = caption, default = "", read = function(text) return text end }
end

function dialog.switch(key, caption)
  local answers = { y = true, yes = true, n = false, no = false }
  local function read(text) return answers[text:lower()] end
  return { key = key, caption = caption .. " (y/n)", default = "y", read = read, wants = "y or n" }
end

function dialog.number(key, caption, default, least, most, whole)
  local function read(text)
    local number = tonumber((text:gsub(",", ".")))
    if number and whole then number = math.tointeger(number) end
    return number and number >= least and number <= most and number or nil
  end
  local wants = ("a %snumber from %d to %d"):format(whole and "whole " or "", least, most)
  return { key = key, caption = caption, default = default, read = read, wants = wants }
end

dialog.negative = dialog.text("negative", "Sounds to keep out")
dialog.picture = dialog.switch("picture", "Use the picture")
dialog.handles = dialog.number("handles", "Handles (seconds)", "1", 0, 600)
dialog.model = dialog.text("model", "Model (empty: the default)")

-- The answers by key, or nil if the editor cancels.
function dialog.ask(action, title, fields)
  local captions, defaults = {}, {}
  for index, field in ipairs(fields) do
    captions[index] = field.caption
    local last = dialog.recall(action .. "." .. field.key, field.default)
    defaults[index] = last:gsub(".", LOOK_ALIKES)
  end
  local ok, typed = reaper.GetUserInputs(
    title,
    #fields,
    table.concat(captions, ",") .. ",extrawidth=260,separator=\n",
    table.concat(defaults, "\n")
  )
  if not ok then return nil end
  for plain, shown in pairs(LOOK_ALIKES) do typed = typed:gsub(shown, plain) end

  local answers, next_line = {}, (typed .. "\n"):gmatch("(.-)\n")
  for _, field in ipairs(fields) do
    local text = next_line():match("^%s*(.-)%s*$")
    answers[field.key] = field.read(text)
    if answers[field.key] == nil then
      report.refuse(('"%s" takes %s, not "%s".'):format(field.caption, field.wants, text))
    end
    dialog.remember(action .. "." .. field.key, text)
  end
  return answers
end

return dialog
