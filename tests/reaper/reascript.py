"""The calls of stock Reaper that the actions may use, after its API pages for 6.47 and 7.08.

Each method's annotations are its documented arguments, which `standin` holds every call to.
"""

import os
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from daw import Item, Pointer, Project, Source, Take, Track, guid

NEW_TAB = 40859
SINCE_7 = {"C_LANEPLAYS", "I_FREEMODE"}


class Accessor(Pointer):
    def __init__(self, track):
        self.track = track


class Array(Pointer):
    def __init__(self, size, to_lua):
        self.samples = np.full(size, np.nan)
        self.clear = lambda: self.samples.fill(0)
        self.table = lambda: to_lua(self.samples.tolist())


class Api:
    def __init__(self, app):
        self._app = app

    def _get(self, pointer, key):
        assert self._app.version >= 7 or key not in SINCE_7, f"Reaper 6 has no {key}"
        return float(pointer[key])

    def _set(self, pointer, project, key, value):
        self._edit(project)
        assert key in pointer.values and key != "C_LANEPLAYS", f"{key} cannot be set"
        assert np.isfinite(value) and (key[0] == "D" or value == int(value)), (key, value)
        assert key != "I_NCHAN" or value in range(2, 129, 2), value
        pointer.values[key] = value
        if key.endswith("SHAPE"):
            pointer.values[f"D{key[1:-5]}DIR"] = 0
        return True

    def _string(self, pointer, project, key, value, setting):
        assert key in pointer.strings or key.startswith("P_EXT:"), key
        if setting:
            self._edit(project)
            pointer.strings[key] = value
        return key in pointer.strings, pointer.strings.get(key, "")

    def _edit(self, project):
        assert self._app.undoing is project, "an edit outside its project's undo block"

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
        return _nth(sorted(entry.name for entry in os.scandir(path) if entry.is_file()), index)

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

    # Tracks
    def CountTracks(self, project: Project):
        return len(project.tracks)

    def CountSelectedTracks(self, project: Project):
        return sum(bool(track["I_SELECTED"]) for track in project.tracks)

    def GetTrack(self, project: Project, index: int):
        return _nth(project.tracks, index)

    def GetParentTrack(self, track: Track):
        return track.parent

    def GetTrackName(self, track: Track):
        return True, track.name or f"Track {track.project.tracks.index(track) + 1}"

    def InsertTrackAtIndex(self, index: int, defaults: bool):
        self._edit(self._app.project)
        Track(self._app.project, index=index)

    def GetMediaTrackInfo_Value(self, track: Track, key: str):
        if key == "IP_TRACKNUMBER":
            return track.project.tracks.index(track) + 1.0
        return self._get(track, key)

    def SetMediaTrackInfo_Value(self, track: Track, key: str, value: float):
        return self._set(track, track.project, key, value)

    def GetSetMediaTrackInfo_String(self, track: Track, key: str, value: str, setting: bool):
        return self._string(track, track.project, key, value, setting)

    # Items
    def CountTrackMediaItems(self, track: Track):
        return len(track.items)

    def GetTrackMediaItem(self, track: Track, index: int):
        return _nth(track.items, index)

    def CountSelectedMediaItems(self, project: Project):
        return sum(bool(item["B_UISEL"]) for item in project.items)

    def GetSelectedMediaItem(self, project: Project, index: int):
        return _nth([item for item in project.items if item["B_UISEL"]], index)

    def GetMediaItem_Track(self, item: Item):
        return item.track

    def GetMediaItemInfo_Value(self, item: Item, key: str):
        return self._get(item, key)

    def SetMediaItemInfo_Value(self, item: Item, key: str, value: float):
        return self._set(item, item.track.project, key, value)

    def GetItemStateChunk(self, item: Item, buffer: str, undo: bool):
        return True, "<ITEM\n" + "\nTAKE\n".join("\n".join(t.chunk()) for t in item.takes) + "\n>\n"

    def AddMediaItemToTrack(self, track: Track):
        self._edit(track.project)
        return Item(track)

    def SplitMediaItem(self, item: Item, position: float):
        self._edit(item.track.project)
        return item.split(position)

    # Takes
    def CountTakes(self, item: Item):
        return len(item.takes)

    def GetTake(self, item: Item, index: int):
        return _nth(item.takes, index)

    def GetActiveTake(self, item: Item):
        return item.take

    def SetActiveTake(self, take: Take):
        self._edit(take.item.track.project)
        take.item.take = take

    def AddTakeToMediaItem(self, item: Item):
        self._edit(item.track.project)
        item.take = Take(item)
        return item.take

    def GetMediaItemTakeByGUID(self, project: Project, guid: str):
        takes = (take for item in project.items for take in item.takes)
        return next((take for take in takes if take.strings["GUID"] == guid), None)

    def GetMediaItemTake_Item(self, take: Take):
        return take.item

    def GetTakeName(self, take: Take):
        return take.strings["P_NAME"]

    def GetMediaItemTakeInfo_Value(self, take: Take, key: str):
        return self._get(take, key)

    def SetMediaItemTakeInfo_Value(self, take: Take, key: str, value: float):
        return self._set(take, take.item.track.project, key, value)

    def GetSetMediaItemTakeInfo_String(self, take: Take, key: str, value: str, setting: bool):
        return self._string(take, take.item.track.project, key, value, setting)

    def TakeIsMIDI(self, take: Take):
        return take.source.kind == "MIDI"

    def GetTakeNumStretchMarkers(self, take: Take):
        return take.stretch_markers

    def TakeFX_GetCount(self, take: Take):
        return take.fx

    def CountTakeEnvelopes(self, take: Take):
        return take.envelopes

    # Sources
    def GetMediaItemTake_Source(self, take: Take):
        return take.source

    def SetMediaItemTake_Source(self, take: Take, source: Source):
        self._edit(take.item.track.project)
        take.source = source
        return True

    def GetMediaSourceParent(self, source: Source):
        return source.parent

    def PCM_Source_GetSectionInfo(self, source: Source):
        return bool(source.parent), 0.0, source.seconds, source.reverse

    def GetMediaSourceType(self, source: Source):
        return source.kind

    def GetMediaSourceFileName(self, source: Source):
        return str(source.path or "")

    def GetMediaSourceLength(self, source: Source):
        return source.seconds * self._app.online, source.kind == "MIDI"

    def GetMediaSourceSampleRate(self, source: Source):
        return source.rate * self._app.online

    def GetMediaSourceNumChannels(self, source: Source):
        return source.channels * self._app.online

    def PCM_Source_CreateFromFile(self, path: str):
        return Source(path) if Path(path).is_file() else None

    def PCM_Source_Destroy(self, source: Source):
        assert all(take.source is not source for i in self._app.project.items for take in i.takes)
        source.alive = False

    def PCM_Source_BuildPeaks(self, source: Source, mode: int):
        if mode == 2 and source.peaks_left == 0:
            self._app.peaks.add(source.path)
        source.peaks_left = {0: 100, 1: (source.peaks_left or 0) - 50, 2: 0}[mode]
        return source.peaks_left

    def CreateTrackAudioAccessor(self, track: Track):
        return Accessor(track)

    def DestroyAudioAccessor(self, accessor: Accessor):
        accessor.alive = False

    def GetAudioAccessorSamples(
        self, accessor: Accessor, rate: int, channels: int, start: float, frames: int, into: Array
    ):
        sound = accessor.track.play_items(start + np.arange(frames) / rate)
        into.samples[: frames * channels] = sound[:channels].T.ravel()
        return 1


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


def _nth(things, index):
    return things[index] if 0 <= index < len(things) else None
