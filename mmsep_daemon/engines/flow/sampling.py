"""From noise to sound, along the velocity that a network predicts."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Check

Velocity = Callable[[Tensor, Tensor], Tensor]
"""Takes `x` `(batch, frames, channels)` and the time `(1,)`, from 0 (noise) to 1 (sound)."""


def noise(shape: Sequence[int], seed: int, take: int, window: int, purpose: int = 0) -> Tensor:
    """Standard normal values that depend on nothing else: not on the device, nor on other jobs."""
    generator = np.random.default_rng([seed, take, window, purpose])
    return torch.from_numpy(generator.standard_normal(shape, np.float32))


def branches(guidance: float) -> tuple[bool, ...]:
    """Whether each branch that has any weight is the conditioned one, or the null one."""
    return (guidance == 1,) if guidance in (0, 1) else (True, False)


def guided(velocity: Velocity, guidance: float) -> Velocity:
    """`velocity` gives a batch for each of `branches(guidance)`, one after the other."""
    if len(branches(guidance)) == 1:
        return velocity

    def both(x: Tensor, t: Tensor) -> Tensor:
        conditioned, null = velocity(x, t).chunk(2)
        return null.lerp(conditioned, guidance)

    return both


def integrate(
    velocity: Velocity, start: Tensor, steps: int, check: Check, known: Tensor | None = None
) -> Tensor:
    """Euler steps, in float32. The first frames are held on the straight path to `known`."""
    x = start
    times = torch.arange(steps + 1, device=start.device) / steps
    for step in range(steps):
        check()
        x = x.add(velocity(x, times[step, None]), alpha=1 / steps)
        if known is not None:
            frames = known.shape[1]
            x[:, :frames] = start[:, :frames].lerp(known, times[step + 1])
    return x
