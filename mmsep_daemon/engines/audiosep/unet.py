"""AudioSep's separator: from one channel and a condition to a complex mask."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.audiosep.blocks import (
    Activation,
    Decoder,
    Encoder,
    Map,
    Norm,
    Residual,
    strips,
)
from mmsep_daemon.engines.interface import Check

RATE = 32_000
N_FFT = 2048
HOP = 320
BINS = N_FFT // 2 + 1


def analyse(samples: Tensor) -> Tensor:
    """`(samples,)` to complex `(frames, BINS)`. Silence lengthens what is too short to reflect."""
    samples = F.pad(samples, (0, max(0, N_FFT // 2 + 1 - len(samples))))
    window = torch.hann_window(N_FFT, device=samples.device)
    return torch.stft(samples, N_FFT, HOP, window=window, return_complex=True).T


class Base(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.strides = [*[(2, 2)] * (len(widths) - 1), (1, 2)]
        self.bn0 = Norm(BINS)
        self.pre_conv = nn.Conv2d(1, widths[0], 1)
        for level, width in enumerate(widths):
            above, below = widths[max(level - 1, 0)], widths[min(level + 1, len(widths) - 1)]
            decoder = Decoder(below, width, self.strides[level])
            self.add_module(f"encoder_block{level + 1}", Encoder(above, width))
            self.add_module(f"decoder_block{len(widths) - level}", decoder)
        self.conv_block7a = Encoder(widths[-1], widths[-1])
        self.after_conv = nn.Conv2d(widths[0], 3, 1)

    def forward(self, magnitude: Tensor, condition: Tensor, check: Check) -> Tensor:
        """`(frames, BINS)` to three planes, without the top bin and with frames to spare."""
        plane = self.bn0(magnitude)[:, :-1]
        plane = F.pad(plane, (0, 0, 0, -len(plane) % 2 ** (len(self.strides) - 1)))
        rows, bins = plane.shape
        dtype = self.conv_block7a.conv_block1.conv1.weight.dtype
        source = Map(rows, bins, lambda first, last: self._widened(plane[first:last]).to(dtype))
        skips = []
        for number, stride in enumerate(self.strides, 1):
            check()
            skips.append(self.get_submodule(f"encoder_block{number}")(source, condition))
            source = Map.of(F.avg_pool2d(skips[-1], stride))
        x = self.conv_block7a(source, condition)
        for number in range(1, len(skips) + 1):
            check()
            x = self.get_submodule(f"decoder_block{number}")(x, skips.pop(), condition)
        parts = strips(rows, bins * x.shape[1], x.device)
        return torch.cat([self.after_conv(x[:, :, a:b].float())[0] for a, b in parts], 1)

    def _widened(self, plane: Tensor) -> Tensor:
        """`pre_conv`, channels last, which a convolution of one channel does not promise."""
        assert self.pre_conv.bias is not None
        x = self.pre_conv.bias.addcmul(plane[..., None], self.pre_conv.weight.flatten())
        return x[None].permute(0, 3, 1, 2)


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int], condition: int) -> None:
        super().__init__()
        self.base = Base(widths)
        self.film = nn.ModuleDict(
            {name: nn.Linear(condition, len(step.bias)) for name, step in self._activations()}
        )

    def folded(self, dtype: torch.dtype) -> "UNet":
        """Makes a filled float32 network ready to run, with its blocks' convolutions in `dtype`."""
        for name, activation in self._activations():
            activation.add_module("film", self.film[name])
        for module in self.modules():
            if isinstance(module, Residual):
                module.fold()
        for name, module in self.base.named_modules():
            if "block" in name and isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(dtype).to(memory_format=torch.channels_last)
        return self

    def forward(self, spectrum: Tensor, condition: Tensor, check: Check) -> Tensor:
        """Complex `(frames, BINS)` to its mask: a gain below one and a rotation."""
        planes = self.base(spectrum.abs().clamp(min=1e-5), condition, check)
        gain, real, imaginary = F.pad(planes[:, : len(spectrum)], (0, 1))
        real, imaginary = real.tanh(), imaginary.tanh()
        gain = gain.sigmoid() / real.hypot(imaginary).clamp(min=1e-10)
        return torch.complex(gain * real, gain * imaginary)

    def _activations(self) -> list[tuple[str, Activation]]:
        """Each under the name of its layer in `film`."""
        return [
            (name.replace(".bn", ".beta").replace(".", "->"), module)
            for name, module in self.base.named_modules()
            if isinstance(module, Activation)
        ]
