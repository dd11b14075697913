"""Movement curves made from a source's own loudness, since there is no video to train on.

Movement comes before an impact, goes with a sustained sound, and follows the changes of a voice.
Each curve is one of those, spoilt in the ways that a real picture spoils it. Everything here is
`(rows, tokens)`.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.training.dice import Dice

REACH = 14  # the most tokens that one movement lasts, before or after its hit


def imagine_movement(power: Tensor, dice: Dice) -> Tensor:
    """What a camera might have seen of sources with this power, as `Follower` takes it."""
    rows, tokens = power.shape
    lag = (2.2 * dice.bell(rows, 1)).round() * dice.chance(0.6, rows, 1)
    loudness = _shift(_to_peak(power.sqrt()), lag)
    kind = dice.rand(rows, 1)
    strikes = _strikes(loudness, dice)
    swings, steady = _swings(strikes, dice), _steady(loudness, kind > 0.87, dice)
    swings, strikes = swings * (kind < 0.58), strikes * (kind < 0.58)
    activity = swings.maximum(steady * (kind > 0.5))

    stray = dice.rand(rows, tokens) < 0.02 * dice.rand(rows, 1) * dice.chance(0.4, rows, 1)
    stray = stray * dice.rand(rows, tokens)
    restless = 0.5 * dice.rand(rows, 1) * dice.chance(0.35, rows, 1)
    activity = activity.maximum(_swings(stray, dice) * stray.amax(1, keepdim=True))
    activity = activity + restless * (0.5 + dice.wander(rows, tokens, tokens // 8 + 1)).clamp(min=0)
    activity = activity * (1 + 0.5 * dice.rand(rows, 1) ** 2 * dice.bell(rows, tokens))
    activity = _to_peak(activity) ** dice.between(0.25, 1.2, rows, 1)

    # A sustained movement's stops look like hits too, though they make no sound.
    drop = _shift(activity, 1) - activity.maximum(_shift(activity, -1))
    stops = _peaks(drop, dice.between(0.15, 0.7, rows, 1)) * (kind > 0.5)
    hits = strikes.maximum(stray).maximum(stops) * dice.chance(0.92, rows, 1)
    hits = (hits * (1 + 6 * dice.rand(rows, 1) ** 2)).clamp(max=1)

    def faint() -> Tensor:
        return 1 - 0.8 * dice.rand(rows, 1) * dice.chance(0.3, rows, 1)

    time = torch.linspace(0, 1, tokens, device=power.device)
    gap = (time - dice.rand(rows, 1)).abs() < 0.4 * dice.rand(rows, 1) * dice.chance(0.15, rows, 1)
    curves = [activity * faint(), hits * faint(), torch.ones_like(hits)]
    return torch.stack(curves, -1) * ~gap[..., None]


def _strikes(loudness: Tensor, dice: Dice) -> Tensor:
    """The strength of each onset that is seen. Some are missed, and some are a token out."""
    rows, tokens = loudness.shape
    earlier = _shift(loudness, 2).maximum(_shift(loudness, 3))
    rise = _to_peak((loudness - 1.15 * earlier).clamp(min=0))
    # An onset is where the rise begins, which may be a token before it is steepest.
    rise = rise * (_shift(rise, 1) < 0.4 * rise)
    seen = _peaks(rise, dice.between(0.05, 0.4, rows, 1))
    seen = seen * (dice.rand(rows, tokens) > 0.3 * dice.rand(rows, 1) * dice.chance(0.25, rows, 1))
    strength = seen ** dice.rand(rows, 1) * (1 - 0.6 * dice.rand(rows, 1) * dice.rand(rows, tokens))
    strength = torch.where(seen > 0, strength, 0)
    late = dice.rand(rows, tokens) < 0.5 * dice.rand(rows, 1)
    moved = _shift(strength * late, torch.where(dice.chance(0.5, rows, 1), 1, -1))
    return (strength * ~late).maximum(moved)


def _swings(hits: Tensor, dice: Dice) -> Tensor:
    """The movement towards each hit, and sometimes back from it."""
    rows = len(hits)
    ahead = torch.arange(-REACH, REACH + 1, device=hits.device)
    length = 1.5 + (REACH - 1) * dice.rand(rows, 1)
    towards = (1 - (ahead - 1) / length).clamp(0, 1) ** (2 * dice.rand(rows, 1) ** 2 + 0.01)
    rest = 4 * dice.rand(rows, 1) ** 2
    away = (1 + (ahead + rest) / dice.between(1, REACH - 4, rows, 1)).clamp(0, 1).sqrt()
    away = away * (ahead < -rest) * (1.5 * dice.rand(rows, 1)).clamp(max=1)
    shape = torch.where(ahead > 0, towards, away * dice.chance(0.55, rows, 1))
    shape = torch.where(ahead == 0, dice.rand(rows, 1) * dice.chance(0.5, rows, 1), shape)
    nearby = F.pad(hits, (REACH, REACH)).unfold(1, 2 * REACH + 1, 1)
    return (nearby * shape[:, None]).amax(-1)


def _steady(loudness: Tensor, by_change: Tensor, dice: Dice) -> Tensor:
    """Movement that lasts as long as the sound, or as long as the sound changes."""
    rows = len(loudness)
    level = loudness ** dice.between(0.4, 1.2, rows, 1)
    level = torch.where(by_change, (level - _shift(level, 1)).abs(), level)
    smooth = F.avg_pool1d(level, 5, 1, 2)
    level = _to_peak(level + (smooth - level) * dice.rand(rows, 1) * dice.chance(0.6, rows, 1))
    level = (level - 0.35 * dice.rand(rows, 1) ** 2).clamp(min=0)
    return _to_peak((level * (1 + 8 * dice.rand(rows, 1) ** 4)).clamp(max=1))


def _peaks(values: Tensor, least: Tensor) -> Tensor:
    return values * (values >= F.max_pool1d(values, 5, 1, 2)) * (values > least)


def _to_peak(values: Tensor) -> Tensor:
    return values / values.amax(1, keepdim=True).clamp(min=1e-9)


def _shift(values: Tensor, later: Tensor | int) -> Tensor:
    index = torch.arange(values.shape[1], device=values.device) - later
    return values.gather(1, index.long().clamp(0, values.shape[1] - 1).expand_as(values))
