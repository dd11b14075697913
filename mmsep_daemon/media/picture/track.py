"""The picture track of a container: its packets from a key frame on, and their frames."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av

from mmsep_daemon.media.container import open_local, pictures, read_only
from mmsep_daemon.media.picture.losses import Losses, Packet
from mmsep_daemon.media.picture.reader import MAX_PIXELS, Check, too_large, unreadable


class Damaged(Exception):
    """Says what is wrong. The reader adds where."""


class Track:
    """Times here are the file's own timestamps, in seconds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()
        codec = self.stream.cctx.codec
        self.format = self.container.format.name
        self.tick = Fraction(1) * self.stream.time_base
        self.intra_only = codec.intra_only
        self.counted = self.format in ("avi", "mxf") and codec.name in ("h264", "hevc")
        """Its timestamps may number the frames as they are stored, and not as they are shown."""

    def _open(self) -> None:
        try:
            self.container = open_local(self._path)
        except av.FFmpegError:
            cause = "it is cut short, or is not video or an image in a known format"
            raise unreadable(self._path, cause) from None
        try:
            if not (found := pictures(self.container)):
                raise unreadable(self._path, "it has no picture track")
            self.stream = found[0]
            if not (decoder := self.stream.cctx):
                raise unreadable(self._path, "there is no decoder for its codec")
            if decoder.width * decoder.height > MAX_PIXELS:
                raise too_large(self._path)
        except BaseException:
            self.close()
            raise
        read_only(self.container, self.stream)
        decoder.thread_type = "SLICE" if decoder.codec.intra_only else "AUTO"
        decoder.options = {"max_pixels": str(MAX_PIXELS * 11 // 10)}  # with room for padding
        self._untouched = True

    def close(self) -> None:
        self.container.close()

    def demux(self, start: Fraction | None) -> Iterator[Packet]:
        """From wherever a seek to `start` lands, or from the file's beginning."""
        if start is not None:
            try:
                self.container.seek(start // self.tick, stream=self.stream)
            except av.FFmpegError:
                return
        elif not self._untouched:  # Not every format can seek to its first frame.
            self.close()
            self._open()
        self._untouched = False
        try:
            yield from (packet for packet in self.container.demux(self.stream) if packet.size)
        except av.FFmpegError as error:
            raise Damaged(error.strerror) from None

    def packets(
        self,
        start: Fraction | None,
        check: Check,
        latest: Fraction | None = None,
        end: Fraction | None = None,
    ) -> Iterator[Packet]:
        """From a key frame near `start` up to `end`. None, if no key frame comes by `latest`."""
        entered, losses = start is None, Losses(self._path, self.format, self.intra_only)
        # Whether the first packets after a seek are whole was told before them.
        unsure = 2 if self.format == "mpegts" else 0
        for count, packet in enumerate(self.demux(start)):
            check()
            limit = end if entered else latest
            if limit is not None and packet.dts is not None and packet.dts * self.tick >= limit:
                return
            if losses.before(packet) and entered:
                raise Damaged("frames are missing")
            if entered := entered or (packet.is_keyframe and count >= unsure):
                yield packet

    def frames(self, packets: Iterable[Packet]) -> Iterator[tuple[Fraction, av.VideoFrame]]:
        """In the order shown. Those that lean on frames before the first key frame are left out."""
        following: int | None = None
        for frame in self._decode(packets):
            if following is None and frame.is_corrupt:
                continue
            stamp = frame.dts if self.counted else frame.best_effort_timestamp
            if stamp is None and (stamp := following) is None:
                return
            following = stamp + frame.duration
            yield stamp * self.tick, _whole(frame)

    def decode_alone(self, packet: Packet) -> av.VideoFrame:
        for frame in self._decode([packet], flush=False):
            return _whole(frame)
        raise Damaged("a frame is missing")

    def _decode(self, packets: Iterable[Packet], flush: bool = True) -> Iterator[av.VideoFrame]:
        try:
            for packet in packets:
                yield from packet.decode()
            if flush:
                yield from self.stream.decode(None)
        except av.FFmpegError as error:
            raise Damaged(error.strerror) from None

    def worth_seeking(self, here: Fraction, there: Fraction) -> bool:
        """False where the index shows that a seek would land behind `here`."""
        index = self.stream.index_entries
        if not len(index) or index[len(index) - 1].timestamp * self.tick < there:
            return True
        return index[index.search_timestamp(there // self.tick)].timestamp * self.tick > here


def starts_before(time: Fraction, origin: Fraction) -> Iterator[Fraction | None]:
    """Where to seek. A seek may land late, so each try is further back; None is the beginning."""
    back = Fraction(0)
    while time - back > origin:
        yield time - back
        back = back * 3 + Fraction(1, 2)
    yield None


def _whole(frame: av.VideoFrame) -> av.VideoFrame:
    """A decoder paints over what it cannot read with the frame before."""
    if frame.is_corrupt or frame.decode_error_flags:
        raise Damaged("a frame is incomplete")
    return frame
