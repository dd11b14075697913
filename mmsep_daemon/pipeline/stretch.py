"""From the times that a `generate` request names to frames of its timeline."""

from fractions import Fraction

from mmsep_daemon.media.source import Tags
from mmsep_daemon.pipeline.region import Region, position
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_HOURS, Generate, Time

DEFAULT_S = 8  # where nothing says how long
RING_S = 2  # after the last hit, where only the hits say how long


def find_stretch(
    request: Generate, timeline: Timeline | None, tags: Tags
) -> tuple[Region, list[Fraction] | None]:
    """The region, which by default is the whole picture, and the hits in seconds."""
    rate = request.rate

    def read(time: Time, from_midnight: bool = True) -> int:
        what = "picture" if timeline else "request"
        return position(time, rate, tags, request.fps, from_midnight, what)

    def clock(frames: int) -> str:
        return f"{frames / rate:.3f} s"

    hits = None if request.hits is None else sorted(set(map(read, request.hits)))
    first = max(0, round(timeline.start_s * rate)) if timeline else 0
    last = round(timeline.end_s * rate) if timeline and timeline.end_s is not None else None
    start = first if request.start is None else read(request.start)
    warnings = []
    if request.duration is not None:
        end = start + read(request.duration, from_midnight=False)
    elif last is not None and start >= last:
        raise _bad(
            f"The region starts at {clock(start)}, and the picture ends at {clock(last)}. "
            "Give an earlier start: times count from the start of the file."
        )
    elif request.end is not None:
        end = read(request.end)
        if last is not None and end > last:
            end = last
            warnings.append(
                f"The picture ends at {clock(last)}, before the region does; so does the Foley."
            )
    elif last is not None:
        end = last
    else:
        end = max(start, hits[-1]) + RING_S * rate if hits else start + DEFAULT_S * rate
    if end <= start:
        raise _bad(
            f"The region {'is empty' if end == start else 'is reversed'}: it starts at "
            f"{clock(start)} and ends at {clock(end)}. Give it some length."
        )
    if end - start > MAX_HOURS * 3600 * rate:
        raise MmsepError(Code.OVER_LIMIT, f"The region is over {MAX_HOURS} hours long. Divide it.")
    if outside := [hit for hit in hits or () if not start <= hit < end]:
        fault = (
            f"{len(outside)} of the hits, the first at {clock(outside[0])}, are outside the region "
            f"from {clock(start)} to {clock(end)}."
        )
        if outside == hits:
            raise _bad(f"{fault} Hits count from the start of the file, as the region does.")
        warnings.append(fault)
    seconds = None if hits is None else [Fraction(h, rate) for h in hits if start <= h < end]
    return Region(start, end, end, tuple(warnings)), seconds


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REGION, message)
