"""Reaper's projects, tracks, items and takes, and what they sound like."""

import copy
import uuid
from pathlib import Path
from typing import ClassVar

import av
import numpy as np
import soundfile

from helpers import noise, read

VIDEO_DECODER = {".mov", ".mp4", ".m4a", ".png"}


def scene(channels, seconds, rate=48000):
    """A siren in noise, so that both stems of a separation have something in them."""
    times = np.arange(seconds * rate) / rate
    phase = 2 * np.pi * 900 * times + 600 * np.sin(np.pi * times)
    return 0.2 * np.sin(phase) + 0.05 * np.sin(3 * phase) + noise(channels, len(times), peak=0.1)


class Pointer:
    """What Lua holds as userdata. `values` has the documented keys, and no others."""

    alive = True
    DEFAULTS: ClassVar = {}

    def __init__(self, **values):
        self.values = dict(self.DEFAULTS)
        assert values.keys() <= self.values.keys(), values
        self.values |= values

    def __getitem__(self, key):
        return self.values[key]


def guid():
    return f"{{{str(uuid.uuid4()).upper()}}}"


class Source(Pointer):
    def __init__(self, path=None, parent=None, reverse=False, kind=None):
        self.path, self.parent, self.reverse = path, parent, reverse
        self.kind = kind or ("SECTION" if parent else "WAVE")
        self.rate = self.channels = 0
        self.seconds = 0.0
        self.samples = None
        self.peaks_left = None
        if path and Path(path).suffix in VIDEO_DECODER:
            self.kind = "VIDEO"
            with av.open(str(path)) as file:
                self.seconds = (file.duration or 0) / av.time_base
                if file.streams.audio:
                    stream = file.streams.audio[0]
                    self.rate, self.channels = stream.cctx.rate, stream.cctx.layout.nb_channels
                    planar = av.AudioResampler("fltp")
                    frames = [f for frame in file.decode(stream) for f in planar.resample(frame)]
                    self.samples = np.concatenate([frame.to_ndarray() for frame in frames], 1)
        elif path:
            info = soundfile.info(path)
            self.rate, self.channels, self.seconds = info.samplerate, info.channels, info.duration

    def at(self, seconds):
        samples = read(self.path) if self.samples is None else self.samples
        frames = np.arange(-1, samples.shape[1] + 1)
        return np.stack([np.interp(seconds * self.rate, frames, np.pad(c, 1)) for c in samples])


class Take(Pointer):
    DEFAULTS: ClassVar = {
        "D_STARTOFFS": 0, "D_VOL": 1, "D_PAN": 0, "D_PANLAW": -1, "D_PLAYRATE": 1, "D_PITCH": 0,
        "B_PPITCH": 1, "I_CHANMODE": 0, "I_PITCHMODE": -1,
    }  # fmt: skip

    def __init__(self, item, source=None, **values):
        super().__init__(**values)
        self.item, self.source = item, source
        self.strings = {"P_NAME": Path(source.path or "").name if source else "", "GUID": guid()}
        self.stretch_markers = self.fx = self.envelopes = 0
        self.state, self.source_state = [], []
        item.takes.append(self)

    def chunk(self):
        source = self.source
        return [
            f'NAME "{self.strings["P_NAME"]}"',
            f"GUID {self.strings['GUID']}",
            *(f"<SOURCE {source.kind}", *self.source_state, f'FILE "{source.path}"', ">"),
            *self.state,
        ]


class Item(Pointer):
    DEFAULTS: ClassVar = {
        "D_POSITION": 0, "D_LENGTH": 0, "D_VOL": 1, "D_SNAPOFFSET": 0, "B_MUTE": 0, "B_LOOPSRC": 1,
        "B_UISEL": 0, "B_ALLTAKESPLAY": 0, "C_LOCK": 0, "C_BEATATTACHMODE": -1, "C_LANEPLAYS": 1,
        "D_FADEINLEN": 0.01, "D_FADEINLEN_AUTO": -1, "C_FADEINSHAPE": 1, "D_FADEINDIR": 0,
        "D_FADEOUTLEN": 0.01, "D_FADEOUTLEN_AUTO": -1, "C_FADEOUTSHAPE": 1, "D_FADEOUTDIR": 0,
    }  # fmt: skip

    def __init__(self, track, **values):
        super().__init__(**values)
        self.track, self.takes, self.take = track, [], None
        track.unsorted.append(self)

    @property
    def span(self):
        return self["D_POSITION"], self["D_POSITION"] + self["D_LENGTH"]

    def delete(self):
        self.track.unsorted.remove(self)
        for pointer in (self, *self.takes):
            pointer.alive = False

    def split(self, time, overlap=0.01):
        """As with the preference that overlaps and crossfades the halves."""
        start, end = self.span
        if not start < time < end:
            return None
        early = min(overlap, time - start)
        right = Item(self.track, **self.values)
        for take in self.takes:
            twin = Take(right, copy.copy(take.source), **take.values)
            twin.strings["P_NAME"] = take.strings["P_NAME"]
            twin.values["D_STARTOFFS"] += (time - early - start) * take["D_PLAYRATE"]
            right.take = twin if take is self.take else right.take
        right.values |= {"D_POSITION": time - early, "D_LENGTH": end - time + early}
        right.values |= {"D_FADEINLEN": 0.01, "D_FADEINLEN_AUTO": early}
        right.values["D_FADEOUTLEN"] = min(right["D_FADEOUTLEN"], right["D_LENGTH"])
        self.values |= {"D_LENGTH": time - start, "D_FADEOUTLEN": 0.01, "D_FADEOUTLEN_AUTO": early}
        self.values["D_FADEINLEN"] = min(self["D_FADEINLEN"], self["D_LENGTH"])
        return right

    def _fade(self, side, seconds):
        automatic = self[f"D_FADE{side}LEN_AUTO"]
        length = automatic if automatic > 0 else self[f"D_FADE{side}LEN"]
        curve = (1 + self[f"C_FADE{side}SHAPE"]) * 2 ** self[f"D_FADE{side}DIR"]
        return np.clip(seconds / length, 0, 1) ** curve if length else 1

    def play(self, times):
        """`(channels, frames)`. The curves are not Reaper's, but every setting is heard."""
        take, (start, end) = self.take, self.span
        if self["B_MUTE"] or self["C_LANEPLAYS"] < 1 or not (take and take.source.rate):
            return np.zeros((2, len(times)))
        seconds = take["D_STARTOFFS"] + (times - start) * take["D_PLAYRATE"]
        sound = take.source.at(seconds % take.source.seconds if self["B_LOOPSRC"] else seconds)
        modes = {0: sound, 1: sound[::-1], 2: sound.mean(0)[None], 3: sound[:1], 4: sound[-1:]}
        sound = modes[take["I_CHANMODE"]]
        sound = np.repeat(sound, 2, 0) if len(sound) == 1 else sound.copy()
        sound[:2] *= np.minimum(1, [[1 - take["D_PAN"]], [1 + take["D_PAN"]]])
        gain = self._fade("IN", times - start) * self._fade("OUT", end - times)
        inside = (start - 1e-9 <= times) & (times < end - 1e-9)
        return sound * gain * inside * self["D_VOL"] * take["D_VOL"]


class Track(Pointer):
    DEFAULTS: ClassVar = {
        "B_MUTE": 0, "I_SELECTED": 0, "I_NCHAN": 2, "I_FOLDERDEPTH": 0, "I_FREEMODE": 0, "D_VOL": 1,
        "D_PANLAW": -1, "B_MAINSEND": 1,
    }  # fmt: skip

    def __init__(self, project, name="", index=None, **values):
        super().__init__(**values)
        self.project, self.unsorted = project, []
        self.strings = {"P_NAME": name, "P_RAZOREDITS": "", "GUID": guid()}
        project.tracks.insert(len(project.tracks) if index is None else index, self)

    @property
    def name(self):
        return self.strings["P_NAME"]

    @property
    def items(self):
        return sorted(self.unsorted, key=lambda item: item.span)

    @property
    def parent(self):
        folders = []
        for track in self.project.tracks[: self.project.tracks.index(self)]:
            depth = int(track["I_FOLDERDEPTH"])
            folders = [*folders, track] if depth == 1 else folders[: max(0, len(folders) + depth)]
        return folders[-1] if folders else None

    @property
    def children(self):
        return [track for track in self.project.tracks if track.parent is self]

    def add(self, source, position, length, take=None, **values):
        item = Item(self, D_POSITION=position, D_LENGTH=length, **values)
        item.take = Take(
            item, source if isinstance(source, Source) else Source(source), **take or {}
        )
        return item

    def play_items(self, times):
        return _mix([item.play(times) for item in self.items], self["I_NCHAN"], times)

    def play(self, times):
        heard = [self.play_items(times), *(track.play(times) for track in self.children)]
        law = self.project.pan_law if self["D_PANLAW"] < 0 else self["D_PANLAW"]
        gain = self["D_VOL"] * law * self["B_MAINSEND"] * (not self["B_MUTE"])
        return gain * _mix(heard, self["I_NCHAN"], times)


class Project(Pointer):
    def __init__(self, media):
        self.media, self.tracks = Path(media), []
        self.time_selection = 0.0, 0.0
        self.markers = []  # (is_region, start, end)
        self.rate, self.pan_law = None, 0.707
        self.ext_state, self.undo = {}, []

    @property
    def items(self):
        return [item for track in self.tracks for item in track.items]

    def close(self):
        for pointer in (self, *self.tracks, *self.items, *(t for i in self.items for t in i.takes)):
            pointer.alive = False

    def play(self, seconds=8):
        times = np.arange(seconds * 48000) / 48000
        return _mix([track.play(times) for track in self.tracks if not track.parent], 6, times)


def _mix(sounds, channels, times):
    mixed = np.zeros((int(channels), len(times)))
    for sound in sounds:
        mixed[: len(sound)] += sound[: len(mixed)]
    return mixed
