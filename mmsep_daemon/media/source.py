"""What the pipeline needs of a recording, whatever reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Protocol

import numpy as np

from mmsep_daemon.media.pcm import Audio
from mmsep_protocol.errors import Code, MmsepError

# Floats on the scale of 32-bit integers pass. Far above that, sums of squares overflow.
MAX_SAMPLE = 2.0**32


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


def usable(audio: Audio, start: int, rate: int) -> Audio:
    """`audio`, which begins at frame `start`, unless a sample is no sound at all."""
    if audio.min() >= -MAX_SAMPLE and audio.max() <= MAX_SAMPLE:
        return audio
    frame = int((np.abs(audio) <= MAX_SAMPLE).all(0).argmin())
    peak = np.abs(audio[:, frame]).max()
    what = "a NaN or infinite sample"
    if np.isfinite(peak):
        what = f"a sample {20 * np.log10(peak):.0f} dB over full scale"
    raise MmsepError(
        Code.UNREADABLE_AUDIO,
        f"The audio has {what} at {(start + frame) / rate:.3f} s. Repair it, or export it again.",
    )


def cut_short(path: Path, seconds: float) -> str:
    return f"{path.name} is shorter than its header says: it ends at {seconds:.3f} s."
