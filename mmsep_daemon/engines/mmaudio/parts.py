"""A model's networks, each loaded only when it is used. Generation, separation and training all
reach them through here."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from mmsep_daemon.engines.flow import winograd
from mmsep_daemon.engines.flow.transformer import Config, Transformer
from mmsep_daemon.engines.interface import Check
from mmsep_daemon.engines.mmaudio import clip, synchformer, vae
from mmsep_daemon.engines.mmaudio.clip import ImageTower, TextTower
from mmsep_daemon.engines.mmaudio.synchformer import Synchformer
from mmsep_daemon.engines.mmaudio.vocoder import Vocoder
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.engines.sight import View
from mmsep_daemon.engines.weights import Weights

Part = TypeVar(
    "Part", Transformer, vae.Encoder, vae.Decoder, Vocoder, TextTower, ImageTower, Synchformer
)

FILE_OF = {
    Transformer: "transformer",
    vae.Encoder: "vae",
    vae.Decoder: "vae",
    Vocoder: "vocoder",
    TextTower: "clip",
    ImageTower: "clip",
    Synchformer: "synchformer",
}
PROMPTS_KEPT = 64


class Parts:
    """`files` holds a path for each name in `FILE_OF` that will be needed."""

    def __init__(self, model: str, files: Mapping[str, Path], pool: Pool) -> None:
        self.pool, self.device = pool, pool.device
        self._model, self.files = model, files
        self._sizes: dict[type, int] = {}
        on_cpu = pool.device.type == "cpu"  # There, a batch that outgrows the cache is slower.
        self.eyes = (
            Tower(self, ImageTower, clip.VIEW, 2 if on_cpu else 64),
            Tower(self, Synchformer, synchformer.VIEW, 1 if on_cpu else 32),
        )
        self.text = lru_cache(PROMPTS_KEPT)(self._text)

    @cached_property
    def config(self) -> Config:
        return Config.of(Weights.read(self.files["transformer"]))

    def get(self, kind: type[Part]) -> Part:
        path = self.files[FILE_OF[kind]]
        if kind not in self._sizes:
            values = sum(p.numel() for p in kind.fitting(Weights.read(path)).parameters())
            growth = winograd.GROWTH if kind is Transformer and self.device.type == "cpu" else 1
            self._sizes[kind] = round(values * growth) * self.pool.dtype.itemsize
        return self.pool.get(
            self._model,
            self.identity(kind),
            self._sizes[kind],
            lambda: kind.load(Weights.read(path), self.device, self.pool.dtype),
        )

    def identity(self, kind: type) -> str:
        """Names a network as it is loaded now. Models that share a file share the network."""
        path = self.files[FILE_OF[kind]]
        status = path.stat()
        return f"{kind.__name__} {self.pool.dtype} {path} {status.st_size} {status.st_mtime_ns}"

    def encode(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log-variance of the latents."""
        both = self._each(lambda rows: torch.cat(self.get(vae.Encoder)(rows), -1), mel)
        mean, log_variance = both.chunk(2, -1)
        return mean, log_variance

    def decode(self, latents: Tensor) -> Tensor:
        return self._each(lambda rows: self.get(vae.Decoder)(rows), latents)

    def vocode(self, mel: Tensor, check: Check) -> Tensor:
        """Samples `(batch, frames)` on the CPU."""
        batch = 1 if self.device.type == "cpu" else len(mel)
        return self._each(lambda rows: self.get(Vocoder)(rows, check).cpu(), mel, batch)

    def _text(self, text: str) -> Tensor:
        """`(tokens, width)` on the CPU."""
        with torch.no_grad():
            return self.pool.batched(lambda _: self.get(TextTower)([text]).cpu(), 1, 1)[0]

    def _each(self, work: Callable[[Tensor], Tensor], x: Tensor, batch: int = 0) -> Tensor:
        with torch.no_grad():
            return self.pool.batched(
                lambda rows: work(x[rows].to(self.device)), len(x), batch or len(x)
            )


@dataclass(frozen=True)
class Tower:
    """A picture encoder as an `Eye`. Its features are `(count, tokens of a unit, width)`."""

    parts: Parts
    kind: type[ImageTower] | type[Synchformer]
    view: View
    batch: int

    @property
    def key(self) -> str:
        return hashlib.sha256(self.parts.identity(self.kind).encode(errors="replace")).hexdigest()

    @torch.no_grad()
    def encode(self, frames: Tensor, units: Tensor, check: Check) -> Tensor:
        def work(rows: slice) -> Tensor:
            features: Tensor = self.parts.get(self.kind)(frames, units[rows], check)  # type: ignore[type-var]
            return features.cpu()

        return self.parts.pool.batched(work, len(units), self.batch)
