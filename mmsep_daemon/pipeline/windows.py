"""Cuts a region into overlapping windows, and joins what comes of them."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from mmsep_daemon.engines.interface import Needs
from mmsep_daemon.engines.sight import GRID_S
from mmsep_daemon.media.pcm import Audio

FADE_S = 1.0
GRID = Fraction(str(GRID_S))


@dataclass(frozen=True)
class Span:
    """A window, in frames of the source. It may run past the end of a short source."""

    start: int
    end: int
    keep_start: int
    keep_end: int
    fade_out: int  # the last frames that are kept, which the next window keeps too


def plan(start: int, end: int, limit: int, rate: int, needs: Needs) -> list[Span]:
    """The fewest windows that cover `start` to `end`, with real context from 0 up to `limit`."""
    shortest, longest, fade, margin = (
        round(s * rate) for s in (needs.shortest_s, needs.longest_s, FADE_S, needs.margin_s)
    )
    frames = end - start
    count = max(1, -(-(frames - fade) // (longest - fade)))
    length = -(-(frames + 2 * margin + (count - 1) * fade) // count)
    length = min(longest, max(shortest, length))
    covered = min(frames + 2 * margin, limit, count * (length - fade) + fade)
    covered = max(covered, length)
    first = max(0, min(start - (covered - frames) // 2, limit - covered))
    starts = [first + (covered - length) * index // max(1, count - 1) for index in range(count)]
    fades = [(earlier + length + later - fade) // 2 for earlier, later in pairwise(starts)]
    keep_ends = [*(position + fade for position in fades), end]
    return [
        Span(position, position + length, keep_start, keep_end, fade * (keep_end < end))
        for position, keep_start, keep_end in zip(starts, [start, *fades], keep_ends, strict=True)
    ]


def plan_on_grid(
    start: int, end: int, limit: int, rate: int, needs: Needs, grid_s: Fraction
) -> list[tuple[Span, Fraction]]:
    """As `plan`, with the exact time at which each window starts.

    Each is drawn back to the picture's grid, where it shares features with its neighbours and with
    other selections, unless that would take it out of the source or cost a lone window a second.
    Several windows keep one length, so that they can be computed together.
    """
    spans = plan(start, end, limit, rate, needs)
    roomy = plan(start, end, limit, rate, replace(needs, longest_s=needs.longest_s - GRID_S))
    aligned = []
    for span in spans if len(spans) == 1 < len(roomy) else roomy:
        time = on_grid(Fraction(2 * span.start + 1, 2 * rate), grid_s)
        first = min(span.start, round(time * rate))
        if first < 0 or span.end - first > round(needs.longest_s * rate):
            first, time = span.start, Fraction(span.start, rate)
        last = (
            span.end if len(spans) == 1 else first + span.end - span.start + math.ceil(GRID * rate)
        )
        aligned.append((replace(span, start=first, end=last), time))
    return aligned


def on_grid(time: Fraction, grid_s: Fraction) -> Fraction:
    """The last step of the grid that is not after `time`."""
    return grid_s + math.floor((time - grid_s) / GRID) * GRID


class Crossfader:
    """Masked windows share their source's phase, so fades that sum to one leave no dip.

    Synthesised ones share none, and take fades of `equal_power`.
    """

    def __init__(self, equal_power: bool = False) -> None:
        self._equal_power = equal_power
        self._tail: Audio | None = None

    def add(self, span: Span, audio: Audio) -> Audio:
        """Takes `(..., frames)` for the whole window, and returns the frames that are now final."""
        kept = audio[..., span.keep_start - span.start : span.keep_end - span.start]
        if self._tail is not None:
            fade = self._tail.shape[-1]
            rise = np.sin((np.arange(fade, dtype=np.float32) + 0.5) * np.float32(np.pi / 2 / fade))
            if self._equal_power:
                kept[..., :fade] = rise[::-1] * self._tail + rise * kept[..., :fade]
            else:
                kept[..., :fade] = self._tail + rise**2 * (kept[..., :fade] - self._tail)
        final = kept.shape[-1] - span.fade_out
        self._tail = kept[..., final:].copy() if span.fade_out else None
        return kept[..., :final]
