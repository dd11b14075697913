"""The `faithful` rendering: an engine's mask on the source's own channels, at its own rate."""

import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Mask
from mmsep_daemon.engines.stft import OVERLAP, istft, stft
from mmsep_daemon.media.pcm import Audio

UPPER_BANDS = 0.75  # Above an engine's bandwidth, the bands from this share of it set the gain.


def faithful(audio: Audio, rate: int, mask: Mask, group: int) -> Audio:
    """One group's `(channels, frames)` to `(queries, channels, frames)`."""
    hop = _smooth_size(mask.hop_s * rate)
    spectrum = stft(torch.from_numpy(audio), hop)
    gains = mask.gains[group]
    gains = gains / gains.sum(0).clamp(min=1)  # Queries that overlap share what both claim.
    gains = _at_times(
        gains, torch.arange(spectrum.shape[1], dtype=torch.double) * (hop / rate / mask.hop_s)
    )
    above = gains[..., mask.upper_hz >= UPPER_BANDS * mask.upper_hz[-1]].mean(-1, keepdim=True)
    band = torch.searchsorted(mask.upper_hz, torch.fft.rfftfreq(OVERLAP * hop, 1 / rate))
    parts = torch.view_as_real(spectrum).flatten(-2)  # real and imaginary, side by side
    index = band.repeat_interleave(2).expand(gains.shape[1], -1)
    stems = [
        istft(
            torch.view_as_complex((parts * bands.gather(1, index)).unflatten(-1, (-1, 2))),
            audio.shape[1],
        )
        for bands in torch.cat([gains, above], -1)
    ]
    return torch.stack(stems).numpy()


def _at_times(gains: Tensor, positions: Tensor) -> Tensor:
    """Reads `(queries, frames, bands)` at fractional frames."""
    last = gains.shape[1] - 1
    before = positions.long().clamp(max=last)
    return gains[:, before].lerp(
        gains[:, (before + 1).clamp(max=last)], positions.frac().float()[:, None]
    )


def _smooth_size(size: float) -> int:
    """The nearest whole number with no prime factor over 13, which an FFT is quick at."""
    nearest = sorted(range(1, 2 * round(size) + 1), key=lambda n: abs(n - size))
    return next(n for n in nearest if pow(2 * 3 * 5 * 7 * 11 * 13, n.bit_length(), n) == 0)
