"""The paper's fused blocks at small width, between 2-D convolutions that draw the fine detail.

Planes are `(batch, frames, bands, channels)`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.builtin.foley.events import CURVES
from mmsep_daemon.engines.builtin.foley.mel import BANDS, SILENCE
from mmsep_daemon.engines.flow.layers import Stream, TimeEmbedding, rotation

FRAMES = 640  # of a scene
FRAMES_PER_TOKEN = 4
PATCHES = ((2, 2), (2, 2), (1, 2))  # the frames and bands that each scale joins
VOICE_WIDTH = 32


@dataclass(frozen=True)
class Config:
    sounds: int
    voices: int
    width: int
    blocks: int
    channels: int  # at the finest scale


class Prompt(NamedTuple):
    """What to make. Sounds and voices count from 1, and 0 leaves them open."""

    sound: Tensor  # (batch,)
    voice: Tensor  # (batch,): the training recording whose character it has
    sketch: Tensor  # (batch, frames, BANDS): what `x` and `known` are departures from
    curves: Tensor  # (batch, frames, CURVES)
    known: Tensor  # (batch, frames, BANDS): the frames to continue from
    given: Tensor  # (batch, frames): 1 where `known` counts, else 0


def _join(x: Tensor, patch: tuple[int, int]) -> Tensor:
    batch, frames, _, channels = x.shape
    x = x.reshape(batch, frames // patch[0], patch[0], -1, patch[1] * channels)
    return x.transpose(2, 3).flatten(3)


def _split(x: Tensor, patch: tuple[int, int]) -> Tensor:
    return x.reshape(*x.shape[:3], *patch, -1).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _zeroed(layer: nn.Module) -> None:
    for weight in layer.parameters():
        nn.init.zeros_(weight)


class PlaneConv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Residual(nn.Module):
    """Two convolutions, with each token's condition scaling and shifting what lies between."""

    def __init__(self, channels: int, bands: int, width: int) -> None:
        super().__init__()
        self.band_embedding = nn.Parameter(0.1 * torch.randn(bands, channels))
        self.first, self.second = PlaneConv(channels, channels), PlaneConv(channels, channels)
        self.modulation = nn.Linear(width, 2 * channels)
        _zeroed(self.second)
        _zeroed(self.modulation)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale = self.modulation(condition)[:, :, None, None].chunk(2, -1)
        y = self.first(F.silu(x + self.band_embedding.to(x.dtype)))
        y = torch.addcmul(shift, y.unflatten(1, (condition.shape[1], -1)), 1 + scale)
        result: Tensor = x + self.second(F.silu(y).flatten(1, 2))
        return result


class Network(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        width, channels = config.width, [config.channels * scale for scale in (1, 2, 3)]
        self.sound_embedding = nn.Embedding(config.sounds + 1, width)
        self.voice_embedding = nn.Embedding(config.voices + 1, VOICE_WIDTH)
        nn.init.normal_(self.sound_embedding.weight, std=0.3)
        nn.init.normal_(self.voice_embedding.weight, std=0.3)
        self.character = nn.Linear(VOICE_WIDTH, width)
        self.timing = nn.Linear(FRAMES_PER_TOKEN * (CURVES + 1), width)
        self.time = TimeEmbedding(64, width, 100)
        self.blend = nn.Linear(width, width)

        self.stem = PlaneConv(16, channels[0])
        self.stem_timing = nn.Linear(PATCHES[0][0] * (CURVES + 1), channels[0])
        self.falling, self.rising = (
            nn.ModuleList(Residual(c, BANDS >> (i + 1), width) for i, c in enumerate(channels))
            for _ in range(2)
        )
        steps = [
            (frames * bands * fine, coarse)
            for (frames, bands), fine, coarse in zip(
                PATCHES[1:], channels[:-1], channels[1:], strict=True
            )
        ]
        self.down = nn.ModuleList(nn.Linear(fine, coarse) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.Linear(coarse, fine) for fine, coarse in steps)
        token = channels[-1] * (BANDS >> len(channels))
        self.to_tokens, self.from_tokens = nn.Linear(token, width), nn.Linear(width, token)
        self.blocks = nn.ModuleList(Stream(width, 5 * width // 2, 1) for _ in range(config.blocks))
        self.head = PlaneConv(channels[0], 4)
        for name, module in self.named_modules():
            if name.endswith(("adaLN_modulation", "head")):
                _zeroed(module)

    def forward(self, x: Tensor, t: Tensor, prompt: Prompt) -> Tensor:
        """The float32 velocity at `x` `(batch, frames, BANDS)` and `t` `(batch,)`.

        The layers give only what the best linear guess leaves, which has one size at every `t`.
        """
        dtype = self.head.weight.dtype
        batch, frames, _ = x.shape
        time = t[:, None, None]
        variance = time.square() + (1 - time).square()
        given = prompt.given[..., None]
        timing = torch.cat([prompt.curves, given], -1).to(dtype)
        voice = self.voice_embedding(prompt.voice)
        whole = self.sound_embedding(prompt.sound) + self.character(voice) + self.time(t)
        rows = whole[:, None] + self.timing(timing.view(batch, frames // FRAMES_PER_TOKEN, -1))
        rows = rows + self.blend(F.silu(rows))
        condition = F.silu(rows)

        room = (prompt.sketch - SILENCE).clamp(max=1)  # Nothing is quieter than silence.
        planes = torch.stack([x * variance.rsqrt(), prompt.known * given, prompt.sketch, room], -1)
        y = self.stem(_join(planes.to(dtype), PATCHES[0]))
        y = y + self.stem_timing(timing.view(batch, y.shape[1], 1, -1))
        skips = []
        for scale, residual in enumerate(self.falling):
            if scale:
                y = self.down[scale - 1](_join(y, PATCHES[scale]))
            skips.append(y := residual(y, condition))
        tokens = self.to_tokens(y.flatten(2)) + rows
        turn = rotation(tokens.shape[1], 1, x.device)
        for block in self.blocks:
            tokens = block(tokens, rows, None, turn)
        y = self.from_tokens(F.layer_norm(tokens, tokens.shape[-1:])).view(y.shape)
        for scale in reversed(range(len(skips))):
            y = self.rising[scale](y + skips[scale], condition)
            if scale:
                y = _split(self.up[scale - 1](y), PATCHES[scale])
        rest = _split(self.head(y), PATCHES[0])[..., 0].float()
        return (2 * time - 1) / variance * x + rest * variance.rsqrt()
