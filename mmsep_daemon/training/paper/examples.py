"""Mixtures made on the fly. Each is a function of the seed and its number in the run, and of
nothing else: not of the batch's split, the number of processes, or a restart."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.flow.transformer import Config, Features
from mmsep_daemon.engines.mmaudio.mel import LATENT_HOP, RATE, latent_frames
from mmsep_daemon.engines.mmaudio.sampler import picture_features
from mmsep_daemon.training.paper.prepared import Clip, Prepared, digest
from mmsep_daemon.training.paper.recipe import Recipe
from mmsep_protocol.errors import Code, MmsepError

SNR_DB = 15
DROPPED = 0.1  # how often the picture is, and how often the text is
MOST_GROUPS_HELD_OUT = 256
AHEAD = 3  # batches that are made while the device works
ORDER, EXAMPLE = range(2)  # what a generator is for


class Batch(NamedTuple):
    target: Tensor
    mixture: Tensor
    posterior: Tensor  # the noise with which both are drawn from the VAE's posterior
    t: Tensor
    noise: Tensor
    features: Features

    def to(self, device: torch.device) -> "Batch":
        target, mixture, posterior, t, noise = (tensor.to(device) for tensor in self[:5])
        features = Features(*(tensor.to(device) for tensor in self.features))
        return Batch(target, mixture, posterior, t, noise, features)


class Examples:
    def __init__(
        self,
        prepared: Prepared,
        config: Config,
        targets: Sequence[Clip],
        interferers: Sequence[Clip],
        seed: int,
        absent: float = 0,
        dropped: float = 0,
    ) -> None:
        self.targets, self._interferers, self._prepared = targets, interferers, prepared
        self._seed, self._absent, self._dropped = seed, absent, dropped
        seconds = prepared.index.seconds
        self._latents = latent_frames(round(seconds * RATE)), config.latent
        self._length = self._latents[0] * LATENT_HOP
        self._no_picture = picture_features(config, seconds, None)
        self._order = lru_cache(4)(self._shuffle)
        others = {frozenset(clip.captions) for clip in interferers}
        for captions in {clip.captions for clip in targets}:
            if not any(other.isdisjoint(captions) for other in others):
                raise MmsepError(
                    Code.BAD_REQUEST,
                    f'There is nothing to mix "{captions[0]}" with: every clip that is trained on '
                    "has its caption. Add recordings of other sounds.",
                )

    def batches(self, numbers: Iterable[Sequence[int]]) -> Iterator[Batch]:
        with ThreadPoolExecutor(AHEAD) as pool:
            coming = deque[Future[Batch]]()
            for some in numbers:
                coming.append(pool.submit(self.batch, some))
                if len(coming) > AHEAD:
                    yield coming.popleft().result()
            yield from (future.result() for future in coming)

    def batch(self, numbers: Sequence[int]) -> Batch:
        target, mixture, posterior, t, noise, *features = (
            torch.stack(field) for field in zip(*map(self._example, numbers), strict=True)
        )
        return Batch(target, mixture, posterior, t, noise, Features(*features))

    def alone(self, clip: Clip) -> Tensor:
        """A clip from its start, at an example's length."""
        samples = self._prepared.samples(clip)[: self._length]
        return F.pad(samples, (0, self._length - len(samples)))

    def _shuffle(self, epoch: int) -> list[int]:
        rng = np.random.default_rng([self._seed, ORDER, epoch])
        return list(rng.permutation(len(self.targets)).tolist())

    def _example(self, number: int) -> tuple[Tensor, ...]:
        rng = np.random.default_rng([self._seed, EXAMPLE, number])
        epoch, place = divmod(number, len(self.targets))
        asked = self.targets[self._order(epoch)[place]]
        picture = self._prepared.picture(asked)
        text = self._prepared.text(asked.captions[rng.integers(len(asked.captions))])
        shown, named = (rng.random(2) >= self._dropped).tolist()
        shown = shown and bool(picture)
        # With no query nothing can be absent, and guidance needs that branch to be ordinary.
        absent = rng.random() < self._absent and (shown or named)
        if absent:  # The mixture still has two sounds, or their number would give the answer.
            first = self._place(self._prepared.samples(self._other(asked, rng)), rng)
        else:
            samples = self._prepared.samples(asked)[: self._length]
            first = self._place(samples, None if picture else rng)
        second = self._place(self._prepared.samples(self._other(asked, rng)), rng)
        target, mixture = mix(*first, *second, rng.uniform(-SNR_DB, SNR_DB))
        posterior, noise = torch.from_numpy(rng.standard_normal((2, *self._latents), np.float32))
        t = torch.tensor(rng.standard_normal()).float().sigmoid()
        clip, clip_shown, sync, sync_shown = picture if shown else self._no_picture
        features = clip.half(), clip_shown, sync.half(), sync_shown, text, torch.tensor(named)
        return target * (not absent), mixture, posterior, t, noise, *features

    def _other(self, asked: Clip, rng: np.random.Generator) -> Clip:
        while True:
            other = self._interferers[int(rng.integers(len(self._interferers)))]
            if set(other.captions).isdisjoint(asked.captions):
                return other

    def _place(self, samples: Tensor, rng: np.random.Generator | None) -> tuple[Tensor, float]:
        """Cropped or padded at random, or not moved; and its mean square without the padding."""
        spare = self._length - len(samples)
        offset = int(rng.integers(min(0, spare), max(0, spare) + 1)) if rng else 0
        placed = F.pad(samples, (offset, spare - offset))
        energy = float(np.square(placed.numpy(), dtype=np.float64).sum())
        return placed, energy / min(len(samples), self._length)


def mix(
    target: Tensor, power: float, other: Tensor, other_power: float, snr_db: float
) -> tuple[Tensor, Tensor]:
    """The target and the mixture, turned down together if the mixture would clip."""
    mixture = target + other * (power / (10 ** (snr_db / 10) * (other_power + 1e-6))) ** 0.5
    peak = max(1.0, float(mixture.abs().max()) + 1e-6)
    return target / peak, mixture / peak


def split(prepared: Prepared, config: Config, recipe: Recipe) -> tuple[Examples, Examples]:
    """For training and for validation, whose examples are the same for every seed and recipe."""
    clips = prepared.index.clips
    groups = sorted({clip.group for clip in clips}, key=digest)
    held = set(groups[: min(MOST_GROUPS_HELD_OUT, round(recipe.held_out * len(groups)))])
    learnt = [clip for clip in clips if clip.group not in held]
    return (
        Examples(prepared, config, learnt, learnt, recipe.seed, recipe.absent, DROPPED),
        Examples(prepared, config, [clip for clip in clips if clip.group in held], clips, 0),
    )
