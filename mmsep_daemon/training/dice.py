"""Random tensors, drawn on the training device without waiting for the host."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Dice:
    device: torch.device

    def rand(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def between(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * self.rand(*shape)

    def bell(self, *shape: int) -> Tensor:
        """From -1 to 1, most often near 0."""
        return self.rand(*shape) - self.rand(*shape)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.rand(*shape) < probability

    def choose(self, weights: Tensor) -> Tensor:
        """An index along the last axis, drawn in proportion to `weights`."""
        return (weights / torch.empty_like(weights).exponential_()).argmax(-1)

    def wander(self, rows: int, steps: int, knots: int) -> Tensor:
        """Smooth curves `(rows, steps)` between -1 and 1, which turn about `knots` times."""
        points = self.bell(rows, 1, knots + 1)
        return torch.nn.functional.interpolate(points, steps, mode="linear")[:, 0]
