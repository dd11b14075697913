"""From the times that a request names to frames of its source."""

from dataclasses import dataclass, replace

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.media.source import Source
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_HOURS, Separate, Time
from mmsep_protocol.times import SampleCount, Timecode, parse_fps, parse_time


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

    start = 0 if request.start is None else _position(request.start, source, request.fps)
    end = None if request.end is None else _position(request.end, source, request.fps)
    handles = _position(request.handles, source, request.fps, from_midnight=False)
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


def _position(time: Time, source: Source, fps: str | None, from_midnight: bool = True) -> int:
    parsed = parse_time(time)
    if isinstance(parsed, SampleCount):
        return parsed.frames
    if not isinstance(parsed, Timecode):
        return round(parsed * source.rate)
    tags = source.tags
    origin = tags.time_reference if from_midnight else 0
    if origin is None:
        raise _bad(
            f"The audio has no timecode to read {time} against. Give seconds from its start."
        )
    rate = parse_fps(fps) if fps else tags.fps
    if rate is None:
        raise _bad(f"The audio does not state a frame rate for {time}. Give one with --fps.")
    if tags.drop_frame and rate == tags.fps:  # Many editors show drop-frame labels with colons.
        parsed = replace(parsed, drop=True)
    position = round(parsed.to_seconds(rate) * source.rate) - origin
    if position < 0:
        raise _bad(
            f"{time} is {-position / source.rate:.3f} s before the audio's own timecode starts. "
            "Check the timecode and the frame rate."
        )
    return position


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REGION, message)
