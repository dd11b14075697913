"""When things move in the picture, and when they stop."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.engines.sight import Picture, View

RATE = 25
STRIDE = 8


@dataclass(frozen=True)
class Movement:
    """Each is `(frames,)`, at `RATE` frames a second from the window's start."""

    activity: Tensor  # 0 to 1: how much the subject moves
    hits: Tensor  # 0 to 1: the strength of a stop, a sharp reversal or a flash; elsewhere 0
    shown: Tensor  # bool: False in a gap


class MovementEye:
    view = View(RATE, 128, 96, "squash", span=STRIDE + 1, stride=STRIDE)
    key = "movement-0"

    def encode(self, frames: Tensor, units: Tensor, check: Check) -> Tensor:
        grey = frames.float().mean(-1)[units] / 255
        return (grey.diff(dim=1).abs() - 0.03).clamp(min=0).mean((2, 3))


def watch(picture: Picture, seconds: float, check: Check) -> Movement:
    frames = round(seconds * RATE)
    units = -(-frames // STRIDE)
    (seen,) = picture.see([MovementEye()], (units * STRIDE + 1.5) / RATE, check)
    change = torch.zeros(units, STRIDE)
    if seen.shown.any():
        change[seen.shown] = seen.features
    change = change.flatten()[:frames]
    activity = (change / change.max().clamp(min=1e-4)).sqrt()
    before, after = F.pad(activity, (1, 0))[:-1], F.pad(activity, (0, 1))[1:].maximum(activity)
    hits = torch.where(after < 0.4 * before, before, 0)
    return Movement(activity, hits, seen.shown.repeat_interleave(STRIDE)[:frames])
