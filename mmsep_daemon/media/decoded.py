"""Compressed audio and the sound tracks of video files, through PyAV.

Such files state their length loosely and cannot all be entered at an exact sample. So the track
is decoded from its start, and the part that is wanted is kept in a temporary file.
"""

import tempfile
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np

from mmsep_daemon.media.container import open_local, pictures, read_clock, read_only
from mmsep_daemon.media.pcm import Audio, read_frames
from mmsep_daemon.media.source import Tags, cut_short, unreadable
from mmsep_daemon.media.speakers import mask_of
from mmsep_protocol.messages import MAX_HOURS

GAP_S = 0.05  # Timestamps wander by less than this; more is a hole in the track.
MAX_PADDING_FRAMES = 2048  # what an encoder adds to fill its last packet


class DecodedFile:
    def __init__(self, path: Path, scratch: Path) -> None:
        self._path = path
        self.warnings: list[str] = []
        try:
            self._container = open_local(path)
        except av.FFmpegError:
            raise unreadable(path, "it is not audio or video in a known format") from None
        try:
            self._open_track()
        except BaseException:
            self._container.close()
            raise
        self._kept = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._kept_from = 0

    def _open_track(self) -> None:
        tracks = self._container.streams.audio
        if not tracks:
            raise unreadable(self._path, "it has no sound track")
        if len(tracks) > 1:
            self.warnings.append(
                f"{self._path.name} has {len(tracks)} sound tracks, and the first was used."
            )
        self._track = tracks[0]
        read_only(self._container, self._track)
        frames = self._decode()
        first = next(frames, None)
        if first is None:
            raise unreadable(self._path, "it holds no samples")
        self._frames = chain([first], frames)
        self.rate: int = first.sample_rate
        self.channels: int = first.layout.nb_channels
        # Sound and picture share the file's origin, so a track that starts late is led by silence.
        sound_s = Fraction(first.pts or 0) * first.time_base
        starts = [
            Fraction(picture.start_time) * picture.time_base
            for picture in pictures(self._container)
            if picture.start_time is not None
        ]
        self.origin_s = min([sound_s, *starts])
        """The timestamp of the first sample."""
        self.tags = Tags(mask_of([channel.name for channel in first.layout.channels]))
        clock = read_clock(self._container)
        if clock.first_s is not None:  # The timecode is that of the first frame of picture.
            early = starts[0] - self.origin_s if starts else 0
            reference = max(0, round((clock.first_s - early) * self.rate))
            self.tags = Tags(self.tags.speaker_mask, reference, clock.fps, clock.drop_frame)

    def prepare(self, start: int, end: int | None, check: Callable[[], None]) -> int:
        self._kept_from = start
        position = 0
        for block in self._blocks():
            check()
            self._kept.write(block[max(0, start - position) :].tobytes())
            position += len(block)
            if end is not None and position >= end + MAX_PADDING_FRAMES:
                return end
        if "mov" in self._container.format.name and self._track.duration and self._track.time_base:
            stop = ((self._track.start_time or 0) + self._track.duration) * self._track.time_base
            stated = round((stop - self.origin_s) * self.rate)
            if 0 < position - stated < MAX_PADDING_FRAMES:
                position = stated
            elif stated - position > self.rate // 2:
                self.warnings.append(cut_short(self._path, position / self.rate))
        return position if end is None else min(end, position)

    def read(self, start: int, frames: int) -> Audio:
        return read_frames(self._kept, start - self._kept_from, frames, self.channels)

    def close(self) -> None:
        self._container.close()
        self._kept.close()

    def _decode(self) -> Iterator[av.AudioFrame]:
        """Bytes that are not sound may follow the track, as tags do in MP3, but not break it."""
        seconds, broken = 0.0, False
        try:
            for packet in self._container.demux(self._track):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    broken = True
                    continue
                for frame in frames:
                    if broken:
                        raise unreadable(self._path, f"its sound is damaged at {seconds:.1f} s")
                    seconds += frame.samples / frame.sample_rate
                    yield frame
        except av.FFmpegError as error:
            cause = f"it is damaged at {seconds:.1f} s ({error.strerror})"
            raise unreadable(self._path, cause) from None
        if broken:
            self.warnings.append(
                f"{self._path.name} ends in data that is not sound, after {seconds:.3f} s."
            )

    def _blocks(self) -> Iterator[Audio]:
        """`(frames, channels)`, one after another from the file's origin."""
        to_float = av.AudioResampler("flt")
        position, holes = 0, 0
        for frame in self._frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                cause = f"its rate or channel count changes at {position / self.rate:.1f} s"
                raise unreadable(self._path, cause)
            late = round(((frame.time or 0.0) - self.origin_s) * self.rate) - position
            if position + late > MAX_HOURS * 3600 * self.rate:
                raise unreadable(self._path, f"its timestamps run past {MAX_HOURS} hours")
            if late > (GAP_S * self.rate if position else 0):
                if position and (holes := holes + 1) == 1:
                    self.warnings.append(
                        f"The sound track has holes, the first at {position / self.rate:.3f} s. "
                        "They stay as silence, which keeps what follows in sync."
                    )
                for done in range(0, late, self.rate):
                    yield np.zeros((min(self.rate, late - done), self.channels), np.float32)
                position += late
            for converted in to_float.resample(frame):
                yield (
                    converted.to_ndarray().reshape(-1, self.channels).astype(np.float32, copy=False)
                )
                position += converted.samples
