"""`mmsep install reaper`, the manual's commands, and the stand-in's own strictness."""

import json
import os
import re
import shlex
import sys

import lupa.lua54
import pytest
from daw import Track
from hypothesis import given
from hypothesis import strategies as st
from standin import BOTH

from helpers import ROOT, lines, mmsep
from mmsep_clients.reaper import lua

OWN_KEYS = b'KEY 1 65 40001 0\r\nSCR 4 0 RS1 "Custom: caf\xe9.lua" caf\xe9.lua'


def test_the_manuals_commands_list_every_action(tmp_path):
    usual = "Library/Application Support" if sys.platform == "darwin" else ".config"
    folders = tmp_path / usual / "REAPER", tmp_path / "Portable REAPER"
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/reaper.md").read_text(), re.S)
    env = {"HOME": str(tmp_path), "PATH": ""}
    for folder, command in zip(folders, "".join(blocks).splitlines(), strict=True):
        folder.mkdir(parents=True)
        (folder / "reaper.ini").touch()
        done = mmsep(*shlex.split(command, comments=True)[1:], env=env, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        listed = [shlex.split(line) for line in (folder / "reaper-kb.ini").read_text().splitlines()]
        assert len({line[3] for line in listed}) == 4
        for *_, path in listed:
            script = folder / "Scripts" / path
            assert script.stem in done.stdout
            assert re.match(r"-- @description .*\n(-- .*\n)*-- @version \d", script.read_text())


def test_installing_again_keeps_the_users_shortcuts(resources):
    keymap = resources / "reaper-kb.ini"
    keymap.write_bytes(OWN_KEYS)
    (line,) = lines(mmsep("install", "reaper", "--portable", resources, "--json"))
    assert (line["folder"], len(line["actions"])) == (str(resources / "Scripts/mmsep"), 4)
    first = keymap.read_bytes()
    assert first.startswith(OWN_KEYS + b"\r\nSCR 4 0 RS") and first.count(b"\r\n") == 6
    keymap.write_bytes(rewritten := first.replace(b"mmsep/", b"mmsep\\"))
    assert mmsep("install", "reaper", "--portable", resources).returncode == 0
    assert keymap.read_bytes() == rewritten


@pytest.mark.parametrize(
    ("name", "files", "words"),
    [
        ("empty", [], "Start Reaper once"),
        ('12" mix', ["reaper.ini"], "double quote"),
        ("blocked", ["reaper.ini", "Scripts"], "cannot be written"),
    ],
)
def test_a_folder_that_will_not_do_is_refused_and_left_alone(tmp_path, name, files, words):
    (folder := tmp_path / name).mkdir()
    for file in files:
        (folder / file).touch()
    done = mmsep("install", "reaper", "--portable", folder, "--json")
    assert done.returncode == 1 and words in lines(done)[0]["error"]["message"]
    assert sorted(path.name for path in folder.iterdir()) == sorted(files)


@pytest.mark.parametrize(
    ("old", "new"), [(lua.stamp(), "older"), ("python", "gone"), ("return", "re turn")]
)
def test_a_stale_install_says_to_install_again(reaper, stereo, old, new):
    config = reaper.resources / "Scripts/mmsep/lib/config.lua"
    config.write_text(re.sub(f'(?<!\\["){old}', new, config.read_text()))
    Track(reaper.project).add(stereo, 0, 1, B_UISEL=1)
    reaper.run("Split")
    assert 'Run "mmsep install reaper" again' in reaper.boxes[0]


@given(st.text(), st.floats(allow_nan=False, allow_infinity=False))
def test_any_text_and_time_cross_to_lua_and_back(text, number):
    runtime = lupa.lua54.LuaRuntime()
    encode = runtime.globals().dofile(os.fspath(lua.SCRIPTS / "lib/json.lua"))
    value = {"text": text, "list": [number, True, []]}
    assert json.loads(encode(runtime.eval(lua.literal(value))), parse_int=float) == value


@BOTH
@pytest.mark.parametrize(
    "code",
    [
        "reaper.BR_GetMediaItemGUID(item)",
        "reaper.CountTracks()",
        "reaper.GetTrack(0, 0.5)",
        "reaper.CountTakes(reaper.GetTrack(0, 0))",
        "reaper.GetMediaItemInfo_Value(item, 'D_PLAYRATE')",
        "reaper.GetItemStateChunk(item, '', 0)",
        "reaper.SetMediaItemInfo_Value(item, 'B_MUTE', 1)",
        "reaper.ExecProcess('/bin/true', 0)",
        "local _ = item.D_VOL",
        "leaked = 1",
    ],
)
def test_the_stand_in_rejects_what_reaper_lacks(reaper, stereo, code):
    Track(reaper.project).add(stereo, 0, 1, B_UISEL=1)
    reaper.start("Split")
    assert reaper.lua.eval("_VERSION") == {6: "Lua 5.3", 7: "Lua 5.4"}[reaper.version]
    reaper.lua.execute(
        f"local item = reaper.GetSelectedMediaItem(0, 0) pcall(function() {code} end)"
    )
    assert len(reaper.faults) == 1
