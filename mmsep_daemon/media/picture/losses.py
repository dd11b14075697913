"""Notices frames that a demuxer passed over in silence, on its way through a damaged stretch.

A hole in the timestamps is no proof, since a file of variable rate has one for each held frame.
"""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import TypeAlias

import av

from mmsep_daemon.media.container import open_local, pictures

Packet: TypeAlias = "av.Packet[av.VideoStream]"

HOLE = Fraction(7, 4)  # in frames; pull-down makes steps of one and a half
GUESSED_HOLE = 8  # A program stream stamps only some frames, and FFmpeg guesses the rest.
FLAG_REACH = 4  # A transport stream flags a packet up to this many before the hole that it found.


class Losses:
    def __init__(self, path: Path, format: str, intra_only: bool) -> None:
        self._path, self._format, self._intra_only = path, format, intra_only
        self._last: Packet | None = None
        self._since_flag = FLAG_REACH
        self._skipped: int | None = None  # the bytes between the last two packets

    def before(self, packet: Packet) -> bool:
        """Give it every packet, in order."""
        last, flagged = self._last, self._since_flag < FLAG_REACH
        self._last, self._since_flag = packet, 0 if packet.is_corrupt else self._since_flag + 1
        if last is None or last.dts is None or packet.dts is None or not last.duration:
            return False
        step = Fraction(packet.dts - last.dts, last.duration)
        if self._format == "mpeg":
            return step > GUESSED_HOLE
        if self._format == "mxf":
            return step > HOLE or (self._intra_only and self._misplaced(last, packet))
        return flagged and step > HOLE

    def _misplaced(self, last: Packet, packet: Packet) -> bool:
        """MXF's frames are counted as they come, so after a loss only its index knows better."""
        usual, self._skipped = self._skipped, (packet.pos or 0) - (last.pos or 0) - last.size
        if usual is not None and self._skipped - usual < last.size / 2:
            return False
        with suppress(av.FFmpegError), open_local(self._path) as container:
            stream = pictures(container)[0]
            container.seek(following := (packet.dts or 0) + 1, stream=stream)
            found = next(container.demux(stream))
            return found.dts == following and (found.pos or 0) <= (packet.pos or 0)
        return False
