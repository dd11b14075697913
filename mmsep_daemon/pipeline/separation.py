"""Separates a region, one window at a time, so that memory does not grow with its length."""

from collections.abc import Iterator, Sequence

import numpy as np

from mmsep_daemon.engines.interface import Check, Separator, Settings, Window
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import Source
from mmsep_daemon.media.speakers import link, speakers
from mmsep_daemon.pipeline import level, roles
from mmsep_daemon.pipeline.region import locate
from mmsep_daemon.pipeline.render import faithful
from mmsep_daemon.pipeline.windows import Crossfader, Span, plan
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Separate

QUIET_TARGET_DB = -30


class Separation:
    """Checks a request against its source and engine when made. `blocks` then does the work."""

    def __init__(self, request: Separate, source: Source, engine: Separator, check: Check) -> None:
        self._request, self._source, self._needs, self._check = request, source, engine.needs, check
        self._speakers = speakers(source.tags, source.channels)
        self._groups = link(self._speakers, _chosen_channels(request.channels, source.channels))
        self._queries = roles.queries(request)
        self._run = engine.open(self._queries, Settings(request.seed))
        self.region = locate(request, source, round(engine.needs.longest_s * source.rate), check)
        self.stems = roles.stems(request)
        self._source_energy = 0.0
        self._target_energy = np.zeros(len(self._queries))

    def blocks(self) -> Iterator[list[Audio]]:
        """For each window, the next `(channels, frames)` of every stem."""
        region, needs = self.region, self._needs
        crossfader = Crossfader()
        for span in plan(
            region.start,
            region.end,
            region.limit,
            self._source.rate,
            needs.shortest_s,
            needs.longest_s,
        ):
            audio = self._read(span)
            targets = crossfader.add(span, self._separate(audio, span.end - span.start))
            source = audio[:, span.keep_start - span.start :][:, : targets.shape[-1]]
            self._source_energy += _energy(source)
            self._target_energy += [_energy(target) for target in targets]
            yield roles.complete(self._request, source, targets)

    def warnings(self) -> tuple[str, ...]:
        """Complete once `blocks` has run out."""
        threshold = self._source_energy * 10 ** (QUIET_TARGET_DB / 10)
        quiet = (
            f'The stem for "{query.text}" is nearly silent: little of it was found.'
            for query, energy in zip(self._queries, self._target_energy, strict=True)
            if energy <= threshold
        )
        return *self._source.warnings, *self.region.warnings, *quiet

    def _read(self, span: Span) -> Audio:
        audio = self._source.read(span.start, min(span.end, self.region.limit) - span.start)
        if not (finite := np.isfinite(audio)).all():
            seconds = (span.start + finite.all(0).argmin()) / self._source.rate
            raise MmsepError(
                Code.UNREADABLE_AUDIO,
                f"The audio has a NaN or infinite sample at {seconds:.3f} s. "
                "Repair it, or export it again.",
            )
        return audio

    def _separate(self, audio: Audio, frames: int) -> Audio:
        """`(queries, channels, frames)`. Channels that are silent or not chosen hold no target."""
        rate = self._source.rate
        targets = np.zeros((len(self._queries), *audio.shape), np.float32)
        heard = {g: part for g in self._groups if level.audible(part := audio[list(g)])}
        if not heard:
            return targets
        window = Window(
            [level.condition(part, rate, frames, self._needs) for part in heard.values()]
        )
        mask = self._run.step(window, self._check)
        for index, (group, part) in enumerate(heard.items()):
            self._check()
            targets[:, list(group)] = faithful(part, rate, mask, index)
        if self._request.split and "LFE" in self._speakers:
            targets[0, self._speakers["LFE"]] = 0  # It is never dialogue.
        return targets


def _chosen_channels(numbers: Sequence[int] | None, channels: int) -> list[int]:
    if numbers is None:
        return list(range(channels))
    if max(numbers) > channels:
        raise MmsepError(
            Code.BAD_REQUEST,
            f"There is no channel {max(numbers)}: the audio has {channels}. Channels count from 1.",
        )
    return sorted({number - 1 for number in numbers})


def _energy(audio: Audio) -> float:
    return float(np.einsum("ct,ct->", audio, audio))
