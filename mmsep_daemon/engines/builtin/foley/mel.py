"""The mel frames that the generator makes, and the scale on which its network sees them."""

from functools import cache

import torch
from torch import Tensor

from mmsep_daemon.engines.stft import OVERLAP, stft

RATE = 48_000
HOP = 384
FRAME_RATE = RATE // HOP
BANDS = 128
TOP_HZ = 20_000
KNEE_HZ = 1500  # Bands are about one bin apart below it, and widen in proportion above.
FLOOR = 1e-8  # the band power of silence, where a loud frame has a loudness of 1
DB = 1 / 15  # one decibel, compressed
SILENCE, LOUDEST = -2.0, 5.0  # the range of a compressed band


def edges_hz() -> Tensor:
    """Band `i` rises from edge `i`, peaks at edge `i + 1` and falls to edge `i + 2`."""
    return KNEE_HZ * ((1 + TOP_HZ / KNEE_HZ) ** torch.linspace(0, 1, BANDS + 2) - 1)


@cache
def filters() -> Tensor:
    """`(bins, BANDS)`: triangles that share out each bin's power."""
    hz, edges = torch.fft.rfftfreq(OVERLAP * HOP, 1 / RATE)[:, None], edges_hz()
    rise, fall = (hz - edges[:-2]) / edges.diff()[:-1], (edges[2:] - hz) / edges.diff()[1:]
    triangles: Tensor = rise.minimum(fall).clamp(min=0)
    return triangles


def band_power(samples: Tensor) -> Tensor:
    """`(..., samples)` to `(..., frames, BANDS)`."""
    spectrum = stft(samples, HOP)
    return (spectrum.real.square() + spectrum.imag.square()) @ filters()


def loudness(power: Tensor) -> Tensor:
    """The power of each frame, in which rumble counts for little."""
    squared = edges_hz()[1:-1].square()
    return power @ (squared / (squared + 150**2))


def compress(power: Tensor) -> Tensor:
    return ((power + FLOOR).log10() + 5) / 1.5


def expand(x: Tensor) -> Tensor:
    power: Tensor = 10 ** (1.5 * x - 5) - FLOOR
    return power.clamp(min=0)
