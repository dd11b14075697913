"""What decides a run's result, and what only decides how it is reached."""

from dataclasses import dataclass
from typing import Literal

Setup = Literal["partial", "full", "scratch"]

SIZES = {"tiny": (128, 2, 2), "small": (448, 4, 8), "medium": (896, 4, 8), "large": (896, 7, 14)}
EMA_POWER = 16.97  # the profile whose relative width is 0.05 (Karras et al. 2024)


@dataclass(frozen=True)
class Recipe:
    """A run resumes only with the same recipe."""

    setup: Setup = "partial"
    steps: int = 300_000
    batch: int = 512  # over all processes
    rate: float = 1e-4
    widen: bool = True
    absent: float = 0.1
    mixed_precision: bool = True
    held_out: float = 0.05
    seed: int = 0

    def rate_at(self, step: int) -> float:
        """The paper's schedule in proportion, but for a warm-up that Adam needs at any length."""
        warm_up = max(self.steps // 300, min(100, self.steps // 10))
        if step < warm_up:
            return self.rate * (step + 1) / (warm_up + 1)
        drops = sum(10 * (step - warm_up) >= tenths * self.steps for tenths in (8, 9))
        return self.rate * 0.1**drops


@dataclass(frozen=True)
class Means:
    """These change a result by rounding at most, so they may change when a run resumes."""

    micro_batch: int = 8
    checkpointing: bool = False
    deterministic: bool = True
    save_every: int = 1000
    validate_every: int = 1000


def ema_decay(step: int) -> float:
    """Steps count from 1, where the average becomes the weights themselves."""
    return float((1 - 1 / step) ** (EMA_POWER + 1))
