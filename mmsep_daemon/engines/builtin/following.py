"""Which part of a sound moves with the picture, for weights that were not taught a picture.

Each rise of a band belongs to the picture if it comes with a hit, or with activity, and keeps its
owner while it dies away. The picture counts only if it fits the sound far better in its place than
slid out of sync, so an unrelated one changes nothing.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin import movement
from mmsep_daemon.engines.builtin.bands import BANDS, HOP, RATE

FRAMES_PER_PICTURE = RATE / HOP / movement.RATE
WIDE_BANDS = 64
NEAREST_SHIFT = 5  # Times here are in frames of the picture.
SURE = 2.6  # deviations by which the fit in sync must beat those out of it
HOLD = 0.5  # how much of a band's power is remembered a frame later
SWELL = 0.8  # A hit's sound may go on growing: how its claim on a rise fades with each frame.
ACTIVE = 0.6  # of the most activity: enough to claim a rise wholly


def follow(power: Tensor, seen: movement.Movement, struck: bool) -> Tensor | None:
    """The share of `power` `(frames, BANDS)` that goes with the picture, or None if none does.

    Hits count only for a sound that may be `struck`: they would chop a voice that starts on one.
    """
    count = len(seen.shown)
    place = (torch.arange(len(power)) / FRAMES_PER_PICTURE).round().long().clamp(max=count - 1)
    wide = power.unflatten(1, (WIDE_BANDS, -1)).sum(2) / (power.mean() + 1e-30)
    level = torch.zeros(count, WIDE_BANDS).index_add(0, place, wide) + 1e-9
    claim = _claim(level, seen, struck) if count > 3 * NEAREST_SHIFT else None
    if claim is None:
        return None
    claim = torch.where(seen.shown, claim, 1)  # A gap says nothing against a sound.
    shares, held = [torch.full((WIDE_BANDS,), 0.5)], level[0]
    for now, claimed in zip(level, claim, strict=True):
        shares.append(claimed + (shares[-1] - claimed) * (held / now).clamp(max=1))
        held = HOLD * held.maximum(now)
    share = torch.stack(shares[1:])[place]
    share = F.avg_pool2d(share[None], 3, 1, 1, count_include_pad=False)[0]
    return share.repeat_interleave(BANDS // WIDE_BANDS, 1)


def _claim(level: Tensor, seen: movement.Movement, struck: bool) -> Tensor | None:
    """For each frame, how far a rise of the sound then is the picture's."""
    loudness = level.pow(0.3)
    rise = (loudness - loudness.roll(2, 0).maximum(loudness.roll(3, 0))).clamp(min=0).sum(1)
    rise = F.max_pool1d(rise[None], 3, 1, 1)[0].roll(-1)  # A hit is seen up to a frame out.
    by_hits = _certainty(rise.argsort().argsort().float() ** 2, (seen.hits > 0).float()) * struck
    by_activity = _certainty(_quick(loudness.sum(1)), _quick(seen.activity))
    if max(by_hits, by_activity) < SURE:
        return None
    if by_activity > by_hits:
        nearby = F.max_pool1d(seen.activity[None], 3, 1, 1)[0]
        return (nearby / (ACTIVE * nearby.max())).clamp(max=1) ** 2
    frames = torch.arange(len(level))
    since = frames[:, None] - frames[seen.hits > 0]
    return (SWELL ** (since - 2).clamp(min=0) * (since >= -1)).amax(1)


def _quick(curve: Tensor) -> Tensor:
    """Without its slow swells, which agree by chance too often."""
    return curve - F.avg_pool1d(curve[None], 13, 1, 6, count_include_pad=False)[0]


def _certainty(heard: Tensor, seen: Tensor) -> float:
    """By how many deviations two curves agree better than they do out of sync."""
    shifts = range(NEAREST_SHIFT, len(seen) - NEAREST_SHIFT)
    chance = torch.stack([seen.roll(shift) for shift in shifts]) @ heard
    return float((seen @ heard - chance.mean()) / (chance.std() + 1e-9))
