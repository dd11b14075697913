"""The short-time Fourier transforms that masks are made and applied with.

Windows are Hann, with silence beyond the ends. In `stft` they are four hops long and step `i` is
centred on sample `i * hop`. `Grid` is slower, and takes any length and any centres.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

OVERLAP = 4
CACHED_SAMPLES = 1 << 18


def stft(samples: Tensor, hop: int) -> Tensor:
    """`(..., frames)` to complex `(..., steps, 2 * hop + 1)`. Steps reach just past the end."""
    spectrum: Tensor = torch.fft.rfft(_pieces(samples, hop) * torch.hann_window(OVERLAP * hop))
    return spectrum


def istft(spectrum: Tensor, frames: int) -> Tensor:
    """The inverse of `stft`, `(..., frames)`."""
    hop = (spectrum.shape[-1] - 1) // 2
    window = torch.hann_window(OVERLAP * hop)
    total = spectrum.real.new_zeros(*spectrum.shape[:-2], spectrum.shape[-2] + OVERLAP - 1, hop)
    _add(total, spectrum, window)
    return _finish(total, window, frames)


def steps_in(frames: int, hop: int) -> int:
    return -(-frames // hop) + 1


def filtered(samples: Tensor, hop: int, gains: Tensor, band: Tensor) -> Tensor:
    """`istft(stft(samples) * gains[:, None, :, band])` for real `(queries, steps, bands)`.

    A few steps go all the way through at a time, so that they stay in the processor's cache.
    """
    window, pieces = torch.hann_window(OVERLAP * hop), _pieces(samples, hop)
    steps, block = pieces.shape[1], max(1, CACHED_SAMPLES // (len(samples) * len(window)))
    totals = samples.new_zeros(len(gains), len(samples), steps + OVERLAP - 1, hop)
    index = band.repeat_interleave(2).expand(block, -1)  # real and imaginary, side by side
    for first in range(0, steps, block):
        spectrum = torch.fft.rfft(pieces[:, first : first + block] * window)
        parts = torch.view_as_real(spectrum).flatten(-2)
        for total, bands in zip(totals, gains[:, first : first + block], strict=True):
            scaled = parts * bands.gather(1, index[: len(bands)])
            _add(total[:, first:], torch.view_as_complex(scaled.unflatten(-1, (-1, 2))), window)
    return _finish(totals, window, samples.shape[1])


def _pieces(samples: Tensor, hop: int) -> Tensor:
    size = OVERLAP * hop
    padded = F.pad(samples, (size // 2, size // 2 + -samples.shape[-1] % hop))
    return padded.unfold(-1, size, hop)


def _add(total: Tensor, spectrum: Tensor, window: Tensor) -> None:
    """Overlaps the steps of `spectrum` onto the first rows of `total`, `(..., rows, hop)`."""
    pieces, steps = torch.fft.irfft(spectrum).unflatten(-1, (OVERLAP, -1)), spectrum.shape[-2]
    for index, (piece, part) in enumerate(
        zip(pieces.unbind(-2), window.chunk(OVERLAP), strict=True)
    ):
        total.narrow(-2, index, steps).addcmul_(piece, part)


def _finish(total: Tensor, window: Tensor, frames: int) -> Tensor:
    rows, hop = total.shape[-2:]
    weight = total.new_zeros(rows, hop)
    for index, part in enumerate(window.chunk(OVERLAP)):
        weight[index : index + rows - OVERLAP + 1] += part**2
    return total.div_(weight).flatten(-2)[..., 2 * hop : 2 * hop + frames]


class Grid:
    """Windows of `size` at rising `centres`, which reach both ends of `frames` samples."""

    def __init__(self, size: int, centres: Tensor, frames: int) -> None:
        self._window = torch.hann_window(size)
        self._starts = centres - centres[0]
        self._length = int(self._starts[-1]) + size
        self._lead = size // 2 - int(centres[0])
        self._frames = frames
        self._weight = self._overlap(self._window.expand(len(centres), -1))

    def analyse(self, samples: Tensor) -> Tensor:
        """`(..., frames)` to complex `(..., steps, size // 2 + 1)`."""
        padded = F.pad(samples, (self._lead, self._length - self._lead - self._frames))
        pieces = padded.unfold(-1, len(self._window), 1)[..., self._starts, :]
        spectrum: Tensor = torch.fft.rfft(pieces.mul_(self._window))
        return spectrum

    def synthesise(self, spectrum: Tensor) -> Tensor:
        """The inverse of `analyse`."""
        return self._overlap(torch.fft.irfft(spectrum, len(self._window))).div_(self._weight)

    def _overlap(self, pieces: Tensor) -> Tensor:
        total = pieces.new_zeros(*pieces.shape[:-2], self._length)
        for start, piece in zip(self._starts.tolist(), pieces.unbind(-2), strict=True):
            total.narrow(-1, start, piece.shape[-1]).addcmul_(piece, self._window)
        return total.narrow(-1, self._lead, self._frames)
