"""The follower: a small network that picks out of a sound what moves with the picture.

It comes after the separator and knows no kinds of sound, so it serves any weights.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.builtin import movement
from mmsep_daemon.engines.builtin.bands import BANDS, HOP, RATE
from mmsep_daemon.engines.builtin.layers import (
    CURVES,
    WIDE_BANDS,
    Conv,
    Exchange,
    Follow,
    Residual,
    standardise,
)
from mmsep_daemon.engines.builtin.network import FRAMES_PER_TOKEN, PLANES, planes

SPLIT = 2  # A token and wide band holds this many cells each way.
CELL = (FRAMES_PER_TOKEN // SPLIT, BANDS // WIDE_BANDS // SPLIT)  # frames and bands
CHANNELS, WIDTH = 32, 64
REACH = 2  # the most tokens by which a picture is out of sync
FEWEST_TOKENS = 12  # Half a second cannot tell sync from chance.
DOUBTFUL, SURE = 2.2, 2.7  # as `_certainty` counts


class Follower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = Conv(SPLIT**2 * PLANES + CURVES + 1, CHANNELS)
        self.agreement = nn.Sequential(
            nn.Linear(6 * (2 * REACH + 1), WIDTH), nn.SiLU(), nn.Linear(WIDTH, 2 * CHANNELS)
        )
        self.follows = nn.ModuleList(Follow(CHANNELS, WIDTH) for _ in range(2))
        self.blocks = nn.ModuleList(Residual(CHANNELS, 2) for _ in range(2))
        self.exchanges = nn.ModuleList(Exchange(CHANNELS, WIDTH, 0) for _ in range(2))
        self.last = Residual(CHANNELS)
        self.output = nn.Linear(CHANNELS, SPLIT**2)

    @classmethod
    def load(cls, path: Path) -> "Follower":
        follower = cls()
        follower.load_state_dict(load_file(path))
        return follower.eval()

    def forward(self, cells: Tensor, curves: Tensor, named: Tensor) -> Tensor:
        """Gains for `cells` of power, each `(batch, SPLIT * tokens, SPLIT * WIDE_BANDS)`.

        `curves` is `(batch, tokens, CURVES)`. Where nothing goes with them, a sound that was
        `named` `(batch,)` is kept, and any other is not.
        """
        heard = F.pixel_unshuffle(planes(cells).permute(0, 3, 1, 2), SPLIT).permute(0, 2, 3, 1)
        told = torch.cat([3 * curves, named[:, None, None].expand_as(curves[..., :1])], -1)
        x = self.stem(torch.cat([heard, told[:, :, None].expand(-1, -1, WIDE_BANDS, -1)], -1))
        bands, whole = _fit(cells, curves)[..., : 2 * REACH + 1].flatten(2).split(WIDE_BANDS, 1)
        agreement = self.agreement(torch.cat([bands, whole.expand_as(bands)], 2))
        scale, shift = agreement[:, None].chunk(2, -1)
        x, summary = F.silu(x) * (1 + scale) + shift, x.new_zeros(*x.shape[:2], WIDTH)
        for follow, block, exchange in zip(self.follows, self.blocks, self.exchanges, strict=True):
            x, summary = follow(x, summary, curves)
            x, summary = exchange(block(x), summary)
        logits = self.output(self.last(x)).float().permute(0, 3, 1, 2)
        return F.pixel_shuffle(logits, SPLIT)[:, 0].sigmoid()

    def gains(self, power: Tensor, curves: Tensor, *, named: bool) -> Tensor:
        """For one sound's `power` `(frames, BANDS)`.

        The network can be misled, so a named sound must also fit the picture beyond chance.
        """
        if len(curves) < FEWEST_TOKENS:
            return torch.full_like(power, named)
        cells = F.avg_pool2d(power[None], CELL)
        gains = self(cells, curves[None], torch.tensor([named], device=power.device))
        if named:
            trust = (_certainty(_fit(cells, curves[None])) - DOUBTFUL) / (SURE - DOUBTFUL)
            shown = curves[:, -1:].repeat_interleave(SPLIT, 0)  # A gap says nothing against it.
            gains = 1 - (1 - gains) * trust.clamp(0, 1) * shown
        gains = gains.repeat_interleave(CELL[0], 1).repeat_interleave(CELL[1], 2)
        return F.avg_pool2d(gains, (1, 5), 1, (0, 2), count_include_pad=False)[0]


def _fit(cells: Tensor, curves: Tensor) -> Tensor:
    """How well the picture fits each wide band, and last the whole sound, when slid by any amount.

    It is `(batch, WIDE_BANDS + 1, 3, tokens)`, and in sync at `REACH`. The three compare rises with
    hits, loudness with activity, and those two again without their slow swells.
    """

    def quick(values: Tensor) -> Tensor:
        return values - F.avg_pool1d(values.mT, 9, 1, 4, count_include_pad=False).mT

    activity, hits, shown = curves.split(1, -1)
    wide = F.avg_pool2d(cells, SPLIT)
    wide = torch.cat([wide, wide.sum(2, keepdim=True)], 2)
    loudness = (wide / (wide.mean(1, keepdim=True) + 1e-20)) ** 0.4
    rise = (loudness - loudness.roll(1, 1).maximum(loudness.roll(2, 1))).clamp(min=0)
    fits = []
    for heard, seen in ((rise, hits), (loudness, activity), (quick(loudness), quick(activity))):
        sound, picture = (torch.fft.rfft(standardise(x, shown).mT) for x in (heard, 4 * seen))
        fits.append(torch.fft.irfft(sound * picture.conj(), curves.shape[1]))
    scale: Tensor = (9 * shown.sum(1) + 1).sqrt()[..., None, None]
    return torch.stack(fits, 2).roll(REACH, 3) / scale


def _certainty(fit: Tensor) -> Tensor:
    """By how many deviations the whole sound fits better in sync than out of it."""
    in_sync, chance = fit[:, -1, :, REACH - 1 : REACH + 2], fit[:, -1, :, 2 * REACH + 1 :]
    return (in_sync.amax(2) / (chance.square().mean(2).sqrt() + 0.01)).amax(1)


def by_token(seen: movement.Movement, tokens: int) -> Tensor:
    """`(tokens, CURVES)`. Tokens are a little slower than frames, so each hit takes its nearest."""
    centre = (FRAMES_PER_TOKEN - 1) / 2 / FRAMES_PER_TOKEN
    frames_per_token = FRAMES_PER_TOKEN * HOP / RATE * movement.RATE
    count = len(seen.shown)
    frame = ((torch.arange(tokens) + centre) * frames_per_token).round().long().clamp(max=count - 1)
    token = (torch.arange(count) / frames_per_token - centre).round().long().clamp(0, tokens - 1)
    hits = torch.zeros(tokens).scatter_reduce(0, token, seen.hits, "amax")
    shown = seen.shown[frame]
    return torch.stack([seen.activity[frame], hits, shown], -1) * shown[:, None]
