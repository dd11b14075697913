"""Tells a hole that a track was recorded with from sound that a demuxer could not read."""

from contextlib import ExitStack, suppress
from pathlib import Path

import av
from av.container import InputContainer

from mmsep_daemon.media.container import Packet, open_local

GAP_S = 0.05  # Timestamps wander by less than this; more is a hole in the track.
MXF_GAP_S = 0.001  # MXF has no holes, and its timestamps are counts of samples.
LOOK_BACK_S = 3  # Ogg's timestamps show a loss one page late.
STRAY_BYTES = 1024  # more than the headers between two packets


class Holes:
    """`stack` closes what this opens."""

    def __init__(self, path: Path, format: str, stack: ExitStack) -> None:
        self._path, self._format, self._stack = path, format, stack
        self._witness: InputContainer | None = None
        self.least_s = MXF_GAP_S if format == "mxf" else GAP_S

    def is_damage(self, before: Packet, after: Packet) -> bool:
        """Reads the stretch again with all its streams, for bytes that belong to none."""
        if self._format in ("mov", "mxf"):
            return self._format == "mxf"
        padded = self._format in ("mpegts", "mpeg")
        with suppress(av.FFmpegError):
            self._witness = self._witness or self._stack.enter_context(open_local(self._path))
            stamp = (before.pts or 0) - round(LOOK_BACK_S / float(before.time_base))
            self._witness.seek(max(0, stamp), stream=self._witness.streams[before.stream_index])
            block = explained = largest = 0  # Packets of one page or block share its position.
            for packet in self._witness.demux():
                position = packet.pos or block
                stray = position - explained - largest  # A packet may run on into the next page.
                if packet.is_corrupt or (block and not padded and stray > STRAY_BYTES):
                    return True
                if packet.stream_index == after.stream_index and (packet.pts or 0) >= (
                    after.pts or 0
                ):
                    return False
                explained = (explained if position == block else position) + packet.size
                block = position
                largest = max(largest, packet.size) if self._format == "ogg" else 0
        return True
