"""Whole recordings, read as the daemon reads them."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import unreadable
from mmsep_daemon.pipeline.level import resample
from mmsep_protocol.errors import Code, MmsepError

MAX_MINUTES = 10  # Measures hold a whole recording in memory.


@dataclass(frozen=True)
class Sound:
    samples: Audio  # (channels, frames)
    rate: int

    @property
    def seconds(self) -> float:
        return float(self.samples.shape[1] / self.rate)

    def at(self, rate: int) -> Audio:
        return resample(self.samples, self.rate, rate)

    def __str__(self) -> str:
        return "{} channels of {} frames at {} Hz".format(*self.samples.shape, self.rate)


def load(path: Path) -> Sound:
    with closing(open_audio(path)) as source:
        limit = MAX_MINUTES * 60 * source.rate
        if (frames := source.prepare(0, limit + 1, lambda: None)) > limit:
            raise MmsepError(
                Code.OVER_LIMIT, f"{path} is over {MAX_MINUTES} minutes long. Divide it."
            )
        samples = source.read(0, frames)
    if not np.isfinite(samples).all():
        raise unreadable(path, "it holds NaN or infinity")
    return Sound(samples, source.rate)
