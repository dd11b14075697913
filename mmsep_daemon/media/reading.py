"""One pass through the sound of a file that PyAV opens, forwards only."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from enum import IntEnum
from fractions import Fraction
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from mmsep_daemon.media import clocks
from mmsep_daemon.media.container import Packet, format_of, open_local, pictures, read_only
from mmsep_daemon.media.holes import Holes
from mmsep_daemon.media.lane import PRE_ROLL_S, Lane, Unsure
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import unreadable
from mmsep_protocol.messages import MAX_CHANNELS

SEEK_FROM_S = 30  # Anything nearer is counted as quickly.
CHECK_PACKETS = 256
APART_S = 60


class Pace(IntEnum):
    """The quickest way in which a pass may get to the part that is wanted."""

    DECODE = 0
    COUNT = 1
    SEEK = 2


class Reading:
    """Raises `Unsure` where a slower pass must take over."""

    def __init__(self, path: Path, pace: Pace) -> None:
        self._path, self.pace = path, pace
        self.ended = False
        self.wanted_from = 0
        self._open = ExitStack()
        with ExitStack() as undo:
            undo.callback(self.close)
            try:
                self.container = self._open.enter_context(open_local(path))
            except av.FFmpegError:
                cause = "it is not audio or video in a known format, or its end is missing"
                raise unreadable(path, cause) from None
            tracks = _tracks(path, self.container)
            read_only(self.container, *tracks)
            starts = [
                Fraction(picture.start_time) * picture.time_base
                for picture in pictures(self.container)
                if picture.start_time is not None and picture.time_base
            ]
            self.picture_s = starts[0] if starts else None
            self.format = format_of(self.container)
            holes = Holes(path, self.format, self._open)
            self.lanes = [Lane(path, t, min(starts, default=None), holes) for t in tracks]
            self._packets = self._demux()
            self._feed_until(lambda: all(lane.rate for lane in self.lanes), lambda: None)
            if not all(lane.rate for lane in self.lanes):
                damaged = any(lane.broken for lane in self.lanes)
                raise unreadable(path, "its sound is damaged" if damaged else "it holds no samples")
            undo.pop_all()
        self.rate = self.lanes[0].rate

    @property
    def position(self) -> int:
        return min(lane.position for lane in self.lanes)

    def advance(self, start: int, end: int, check: Callable[[], None]) -> None:
        """Decodes from `start` until `end` or the sound's end. With no span, it only counts."""
        self.wanted_from = start
        for lane in self.lanes:
            lane.wanted_from = start
            lane.may_count = self.pace >= Pace.COUNT and (lane.can_enter or start == end)
        first = self.lanes[0]
        if (
            self.pace == Pace.SEEK
            and first.may_count
            and clocks.may_seek(self._path, self.container, first)
        ):
            stated = (self.container.duration or 0) * self.rate // av.time_base
            target = min(start, stated) - 2 * PRE_ROLL_S * self.rate
            if target - self.position > SEEK_FROM_S * self.rate:
                self._feed_until(lambda: all(lane.steady for lane in self.lanes), check)
                self._seek(first.origin_s + Fraction(target, self.rate))
        for lane in self.lanes:
            self._feed_until(partial(lane.has_reached, end), check)

    def take(self, start: int, frames: int) -> Audio:
        parts = [lane.take(start, frames) for lane in self.lanes]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def close(self) -> None:
        self._open.close()

    def _demux(self) -> Iterator[tuple[Lane, Packet]]:
        lanes = {lane.track.index: lane for lane in self.lanes}
        try:
            for packet in self.container.demux(tuple(lane.track for lane in self.lanes)):
                if packet.size:
                    yield lanes[packet.stream_index], packet
        except av.FFmpegError as error:
            seconds = self.position / (self.lanes[0].rate or 1)
            cause = f"it is damaged at {seconds:.1f} s ({error.strerror})"
            raise unreadable(self._path, cause) from None
        for lane in self.lanes:  # An empty packet draws out what a decoder still holds.
            last = cast(Packet, av.Packet())
            last.stream, last.time_base = lane.track, lane.track.time_base
            yield lane, last

    def _feed_until(self, done: Callable[[], bool], check: Callable[[], None]) -> None:
        if done():
            return
        for number, (lane, packet) in enumerate(self._packets):
            lane.feed(packet)
            if done():
                return
            if not number % CHECK_PACKETS:
                check()
                self._check_together()
        self.ended = True

    def _check_together(self) -> None:
        """A track that stops would have the others pile up in memory while it is waited for."""
        ahead = max(self.lanes, key=lambda lane: lane.position)
        if ahead.position - self.position > APART_S * ahead.rate:
            seconds = self.position / ahead.rate
            raise unreadable(self._path, f"one of its sound tracks breaks off at {seconds:.1f} s")

    def _seek(self, seconds: Fraction) -> None:
        first = self.lanes[0]
        if self.ended:
            return
        if self.format == "mxf":
            seconds -= seconds % clocks.CYCLE_S
        try:
            stamp = round(seconds / float(first.track.time_base or 1))
            self.container.seek(stamp, stream=first.track, any_frame=True)
        except av.FFmpegError:
            raise Unsure from None
        self._packets = self._demux()
        waiting = set(self.lanes)
        for lane, packet in self._packets:
            if lane in waiting:
                waiting.remove(lane)
                self._land(lane, packet)
            lane.feed(packet)
            if not waiting:
                return

    def _land(self, lane: Lane, packet: Packet) -> None:
        if not lane.steady or packet.pts is None or lane.steady[0].pts is None:
            raise Unsure
        known, position = lane.steady
        frames = Fraction((packet.pts - (known.pts or 0)) * lane.rate) * packet.time_base
        if frames % 1 or frames <= 0:
            raise Unsure
        # Tracks that are read together were written together, so the first answers for all.
        if lane is self.lanes[0] and not clocks.exact(
            self._path, self.container, lane, known, packet, int(frames)
        ):
            raise Unsure
        lane.leap(position + int(frames))


def _tracks(path: Path, container: InputContainer) -> list[av.AudioStream]:
    """The first sound track. A master may have it as a run of mono tracks, one for each channel."""
    tracks = container.streams.audio
    if not tracks:
        raise unreadable(path, "it has no sound track")
    if tracks[0].codec_context is None:
        raise unreadable(path, "its sound is in a codec that FFmpeg cannot decode")

    def kind(track: av.AudioStream) -> tuple[object, ...] | None:
        codec = track.codec_context
        if codec is None or not codec.name.startswith("pcm_") or codec.channels != 1:
            return None
        return codec.name, codec.rate, track.start_time, track.duration, track.language

    run = takewhile(lambda track: kind(track) == kind(tracks[0]), tracks[:MAX_CHANNELS])
    return list(run) if kind(tracks[0]) else [tracks[0]]
