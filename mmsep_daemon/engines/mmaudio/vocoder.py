"""BigVGAN v2, which gives 512 samples for each log-mel frame.

Signals are `(batch, channels, 1, samples)` with channels last in memory, the layout that
convolutions are quickest in. Only the convolutions run in half precision: the signal between
them, and the last one, stay in float32.
"""

import re
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.mmaudio.mel import BANDS
from mmsep_daemon.engines.weights import Weights, refusal

RATES = (8, 4, 2, 2, 2, 2)
KERNELS = (3, 7, 11)
DILATIONS = (1, 3, 5)
REACH = 24  # the mel frames on each side that a sample depends on
FIXED_FILTERS = r"\.filter$"


@cache
def _low_pass(channels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The even and odd taps of a 12-tap half-band filter, as depthwise kernels."""
    beta = 0.1102 * (2.285 * 5 * torch.pi * 1.2 + 7.95 - 8.7)
    taps = torch.kaiser_window(12, False, beta) * torch.sinc((torch.arange(12) - 5.5) / 2)
    even, odd = (taps / taps.sum()).to(device).view(6, 2).T
    return even.repeat(channels, 1, 1, 1), odd.repeat(channels, 1, 1, 1)


class Snake(nn.Module):
    """`x + sin(alpha * x)² / beta`, with both parameters as logarithms. Takes and gives halves."""

    alpha: Tensor
    beta: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("alpha", torch.zeros(channels))
        self.register_buffer("beta", torch.zeros(channels))

    def forward(self, half: Tensor) -> Tensor:
        alpha, beta = self.alpha.exp()[:, None, None], self.beta.exp()[:, None, None] + 1e-9
        sine = (half * (2 * alpha)).sin_()
        return half.addcmul_(sine.square_(), 0.5 / beta)


class Activation(nn.Module):
    """Snake at twice the rate, so that it does not alias. Even and odd samples are kept apart."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.act = Snake(channels)

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        even_taps, odd_taps = _low_pass(channels, x.device)

        def between(before: list[Tensor], signal: Tensor, after: list[Tensor]) -> Tensor:
            parts = [part.permute(0, 2, 3, 1) for part in (*before, signal, *after)]
            return torch.cat(parts, 2).permute(0, 3, 1, 2)

        padded = between([x[..., :1]] * 3, x, [x[..., -1:]] * 3).float()
        even = self.act(F.conv2d(padded, even_taps, groups=channels))[..., :-1]
        odd = self.act(F.conv2d(padded, odd_taps, groups=channels))[..., 1:]
        first, last = even[..., :1], odd[..., -1:]
        y = F.conv2d(between([first] * 2, even, [last] * 3), 2 * odd_taps, groups=channels)
        return y.add_(
            F.conv2d(between([first] * 3, odd, [last] * 2), 2 * even_taps, groups=channels)
        )


class Conv(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        dilation = self.dilation[0]
        padding = (0, dilation * (self.kernel_size[0] // 2))
        weight = self.weight[:, :, None]
        return F.conv2d(x.to(weight.dtype), weight, self.bias, 1, padding, (1, dilation))


class Stretch(nn.ConvTranspose1d):
    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        rate, weight = self.stride[0], self.weight[:, :, None]
        return F.conv_transpose2d(x.to(weight.dtype), weight, self.bias, (1, rate), (0, rate // 2))


class Block(nn.Module):
    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(Conv(channels, channels, kernel, dilation=d) for d in DILATIONS)
        self.convs2 = nn.ModuleList(Conv(channels, channels, kernel) for _ in DILATIONS)
        self.activations = nn.ModuleList(Activation(channels) for _ in range(2 * len(DILATIONS)))

    def forward(self, x: Tensor) -> Tensor:
        for index, (first, second) in enumerate(zip(self.convs1, self.convs2, strict=True)):
            x = x + second(self.activations[2 * index + 1](first(self.activations[2 * index](x))))
        return x


class Vocoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width >> stage for stage in range(len(RATES) + 1)]
        self.conv_pre = Conv(BANDS, width, 7)
        self.ups = nn.ModuleList(
            nn.Sequential(Stretch(widths[stage], widths[stage + 1], 2 * rate, rate))
            for stage, rate in enumerate(RATES)
        )
        self.resblocks = nn.ModuleList(Block(w, kernel) for w in widths[1:] for kernel in KERNELS)
        self.activation_post = Activation(widths[-1])
        self.conv_post = Conv(widths[-1], 1, 7, bias=False)

    @classmethod
    def fitting(cls, weights: Weights) -> "Vocoder":
        return _folded(weights, "meta").fit(
            lambda: cls(weights.size("conv_pre.bias")), ignore=FIXED_FILTERS
        )

    @classmethod
    def load(cls, weights: Weights, device: torch.device, dtype: torch.dtype) -> "Vocoder":
        network, folded = cls.fitting(weights), _folded(weights, "cpu")
        folded.fill(network, device, dtype)
        network.conv_post.weight.data = folded["conv_post.weight"].to(device, torch.float32)
        return network

    def forward(self, mel: Tensor, check: Callable[[], None] = lambda: None) -> Tensor:
        """`(batch, frames, BANDS)` to `(batch, 512 * frames)`."""
        x = self.conv_pre(mel.contiguous()[:, None].permute(0, 3, 1, 2))
        for stage, stretch in enumerate(self.ups):
            x = stretch(x).float()
            total = torch.zeros_like(x)
            for index in range(len(KERNELS)):
                check()
                total += self.resblocks[stage * len(KERNELS) + index](x)
            x = total.div_(len(KERNELS))
        samples: Tensor = self.conv_post(self.activation_post(x))
        return samples.flatten(1).clamp(-1, 1)


def _folded(weights: Weights, device: str) -> Weights:
    """Plain weights, from any of the three ways in which a file may hold a weight norm."""
    forms = {
        "weight_g": "weight_v",
        "parametrizations.weight.original0": "parametrizations.weight.original1",
    }
    tensors = dict(weights.tensors)
    for gain_name, direction_name in forms.items():
        names = "|".join(map(re.escape, (gain_name, direction_name)))
        layers = {match[1] for key in tensors if (match := re.fullmatch(rf"(.*\.)({names})", key))}
        for layer in layers:
            gain, direction = (
                weights[layer + name].to(device, torch.float32)
                for name in (gain_name, direction_name)
            )
            if direction.dim() != 3 or gain.shape != (len(direction), 1, 1):
                raise refusal(weights.path, f'its tensor "{layer}{gain_name}" has the wrong shape')
            del tensors[layer + gain_name], tensors[layer + direction_name]
            tensors[layer + "weight"] = direction * (
                gain / direction.norm(dim=(1, 2), keepdim=True)
            )
    return weights.replacing(tensors)
