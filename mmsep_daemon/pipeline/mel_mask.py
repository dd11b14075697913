"""What becomes of a generative engine's estimate: a mask, and for `resynth` placed samples."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.interface import Mask, Mel
from mmsep_daemon.media.pcm import Audio

FLOOR = 1e-8  # of band power: 20 dB over the log-mel's own floor, which an estimate never leaves
SMOOTHED_FRAMES = 3  # An estimate is never exact in time.


def mask_of(mel: Mel, rate: int) -> Mask:
    """The estimate's power over the mixture's, for each bin. `rate` is the engine's."""
    power = _smoothed(mel.targets.square())
    heard = _smoothed(mel.mixture[None].square()) + FLOOR
    ratio = power / heard
    gains = (ratio / _excess(ratio, power.minimum(heard))).clamp(max=1)
    shares = mel.filters.clone()
    shares[0, 0] = shares[-1, -1] = 1  # No filter reaches the two outermost bins.
    bins = shares.shape[1]
    upper_hz = (torch.arange(bins) + 0.5) * (rate / 2 / (bins - 1))
    return Mask((gains @ (shares / shares.sum(0)))[None], mel.hop_s, upper_hz, first_s=mel.first_s)


def placed(voiced: Audio, masked: Audio) -> Audio:
    """Mono `(queries, frames)`, spread over the channels as the masked targets' energy is."""
    energy = np.einsum("qct,qct->qc", masked, masked, dtype=np.float64)
    shares = energy / np.maximum(energy.mean(1, keepdims=True), np.finfo(float).tiny)
    spread: Audio = np.sqrt(shares).astype(np.float32)[..., None] * voiced[:, None]
    return spread


def _smoothed(power: Tensor) -> Tensor:
    edge = SMOOTHED_FRAMES // 2
    return F.avg_pool1d(power.mT, SMOOTHED_FRAMES, 1, edge, count_include_pad=False).mT


def _excess(ratio: Tensor, power: Tensor) -> Tensor:
    """How much too loud each estimate is: most of a true part's energy lies under the mixture.

    `power` is only what the mixture holds too, so sound invented in a silence does not count.
    """
    ratios, order = ratio.flatten(1).sort()
    below = power.flatten(1).gather(1, order).cumsum(1)
    median = ratios.gather(1, torch.searchsorted(below, below[:, -1:] / 2))
    return median.clamp(min=1)[..., None]
