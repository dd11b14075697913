"""MMAudioSep as a separator, and both it and MMAudio as generators."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mmsep_daemon.engines.flow.chain import Chain, Grid
from mmsep_daemon.engines.flow.sampling import noise
from mmsep_daemon.engines.interface import Check, Mel, Needs, Query, Scene, Settings, Window
from mmsep_daemon.engines.mmaudio import vae, vocoder
from mmsep_daemon.engines.mmaudio.mel import HOP, LATENT_HOP, RATE, filters, latent_frames, log_mel
from mmsep_daemon.engines.mmaudio.parts import Parts
from mmsep_daemon.engines.mmaudio.sampler import Sampler
from mmsep_daemon.engines.pool import Pool

if TYPE_CHECKING:
    from mmsep_daemon.engines.catalogue import Entry

PEAK = 0.95  # that of every training clip
NOISE_MIXTURE = 0.9  # the deviation of the noise that a separation model generates from
GPU_ROWS = 4  # windows times queries in one batch; one alone leaves most of a GPU idle
START, POSTERIOR, MIXTURE = range(3)  # what a draw of noise is for


class _Engine:
    def __init__(self, entry: Entry, pool: Pool) -> None:
        self.parts = Parts(entry.info.name, entry.files, pool)
        self._normalises_mixture = entry.options.get("mixture") == "normalised"

    def sampler(self, queries: Sequence[Query], settings: Settings) -> Sampler:
        return Sampler(self.parts, queries, settings, self._normalises_mixture)


class MMAudioSeparator(_Engine):
    needs = Needs(RATE, PEAK, "peak", groups="all", margin_s=0)

    def open(self, queries: Sequence[Query], settings: Settings) -> Separating:
        return Separating(self.parts, self.sampler(queries, settings), settings)


class MMAudioGenerator(_Engine):
    rate = RATE
    scene_s = 8.0

    def open(self, query: Query, takes: int, settings: Settings) -> Generating:
        return Generating(self.parts, self.sampler([query] * takes, settings), takes, settings.seed)


class Separating:
    """Every query gets the same noise, so its stem does not depend on the others."""

    def __init__(self, parts: Parts, sampler: Sampler, settings: Settings) -> None:
        self._parts, self._sampler, self._settings = parts, sampler, settings
        self.batch = max(1, GPU_ROWS // sampler.queries) if parts.device.type == "cuda" else 1

    def step(self, window: Window, check: Check) -> Mel:
        return self.steps([window], check)[0]

    def steps(self, windows: Sequence[Window], check: Check) -> list[Mel]:
        alike = groupby(windows, lambda window: window.groups[0].shape[1])
        return [mel for length, same in alike for mel in self._together(list(same), length, check)]

    @torch.no_grad()
    def _together(self, windows: list[Window], length: int, check: Check) -> list[Mel]:
        parts = self._parts

        def draw(purpose: int) -> Tensor:
            shape, seed = (latent_frames(length), parts.config.latent), self._settings.seed
            return torch.stack([noise(shape, seed, 0, w.index, purpose) for w in windows])

        heard = torch.stack([log_mel(window.groups[0].to(parts.device)) for window in windows])
        mixture = vae.draw(*parts.encode(heard), draw(POSTERIOR).to(parts.device))
        start, mixture = (
            x.repeat_interleave(self._sampler.queries, 0) for x in (draw(START), mixture)
        )
        pictures = [window.picture for window in windows]
        made = parts.decode(self._sampler.sample(start, length / RATE, pictures, mixture, check))
        return [
            Mel(
                targets.exp().cpu(),
                whole.exp().cpu(),
                filters(),
                HOP / RATE,
                HOP / 2 / RATE,
                parts.vocode(targets, check) if self._settings.resynth else None,
            )
            for targets, whole in zip(made.chunk(len(windows)), heard, strict=True)
        ]


class Generating:
    def __init__(self, parts: Parts, sampler: Sampler, takes: int, seed: int) -> None:
        self._parts, self._sampler, self._takes, self._seed = parts, sampler, takes, seed
        self._chain = Chain(Grid(RATE, LATENT_HOP, HOP, vocoder.REACH))

    @torch.no_grad()
    def step(self, scene: Scene, check: Check) -> Tensor:
        parts = self._parts
        frames = latent_frames(round(scene.seconds * RATE))

        def draw(purpose: int, *shape: int) -> Tensor:
            takes = (noise(shape, self._seed, t, scene.index, purpose) for t in range(self._takes))
            return torch.stack(list(takes)).to(parts.device)

        mixture = None
        if parts.config.separates:
            heard = log_mel(NOISE_MIXTURE * draw(MIXTURE, 1, frames * LATENT_HOP))
            mixture = vae.draw(*parts.encode(heard), draw(POSTERIOR, frames, parts.config.latent))
        start = draw(START, frames, parts.config.latent)
        latents = self._sampler.sample(
            start, scene.seconds, [scene.picture], mixture, check, self._chain.known
        )
        return self._chain.add(
            scene, latents, parts.decode(latents), lambda mel: parts.vocode(mel, check)
        )
