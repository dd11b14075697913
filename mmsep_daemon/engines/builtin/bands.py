"""The time-frequency grid on which the built-in separator listens and answers."""

import numpy as np
import torch
from torch import Tensor

RATE = 48_000
N_FFT = 2048
HOP = 512
BINS = N_FFT // 2  # without the bin at half the sample rate
BANDS = 256
SINGLE_BINS = 128  # Up to 3 kHz each bin is a band, which keeps the harmonics of voices apart.
GROWTH = 1.0253  # Above, each band is this much wider than the last.


def band_of_bin() -> Tensor:
    """The band that each bin belongs to, `(BINS,)`."""
    widths = np.concatenate([np.ones(SINGLE_BINS), GROWTH ** np.arange(BANDS - SINGLE_BINS)])
    upper_edges = np.round(np.cumsum(widths))
    upper_edges[-1] = BINS
    return torch.from_numpy(np.searchsorted(upper_edges, np.arange(BINS), side="right"))


def band_matrix() -> Tensor:
    """`(BINS, BANDS)`: multiplying by it sums the bins of each band."""
    return torch.nn.functional.one_hot(band_of_bin(), BANDS).float()
