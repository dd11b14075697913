"""What makes one recording sound like many: tone, bandwidth, swells and rooms."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin.bands import BINS, RATE
from mmsep_daemon.training.dice import Dice
from mmsep_daemon.training.tapes import TAPE_FRAMES

EQ_TERMS = 10
RESONANCES = 3


def colour(top: Tensor, narrowest: Tensor, daring: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
    """For each source and bin: the bin that it is copied from, and its gain.

    `top` is each source's highest bin, `(batch, sources, 1)`. Bandwidth must not tell sources
    apart. So either all are cut to the narrowest, or each is continued upward with fading copies
    of its top octave.
    """
    size, sources, _ = top.shape
    bins = torch.arange(BINS, device=top.device)
    low_rate = BINS * dice.between(0.14, 0.64, size, 1, 1)
    cut = torch.where(dice.chance(0.6, size, 1, 1), narrowest, BINS)
    cut = torch.where(dice.chance(0.08, size, 1, 1), cut.minimum(low_rate), cut)
    octave = (0.47 * top).long().clamp(min=1)
    copies = (bins // octave - 1).clamp(min=0)
    decibels = -copies * dice.between(4, 14, size, sources, 1)

    height = (1 + bins / 4).log() / 5.55  # from 0 to 1, by octaves
    terms = torch.arange(1, EQ_TERMS + 1, device=top.device)[:, None]
    ripple = 8 * dice.bell(size, sources, EQ_TERMS, 1) / terms**0.7
    equaliser = (ripple * (torch.pi * terms * height).cos()).sum(2)
    decibels = decibels + equaliser * 2 * daring * dice.rand(size, sources, 1)
    shape = (size, sources, RESONANCES, 1)
    distance = (height - dice.rand(*shape)) / dice.between(0.008, 0.05, *shape)
    resonances = (14 * dice.bell(*shape) / (1 + distance**2)).sum(2)
    decibels = decibels + resonances * daring * dice.chance(0.5, size, sources, 1)
    low_cut = 12 * dice.rand(size, sources, 1) ** 2 * dice.chance(0.3, size, sources, 1)
    high_pass = (1 + (low_cut / (bins + 0.5)) ** 4).rsqrt()
    return bins - copies * octave, 10 ** (decibels / 20) * high_pass * (bins < cut)


def envelope(size: int, sources: int, frames: int, dice: Dice) -> Tensor:
    """Gains `(size, sources, frames)`: swells, entrances, exits, and a padded end."""
    time = torch.linspace(0, 1, frames, device=dice.device)
    shape = (size, sources, 1)
    swell = 0.6 * dice.bell(*shape) * (15 * dice.rand(*shape) * time + 7 * dice.rand(*shape)).sin()
    gusts = dice.wander(size * sources, frames, frames // 40 + 1).view(size, sources, frames)
    swell = swell + 0.7 * gusts * dice.chance(0.3, *shape)
    end = torch.where(dice.chance(0.06, size, 1, 1), dice.between(0.15, 1, size, 1, 1), 2)
    reach = dice.between(0.1, 0.45, *shape) * end.clamp(max=1)
    inside = reach - (time - dice.rand(*shape) * end.clamp(max=1)).abs()
    passage = torch.where(dice.chance(0.12, *shape), (inside * 60).clamp(0, 1), 1)
    return swell.exp() * passage * (time < end)


def in_rooms(dry: Tensor, rooms: int) -> Tensor:
    """`(1 + rooms, tapes, frames)`: the tapes dry, then in random rooms; all above 20 Hz."""
    device = dry.device
    shape = (rooms, len(dry), 1)
    seconds = torch.arange(3 * RATE // 2, device=device) / RATE
    hertz = torch.fft.rfftfreq(TAPE_FRAMES, 1 / RATE, device=device)
    spectrum = torch.fft.rfft(dry)[None] * (hertz >= 20)
    if rooms:
        decay_s = 0.1 * 14 ** torch.rand(shape, device=device)
        tail = torch.randn(rooms, len(dry), len(seconds), device=device) * (seconds > 0.003)
        tail = F.normalize(tail * 1000 ** (-seconds / decay_s), dim=-1)
        wetness = 10 ** (1.1 * torch.rand(shape, device=device) - 1)
        damping = (1 + (hertz / (1500 + 9000 * torch.rand(shape, device=device))) ** 2).rsqrt()
        room = 1 + wetness * damping * torch.fft.rfft(tail, TAPE_FRAMES)
        spectrum = torch.cat([spectrum, spectrum * room])
    signal: Tensor = torch.fft.irfft(spectrum, TAPE_FRAMES)
    return signal
