"""Makes sound for a stretch of timeline, one scene at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np
import soxr

from mmsep_daemon.engines.interface import Check, Generator, Query, Scene, Settings
from mmsep_daemon.media.pcm import Audio, quantise
from mmsep_daemon.media.source import Tags
from mmsep_daemon.pipeline import roles
from mmsep_daemon.pipeline.stretch import find_stretch
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_daemon.pipeline.windows import GRID, Crossfader, Span, on_grid
from mmsep_protocol.messages import Generate, Stem
from mmsep_protocol.times import day_seconds

OVERLAP_S = 5 * GRID
FULL_SCALE = 1 - 2**-23  # Resampling can overshoot what a vocoder has clamped.
SILENT_PEAK = 1e-4
SILENT_WARNING = "The Foley is silent: nothing was seen to hit. Give hits, or crop to the action."


class Generation:
    """Checks a request against its picture and engine when made. `blocks` then does the work."""

    channels = 1

    def __init__(
        self, request: Generate, timeline: Timeline | None, engine: Generator, check: Check
    ) -> None:
        self._request, self._timeline, self._engine, self._check = request, timeline, engine, check
        self.rate = request.rate
        tags = timeline.tags(self.rate) if timeline else Tags()
        self.region, self._hits = find_stretch(request, timeline, tags)
        self.tags = _within_a_day(tags, self.region.start, self.rate)
        self._start, self._end = (
            Fraction(frame, self.rate) for frame in (self.region.start, self.region.end)
        )
        query = Query((request.query or "").strip(), request.negative)
        self._notes = (
            roles.picture_warnings(timeline, self._start, self._end, [query]) if timeline else []
        )
        self._silent = True
        self._run = engine.open(
            query,
            request.takes,
            Settings(request.seed, request.steps, request.guidance, request.draft),
        )
        self.stems = tuple(
            Stem("foley", query.text or None, take=take + 1) for take in range(request.takes)
        )

    def blocks(self) -> Iterator[list[Audio]]:
        """For each scene, the next `(1, frames)` of every take."""
        starts = self._scene_starts()
        resampler = soxr.ResampleStream(self._engine.rate, self.rate, self._request.takes)
        lead = round((self._start - starts[0]) * self.rate)
        left = self.region.end - self.region.start
        for index, made in enumerate(self._samples(starts)):
            last = index == len(starts) - 1
            samples = resampler.resample_chunk(np.ascontiguousarray(made.T), last).T
            if last:  # Scenes are placed to the nearest frame of the engine's, and may end early.
                samples = np.pad(samples, ((0, 0), (0, max(0, lead + left - samples.shape[1]))))
            samples, lead = samples[:, lead : lead + left], max(0, lead - samples.shape[1])
            left -= samples.shape[1]
            takes = quantise(samples.clip(-FULL_SCALE, FULL_SCALE), self._request.bits)
            self._silent = self._silent and bool(np.abs(takes).max(initial=0) < SILENT_PEAK)
            yield list(takes[:, None])

    def warnings(self) -> tuple[str, ...]:
        """Complete once `blocks` has run out."""
        return *self.region.warnings, *self._notes, *[SILENT_WARNING] * self._silent

    def _scene_starts(self) -> list[Fraction]:
        """On the picture's grid, where features are shared, unless that costs a further scene."""
        length = Fraction(str(self._engine.scene_s))
        hop = length - OVERLAP_S

        def from_(first: Fraction) -> list[Fraction]:
            later = max(0, math.ceil((self._end - first - length) / hop))
            return [first + index * hop for index in range(1 + later)]

        aligned = on_grid(self._start, self._timeline.grid_s) if self._timeline else self._start
        return min(from_(aligned), from_(self._start), key=len)

    def _samples(self, starts: list[Fraction]) -> Iterator[Audio]:
        """`(takes, frames)` at the engine's rate, one piece after another from the first start."""
        times = [float(start - starts[0]) for start in starts]
        fader = Crossfader(equal_power=True)
        for index, time in enumerate(times):
            following = times[index + 1] if index + 1 < len(times) else None
            if self._request.join == "continue":
                yield self._make(starts, index, time, following)
                continue
            samples = self._make(starts, index, 0, None)
            first, frames = round(time * self._engine.rate), samples.shape[1]
            fade = 0 if following is None else first + frames - round(following * self._engine.rate)
            yield fader.add(Span(0, frames, 0, frames, fade), samples)

    def _make(
        self, starts: list[Fraction], index: int, chain_s: float, next_s: float | None
    ) -> Audio:
        start, seconds = starts[index], self._engine.scene_s
        picture = self._timeline.at(*starts[index : index + 2]) if self._timeline else None
        hits = None
        if self._hits is not None:
            hits = [float(hit - start) for hit in self._hits if start <= hit < start + seconds]
        scene = Scene(index, seconds, chain_s, next_s, picture, hits)
        return self._run.step(scene, self._check).numpy()


def _within_a_day(tags: Tags, start: int, rate: int) -> Tags:
    """Such that frame `start` is stamped 00:00:00:00, and not 24:00:00:00."""
    if tags.time_reference is None or tags.fps is None:
        return tags
    day = round(day_seconds(tags.fps, tags.drop_frame) * rate)
    return replace(tags, time_reference=(tags.time_reference + start) % day - start)
