-- @noindex
-- Makes and cuts items.

local items = {}

local get, get_take = reaper.GetMediaItemInfo_Value, reaper.GetMediaItemTakeInfo_Value

function items.set(item, values)
  for key, value in pairs(values) do reaper.SetMediaItemInfo_Value(item, key, value) end
end

function items.set_take(take, values)
  for key, value in pairs(values) do reaper.SetMediaItemTakeInfo_Value(take, key, value) end
end

-- With no loop and no fades, whatever the defaults for new items are.
function items.add(track, from, to)
  local item = reaper.AddMediaItemToTrack(track)
  items.set(item, { D_POSITION = from, D_LENGTH = to - from, B_LOOPSRC = 0 })
  items.set(item, { D_FADEINLEN = 0, D_FADEOUTLEN = 0 })
  return item
end

function items.add_take(item, path, name, offset)
  local take = reaper.AddTakeToMediaItem(item)
  reaper.SetMediaItemTake_Source(take, reaper.PCM_Source_CreateFromFile(path))
  reaper.GetSetMediaItemTakeInfo_String(take, "P_NAME", name, true)
  items.set_take(take, { D_STARTOFFS = offset })
  return take
end

-- Returns the right half. The halves butt, though Reaper's preferences may fade or overlap them:
-- anything else would be heard between the source and its stems.
function items.cut(item, time)
  local right = reaper.SplitMediaItem(item, time)
  local early = time - get(right, "D_POSITION")
  for index = 0, reaper.CountTakes(right) - 1 do
    local take = reaper.GetTake(right, index)
    if take then
      local offset = get_take(take, "D_STARTOFFS") + early * get_take(take, "D_PLAYRATE")
      items.set_take(take, { D_STARTOFFS = offset })
    end
  end
  items.set(right, { D_POSITION = time, D_LENGTH = get(right, "D_LENGTH") - early })
  items.set(right, { D_FADEINLEN = 0, D_FADEINLEN_AUTO = -1 })
  items.set(item, { D_LENGTH = time - get(item, "D_POSITION") })
  items.set(item, { D_FADEOUTLEN = 0, D_FADEOUTLEN_AUTO = -1 })
  return right
end

return items
