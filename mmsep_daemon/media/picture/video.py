"""The frames of a video file, chosen by timestamp."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import av

from mmsep_daemon.media.container import read_clock
from mmsep_daemon.media.picture.pixels import Display
from mmsep_daemon.media.picture.reader import Check, Facts, unreadable
from mmsep_daemon.media.picture.track import Damaged, Track
from mmsep_daemon.media.source import cut_short
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_HOURS

SLACK_S = Fraction(1, 80_000)  # A time that was rounded to a sample still means its frame.
NEAR_S = 2  # Up to this far ahead, decoding on costs less than a seek.


class Shot(NamedTuple):
    time: Fraction
    frame: Callable[[], av.VideoFrame]


class Video:
    """A time gets the first frame at or after it, as in the models' training.

    Where that frame is a period or more away, the one before it is being held, and is used instead.
    """

    def __init__(self, path: Path, known: Facts | None) -> None:
        self._path = path
        self._track = Track(path)
        self._shots: Iterator[Shot] = iter(())
        self._before: Shot | None = None
        self._after: Shot | None = None
        try:
            self.facts = known or self._measure()
        except BaseException:
            self.close()
            raise

    def _measure(self) -> Facts:
        track, warnings = self._track, []
        clock = read_clock(track.container)
        try:
            first = next(track.frames(track.packets(None, lambda: None)), None)
        except Damaged as damage:
            raise unreadable(self._path, f"its first frame is damaged ({damage})") from None
        if first is None:
            raise unreadable(self._path, "it holds no frames")
        origin, period = track.seconds(track.stamp(first)), 1 / (clock.fps or Fraction(25))
        end, whole = track.find_end(first, period)
        seconds = self._snapped(end - origin, period)
        if seconds > MAX_HOURS * 3600:
            raise MmsepError(
                Code.OVER_LIMIT, f"{self._path} is over {MAX_HOURS} hours long. Divide it."
            )
        if seconds <= 0:
            raise unreadable(self._path, "its timestamps run backwards")
        if not whole:
            warnings.append(cut_short(self._path, float(seconds)))
        if track.count > 1:
            warnings.append(
                f"{self._path.name} has {track.count} picture tracks, and the first was used."
            )
        display = Display.of(first, track.pixel_aspect)
        return Facts(display, seconds, origin, period, clock, tuple(warnings))

    def frame(self, time: Fraction, check: Check) -> av.VideoFrame:
        self._check = check
        try:
            return self._choose(max(time - SLACK_S, Fraction(0))).frame()
        except Damaged as damage:
            self._before = None
            cause = f"it is damaged near {float(time):.1f} s ({damage})"
            raise unreadable(self._path, cause) from None
        except BaseException:
            self._before = None
            raise

    def key_frame(self, time: Fraction, check: Check) -> av.VideoFrame | None:
        self._before = None
        packets = self._track.packets(self.facts.origin_s + time if time else None, check)
        with suppress(Damaged):
            return next(self._track.frames(packets), None)
        return None

    def close(self) -> None:
        self._shots, self._before, self._after = iter(()), None, None
        self._track.close()

    def _choose(self, time: Fraction) -> Shot:
        before = self._before
        if before is None or self._behind(time, before) or self._far(time):
            before = self._seek(time)
        while self._after and self._after.time < time:
            before, self._after = self._after, next(self._shots, None)
            if self._after and self._after.time < before.time:
                raise Damaged("its timestamps run backwards")
        self._before, lead = before, self.facts.lead_s
        return self._after if self._after and self._after.time - time < lead else before

    @staticmethod
    def _behind(time: Fraction, before: Shot) -> bool:
        return time <= before.time and before.time > 0

    def _far(self, time: Fraction) -> bool:
        if self._after is None or time - self._after.time < NEAR_S:
            return False
        origin = self.facts.origin_s
        return self._track.worth_seeking(origin + self._after.time, origin + time)

    def _seek(self, time: Fraction) -> Shot:
        """To a frame before `time`. Seeking may land late, so each try starts further back."""
        back = Fraction(0)
        while True:
            start = self.facts.origin_s + time - back if time > back else None
            self._shots = self._read(start, self.facts.origin_s + time)
            first = next(self._shots, None)
            if first and start is None:
                self._after = first
                return first
            if first and first.time < time:
                self._after = next(self._shots, None)
                return first
            if start is None:
                raise Damaged("frames are missing")
            back = back * 3 + Fraction(1, 2)

    def _read(self, start: Fraction | None, latest: Fraction) -> Iterator[Shot]:
        track, origin, period = self._track, self.facts.origin_s, self.facts.period_s
        packets = track.packets(start, lambda: self._check(), latest)
        if track.intra_only:  # Each frame stands alone, so only those that are used are decoded.
            for packet in packets:
                if packet.size and not packet.is_discard:
                    time = self._snapped(track.seconds(packet.pts or 0) - origin, period)
                    yield Shot(time, cache(partial(track.decode_alone, packet)))
        else:
            for frame in track.frames(packets):
                time = self._snapped(track.seconds(track.stamp(frame)) - origin, period)
                yield Shot(time, partial(lambda decoded: decoded, frame))

    def _snapped(self, time: Fraction, period: Fraction) -> Fraction:
        """Undoes the rounding of timestamps, which Matroska keeps to the millisecond."""
        exact = round(time / period) * period
        return exact if abs(exact - time) < self._track.tick else time
