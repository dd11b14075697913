"""The short-time Fourier transforms that masks are made and applied with.

Windows are Hann, with silence beyond the ends. In `stft` they are four hops long and step `i` is
centred on sample `i * hop`. `Grid` is slower, and takes any length and any centres.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

OVERLAP = 4


def stft(samples: Tensor, hop: int) -> Tensor:
    """`(..., frames)` to complex `(..., steps, 2 * hop + 1)`. Steps reach just past the end."""
    size = OVERLAP * hop
    padded = F.pad(samples, (size // 2, size // 2 + -samples.shape[-1] % hop))
    spectrum: Tensor = torch.fft.rfft(padded.unfold(-1, size, hop) * torch.hann_window(size))
    return spectrum


def istft(spectrum: Tensor, frames: int) -> Tensor:
    """The inverse of `stft`, `(..., frames)`."""
    hop = (spectrum.shape[-1] - 1) // 2
    window = torch.hann_window(OVERLAP * hop)
    pieces = torch.fft.irfft(spectrum).unflatten(-1, (OVERLAP, hop))
    steps = spectrum.shape[-2]
    total = pieces.new_zeros(*spectrum.shape[:-2], steps + OVERLAP - 1, hop)
    weight = pieces.new_zeros(steps + OVERLAP - 1, hop)
    for index, part in enumerate(window.view(OVERLAP, hop)):
        total[..., index : index + steps, :].addcmul_(pieces[..., index, :], part)
        weight[index : index + steps] += part**2
    samples: Tensor = total.div_(weight).flatten(-2)[..., 2 * hop : 2 * hop + frames]
    return samples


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
