"""What the pipeline needs of a recording, whatever reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Protocol

from mmsep_daemon.media.pcm import Audio
from mmsep_protocol.errors import Code, MmsepError


@dataclass(frozen=True)
class Tags:
    """What a file says of itself, and what its stems inherit."""

    speaker_mask: int = 0  # as in WAVE_FORMAT_EXTENSIBLE; 0 where the speakers are unknown
    time_reference: int | None = None  # frames from midnight to the first sample
    fps: Fraction | None = None
    drop_frame: bool = False
    bext: bytes = b""
    ixml: bytes = b""


class Source(Protocol):
    rate: int
    channels: int
    tags: Tags
    warnings: list[str]

    def prepare(self, start: int, end: int | None, check: Callable[[], None]) -> int:
        """Makes the frames from `start` to `end` readable, calling `check` now and then.

        Returns `end`, or the recording's exact length if that is less or `end` is None.
        """

    def read(self, start: int, frames: int) -> Audio:
        """Exactly `frames` prepared frames, or an error."""

    def close(self) -> None: ...


def unreadable(path: Path, cause: str) -> MmsepError:
    return MmsepError(
        Code.UNREADABLE_AUDIO,
        f"{path} cannot be read: {cause.rstrip('.')}. "
        "Check that it plays, or export it again as WAV.",
    )


def cut_short(path: Path, seconds: float) -> str:
    return f"{path.name} is shorter than its header says: it ends at {seconds:.3f} s."
