"""The `faithful` rendering: an engine's mask on the source's own channels, at its own rate."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Mask
from mmsep_daemon.engines.stft import OVERLAP, Grid, filtered, steps_in
from mmsep_daemon.media.pcm import Audio


def faithful(audio: Audio, rate: int, mask: Mask, group: int) -> Audio:
    """One group's `(channels, frames)` to `(queries, channels, frames)`."""
    gains = mask.gains[group]
    sizes = gains.abs()
    claimed = sizes.sum(0).clamp(min=1)  # Queries that overlap share what both claim.
    low, high = (share * mask.upper_hz[-1] for share in mask.upper_share)
    upper = (mask.upper_hz >= low) & (mask.upper_hz <= high)
    above = (sizes[..., upper] / claimed[..., upper]).mean(-1, keepdim=True)
    gains = torch.cat([gains / claimed, above], -1)
    exact = gains.is_complex() or mask.hops_in_window != OVERLAP
    render = _on_own_grid if exact else _on_quick_grid
    return render(torch.from_numpy(audio), rate, mask, gains).numpy()


def _on_quick_grid(samples: Tensor, rate: int, mask: Mask, gains: Tensor) -> Tensor:
    """Real gains can be read between their frames, so the hop is one that suits the FFT."""
    hop = _smooth_size(mask.hop_s * rate)
    count = steps_in(samples.shape[1], hop)
    steps = torch.arange(count, dtype=torch.double) * (hop / rate / mask.hop_s)
    gains = _at_times(gains, (steps - mask.first_s / mask.hop_s).clamp(min=0))
    band = torch.searchsorted(mask.upper_hz, torch.fft.rfftfreq(OVERLAP * hop, 1 / rate))
    return filtered(samples, hop, gains, band)


def _on_own_grid(samples: Tensor, rate: int, mask: Mask, gains: Tensor) -> Tensor:
    """The engine's own frames, to the nearest sample: a blend of two rotations would cancel."""
    frames, hop, first = samples.shape[1], mask.hop_s * rate, mask.first_s * rate
    size = round(mask.hops_in_window * hop)
    steps = torch.arange(math.floor(-first / hop), math.ceil((frames - first) / hop) + 1)
    grid = Grid(size, (first + steps.double() * hop).round().long(), frames)
    spectrum = grid.analyse(samples)
    band = torch.searchsorted(mask.upper_hz, torch.fft.rfftfreq(size, 1 / rate))
    if gains.is_complex() and rate / 2 > mask.upper_hz[-1]:
        # The engine's Nyquist bin has no phase to turn, and would cut a notch in a wider source.
        band[band == len(mask.upper_hz) - 1] += 1
    rows, index = steps.clamp(0, gains.shape[1] - 1), band.expand(len(steps), -1)
    return torch.stack(
        [grid.synthesise(spectrum * bands[rows].gather(1, index)) for bands in gains]
    )


def _at_times(gains: Tensor, positions: Tensor) -> Tensor:
    """Reads `(queries, frames, bands)` at fractional frames."""
    last = gains.shape[1] - 1
    before = positions.long().clamp(max=last)
    return gains[:, before].lerp(
        gains[:, (before + 1).clamp(max=last)], positions.frac().float()[:, None]
    )


@lru_cache
def _smooth_size(size: float) -> int:
    """The nearest whole number with no prime factor over 13, which an FFT is quick at."""
    nearest = sorted(range(1, 2 * round(size) + 1), key=lambda n: abs(n - size))
    return next(n for n in nearest if pow(2 * 3 * 5 * 7 * 11 * 13, n.bit_length(), n) == 0)
