-- @description mmsep: check that stems null in this Reaper
-- @version 1.0
-- @noindex

dofile(debug.getinfo(1, "S").source:match("^@(.*[/\\])") .. "lib/main.lua")("selftest")
