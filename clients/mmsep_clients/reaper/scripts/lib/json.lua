-- @noindex
-- Writes JSON. A table with no keys but 1, 2, ... is a list.

local function encode(value)
  if type(value) == "string" then
    local function escape(char) return ("\\u%04x"):format(char:byte()) end
    return '"' .. value:gsub('[\0-\31"\\]', escape) .. '"'
  elseif math.type(value) == "float" then
    return ("%.17g"):format(value) -- tostring keeps only 14 digits
  elseif type(value) ~= "table" then
    return tostring(value)
  end
  local parts = {}
  if #value > 0 or next(value) == nil then
    for index, entry in ipairs(value) do parts[index] = encode(entry) end
    return "[" .. table.concat(parts, ",") .. "]"
  end
  for key, entry in pairs(value) do parts[#parts + 1] = encode(key) .. ":" .. encode(entry) end
  return "{" .. table.concat(parts, ",") .. "}"
end

return encode
