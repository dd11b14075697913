"""From the times that a request names to frames of its source."""

from dataclasses import dataclass, replace
from fractions import Fraction

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.media.source import Source, Tags
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_HOURS, Separate, Time
from mmsep_protocol.times import Clock, SampleCount, Timecode, day_seconds, parse_fps, parse_time

PAST_MIDNIGHT_S = 4 * 3600  # A label this soon after a late start is the next day's.


@dataclass(frozen=True)
class Region:
    """The stems run from `start` to `end`, handles included. The source is readable to `limit`."""

    start: int
    end: int
    limit: int
    warnings: tuple[str, ...] = ()


def locate(request: Separate, source: Source, context: int, check: Check) -> Region:
    """Also prepares the source, with `context` frames on each side of the region."""

    def clock(frames: int) -> str:
        return f"{frames / source.rate:.3f} s"

    def read(time: Time, from_midnight: bool = True) -> int:
        return position(time, source.rate, source.tags, request.fps, from_midnight)

    start = 0 if request.start is None else read(request.start)
    end = None if request.end is None else read(request.end)
    handles = read(request.handles, from_midnight=False)
    if end is not None and end <= start:
        fault = "is empty" if end == start else "is reversed"
        raise _bad(
            f"The region {fault}: it starts at {clock(start)} and ends at {clock(end)}. "
            "Give an end that is later than the start."
        )
    reach = handles + context
    limit = source.prepare(max(0, start - reach), end and end + reach, check)
    if start >= limit:
        raise _bad(
            f"The region starts at {clock(start)}, and the audio ends at {clock(limit)}. "
            "Give an earlier start: times count from the start of the file."
        )
    warnings = []
    if end is not None and end > limit:
        warnings.append(
            f"The audio ends at {clock(limit)}, before the region does; so do the stems."
        )
    end = min(end or limit, limit)
    before, after = min(handles, start), min(handles, limit - end)
    if min(before, after) < handles:
        warnings.append(
            f"The audio has room for handles of {clock(before)} before and {clock(after)} after."
        )
    if end + after - start + before > MAX_HOURS * 3600 * source.rate:
        raise MmsepError(Code.OVER_LIMIT, f"The region is over {MAX_HOURS} hours long. Divide it.")
    return Region(start - before, end + after, limit, tuple(warnings))


def position(
    time: Time,
    rate: int,
    tags: Tags,
    fps: str | None,
    from_midnight: bool = True,
    what: str = "audio",
) -> int:
    """In frames at `rate` from the start of `what`. Timecode not `from_midnight` is a length."""
    parsed = parse_time(time)
    if isinstance(parsed, SampleCount):
        return parsed.frames
    if not isinstance(parsed, Timecode):
        return round(parsed * rate)
    first_s = None if tags.time_reference is None else Fraction(tags.time_reference, rate)
    clock = Clock(tags.fps, first_s, tags.drop_frame)
    seconds = label_seconds(parsed, clock, fps, what, from_midnight)
    if round(seconds * rate) < 0:
        raise _bad(
            f"{time} is {float(-seconds):.3f} s before the {what}'s own timecode starts. "
            "Check the timecode and the frame rate."
        )
    return round(seconds * rate)


def label_seconds(
    label: Timecode, clock: Clock, fps: str | None, what: str, from_midnight: bool = True
) -> Fraction:
    """From the start of `what`, whose clock this is."""
    origin = clock.first_s if from_midnight else 0
    if origin is None:
        raise _bad(
            f"The {what} has no timecode to read {label.text} against. Give seconds from its start."
        )
    rate = parse_fps(fps) if fps else clock.fps
    if rate is None:
        raise _bad(f"The {what} does not state a frame rate for {label.text}. Give one with --fps.")
    if clock.drop_frame and rate == clock.fps:  # Many editors show drop-frame labels with colons.
        label = replace(label, drop=True)
    seconds = label.to_seconds(rate) - origin
    tomorrow = seconds + day_seconds(rate, label.drop)
    return tomorrow if tomorrow < PAST_MIDNIGHT_S else seconds


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REGION, message)
