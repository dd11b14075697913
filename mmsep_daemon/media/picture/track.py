"""The picture track of a container: its packets from a key frame on, and their frames."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av

from mmsep_daemon.media.container import open_local, pictures, read_only
from mmsep_daemon.media.picture.reader import MAX_PIXELS, Check, too_large, unreadable

CUT_SHORT_S = 1  # Headers round their lengths, but by less than this.


class Damaged(Exception):
    """Says what is wrong. The reader adds where."""


class Track:
    """Times here are the file's own timestamps, in seconds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()
        stream = self._stream
        self.tick = Fraction(1) * stream.time_base
        self.pixel_aspect = Fraction(1) * (stream.sample_aspect_ratio or 1)
        self.intra_only = stream.cctx.codec.intra_only

    def _open(self) -> None:
        try:
            self.container = open_local(self._path)
        except av.FFmpegError:
            raise unreadable(self._path, "it is not video or an image in a known format") from None
        try:
            if not (found := pictures(self.container)):
                raise unreadable(self._path, "it has no picture track")
            self._stream, self.count = found[0], len(found)
            if not (decoder := self._stream.cctx):
                raise unreadable(self._path, "there is no decoder for its codec")
            if decoder.width * decoder.height > MAX_PIXELS:
                raise too_large(self._path)
        except BaseException:
            self.close()
            raise
        read_only(self.container, self._stream)
        decoder.thread_type = "SLICE" if decoder.codec.intra_only else "AUTO"
        decoder.options = {"max_pixels": str(MAX_PIXELS * 11 // 10)}  # with room for padding
        self._untouched = True

    def close(self) -> None:
        self.container.close()

    def seconds(self, stamp: int) -> Fraction:
        return stamp * self.tick

    def stamp(self, frame: av.VideoFrame) -> int:
        if frame.best_effort_timestamp is None:
            raise Damaged("a frame has no timestamp")
        return frame.best_effort_timestamp

    def packets(
        self, start: Fraction | None, check: Check, latest: Fraction | None = None
    ) -> Iterator["av.Packet[av.VideoStream]"]:
        """From a key frame near `start`, or from the file's beginning.

        There are none if the seek finds no key frame by `latest`.
        """
        entered = start is None
        for packet in self._demux(start):
            check()
            if not entered and latest and packet.dts and self.seconds(packet.dts) > latest:
                return
            if entered := entered or packet.is_keyframe:
                yield packet

    def _demux(self, start: Fraction | None) -> Iterator["av.Packet[av.VideoStream]"]:
        if start is not None:
            try:
                self.container.seek(start // self.tick, stream=self._stream)
            except av.FFmpegError:
                return
        elif not self._untouched:  # Not every format can seek to its first frame.
            self.close()
            self._open()
        self._untouched = False
        try:
            yield from self.container.demux(self._stream)
        except av.FFmpegError as error:
            raise Damaged(error.strerror) from None

    def frames(self, packets: Iterable["av.Packet[av.VideoStream]"]) -> Iterator[av.VideoFrame]:
        """In the order shown. Those that lean on frames before the first key frame are left out."""
        entered = False
        for packet in packets:
            for frame in self._decode(packet):
                if entered := entered or not frame.is_corrupt:
                    yield _sound(frame)

    def decode_alone(self, packet: "av.Packet[av.VideoStream]") -> av.VideoFrame:
        if not (frames := self._decode(packet)):
            raise Damaged("a frame is missing")
        return _sound(frames[0])

    def _decode(self, packet: "av.Packet[av.VideoStream]") -> list[av.VideoFrame]:
        try:
            return packet.decode()
        except av.FFmpegError as error:
            raise Damaged(error.strerror) from None

    def worth_seeking(self, here: Fraction, there: Fraction) -> bool:
        """False where the index shows that a seek would land behind `here`."""
        index = self._stream.index_entries
        if not len(index) or self.seconds(index[len(index) - 1].timestamp) < there:
            return True
        return self.seconds(index[index.search_timestamp(there // self.tick)].timestamp) > here

    def find_end(self, first: av.VideoFrame, period: Fraction) -> tuple[Fraction, bool]:
        """When the last frame ends, and whether the file is as long as its header says."""
        stream, origin = self._stream, self.seconds(self.stamp(first))
        stated = self.seconds(stream.duration or 0)
        length = stated or Fraction(self.container.duration or 0, av.time_base)
        back, end = Fraction(1, 2), None
        while end is None:
            start = origin + length - back if length > back else None
            with suppress(Damaged):
                for packet in self._demux(start):
                    stamp = packet.dts if packet.pts is None else packet.pts
                    if stamp is not None and not packet.is_discard:
                        lasts = self.seconds(packet.duration or 0) or period
                        end = max(end or origin, self.seconds(stamp) + lasts)
            if start is None:
                break
            back *= 3
        end = end or origin + period
        return end, origin + stated - end < CUT_SHORT_S


def _sound(frame: av.VideoFrame) -> av.VideoFrame:
    """A decoder paints over what it cannot read with the frame before."""
    if frame.is_corrupt or frame.decode_error_flags:
        raise Damaged("a frame is incomplete")
    return frame
