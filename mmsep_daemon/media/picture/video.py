"""The frames of a video file, chosen by timestamp."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import av

from mmsep_daemon.media.picture.reader import Check, Facts, unreadable
from mmsep_daemon.media.picture.survey import snapped, survey
from mmsep_daemon.media.picture.track import Damaged, Track, starts_before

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
        self._check: Check = lambda: None
        self._shots: Iterator[Shot] = iter(())
        self._before: Shot | None = None  # None where the next frame needs a seek
        self._after: Shot | None = None
        try:
            self.facts = known or survey(path, self._track)
        except BaseException:
            self.close()
            raise

    def frame(self, time: Fraction, check: Check) -> av.VideoFrame:
        self._check = check
        try:
            return self._choose(max(time - SLACK_S, Fraction(0))).frame()
        except Damaged as damage:
            cause = f"it is damaged near {float(time):.1f} s ({damage})"
            raise unreadable(self._path, cause) from None

    def key_frame(self, time: Fraction, check: Check) -> av.VideoFrame | None:
        self._before = None
        packets = self._track.packets(self.facts.origin_s + time if time else None, check)
        with suppress(Damaged, StopIteration):
            return next(self._track.frames(packets))[1]
        return None

    def close(self) -> None:
        self._shots, self._before, self._after = iter(()), None, None
        self._track.close()

    def _choose(self, time: Fraction) -> Shot:
        before, self._before = self._before, None
        if before is None or (before.time > 0 and before.time >= time) or self._far(time):
            before = self._seek(time)
        while self._after and self._after.time < time:
            before, self._after = self._after, next(self._shots, None)
            if self._after and self._after.time < before.time:
                raise Damaged("its timestamps run backwards")
        if self._after is None and before.time + self.facts.period_s / 2 < self.facts.last_s:
            raise Damaged("frames are missing")
        self._before = before
        after = self._after
        return after if after and after.time - time < self.facts.lead_s else before

    def _far(self, time: Fraction) -> bool:
        if self._after is None or time - self._after.time < NEAR_S:
            return False
        origin = self.facts.origin_s
        return self._track.worth_seeking(origin + self._after.time, origin + time)

    def _seek(self, time: Fraction) -> Shot:
        """To a frame before `time`, or to the first."""
        target = self.facts.origin_s + time
        for start in starts_before(target, self.facts.origin_s):
            self._shots = self._read(start, target)
            self._after = next(self._shots, None)
            if self._after and (start is None or self._after.time < time):
                return self._after
        raise Damaged("frames are missing")

    def _read(self, start: Fraction | None, latest: Fraction) -> Iterator[Shot]:
        track, facts = self._track, self.facts
        end = facts.origin_s + (facts.seconds or 0) - min(track.tick, facts.period_s / 4)
        packets = track.packets(start, lambda: self._check(), latest, end)

        def file_time(stamp: Fraction) -> Fraction:
            return snapped(stamp - facts.origin_s - facts.delay_s, facts.period_s, track.tick)

        if track.intra_only:  # Each frame stands alone, so only those that are used are decoded.
            for packet in packets:
                if not packet.is_discard:
                    time = file_time((packet.pts or packet.dts or 0) * track.tick)
                    yield Shot(time, cache(partial(track.decode_alone, packet)))
        else:
            for stamp, frame in track.frames(packets):
                yield Shot(file_time(stamp), partial(_decoded, frame))


def _decoded(frame: av.VideoFrame) -> av.VideoFrame:
    return frame
