"""The calls of stock Reaper that the actions may use, after its API pages for 6.47 and 7.08.

Each method's annotations are its documented arguments, which `standin` holds every call to.
"""

import os
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from daw import Project, Track, guid
from reascript_timeline import Array, TimelineApi, nth

NEW_TAB = 40859


class Api(TimelineApi):
    # The script, and the application
    def defer(self, function: Callable):
        self._app.deferred.append(function)

    def atexit(self, function: Callable):
        self._app.at_exit.append(function)

    def new_array(self, size: int):
        return Array(size, self._app.lua.table_from)

    def time_precise(self):
        return time.monotonic() * self._app.speed + self._app.slept_s

    def genGuid(self, buffer: str):
        return guid()

    def GetAppVersion(self):
        return {6: "6.47/linux-x86_64", 7: "7.08/linux-x86_64"}[self._app.version]

    def GetResourcePath(self):
        return str(self._app.resources)

    def GetPlayState(self):
        return self._app.play_state

    def GetExtState(self, section: str, key: str):
        return self._app.ext_state.get((section, key), "")

    def SetExtState(self, section: str, key: str, value: str, persist: bool):
        assert persist and "\n" not in value
        self._app.ext_state[section, key] = value.strip().strip("\"'")  # as an ini file gives it

    def Main_OnCommand(self, command: int, flag: int):
        assert (command, flag) == (NEW_TAB, 0)
        self._app.new_tab()

    def ExecProcess(self, command: str, timeout_ms: int):
        assert timeout_ms == -1, "Reaper would wait"
        words = shlex.split(command)
        assert Path(words[0]).is_absolute()
        self._app.launched(command, Path(words[-1]).read_bytes())
        env = {"PATH": "", "OMP_NUM_THREADS": "1"}
        self._app.processes.append(subprocess.Popen(words, env=env, cwd=self._app.resources))
        return "259\n"

    def file_exists(self, path: str):
        return Path(path).is_file()

    def RecursiveCreateDirectory(self, path: str, ignored: int):
        Path(path).mkdir(parents=True, exist_ok=True)
        return 1

    def EnumerateFiles(self, path: str, index: int):
        return nth(sorted(entry.name for entry in os.scandir(path) if entry.is_file()), index)

    # Dialogs and drawing
    def GetUserInputs(self, title: str, count: int, captions: str, defaults: str):
        captions = captions.split(",")
        extras = dict(extra.split("=") for extra in captions[count:])
        assert count <= 16 and extras.keys() <= {"extrawidth", "separator"}
        assert not any(defaults.count(quote) % 2 for quote in "'\""), "the fields would shift"
        assert defaults.count("(") == defaults.count(")"), "the fields would shift"
        separator = extras.get("separator", ",")
        fields = dict(zip(captions[:count], defaults.split(separator), strict=True))
        typed = self._app.fill_in(title, fields)
        return typed is not None, separator.join(typed or ())

    def ShowMessageBox(self, text: str, title: str, kind: int):
        assert kind == 0 and not self._app.undoing
        self._app.boxes.append(text)
        return 1

    def ShowConsoleMsg(self, text: str):
        self._app.console += text

    def PreventUIRefresh(self, count: int):
        self._app.frozen += count

    def UpdateArrange(self):
        assert not self._app.frozen

    def TrackList_AdjustWindows(self, minor: bool):
        assert not self._app.frozen

    # Projects
    def EnumProjects(self, index: int):
        assert index == -1
        return self._app.project, ""

    def SelectProjectInstance(self, project: Project):
        assert not self._app.play_state, "the transport would stop"
        self._app.project = project

    def ValidatePtr2(self, project: Project, pointer: object, kind: str):
        wanted = {"ReaProject*": Project, "MediaTrack*": Track}[kind]
        inside = wanted is Project or pointer in project.tracks
        return isinstance(pointer, wanted) and pointer.alive and inside

    def GetProjectPathEx(self, project: Project):
        return str(project.media)

    def GetSetProjectInfo(self, project: Project, key: str, value: float, setting: bool):
        assert not setting
        known = {"PROJECT_SRATE_USE": bool(project.rate), "PROJECT_SRATE": project.rate or 44100}
        return float(known[key])

    def GetProjExtState(self, project: Project, name: str, key: str):
        value = project.ext_state.get((name, key), "")
        return int(bool(value)), value

    def SetProjExtState(self, project: Project, name: str, key: str, value: str):
        project.ext_state[name, key] = value
        if not value:
            del project.ext_state[name, key]
        return len(project.ext_state)

    def GetSet_LoopTimeRange2(
        self, project: Project, setting: bool, loop: bool, start: float, end: float, seek: bool
    ):
        assert not (setting or loop)
        return tuple(map(float, project.time_selection))

    def EnumProjectMarkers3(self, project: Project, index: int):
        if index >= len(project.markers):
            return 0, False, 0.0, 0.0, "", 0, 0
        region, start, end = project.markers[index]
        return index + 1, region, float(start), float(end), "", index + 1, 0

    def Undo_BeginBlock2(self, project: Project):
        assert not self._app.undoing and not self._app.play_state & 4
        self._app.undoing = project

    def Undo_EndBlock2(self, project: Project, description: str, flags: int):
        assert self._app.undoing is project and flags == -1
        self._app.undoing = None
        project.undo.append(description)


class Gfx:
    def __init__(self, app):
        self._app = app
        self._drawn = []

    def init(self, name: str, width: int, height: int):
        self._app.window = []

    def setfont(self, index: int, face: str, size: int):
        assert 1 <= index <= 16 and 8 <= size <= 100

    def set(self, red: float, green: float, blue: float):
        assert 0 <= min(red, green, blue) <= max(red, green, blue) <= 1

    def rect(self, x: float, y: float, width: float, height: float):
        assert min(x, y, width, height) >= 0

    def drawstr(self, text: str):
        self._drawn.append(text)

    def update(self):
        self._app.window, self._drawn = self._drawn, []

    def getchar(self):
        return self._app.key

    def quit(self):
        self._app.window = None
