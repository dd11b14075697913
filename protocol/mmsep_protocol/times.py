"""Times as people type them: seconds, clock times, samples and SMPTE timecode."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction

from mmsep_protocol.errors import Code, MmsepError

MAX_CHARACTERS = 100
_DECIMAL = r"\d+(?:[.,]\d*)?|[.,]\d+"
_CLOCK = re.compile(rf"(?:(?:(\d+):)?(\d+):)?({_DECIMAL})\s*s?", re.IGNORECASE)
_SAMPLES = re.compile(r"(\d+)\s*smp", re.IGNORECASE)
_TIMECODE = re.compile(r"(\d\d?)[:;](\d\d)[:;](\d\d)([:;])(\d{2,3})")
_SIGNS = {"+": 1, "-": -1, "\N{MINUS SIGN}": -1}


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


@dataclass(frozen=True)
class Clock:
    """How a file labels its frames."""

    fps: Fraction | None = None
    first_s: Fraction | None = None  # from midnight to the first frame
    drop_frame: bool = False


def parse_time(time: float | str) -> Fraction | SampleCount | Timecode:
    """Reads `12.5`, `12,5`, `1:02.5`, `48000smp` or `01:00:12:05`. A `Fraction` is seconds."""
    if not isinstance(time, str):
        if 0 <= time < math.inf:
            return Fraction(str(time))
    elif len(time) > MAX_CHARACTERS:
        pass  # Python refuses to read thousands of digits.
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


def parse_offset(time: float | str) -> tuple[int, Fraction | SampleCount | Timecode]:
    """A time that may have a sign: 1 or -1, and what `parse_time` makes of the rest."""
    if not isinstance(time, str):
        return -1 if time < 0 else 1, parse_time(abs(time))
    text = time.strip()
    sign = text[:1] if text[:1] in _SIGNS else ""
    try:
        return _SIGNS.get(sign, 1), parse_time(text.removeprefix(sign))
    except MmsepError:
        return 1, parse_time(time)  # refuses it in the words that were typed


def day_seconds(fps: Fraction, drop: bool) -> Fraction:
    """The real time after which timecode starts again."""
    return Timecode("24:00:00:00", 24 * 60, 0, 0, drop).to_seconds(fps)


def format_timecode(seconds: Fraction, fps: Fraction, drop: bool) -> str:
    """The label of the frame that starts nearest to `seconds` from midnight."""
    nominal, count = round(fps), round(seconds * fps)
    if drop:
        skipped = nominal // 15
        tens, rest = divmod(count, 600 * nominal - 9 * skipped)
        count += skipped * (9 * tens + max(0, rest - skipped) // (60 * nominal - skipped))
    whole, frames = divmod(count, nominal)
    clock = f"{whole // 3600 % 24:02}:{whole // 60 % 60:02}:{whole % 60:02}"
    return f"{clock}{';' if drop else ':'}{frames:02}"


def parse_fps(text: str) -> Fraction:
    """Reads `25`, `30000/1001` or `29.97`, which stands for 30000/1001."""
    if len(text) <= MAX_CHARACTERS and re.fullmatch(rf"{_DECIMAL}|\d+/[1-9]\d*", text.strip()):
        fps = Fraction(text.replace(",", "."))
        pulled_down = Fraction(round(fps) * 1000, 1001)
        if 1 <= fps <= 1000:
            return pulled_down if fps.denominator > 1 and abs(fps - pulled_down) < 0.005 else fps
    raise _refusal(f'"{text}" is not a frame rate. Give one such as 24, 23.976 or 30000/1001.')


def _refusal(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REGION, message)
