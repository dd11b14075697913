"""The VAE between log-mel frames and latents, on `(batch, frames, channels)`.

Its layers preserve magnitude (Karras et al. 2024). The two halves load separately.
"""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.flow.layers import Conv
from mmsep_daemon.engines.mmaudio.mel import BANDS
from mmsep_daemon.engines.weights import Weights

EPSILON = 1e-4
LIMIT = 256


def _conv(inputs: int, outputs: int, kernel: int = 3) -> Conv:
    return Conv(inputs, outputs, kernel, bias=False)


def _norm(x: Tensor, axis: int = -1) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(x, dim=axis, keepdim=True, dtype=torch.float32)
    return (x / (EPSILON + length / math.sqrt(x.shape[axis]))).to(x.dtype)


def _act(x: Tensor) -> Tensor:
    return F.silu(x) / 0.596


def _mix(skip: Tensor, branch: Tensor) -> Tensor:
    return skip.lerp(branch, 0.3) / math.sqrt(0.58)


def _normalised(key: str, stored: Tensor) -> Tensor:
    """The file holds each convolution's weights before their normalisation."""
    if not key.endswith(".weight"):
        return stored
    rows = stored.float().flatten(1)
    return (_norm(rows) / math.sqrt(rows.shape[1])).view(stored.shape)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = _conv(inputs, outputs), _conv(outputs, outputs)
        self.nin_shortcut = nn.Identity() if inputs == outputs else _conv(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = _norm(x)
        return _mix(self.nin_shortcut(y), self.conv2(_act(self.conv1(_act(y)))))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj_out = _conv(width, 3 * width, 1), _conv(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = _norm(self.qkv(x).unflatten(-1, (-1, 3)).movedim(-1, 0).contiguous())
        return _mix(x, self.proj_out(F.scaled_dot_product_attention(q, k, v)))


class Middle(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block_1, self.block_2 = Residual(width, width), Residual(width, width)
        self.attn_1 = Attention(width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.block_2(self.attn_1(self.block_1(x)))
        return y.clamp(-LIMIT, LIMIT)


class Halve(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = _conv(width, width, 1), _conv(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv2(self.conv1(x).unfold(1, 2, 2).mean(-1))
        return y


class Double(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x.repeat_interleave(2, 1))
        return y


class Level(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int, **resample: nn.Module) -> None:
        super().__init__()
        self.block = nn.ModuleList(
            Residual(outputs if index else inputs, outputs) for index in range(depth)
        )
        self.resample = tuple(resample.values())
        for name, module in resample.items():
            self.add_module(name, module)

    def forward(self, x: Tensor) -> Tensor:
        for block in self.block:
            x = block(x).clamp(-LIMIT, LIMIT)
        for resample in self.resample:
            x = resample(x)
        return x


class Down(nn.Module):
    def __init__(self, width: int, latent: int) -> None:
        super().__init__()
        self.conv_in = _conv(BANDS, width)
        self.down = nn.Sequential(
            Level(width, width, 2, downsample=Halve(width)),
            Level(width, 2 * width, 2),
            Level(2 * width, 4 * width, 2),
        )
        self.mid = Middle(4 * width)
        self.conv_out = _conv(4 * width, 2 * latent)
        self.learnable_gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        x = self.mid(self.down(self.conv_in(x.to(self.learnable_gain.dtype))))
        y: Tensor = self.conv_out(_act(x)).float() * (1 + self.learnable_gain.float())
        return y


class Up(nn.Module):
    def __init__(self, width: int, latent: int) -> None:
        super().__init__()
        self.conv_in = _conv(latent, 4 * width)
        self.mid = Middle(4 * width)
        self.up = nn.ModuleList(
            [
                Level(2 * width, width, 3),
                Level(4 * width, 2 * width, 3, upsample=Double(2 * width)),
                Level(4 * width, 4 * width, 3),
            ]
        )
        self.conv_out = _conv(width, BANDS)
        self.learnable_gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        x = self.mid(self.conv_in(x.to(self.learnable_gain.dtype)))
        for level in reversed(self.up):
            x = level(x)
        y: Tensor = self.conv_out(_act(x)).float() * (1 + self.learnable_gain.float())
        return y


class Half(nn.Module):
    data_mean: Tensor
    data_std: Tensor
    other_half: str

    def __init__(self, width: int, latent: int) -> None:
        super().__init__()
        self.latent = latent
        self.register_buffer("data_mean", torch.zeros(1, BANDS, 1))
        self.register_buffer("data_std", torch.ones(1, BANDS, 1))

    @classmethod
    def fitting(cls, weights: Weights) -> Self:
        sizes = weights.size("encoder.conv_in.weight"), weights.size("decoder.conv_in.weight", 1)
        return weights.fit(lambda: cls(*sizes), ignore=cls.other_half)

    @classmethod
    def load(cls, weights: Weights, device: torch.device, dtype: torch.dtype) -> Self:
        return weights.fill(cls.fitting(weights), device, dtype, convert=_normalised)


class Encoder(Half):
    other_half = r"^decoder\."

    def __init__(self, width: int, latent: int) -> None:
        super().__init__(width, latent)
        self.encoder = Down(width, latent)

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean and log-variance."""
        mean, log_variance = self.encoder((mel - self.data_mean.mT) / self.data_std.mT).chunk(2, -1)
        return mean, log_variance.clamp(-30, 20)


class Decoder(Half):
    other_half = r"^encoder\."

    def __init__(self, width: int, latent: int) -> None:
        super().__init__(width, latent)
        self.decoder = Up(width, latent)

    def forward(self, latents: Tensor) -> Tensor:
        mel: Tensor = self.decoder(latents) * self.data_std.mT + self.data_mean.mT
        return mel


def draw(mean: Tensor, log_variance: Tensor, noise: Tensor) -> Tensor:
    """A sample of the posterior."""
    return mean + (log_variance / 2).exp() * noise
