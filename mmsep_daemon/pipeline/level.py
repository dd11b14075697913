"""Brings audio to the rate and level that an engine was trained at."""

import numpy as np
import soxr
import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Needs
from mmsep_daemon.media.pcm import Audio

SILENT_PEAK = 1e-20


def audible(audio: Audio) -> bool:
    return bool(max(audio.max(), -audio.min()) > SILENT_PEAK)


def condition(audio: Audio, rate: int, frames: int, needs: Needs) -> Tensor:
    """Audible `(channels, n)` audio as an engine wants it, padded as if `n` were `frames`.

    A mask is a ratio, so the gain needs no undoing. A DC offset is no sound, and is left out.
    """
    samples = torch.from_numpy(audio)
    samples = samples / samples.abs().max()  # so that its squares neither overflow nor vanish
    samples -= samples.mean(1, keepdim=True)
    samples *= needs.level / (samples.square().mean().sqrt() + 1e-9)
    samples = torch.nn.functional.pad(samples, (0, frames - audio.shape[1]))
    if rate == needs.rate:
        return samples
    return torch.from_numpy(
        np.stack([soxr.resample(row, rate, needs.rate) for row in samples.numpy()])
    )
