"""How an engine asks for the picture of a window, and gets it as features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

GRID_S = 0.32
"""Windows that start a multiple of this apart share their picture features."""


@dataclass(frozen=True)
class View:
    """What an encoder takes: `span` frames make a unit, and units are `stride` apart."""

    rate: int
    width: int
    height: int
    fit: Literal["squash", "centre"]
    span: int = 1
    stride: int = 1

    def units(self, seconds: float) -> int:
        return max(0, (int(self.rate * seconds + 1e-6) - self.span) // self.stride + 1)


class Eye(Protocol):
    """A picture encoder."""

    @property
    def view(self) -> View: ...

    @property
    def key(self) -> str:
        """Changes whenever the same frames would get other features. Reading it loads nothing."""

    def encode(self, frames: Tensor, units: Tensor, check: Callable[[], None]) -> Tensor:
        """Float32 features `(count, ...)` on the CPU.

        `frames` is 8-bit RGB `(n, height, width, 3)`, and `units` is `(count, span)` indices of it.
        """


@dataclass(frozen=True)
class Seen:
    """The features of the units that have picture. A gap has none, and nor has a still's motion."""

    features: Tensor  # (shown.sum(), ...)
    shown: Tensor  # bool (count,)


class Picture(Protocol):
    """The picture from a window's start on."""

    def see(self, eyes: Sequence[Eye], seconds: float, check: Callable[[], None]) -> list[Seen]:
        """One for each eye. Only units that were never seen before are encoded."""
