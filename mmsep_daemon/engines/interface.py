"""The one interface that every model serves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from torch import Tensor

from mmsep_daemon.engines.sight import Picture

Check = Callable[[], None]
"""Raises if the job has been cancelled. Long work calls it often."""


@dataclass(frozen=True)
class Needs:
    """The input that an engine was trained on, which the pipeline gives it."""

    rate: int
    level: float
    measure: Literal["rms", "peak"] = "rms"
    groups: Literal["channels", "pairs", "all"] = "pairs"  # which channels share a mask
    shortest_s: float = 8.0
    longest_s: float = 10.0
    margin_s: float = 0.5  # of context on each side of a region, where it costs no further window


@dataclass(frozen=True)
class Query:
    text: str  # empty where the picture alone says what is wanted
    negative: str | None = None


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the engine."""

    seed: int = 0
    steps: int | None = None
    guidance: float | None = None
    draft: bool = False
    resynth: bool = False


@dataclass(frozen=True)
class Window:
    """One stretch of audio to separate, as `Needs` asks for it.

    Each group is `(channels, frames)`: the channels that share one mask.
    """

    groups: Sequence[Tensor]
    index: int = 0
    picture: Picture | None = None


@dataclass(frozen=True)
class Scene:
    """One stretch to make sound for. Scenes that continue each other overlap and form a chain."""

    index: int
    seconds: float
    start_s: float  # from the start of the chain: 0 begins a new one
    next_s: float | None  # the `start_s` of the next scene of the chain, if there is one
    picture: Picture | None = None
    hits_s: Sequence[float] | None = None  # from the start of this scene


@dataclass(frozen=True)
class Mask:
    """Real or complex gains `(groups, queries, frames, bands)`, on the CPU."""

    gains: Tensor
    hop_s: float
    upper_hz: Tensor  # the upper edge of each band; the last one is the engine's bandwidth
    hops_in_window: float = 4  # the length of the Hann window that the gains were made for
    first_s: float = 0.0  # the centre of frame 0
    upper_share: tuple[float, float] = (0.75, 1)  # the bands that set the gain above the bandwidth


@dataclass(frozen=True)
class Mel:
    """Mel magnitudes on the CPU: what a generative engine made of its one group, and heard."""

    targets: Tensor  # (queries, frames, bands)
    mixture: Tensor  # (frames, bands)
    filters: Tensor  # (bands, bins), with bins from 0 Hz to half the engine's rate
    hop_s: float
    first_s: float  # the centre of frame 0
    samples: Tensor | None = None  # (queries, frames), vocoded, for `resynth`


class SeparationRun(Protocol):
    """One job's queries, encoded."""

    def step(self, window: Window, check: Check) -> Mask | Mel: ...


@runtime_checkable
class BatchedRun(SeparationRun, Protocol):
    """A run that is quicker on `batch` windows at once."""

    batch: int

    def steps(self, windows: Sequence[Window], check: Check) -> Sequence[Mask | Mel]: ...


class GenerationRun(Protocol):
    """One job's query, encoded, and what passes from scene to scene."""

    def step(self, scene: Scene, check: Check) -> Tensor:
        """The chain's next samples `(takes, frames)`, on the CPU. Its last scene gives the rest."""


class Separator(Protocol):
    """Made as `Class(entry: catalogue.Entry, pool: pool.Pool)`, which loads nothing large."""

    needs: Needs

    def open(self, queries: Sequence[Query], settings: Settings) -> SeparationRun:
        """Raises `MmsepError` for a query that the engine cannot honour in full."""


class Generator(Protocol):
    """Made as a `Separator` is."""

    rate: int
    scene_s: float

    def open(self, query: Query, takes: int, settings: Settings) -> GenerationRun:
        """Raises `MmsepError` for a query that the engine cannot honour in full."""
