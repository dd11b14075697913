"""Measures a video from its first frame and its last packets, since headers are often wrong."""

from collections import deque
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av

from mmsep_daemon.media.container import pictures, read_clock
from mmsep_daemon.media.picture.losses import HOLE
from mmsep_daemon.media.picture.pixels import Display
from mmsep_daemon.media.picture.reader import Facts, unreadable
from mmsep_daemon.media.picture.track import Damaged, Track, starts_before
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_HOURS
from mmsep_protocol.times import parse_time

CUT_SHORT_S = 1  # Headers round their lengths, but by less than this.
FINAL_PACKETS = 32  # more than a codec reorders
USUAL_FPS = Fraction(25)


class _Tail(NamedTuple):
    last: Fraction  # when the last frame starts
    end: Fraction
    safe_end: Fraction  # Every frame that starts before this is ahead of the final packet.
    torn: bool


def survey(path: Path, track: Track) -> Facts:
    clock, warnings = read_clock(track.container), []
    period = 1 / (clock.fps or USUAL_FPS)
    try:
        stamp, first = next(track.frames(track.packets(None, lambda: None)))
    except Damaged as damage:
        raise unreadable(path, f"its first frame is damaged ({damage})") from None
    except StopIteration:
        raise unreadable(path, "it holds no frames") from None
    origin = (track.stream.start_time or 0) * track.tick if track.counted else stamp
    display = Display.of(first, Fraction(1) * (track.stream.sample_aspect_ratio or 1))
    stated = _stated_end(track, origin)
    tail = _find_tail(track, origin, stated, period)
    if track.format == "mxf" and not track.intra_only and stated and stated - tail.end > period:
        raise unreadable(path, "it is cut short, and has lost the index of its frames")
    last, end = tail.last, tail.end
    short = stated is not None and stated - end > CUT_SHORT_S
    if short or tail.torn or _broken_off(track, tail, origin, period):
        last, end = origin, tail.safe_end
        warnings.append(
            f"{path.name} is cut short: its picture ends at {float(end - origin):.3f} s."
        )
    if (seconds := snapped(end - origin, period, track.tick)) > MAX_HOURS * 3600:
        raise MmsepError(Code.OVER_LIMIT, f"{path} is over {MAX_HOURS} hours long. Divide it.")
    if seconds <= 0:
        raise unreadable(path, "it is cut short, or its timestamps run backwards")
    if (count := len(pictures(track.container))) > 1:
        warnings.append(f"{path.name} has {count} picture tracks, and the first was used.")
    return Facts(
        display, seconds, last - origin, origin, stamp - origin, period, clock, tuple(warnings)
    )


def snapped(time: Fraction, period: Fraction, tick: Fraction) -> Fraction:
    """Undoes the rounding of timestamps, which Matroska keeps to the millisecond."""
    exact = round(time / period) * period
    return exact if abs(exact - time) < min(tick, period / 4) else time


def _stated_end(track: Track, origin: Fraction) -> Fraction | None:
    stream = track.stream
    if stream.duration:
        start = origin if stream.start_time is None else stream.start_time * track.tick
        return start + stream.duration * track.tick
    with suppress(MmsepError):  # Matroska's
        if isinstance(end := parse_time(stream.metadata.get("DURATION", "")), Fraction):
            return end
    return None


def _find_tail(track: Track, origin: Fraction, stated: Fraction | None, period: Fraction) -> _Tail:
    end = stated or origin + Fraction(track.container.duration or 0, av.time_base)
    for start in starts_before(end - Fraction(1, 2), origin):
        shown: deque[tuple[Fraction, Fraction]] = deque(maxlen=FINAL_PACKETS)
        safe_end, torn = origin, False
        with suppress(Damaged):
            for packet in track.demux(start):
                stamp = packet.dts if track.counted or packet.pts is None else packet.pts
                if stamp is not None and not packet.is_discard:
                    shown.append((stamp * track.tick, (packet.duration or 0) * track.tick))
                    safe_end = (stamp if packet.dts is None else packet.dts) * track.tick
                torn = packet.is_corrupt
        if shown:
            last, lasts = max(shown)
            return _Tail(last, last + (lasts or period), safe_end, torn)
    return _Tail(origin, origin + period, origin, False)


def _broken_off(track: Track, tail: _Tail, origin: Fraction, period: Fraction) -> bool:
    """A recording of a broadcast stops anywhere, and only its decoder can tell."""
    if track.format not in ("mpegts", "mpeg"):
        return False
    try:
        for start in starts_before(tail.last - CUT_SHORT_S, origin):
            stamps = [stamp for stamp, _ in track.frames(track.packets(start, lambda: None))]
            if stamps and stamps[0] < tail.safe_end:
                break
    except Damaged:
        return True
    if not stamps or tail.last - stamps[-1] > period / 2:
        return True
    # In a steady stream, a hole among the last frames is for those that were yet to be sent.
    holes = [before for before, after in pairwise(stamps) if after - before > HOLE * period]
    return bool(holes) and holes[0] >= tail.safe_end and tail.last - holes[0] < CUT_SHORT_S
