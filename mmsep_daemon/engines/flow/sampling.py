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
    velocity: Velocity,
    start: Tensor,
    steps: int,
    check: Check,
    known: Tensor | None = None,
    as_if: int = 0,
) -> Tensor:
    """Euler steps, in float32. The first frames are held on the straight path to `known`.

    Where `as_if` is more steps, each goes where those would if the velocity kept changing as it
    did over the last one: a second-order method that costs no further pass.
    """
    x, last = start, None
    foresight = (1 - steps / as_if) / 2 if as_if > steps else 0
    times = torch.arange(steps + 1, device=start.device) / steps
    for step in range(steps):
        check()
        now = velocity(x, times[step, None])
        x = x.add(now if last is None else now.lerp(last, -foresight), alpha=1 / steps)
        last = now if foresight else None
        if known is not None:
            frames = known.shape[1]
            x[:, :frames] = start[:, :frames].lerp(known, times[step + 1])
    return x
