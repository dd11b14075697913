"""Separates a region, one window at a time, so that memory does not grow with its length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import numpy as np

from mmsep_daemon.engines.interface import BatchedRun, Check, Mask, Mel, Separator, Settings, Window
from mmsep_daemon.engines.sight import Picture
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import Source
from mmsep_daemon.media.speakers import link, speakers
from mmsep_daemon.pipeline import level, mel_mask, roles
from mmsep_daemon.pipeline.region import locate
from mmsep_daemon.pipeline.render import faithful
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_daemon.pipeline.windows import Crossfader, Span, plan, plan_on_grid
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Separate

QUIET_TARGET_DB = -30
RESYNTH_WARNING = (
    "Resynthesised targets do not null against the source. The residual is that of the mask."
)


@dataclass(frozen=True)
class _Heard:
    """A window of the source, and each of its audible groups of channels as the engine wants it."""

    span: Span
    audio: Audio
    groups: dict[tuple[int, ...], level.Conditioned]
    window: Window


class Separation:
    """Checks a request against its source and engine when made. `blocks` then does the work."""

    def __init__(
        self,
        request: Separate,
        source: Source,
        timeline: Timeline | None,
        engine: Separator,
        check: Check,
    ) -> None:
        self._request, self._source, self._timeline = request, source, timeline
        self._needs, self._check = engine.needs, check
        self._resynth = request.render == "resynth"
        self._speakers = speakers(source.tags, source.channels)
        self._chosen = _chosen_channels(request.channels, source.channels)
        self._queries = roles.queries(request)
        settings = Settings(
            request.seed, request.steps, request.guidance, request.draft, self._resynth
        )
        self._run = engine.open(self._queries, settings)
        self.region = locate(request, source, round(engine.needs.longest_s * source.rate), check)
        self.rate, self.channels, self.tags = source.rate, source.channels, source.tags
        self.stems = roles.stems(request)
        self._notes = [RESYNTH_WARNING] * self._resynth
        if timeline:
            start_s, end_s = (
                Fraction(frame, source.rate) for frame in (self.region.start, self.region.end)
            )
            self._notes += roles.picture_warnings(timeline, start_s, end_s, self._queries)
        self._source_energy = 0.0
        self._target_energy = np.zeros(len(self._queries))

    def blocks(self) -> Iterator[list[Audio]]:
        """For each window, the next `(channels, frames)` of every stem."""
        masks, voices = Crossfader(), Crossfader(equal_power=True)
        for heard, estimate in self._estimates():
            span, audio = heard.span, heard.audio
            masked, voiced = self._render(heard, estimate)
            masked = masks.add(span, masked)
            source = audio[:, span.keep_start - span.start :][:, : masked.shape[-1]]
            self._source_energy += _energy(source)
            self._target_energy += [_energy(target) for target in masked]
            resynthesised = voices.add(span, voiced) if self._resynth else None
            yield roles.complete(self._request, source, masked, resynthesised)

    def warnings(self) -> tuple[str, ...]:
        """Complete once `blocks` has run out."""
        threshold = self._source_energy * 10 ** (QUIET_TARGET_DB / 10)
        quiet = (
            f'The stem for "{query.text or "the picture"}" is nearly silent: '
            "little of it was found."
            for query, energy in zip(self._queries, self._target_energy, strict=True)
            if energy <= threshold
        )
        return *self._source.warnings, *self.region.warnings, *self._notes, *quiet

    def _windows(self) -> Iterator[tuple[Span, Picture | None]]:
        region, timeline = self.region, self._timeline
        shape = region.start, region.end, region.limit, self.rate, self._needs
        if timeline is None:
            return ((span, None) for span in plan(*shape))
        spans, times = zip(*plan_on_grid(*shape, timeline.grid_s), strict=True)
        return ((span, timeline.at(*times[i : i + 2])) for i, span in enumerate(spans))

    def _groups(self, audio: Audio) -> list[tuple[int, ...]]:
        match self._needs.groups:
            case "pairs":
                return link(self._speakers, self._chosen)
            case "channels":
                return [(channel,) for channel in self._chosen]
        heard = tuple(channel for channel in self._chosen if level.audible(audio[channel]))
        return [heard] if heard else []

    def _hear(self, index: int, span: Span, picture: Picture | None) -> _Heard:
        audio = self._source.read(span.start, min(span.end, self.region.limit) - span.start)
        groups = {
            group: level.condition(part, self.rate, span.end - span.start, self._needs)
            for group in self._groups(audio)
            if level.audible(part := audio[list(group)])
        }
        window = Window([group.samples for group in groups.values()], index, picture)
        return _Heard(span, audio, groups, window)

    def _estimates(self) -> Iterator[tuple[_Heard, Mask | Mel | None]]:
        """A silent window skips the engine."""
        run, check = self._run, self._check
        windows = (self._hear(index, *window) for index, window in enumerate(self._windows()))
        while batch := list(islice(windows, run.batch if isinstance(run, BatchedRun) else 1)):
            audible = [heard.window for heard in batch if heard.groups]
            if isinstance(run, BatchedRun):
                estimates = iter(run.steps(audible, check))
            else:
                estimates = (run.step(window, check) for window in audible)
            yield from ((heard, next(estimates) if heard.groups else None) for heard in batch)

    def _render(self, heard: _Heard, estimate: Mask | Mel | None) -> tuple[Audio, Audio]:
        """The masked targets `(queries, channels, frames)`, and for `resynth` the vocoded ones.

        Channels that are silent or not chosen hold no target.
        """
        audio, rate = heard.audio, self._needs.rate
        masked = np.zeros((len(self._queries), *audio.shape), np.float32)
        voiced = np.zeros(masked.shape if self._resynth else 0, np.float32)
        if estimate is None:
            return masked, voiced
        mask = mel_mask.mask_of(estimate, rate) if isinstance(estimate, Mel) else estimate
        for number, rows in enumerate(map(list, heard.groups)):
            self._check()
            masked[:, rows] = faithful(audio[rows], self.rate, mask, number)
        if self._request.split and "LFE" in self._speakers:
            masked[0, self._speakers["LFE"]] = 0  # It is never dialogue.
        if isinstance(estimate, Mel) and estimate.samples is not None:
            ((group, conditioned),) = heard.groups.items()
            mono = level.resample(estimate.samples.numpy(), rate, self.rate)
            mono = mono[:, : audio.shape[1]] / np.float32(conditioned.gain)
            voiced[:, list(group), : mono.shape[1]] = mel_mask.placed(mono, masked[:, list(group)])
        return masked, voiced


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
