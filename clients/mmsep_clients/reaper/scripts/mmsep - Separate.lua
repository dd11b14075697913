-- @description mmsep: separate sounds and generate Foley
-- @author mmsep
-- @version 1.0
-- @about
--   Name a sound in the selection and get it as a stem, split a mix into dialogue, music and
--   effects, or generate Foley for the picture. Run "mmsep install reaper" in a terminal first.
-- @provides
--   [main] mmsep - Split into dialogue, music and effects.lua
--   [main] mmsep - Generate Foley.lua
--   [main] mmsep - Self-test.lua
--   [nomain] lib/*.lua

dofile(debug.getinfo(1, "S").source:match("^@(.*[/\\])") .. "lib/main.lua")("separate")
