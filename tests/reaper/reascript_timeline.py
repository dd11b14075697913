"""The part of `reascript` that reads and edits tracks, items, takes and sources."""

from pathlib import Path

import numpy as np
from daw import Item, Pointer, Project, Source, Take, Track

SINCE_7 = {"C_LANEPLAYS", "I_FREEMODE"}


class Accessor(Pointer):
    def __init__(self, track):
        self.track = track


class Array(Pointer):
    def __init__(self, size, to_lua):
        self.samples = np.full(size, np.nan)
        self.clear = lambda: self.samples.fill(0)
        self.table = lambda: to_lua(self.samples.tolist())


class TimelineApi:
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

    # Tracks
    def CountTracks(self, project: Project):
        return len(project.tracks)

    def CountSelectedTracks(self, project: Project):
        return sum(bool(track["I_SELECTED"]) for track in project.tracks)

    def GetTrack(self, project: Project, index: int):
        return nth(project.tracks, index)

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
        return nth(track.items, index)

    def CountSelectedMediaItems(self, project: Project):
        return sum(bool(item["B_UISEL"]) for item in project.items)

    def GetSelectedMediaItem(self, project: Project, index: int):
        return nth([item for item in project.items if item["B_UISEL"]], index)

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
        return nth(item.takes, index)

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


def nth(things, index):
    return things[index] if 0 <= index < len(things) else None
