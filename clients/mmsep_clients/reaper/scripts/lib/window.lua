-- @noindex
-- The progress window.

local window = {}

local WIDTH, HEIGHT, MARGIN = 520, 132, 14
local BUTTON = { x = WIDTH - MARGIN - 84, y = 92, w = 84, h = 26 }
local ESCAPE, CLOSED = 27, -1

local heading, footer

function window.open(title, folder)
  heading, footer = title, "To " .. folder
  gfx.init("mmsep", WIDTH, HEIGHT)
  gfx.setfont(1, "Arial", 15)
end

local function write(text, x, y)
  gfx.x, gfx.y = x, y
  gfx.drawstr(text)
end

local function draw(text, fraction)
  gfx.set(0.25, 0.25, 0.25)
  gfx.rect(MARGIN, 62, WIDTH - 2 * MARGIN, 18)
  gfx.rect(BUTTON.x, BUTTON.y, BUTTON.w, BUTTON.h)
  gfx.set(0.3, 0.65, 0.9)
  gfx.rect(MARGIN, 62, (WIDTH - 2 * MARGIN) * fraction, 18)
  gfx.set(0.95, 0.95, 0.95)
  write(heading, MARGIN, MARGIN)
  write(footer, MARGIN, 36)
  write(text, MARGIN, BUTTON.y + 5)
  write("Cancel", BUTTON.x + 20, BUTTON.y + 5)
  gfx.update()
end

-- Lets Reaper run for a moment. False if the editor has cancelled.
function window.wait(text, fraction)
  draw(text, fraction)
  coroutine.yield()
  local key, x, y = gfx.getchar(), gfx.mouse_x - BUTTON.x, gfx.mouse_y - BUTTON.y
  local clicked = gfx.mouse_cap & 1 == 1 and x >= 0 and x < BUTTON.w and y >= 0 and y < BUTTON.h
  return not (clicked or key == ESCAPE or key == CLOSED)
end

return window
