"""Where each segment's picture lies on a job's timeline."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from mmsep_daemon.media.container import stated_seconds
from mmsep_daemon.media.decoded import DecodedFile
from mmsep_daemon.media.picture.files import Identity
from mmsep_daemon.media.picture.reader import Facts
from mmsep_daemon.media.source import Source
from mmsep_daemon.pipeline.region import label_seconds
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import File, Generate, Segment, Separate, Time
from mmsep_protocol.times import (
    Clock,
    SampleCount,
    Timecode,
    day_seconds,
    format_timecode,
    parse_offset,
)


@dataclass(frozen=True)
class Piece:
    """A segment, cut to the span in which its file has picture. That span may be empty."""

    file: Identity
    facts: Facts
    start: Fraction
    end: Fraction | None
    zero: Fraction  # the timeline time of file time 0
    rate: Fraction

    @property
    def still(self) -> bool:
        return self.facts.seconds is None

    def covers(self, time: Fraction) -> bool:
        return self.start <= time and (self.end is None or time < self.end)

    def overlaps(self, start: Fraction, end: Fraction) -> bool:
        return max(start, self.start) < (end if self.end is None else min(end, self.end))

    def file_time(self, time: Fraction) -> Fraction:
        """Never one that would pick a frame from beyond either cut."""
        if self.still or self.end is None:
            return Fraction(0)
        first, end = (self.start - self.zero) * self.rate, (self.end - self.zero) * self.rate
        return max(first, min((time - self.zero) * self.rate, end - self.facts.lead_s))


def exact(seconds: float | Fraction) -> Fraction:
    """The fraction that a float stands for: 0.1, or a count of frames at 30000/1001."""
    return Fraction(seconds).limit_denominator(1_000_000)


def place(
    segment: Segment,
    file: Identity,
    facts: Facts,
    request: Separate | Generate,
    audio: Source | None,
) -> Piece:
    start, rate = exact(segment.start), exact(segment.rate)
    end = None if segment.end is None else exact(segment.end)
    if facts.seconds is None:
        return Piece(file, facts, start, end, start, rate)
    offset = Fraction(0)
    if segment.offset is not None:
        samples = request.rate if isinstance(request, Generate) else audio.rate if audio else 1
        offset = _given(segment.offset, facts, samples, request.fps)
    elif audio and isinstance(request, Separate) and isinstance(request.audio, File):
        lined_up = _line_up(Path(request.audio.path), audio, file.path, facts)
        offset = offset if lined_up is None else lined_up + start
    zero = start - offset / rate
    last = zero + facts.seconds / rate
    return Piece(file, facts, max(start, zero), last if end is None else min(end, last), zero, rate)


def _given(offset: Time, facts: Facts, samples: int, fps: str | None) -> Fraction:
    sign, value = parse_offset(offset)
    if isinstance(value, SampleCount):
        return sign * Fraction(value.frames, samples)
    if not isinstance(value, Timecode):
        return sign * exact(value)
    clock = facts.clock
    if sign < 0:  # No label is negative, so this one is a length.
        return -label_seconds(value, clock, fps, "picture", from_midnight=False)
    return _nearest_day(label_seconds(value, clock, fps, "picture"), facts)


def _line_up(path: Path, audio: Source, picture: Path, facts: Facts) -> Fraction | None:
    """The file time of the audio's first sample, where the files themselves say."""
    if isinstance(audio, DecodedFile) and path.samefile(picture):
        return audio.origin_s - facts.origin_s
    clock, reference = facts.clock, audio.tags.time_reference
    if reference is None or clock.first_s is None or facts.seconds is None:
        return None
    begins = Fraction(reference, audio.rate)
    offset, length = _nearest_day(begins - clock.first_s, facts), stated_seconds(path)
    if offset >= facts.seconds or (length is not None and offset <= -length):
        raise MmsepError(
            Code.BAD_REGION,
            f"By their timecodes, {path.name} (from {_label(begins, clock)}) and {picture.name} "
            f"(from {_label(clock.first_s, clock)}) do not overlap. Line them up with "
            "--video-offset: 0 starts them together.",
        )
    return offset


def _nearest_day(offset: Fraction, facts: Facts) -> Fraction:
    """Timecode starts again at midnight, so a label means the day that is nearest the picture."""
    day = day_seconds(facts.clock.fps or Fraction(1), facts.clock.drop_frame)
    return offset - day * round((offset - (facts.seconds or Fraction(0)) / 2) / day)


def _label(seconds: Fraction, clock: Clock) -> str:
    return format_timecode(seconds, clock.fps or Fraction(1), clock.drop_frame)
