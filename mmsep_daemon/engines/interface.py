"""The one interface that every model serves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

Check = Callable[[], None]
"""Raises if the job has been cancelled. Long work calls it often."""


@dataclass(frozen=True)
class Needs:
    """The input that an engine was trained on, which the pipeline gives it."""

    rate: int
    level_rms: float
    shortest_s: float = 8.0
    longest_s: float = 10.0


@dataclass(frozen=True)
class Query:
    text: str
    negative: str | None = None


@dataclass(frozen=True)
class Window:
    """One stretch of audio, as `Needs` asks for it.

    Each group is `(channels, frames)`: a lone channel, or a stereo pair that shares one mask.
    """

    groups: Sequence[Tensor]


@dataclass(frozen=True)
class Mask:
    """Gains `(groups, queries, frames, bands)` on the CPU. Frame `i` is centred on `i * hop_s`."""

    gains: Tensor
    hop_s: float
    upper_hz: Tensor  # the upper edge of each band; the last one is the engine's bandwidth


class Run(Protocol):
    """One job's queries, encoded, and whatever passes from window to window."""

    def step(self, window: Window, check: Check) -> Mask: ...


class Engine(Protocol):
    name: str
    device: str
    needs: Needs

    def open(self, queries: Sequence[Query], seed: int) -> Run:
        """Raises `MmsepError` for a query that the engine cannot honour in full."""
