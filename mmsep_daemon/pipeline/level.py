"""Brings audio to the rate and level that an engine was trained at, and back."""

from dataclasses import dataclass

import numpy as np
import soxr
import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Needs
from mmsep_daemon.media.pcm import Audio

SILENT_PEAK = 1e-20


@dataclass(frozen=True)
class Conditioned:
    samples: Tensor
    gain: float  # A mask is a ratio, so only synthesised samples need it undone.


def audible(audio: Audio) -> bool:
    return bool(max(audio.max(), -audio.min()) > SILENT_PEAK)


def condition(audio: Audio, rate: int, frames: int, needs: Needs) -> Conditioned:
    """Audible `(channels, n)` audio as an engine wants it, padded as if `n` were `frames`.

    A DC offset is no sound, and is left out.
    """
    samples = torch.from_numpy(audio)
    peak = samples.abs().max()
    samples = samples / peak  # so that its squares neither overflow nor vanish
    samples -= samples.mean(1, keepdim=True)
    size = samples.abs().max() if needs.measure == "peak" else samples.square().mean().sqrt()
    gain = needs.level / (size + 1e-9)
    samples = torch.nn.functional.pad(samples.mul_(gain), (0, frames - audio.shape[1]))
    resampled = resample(samples.numpy(), rate, needs.rate)
    return Conditioned(torch.from_numpy(resampled), float(gain) / float(peak))


def resample(audio: Audio, rate: int, new_rate: int) -> Audio:
    if rate == new_rate:
        return audio
    return np.stack([soxr.resample(row, rate, new_rate) for row in audio])
