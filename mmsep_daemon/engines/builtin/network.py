"""The built-in separator: band powers and a query in, a mask out.

A convolutional U-Net. At its bottom, attention runs over time twice: within each of 16 wide
bands, and over one summary of all of them. The trunk never sees the query, so a further query
costs only the head. Feature maps are `(batch, frames, bands, channels)` throughout.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from mmsep_daemon.engines.builtin.bands import BANDS

PLANES = 4
STRIDES = ((2, 2), (2, 2), (1, 2))  # (frames, bands), from each scale to the next
FRAMES_PER_TOKEN = 4
WIDE_BANDS = 16
HEAD_WIDTH = 64
EXCHANGE_WIDTH = 48


@dataclass(frozen=True)
class Config:
    sounds: tuple[str, ...]
    channels: tuple[int, ...] = (32, 64, 96, 128)
    width: int = 256
    rounds: int = 2
    dropout: float = 0.1


class Scene(NamedTuple):
    """What the trunk heard: a map at each scale, and the summary `(batch, tokens, width)`."""

    maps: list[Tensor]
    summary: Tensor


class Conv(nn.Module):
    """Convolution and batch norm over frames and bands."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.conv = (
            nn.Conv2d(inputs, outputs, stride, stride, bias=False)
            if stride
            else nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        )
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(self.conv(x.permute(0, 3, 1, 2)))
        return y.permute(0, 2, 3, 1)


class Residual(nn.Module):
    def __init__(self, channels: int, depth: int = 1) -> None:
        super().__init__()
        self.convs = nn.ModuleList(Conv(channels, channels) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for conv in self.convs:
            y = F.silu(conv(y))
        return x + y


class Attention(nn.Module):
    """A pre-norm transformer layer on `(batch, tokens, width)`."""

    def __init__(self, width: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, expansion * width),
            nn.SiLU(),
            nn.Linear(expansion * width, width),
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        heard = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + self.drop(self.out(heard))
        y: Tensor = x + self.drop(self.mlp(x))
        return y


class BandAttention(Attention):
    """Attention over time, in each band by itself."""

    def forward(self, x: Tensor) -> Tensor:
        bands = x.transpose(1, 2)
        return super().forward(bands.flatten(0, 1)).view(bands.shape).transpose(1, 2).contiguous()


class Exchange(nn.Module):
    """Adds the bands to the summary, thinks there, and hands the result back to each band."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        channels, width = config.channels[-1], config.width
        self.gather = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, EXCHANGE_WIDTH),
            nn.Flatten(2),
            nn.Linear(WIDE_BANDS * EXCHANGE_WIDTH, width),
        )
        self.position = nn.Conv1d(width, width, 9, padding=4, groups=width)
        self.layers = nn.Sequential(*(Attention(width, 2, config.dropout) for _ in range(2)))
        self.scatter = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, WIDE_BANDS * EXCHANGE_WIDTH),
            nn.Unflatten(2, (WIDE_BANDS, EXCHANGE_WIDTH)),
            nn.Linear(EXCHANGE_WIDTH, channels),
        )

    def forward(self, x: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        summary = summary + self.gather(x)
        summary = self.layers(summary + F.silu(self.position(summary.mT)).mT)
        return x + self.scatter(summary), summary


class Rise(nn.Module):
    """One scale up. The summary says, for each moment, which channels of the skip matter."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int], width: int) -> None:
        super().__init__()
        self.stride = stride
        self.up = nn.Linear(inputs, stride[0] * stride[1] * outputs)
        self.steer = nn.Linear(width, 2 * outputs)

    def forward(self, x: Tensor, skip: Tensor, summary: Tensor) -> Tensor:
        """`x` and `summary` hold a row for each query of each row of `skip`."""
        batch, frames, bands, channels = skip.shape
        shape = (batch, -1, summary.shape[1], frames // summary.shape[1], bands, channels)
        up: Tensor = self.up(x).unflatten(-1, (self.stride[0], -1)).transpose(2, 3).reshape(shape)
        scale, shift = self.steer(summary).view(*shape[:3], 1, 1, 2 * channels).chunk(2, -1)
        return torch.addcmul(up + shift, skip.reshape(shape), 1 + scale).view(-1, *skip.shape[1:])


class Separator(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        first, *middle, last = config.channels
        steps = list(zip(pairwise(config.channels), STRIDES, strict=True))
        sounds, width = len(config.sounds), config.width

        self.stem = Conv(2 * PLANES, first)
        self.band_embedding = nn.Parameter(torch.zeros(BANDS // 2, first))
        self.wide_band_embedding = nn.Parameter(torch.zeros(WIDE_BANDS, last))
        self.blocks = nn.ModuleList([Residual(first), *(Residual(c, 2) for c in middle)])
        self.falls = nn.ModuleList(Conv(fine, coarse, stride) for (fine, coarse), stride in steps)
        self.local = nn.ModuleList(
            nn.Sequential(Residual(last), BandAttention(last, 2, 0)) for _ in range(config.rounds)
        )
        self.exchanges = nn.ModuleList(Exchange(config) for _ in range(config.rounds))
        self.tagger = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, sounds))

        self.wanted_embedding = nn.Parameter(torch.empty(sounds, width).normal_())
        self.unwanted_embedding = nn.Parameter(torch.zeros(sounds, width))
        self.head_input = nn.LayerNorm(width)
        self.head_exchange = Exchange(config)
        self.head_local = BandAttention(last, 2, 0)
        self.head_norm = nn.LayerNorm(width)
        self.rises = nn.ModuleList(
            Rise(coarse, fine, stride, width) for (fine, coarse), stride in reversed(steps)
        )
        self.refines = nn.ModuleList([*(Residual(c) for c in reversed(middle)), nn.SiLU()])
        self.output = nn.Linear(first, 2)

    def folded(self) -> "Separator":
        """Itself, with each batch norm folded into its convolution. It can no longer be trained."""
        for module in list(self.eval().modules()):
            if isinstance(module, Conv) and isinstance(module.norm, nn.BatchNorm2d):
                module.conv, module.norm = (
                    fuse_conv_bn_eval(module.conv, module.norm),
                    nn.Identity(),
                )
        return self

    def listen(self, power: Tensor) -> Scene:
        """`power` is `(batch, frames, BANDS)`, at any level, with whole tokens of frames."""
        x = F.silu(self.stem(_planes(power).to(self.band_embedding.dtype)))
        x = x + self.band_embedding.to(x.dtype)
        maps = []
        for block, fall in zip(self.blocks, self.falls, strict=True):
            maps.append(block(x))
            x = fall(maps[-1])
        x = x + self.wide_band_embedding.to(x.dtype)
        summary = self.band_embedding.new_zeros(())
        for local, exchange in zip(self.local, self.exchanges, strict=True):
            x, summary = exchange(local(x), summary)
        return Scene([*maps, x], summary)

    def presence(self, scene: Scene) -> Tensor:
        """Logits `(batch, sounds)` of each sound being there at some moment."""
        logits: Tensor = self.tagger(scene.summary).float()
        return (logits.softmax(1) * logits).sum(1)

    def mask(self, scene: Scene, wanted: Tensor, unwanted: Tensor) -> Tensor:
        """Gains `(batch, queries, frames, BANDS)` between 0 and 1.

        `wanted` is `(batch, queries)`, indices of sounds; `unwanted` is
        `(batch, queries, sounds)`, true for each sound that the query rules out.
        """
        *skips, x = scene.maps
        ruled_out = F.normalize(unwanted.to(self.unwanted_embedding.dtype), dim=-1, eps=1)
        query = F.embedding(wanted, self.wanted_embedding) + ruled_out @ self.unwanted_embedding
        summary = (self.head_input(scene.summary)[:, None] + query[:, :, None]).flatten(0, 1)
        x, summary = self.head_exchange(x.repeat_interleave(wanted.shape[1], 0), summary)
        x, summary = self.head_local(x), self.head_norm(summary)
        for rise, refine, skip in zip(self.rises, self.refines, reversed(skips), strict=True):
            x = refine(rise(x, skip, summary))
        logits: Tensor = self.output(x).float()
        return logits.sigmoid().view(*wanted.shape, -1, BANDS)


def _planes(power: Tensor) -> Tensor:
    """Views of the power that are deaf to level, with each pair of bands side by side."""
    power = power / (power.mean((1, 2), keepdim=True) + 1e-20) + 1e-7
    level = power.log()
    planes = (
        level / 5 + 1,
        (level - level.mean(1, keepdim=True)) / 3,
        (level / 4).exp(),
        (level - power.mean(1, keepdim=True).log()) / 4,
    )
    return torch.stack(planes, -1).view(len(power), -1, BANDS // 2, 2 * PLANES)
