"""Times as people type them: seconds, clock times, samples and SMPTE timecode."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction

from mmsep_protocol.errors import Code, MmsepError

_DECIMAL = r"\d+(?:[.,]\d*)?|[.,]\d+"
_CLOCK = re.compile(rf"(?:(?:(\d+):)?(\d+):)?({_DECIMAL})\s*s?", re.IGNORECASE)
_SAMPLES = re.compile(r"(\d+)\s*smp", re.IGNORECASE)
_TIMECODE = re.compile(r"(\d\d?)[:;](\d\d)[:;](\d\d)([:;])(\d{2,3})")


@dataclass(frozen=True)
class SampleCount:
    frames: int


@dataclass(frozen=True)
class Timecode:
    text: str
    minutes: int
    seconds: int
    frames: int
    drop: bool

    def to_seconds(self, fps: Fraction) -> Fraction:
        """Real time since 00:00:00:00. Labels count whole frames, so at 23.976 they run slow."""
        nominal = round(fps)
        if self.drop and (nominal % 30 or fps == nominal):
            raise _refusal(
                f"{self.text} is drop-frame, which {float(fps):g} fps does not have. "
                'Type ":" before the frames.'
            )
        skipped = nominal // 15 if self.drop else 0
        dropped = self.minutes % 10 and self.seconds == 0 and self.frames < skipped
        if self.frames >= nominal or dropped:
            raise _refusal(f"There is no frame {self.text} at {float(fps):g} fps. Check the label.")
        labels = (self.minutes * 60 + self.seconds) * nominal + self.frames
        return (labels - skipped * (self.minutes - self.minutes // 10)) / fps


def parse_time(time: float | str) -> Fraction | SampleCount | Timecode:
    """Reads `12.5`, `12,5`, `1:02.5`, `48000smp` or `01:00:12:05`. A `Fraction` is seconds."""
    if not isinstance(time, str):
        if math.isfinite(time) and time >= 0:
            return Fraction(repr(time))
    elif match := _SAMPLES.fullmatch(time.strip()):
        return SampleCount(int(match[1]))
    elif match := _TIMECODE.fullmatch(time.strip()):
        hours, minutes, seconds, frames = (int(match[index]) for index in (1, 2, 3, 5))
        if minutes < 60 and seconds < 60:
            return Timecode(match[0], hours * 60 + minutes, seconds, frames, match[4] == ";")
    elif match := _CLOCK.fullmatch(time.strip()):
        hours, minutes = int(match[1] or 0), int(match[2] or 0)
        rest = Fraction(match[3].replace(",", "."))
        if (not match[2] or rest < 60) and (not match[1] or minutes < 60):
            return (hours * 60 + minutes) * 60 + rest
    raise _refusal(
        f'"{time}" is not a time. Give seconds (12.5), a clock time (1:02.5), '
        "samples (48000smp) or timecode (01:00:12:05)."
    )


def parse_fps(text: str) -> Fraction:
    """Reads `25`, `30000/1001` or `29.97`, which stands for 30000/1001."""
    if re.fullmatch(rf"{_DECIMAL}|\d+/[1-9]\d*", text.strip()):
        fps = Fraction(text.replace(",", "."))
        pulled_down = Fraction(round(fps) * 1000, 1001)
        if 1 <= fps <= 1000:
            return pulled_down if fps.denominator > 1 and abs(fps - pulled_down) < 0.005 else fps
    raise _refusal(f'"{text}" is not a frame rate. Give one such as 24, 23.976 or 30000/1001.')


def _refusal(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REGION, message)
