"""The short-time Fourier transform that masks are made and applied with.

Hann windows of four hops. Frame `i` is centred on sample `i * hop`, with silence beyond the ends.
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
