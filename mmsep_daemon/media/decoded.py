"""Compressed audio and the sound tracks of video files, through PyAV.

Whichever way a region is reached, its samples are those that decoding from the start would give.
"""

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, TypeVar

from mmsep_daemon.media import bwf
from mmsep_daemon.media.container import read_clock
from mmsep_daemon.media.extents import is_cut_short
from mmsep_daemon.media.lane import Unsure
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.picture.files import Identity, identify
from mmsep_daemon.media.reading import Pace, Reading
from mmsep_daemon.media.source import Tags, cut_short, unreadable, usable
from mmsep_daemon.media.speakers import mask_of
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.times import parse_time

MAX_PADDING_FRAMES = 2048  # what an encoder adds to fill its last packet
HELD_SAMPLES = 8 << 20  # A region up to this size is decoded in one go.
OPENING_S = 20
MAX_RECENT = 2
CUT_SHORT_S = 0.1  # Headers round their lengths, but by less than this.
END = 1 << 62

T = TypeVar("T")


class _Stretch(NamedTuple):
    start: int
    limit: int
    audio: Audio
    warnings: tuple[str, ...]


# An editor tries several prompts on one selection, and only the first should wait to get there.
_recent: dict[tuple[Identity, int, int], _Stretch] = {}


class DecodedFile:
    def __init__(self, path: Path) -> None:
        self._path, self._identity = path, identify(path)
        self._held: _Stretch | None = None
        self._check: Callable[[], None] = lambda: None
        self._reading = reading = Reading(path, Pace.SEEK)
        self.rate = reading.rate
        self.channels = sum(lane.channels for lane in reading.lanes)
        self.origin_s = reading.lanes[0].origin_s
        """The timestamp of the first sample."""
        self.tags = self._read_tags()
        self.warnings: list[str] = []
        self._notes: dict[str, str] = {}
        used, tracks = len(reading.lanes), len(reading.container.streams.audio)
        if used < tracks:
            which = "first was used" if used == 1 else f"first {used} were used as channels"
            self._warn("tracks", f"{path.name} has {tracks} sound tracks, and the {which}.")

    def prepare(self, start: int, end: int | None, check: Callable[[], None]) -> int:
        self._check, self._held = check, None
        if end is None or (end - start) * self.channels > HELD_SAMPLES:
            limit = self._reach(None, END if end is None else end)
            if start < limit:  # Other jobs take turns now, and would not during a window.
                self._decode(start, min(limit - start, OPENING_S * self.rate))
            return limit
        key = self._identity, start, end
        if key not in _recent:
            limit = self._reach(start, end)
            audio = self._decode(start, max(0, limit - start))
            _recent[key] = _Stretch(start, limit, audio, tuple(self.warnings))
        self._held = _recent[key] = _recent.pop(key)
        while len(_recent) > MAX_RECENT:
            del _recent[next(iter(_recent))]
        self.warnings = list(self._held.warnings)
        return self._held.limit

    def read(self, start: int, frames: int) -> Audio:
        if self._held:
            audio = self._held.audio[:, start - self._held.start :][:, :frames].copy()
        else:
            audio = self._decode(start, frames)
        return usable(audio, start, self.rate)

    def close(self) -> None:
        self._reading.close()

    def _reach(self, start: int | None, end: int) -> int:
        """`end`, or the length if that is less. With no `start`, no samples are wanted."""
        reach = end + MAX_PADDING_FRAMES
        first = reach if start is None else min(start, reach)

        def measure(reading: Reading) -> int:
            reading.advance(first, reach, self._check)
            return min(end, self._length(reading)) if reading.ended else end

        return self._surely(first, measure)

    def _decode(self, start: int, frames: int) -> Audio:
        def decode(reading: Reading) -> Audio:
            reading.advance(start, start + frames, self._check)
            if frames and reading.position < start + frames:
                raise unreadable(
                    self._path, f"it breaks off at {reading.position / self.rate:.3f} s"
                )
            return reading.take(start, frames)

        return self._surely(start, decode)

    def _surely(self, start: int, work: Callable[[Reading], T]) -> T:
        """Does the work in a pass that has not gone by `start`, and in a slower one if need be."""
        if start < self._reading.wanted_from:
            self._start_again(self._reading.pace)
        while True:
            try:
                done = work(self._reading)
                break
            except Unsure as doubt:
                self._start_again(Pace.DECODE if doubt.of_samples else Pace(self._reading.pace - 1))
        if hole := self._reading.lanes[0].first_hole:
            self._warn(
                "holes",
                f"The sound track has holes, the first at {hole / self.rate:.3f} s. "
                "They stay as silence, which keeps what follows in sync.",
            )
        return done

    def _start_again(self, pace: Pace) -> None:
        self._reading.close()
        self._reading = Reading(self._path, pace)

    def _read_tags(self) -> Tags:
        reading = self._reading
        if reading.format == "wav":  # BW64, or a codec that libsndfile lacks
            with self._path.open("rb") as file:
                return bwf.read_tags(file)[0]
        mask = mask_of([name for lane in reading.lanes for name in lane.speakers])
        clock = read_clock(reading.container)
        if clock.first_s is None:
            return Tags(mask)
        # The timecode is that of the first frame of picture.
        early = 0 if reading.picture_s is None else reading.picture_s - self.origin_s
        reference = max(0, round((clock.first_s - early) * self.rate))
        return Tags(mask, reference, clock.fps, clock.drop_frame)

    def _length(self, reading: Reading) -> int:
        """Of a pass that has ended."""
        length, stated = reading.position, self._stated_length(reading)
        if reading.format == "mov" and 0 < length - stated < MAX_PADDING_FRAMES:
            length = stated
        with self._path.open("rb") as file:
            short = is_cut_short(file) or bwf.read_tags(file)[1] < 0
        missing_s = (stated - length) / self.rate
        if reading.format == "avi" and missing_s > 2 * CUT_SHORT_S and not short:
            # Its packets have no timestamps, so all that follows a lost one comes early.
            raise unreadable(self._path, f"it is damaged, and lacks {missing_s:.1f} s of its sound")
        if short or missing_s > CUT_SHORT_S:
            self._warn("end", cut_short(self._path, length / self.rate))
        elif any(lane.broken for lane in reading.lanes):
            where = f"after {length / self.rate:.3f} s"
            self._warn("end", f"{self._path.name} ends in data that is not sound, {where}.")
        return length

    def _stated_length(self, reading: Reading) -> int:
        """0 where the file states none, and FFmpeg can only guess."""
        track = reading.lanes[0].track
        end_s = None
        with suppress(MmsepError):  # Matroska's
            end_s = parse_time(track.metadata.get("DURATION", ""))
        if track.duration and reading.container.duration_estimation_method == "stream":
            end_s = Fraction((track.start_time or 0) + track.duration) * (track.time_base or 0)
        return round((end_s - self.origin_s) * self.rate) if isinstance(end_s, Fraction) else 0

    def _warn(self, about: str, warning: str) -> None:
        """A later pass has the last word."""
        self._notes[about] = warning
        self.warnings = list(self._notes.values())
