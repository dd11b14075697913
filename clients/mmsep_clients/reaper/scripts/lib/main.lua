-- @noindex
-- Runs an action as a coroutine. It yields wherever it waits, and Reaper goes on meanwhile.

local here = debug.getinfo(1, "S").source:match("^@(.*[/\\])")
-- package.path cannot hold a folder with ";" or "?" in its name.
table.insert(package.searchers, 1, function(name)
  local chunk, fault = loadfile(here .. name .. ".lua")
  return chunk or error({ refusal = fault .. '\nRun "mmsep install reaper" again.' })
end)

local report = require("report")

return function(name)
  local action = coroutine.create(function() require(name)() end)

  local function step()
    local ok, fault = coroutine.resume(action)
    if coroutine.status(action) ~= "dead" then return reaper.defer(step) end
    gfx.quit()
    if not ok then
      local refusal = type(fault) == "table" and fault.refusal
      report.fail(refusal or debug.traceback(action, tostring(fault)))
    end
    report.show()
  end

  reaper.defer(step) -- A script that defers gets no undo point but the one that it makes.
end
