"""The log-mel spectrogram that the VAE encodes and the vocoder voices."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

RATE = 44_100
N_FFT = 2048
HOP = 512
BANDS = 128
LATENT_HOP = 2 * HOP
FLOOR = 1e-5


def latent_frames(samples: int) -> int:
    return -(-samples // LATENT_HOP)


@cache
def filters() -> Tensor:
    """Slaney's triangles of equal area, `(BANDS, bins)`."""
    top = 15 + 27 * math.log(RATE / 2000) / math.log(6.4)
    mels = torch.linspace(0, top, BANDS + 2, dtype=torch.double)[:, None]
    corners = torch.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = torch.fft.rfftfreq(N_FFT, 1 / RATE, dtype=torch.double)
    triangles = torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return (triangles.clamp(min=0) * 2 / (high - low)).float()


def log_mel(samples: Tensor) -> Tensor:
    """`(..., channels, frames)` to float32 `(..., steps, BANDS)`, two steps for each latent frame.

    It is that of the channels' mean power, since their sum could cancel. Step `i` is centred on
    sample `(i + 1/2) * HOP`.
    """
    *batch, length = samples.shape
    rows = F.pad(samples.float().clamp(-1, 1).reshape(-1, length), (0, -length % LATENT_HOP))
    rows = F.pad(rows, ((N_FFT - HOP) // 2,) * 2, mode="reflect")
    window = torch.hann_window(N_FFT, device=samples.device)
    spectrum = torch.fft.rfft(rows.unfold(-1, N_FFT, HOP) * window).unflatten(0, batch)
    power = (spectrum.real.square() + spectrum.imag.square()).mean(-3)
    with torch.autocast(samples.device.type, enabled=False):
        mel: Tensor = (power + 1e-9).sqrt() @ filters().to(samples.device).T
    return mel.clamp(min=FLOOR).log()
