"""What the pipeline needs of a picture file, whatever reads it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Protocol

import av

from mmsep_daemon.media.picture.pixels import Display
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.times import Clock

MAX_PIXELS = 12288 * 6912  # 12K
MAX_LEAD_S = Fraction(1, 8)

Check = Callable[[], None]


@dataclass(frozen=True)
class Facts:
    """File time 0 is the first frame, whatever its timestamp."""

    display: Display
    seconds: Fraction | None = None  # None for a still
    last_s: Fraction = Fraction(0)  # A frame starts here or later, unless some are lost.
    origin_s: Fraction = Fraction(0)  # the timestamp of the first frame
    delay_s: Fraction = Fraction(0)  # how late the decoder stamps frames, where it counts them
    period_s: Fraction = Fraction(0)  # how long a frame usually lasts
    clock: Clock = field(default_factory=Clock)
    warnings: tuple[str, ...] = ()

    @property
    def lead_s(self) -> Fraction:
        """A frame stands only for times that it follows by less than this."""
        return min(self.period_s, MAX_LEAD_S)


class Reader(Protocol):
    facts: Facts

    def frame(self, time: Fraction, check: Check) -> av.VideoFrame:
        """Quickest for times in order. Times that share a frame get the same object."""

    def key_frame(self, time: Fraction, check: Check) -> av.VideoFrame | None:
        """Some frame near `time` that costs little to decode."""

    def close(self) -> None: ...


def unreadable(path: Path, cause: str) -> MmsepError:
    return MmsepError(
        Code.UNREADABLE_PICTURE,
        f"{path} cannot be read as picture: {cause.rstrip('.')}. "
        "Check that it plays, or export it again as ProRes, DNxHR, H.264, PNG or JPEG.",
    )


def too_large(path: Path) -> MmsepError:
    return MmsepError(
        Code.OVER_LIMIT,
        f"{path} has more pixels than 12288 x 6912. Export it smaller: HD is ample for any model.",
    )
