"""The paper's sampling: from a query, a picture and perhaps a mixture to latents."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mmsep_daemon.engines.flow.sampling import Velocity, branches, guided, integrate
from mmsep_daemon.engines.flow.transformer import (
    SYNC_PERIOD,
    Conditions,
    Config,
    Features,
    Transformer,
)
from mmsep_daemon.engines.interface import Check, Query, Settings
from mmsep_daemon.engines.mmaudio import clip, synchformer
from mmsep_daemon.engines.mmaudio.parts import Parts
from mmsep_daemon.engines.replay import replay
from mmsep_daemon.engines.sight import Picture, Seen
from mmsep_protocol.errors import Code, MmsepError

STEPS = 25
GUIDANCE = 4.5
DRAFT_STEPS = 8
DRAFT_CLIP_STRIDE = 4  # A draft looks at what is shown twice a second.


def guided_velocity(
    network: Transformer,
    wanted: Features,
    null: Features,
    frames: int,
    guidance: float,
    mixture: Tensor | None,
) -> Velocity:
    """Both branches run as one batch, and both hear the mixture."""
    chosen = [wanted if conditioned else null for conditioned in branches(guidance)]
    features = Features(*(torch.cat(fields) for fields in zip(*chosen, strict=True)))
    conditions = network.conditions(features, frames)
    heard = () if mixture is None else (mixture,)

    def step(x: Tensor, t: Tensor, *rest: Tensor) -> Tensor:
        count = len(Conditions._fields)
        velocity: Tensor = network(x, t, Conditions(*rest[:count]), *rest[count:])
        return velocity

    return guided(lambda x, t: replay(network, step, x, t, *conditions, *heard), guidance)


def picture_features(
    config: Config, seconds: float, seen: Sequence[Seen] | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The first four fields of `Features`, for one example and without the batch axis."""
    fields = []
    streams = (clip.VIEW, 1, config.clip), (synchformer.VIEW, SYNC_PERIOD, config.sync)
    for index, (view, tokens, width) in enumerate(streams):
        shown = seen[index].shown if seen else torch.zeros(view.units(seconds), dtype=torch.bool)
        values = torch.zeros(len(shown), tokens, width)
        if seen and shown.any():
            values[shown] = seen[index].features
        fields += [values.flatten(0, 1), shown.repeat_interleave(tokens)]
    return fields[0], fields[1], fields[2], fields[3]


class Sampler:
    """Draws latents for a list of queries, each of which is a row of the batch."""

    def __init__(
        self, parts: Parts, queries: Sequence[Query], settings: Settings, normalises_mixture: bool
    ) -> None:
        self._parts, self._queries, self._normalises = parts, queries, normalises_mixture
        self.queries, self._draft = len(queries), settings.draft
        self._steps = settings.steps or (DRAFT_STEPS if settings.draft else STEPS)
        self._guidance = GUIDANCE if settings.guidance is None else settings.guidance
        for text in {text for query in queries for text in (query.text, query.negative) if text}:
            if len(clip.tokenizer().encode(text)) > clip.TOKENS - 2:
                raise MmsepError(
                    Code.OVER_LIMIT,
                    f'"{text[:30]}..." is too long: the model reads {clip.TOKENS - 2} tokens, '
                    "about 50 words. Shorten it.",
                )
        if self._guidance == 1 and any(query.negative for query in queries):
            raise MmsepError(
                Code.BAD_REQUEST,
                "A negative has no effect at guidance 1. Raise the guidance, or leave it out.",
            )

    def sample(
        self,
        start: Tensor,
        seconds: float,
        pictures: Sequence[Picture | None],
        mixture: Tensor | None,
        check: Check,
        known: Tensor | None = None,
    ) -> Tensor:
        """A row of latents for each query of each picture: like `known`, in the VAE's scale."""
        parts = self._parts
        seen = [self._see(picture, seconds, check) if picture else None for picture in pictures]
        wanted = self._features([query.text for query in self._queries], seconds, seen)
        null = self._features([q.negative for q in self._queries], seconds, [None] * len(seen))

        def work(rows: slice) -> Tensor:
            def take(tensor: Tensor) -> Tensor:
                return tensor[rows].to(parts.device)

            network = parts.get(Transformer)
            heard = None if mixture is None else take(mixture)
            velocity = guided_velocity(
                network,
                Features(*map(take, wanted)),
                Features(*map(take, null)),
                start.shape[1],
                self._guidance,
                network.normalise(heard) if heard is not None and self._normalises else heard,
            )
            begun = None if known is None else network.normalise(take(known))
            as_if = STEPS if self._draft else 0
            return network.restore(
                integrate(velocity, take(start), self._steps, check, begun, as_if)
            )

        latents = parts.pool.batched(work, len(start), len(start))
        if not latents.isfinite().all():
            raise MmsepError(
                Code.BAD_MODEL,
                "The model gave values that are not numbers. Its weights may be damaged: "
                "remove it, and pull or add it again.",
            )
        return latents

    def _see(self, picture: Picture, seconds: float, check: Check) -> list[Seen]:
        what, when = self._parts.eyes
        if not self._draft:
            return picture.see([what, when], seconds, check)
        sparse = replace(what, view=replace(what.view, stride=DRAFT_CLIP_STRIDE))
        few, motion = picture.see([sparse, when], seconds, check)
        places = torch.arange(what.view.units(seconds)) / DRAFT_CLIP_STRIDE
        nearest = places.round().long().clamp(max=len(few.shown) - 1)
        shown = few.shown[nearest]
        return [Seen(few.features[(few.shown.cumsum(0) - 1)[nearest[shown]]], shown), motion]

    def _features(
        self, texts: Sequence[str | None], seconds: float, seen: Sequence[Sequence[Seen] | None]
    ) -> Features:
        config = self._parts.config
        unused = torch.zeros(config.text_tokens, config.text)
        encoded = [(self._parts.text(t) if t else unused, torch.tensor(bool(t))) for t in texts]
        pictures = (picture_features(config, seconds, of_window) for of_window in seen)
        rows = [(*picture, *text) for picture in pictures for text in encoded]
        return Features(*map(torch.stack, zip(*rows, strict=True)))
