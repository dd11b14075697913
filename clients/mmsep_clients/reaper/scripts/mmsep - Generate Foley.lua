-- @description mmsep: generate Foley
-- @version 1.0
-- @noindex

dofile(debug.getinfo(1, "S").source:match("^@(.*[/\\])") .. "lib/main.lua")("foley")
