"""Makes one sound of scenes that continue each other.

Generated scenes share no phase, so a fade between their samples would dip and double the hits.
Instead each starts from its predecessor's latents, their mel frames are crossfaded, and the joined
mel is vocoded once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Scene

EDGE_S = 0.32  # A scene's last frames were made blind to what follows, and are made again.


@dataclass(frozen=True)
class Grid:
    rate: int
    latent_hop: int  # in samples, and a multiple of `mel_hop`
    mel_hop: int
    vocoder_reach: int  # the mel frames on each side that a sample depends on


class Chain:
    """Latents and mel frames are `(takes, frames, channels)`. Scenes are placed by their time."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.known: Tensor | None = None
        """The latents that the next scene must start with."""
        self._fading: Tensor | None = None  # their mel frames
        self._pending: Tensor | None = None  # joined mel frames that the vocoder still needs
        self._spoken = 0  # how many of those are only context

    def add(
        self, scene: Scene, latents: Tensor, mel: Tensor, vocode: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The samples `(takes, frames)` that are now final."""
        grid = self._grid
        if self._fading is not None and self._pending is not None:
            fade = self._fading.shape[1]
            rise = torch.linspace(0, 1, fade + 2, device=mel.device)[1:-1, None]
            faded = self._fading.lerp(mel[:, :fade], rise)
            joined = torch.cat([self._pending, faded, mel[:, fade:]], 1)
        else:
            joined = mel
        spoken = self._spoken
        if scene.next_s is None:
            samples = vocode(joined)[:, spoken * grid.mel_hop :]
            self.known = self._fading = self._pending = None
            self._spoken = 0
            return samples

        ratio = grid.latent_hop // grid.mel_hop
        first = self._frame(scene.next_s) - self._frame(scene.start_s)
        last = max(first, latents.shape[1] - self._frame(EDGE_S))
        settled = joined.shape[1] - mel.shape[1] + ratio * first
        final = settled - grid.vocoder_reach
        samples = vocode(joined[:, :settled])[:, spoken * grid.mel_hop : final * grid.mel_hop]
        self.known = latents[:, first:last]
        self._fading = joined[:, settled : settled + ratio * (last - first)]
        self._spoken = min(final, grid.vocoder_reach)
        self._pending = joined[:, final - self._spoken : settled]
        return samples

    def _frame(self, seconds: float) -> int:
        return round(seconds * self._grid.rate / self._grid.latent_hop)
