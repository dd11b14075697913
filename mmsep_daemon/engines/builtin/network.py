"""The built-in separator: band powers and a query in, a mask out.

A convolutional U-Net. At its bottom, attention runs over time twice: within each of 16 wide
bands, and over one summary of all of them. The trunk never sees the query, so a further query
costs only the head. Feature maps are `(batch, frames, bands, channels)` throughout.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from mmsep_daemon.engines.builtin.bands import BANDS
from mmsep_daemon.engines.builtin.layers import (
    WIDE_BANDS,
    BandAttention,
    Conv,
    Exchange,
    Follow,
    Residual,
    Rise,
)

PLANES = 4
STRIDES = ((2, 2), (2, 2), (1, 2))  # (frames, bands), from each scale to the next
FRAMES_PER_TOKEN = 4


@dataclass(frozen=True)
class Config:
    sounds: tuple[str, ...]
    channels: tuple[int, ...] = (32, 64, 96, 128)
    width: int = 256
    rounds: int = 2
    dropout: float = 0.1
    deep: bool = False  # The head has a second round.
    spots: bool = False  # The trunk says roughly where each sound is, as a hint to the head.
    sighted: bool = False  # It has picture layers of its own, as files of format 2 do.


class Scene(NamedTuple):
    """What the trunk heard."""

    maps: list[Tensor]  # one at each scale
    summary: Tensor  # (batch, tokens, width)
    tags: Tensor  # (batch, tokens, sounds): logits of each sound being there
    spots: Tensor | None  # (batch, tokens, WIDE_BANDS, sounds): logits of its share of the power


class Separator(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        first, *middle, last = config.channels
        steps = list(zip(pairwise(config.channels), STRIDES, strict=True))
        sounds, width = len(config.sounds), config.width
        exchange = partial(Exchange, last, width, config.dropout)

        self.stem = Conv(2 * PLANES, first)
        self.band_embedding = nn.Parameter(torch.zeros(BANDS // 2, first))
        self.wide_band_embedding = nn.Parameter(torch.zeros(WIDE_BANDS, last))
        self.blocks = nn.ModuleList([Residual(first), *(Residual(c, 2) for c in middle)])
        self.falls = nn.ModuleList(Conv(fine, coarse, stride) for (fine, coarse), stride in steps)
        self.local = nn.ModuleList(
            nn.Sequential(Residual(last), BandAttention(last, 2, 0)) for _ in range(config.rounds)
        )
        self.exchanges = nn.ModuleList(exchange() for _ in range(config.rounds))
        self.tagger = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, sounds))

        self.wanted_embedding = nn.Parameter(torch.empty(sounds, width).normal_())
        self.unwanted_embedding = nn.Parameter(torch.zeros(sounds, width))
        self.head_input = nn.LayerNorm(width)
        self.head_exchange = exchange()
        self.head_local = BandAttention(last, 2, 0)
        self.head_norm = nn.LayerNorm(width)
        self.rises = nn.ModuleList(
            Rise(coarse, fine, stride, width) for (fine, coarse), stride in reversed(steps)
        )
        self.refines = nn.ModuleList([*(Residual(c) for c in reversed(middle)), nn.SiLU()])
        self.output = nn.Linear(first, 2)
        if config.spots:
            self.spotter = nn.Sequential(
                nn.LayerNorm(last), nn.Linear(last, width), nn.SiLU(), nn.Linear(width, sounds)
            )
            self.hint = nn.Parameter(torch.zeros(3, last))
        if config.sighted:
            self.anything_embedding = nn.Parameter(torch.zeros(1, width))
            self.follow = Follow(last, width)
        if config.deep:
            self.second_exchange = exchange()
            self.second_local = nn.Sequential(Residual(last), BandAttention(last, 2, 0))
            self.polish = Residual(first)

    def grown(self, dropout: float) -> "Separator":
        """A copy to train on, which spots and is not sighted. By text, its masks are the same."""
        network = Separator(replace(self.config, dropout=dropout, spots=True, sighted=False))
        network.load_state_dict(self.state_dict(), strict=False)
        return network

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
        pairs = planes(power).view(len(power), -1, BANDS // 2, 2 * PLANES)
        x = F.silu(self.stem(pairs.to(self.band_embedding.dtype)))
        x = x + self.band_embedding.to(x.dtype)
        maps = []
        for block, fall in zip(self.blocks, self.falls, strict=True):
            maps.append(block(x))
            x = fall(maps[-1])
        x = x + self.wide_band_embedding.to(x.dtype)
        summary = self.band_embedding.new_zeros(())
        for local, exchange in zip(self.local, self.exchanges, strict=True):
            x, summary = exchange(local(x), summary)
        tags = self.tagger(summary).float()
        spots = self.spotter(x) + tags[:, :, None] if self.config.spots else None
        return Scene([*maps, x], summary, tags, spots)

    def presence(self, scene: Scene) -> Tensor:
        """Logits `(batch, sounds)` of each sound being there at some moment."""
        return (scene.tags.softmax(1) * scene.tags).sum(1)

    def mask(
        self, scene: Scene, wanted: Tensor, unwanted: Tensor, movement: Tensor | None = None
    ) -> Tensor:
        """Gains `(batch, queries, frames, BANDS)` between 0 and 1.

        `wanted` is `(batch, queries)`: indices of sounds.
        `unwanted` is `(batch, queries, sounds)`, true for each sound that the query rules out.
        If it is sighted, `movement` is `(batch, queries, tokens, CURVES)`, and the index after the
        last asks for whatever moves.
        """
        *skips, x = scene.maps
        ruled_out = F.normalize(unwanted.to(self.unwanted_embedding.dtype), dim=-1, eps=1)
        sighted, deep, table = self.config.sighted, self.config.deep, self.wanted_embedding
        embedding = torch.cat([table, self.anything_embedding]) if sighted else table
        query = F.embedding(wanted, embedding) + ruled_out @ self.unwanted_embedding
        summary = (self.head_input(scene.summary)[:, None] + query[:, :, None]).flatten(0, 1)
        x = x.repeat_interleave(wanted.shape[1], 0)
        if scene.spots is not None:
            x = x + _hints(scene.spots, wanted, unwanted).to(x.dtype) @ self.hint
        if movement is not None:
            x, summary = self.follow(x, summary, movement.flatten(0, 1))
        x, summary = self.head_exchange(x, summary)
        x = self.head_local(x)
        if deep:
            x, summary = self.second_exchange(x, summary)
            x = self.second_local(x)
        summary = self.head_norm(summary)
        for rise, refine, skip in zip(self.rises, self.refines, reversed(skips), strict=True):
            x = refine(rise(x, skip, summary))
        logits: Tensor = self.output(self.polish(x) if deep else x).float()
        return logits.sigmoid().view(*wanted.shape, -1, BANDS)


def _hints(spots: Tensor, wanted: Tensor, unwanted: Tensor) -> Tensor:
    """`(batch * queries, tokens, WIDE_BANDS, 3)`: where the sound is, and what it rules out."""

    def total(values: Tensor, chosen: Tensor) -> Tensor:
        return torch.einsum("btws,bqs->bqtw", values, chosen.to(values.dtype))

    logit = total(spots, F.one_hot(wanted, spots.shape[-1]))
    ruled_out = total(spots.sigmoid(), unwanted).clamp(max=1)
    return torch.stack([logit + 4, 8 * logit.sigmoid(), 8 * ruled_out], -1).flatten(0, 1)


def planes(power: Tensor) -> Tensor:
    """Views of the power that are deaf to level: `(batch, frames, bands, PLANES)`."""
    power = power / (power.mean((1, 2), keepdim=True) + 1e-20) + 1e-7
    level = power.log()
    views = (
        level / 5 + 1,
        (level - level.mean(1, keepdim=True)) / 3,
        (level / 4).exp(),
        (level - power.mean(1, keepdim=True).log()) / 4,
    )
    return torch.stack(views, -1)
