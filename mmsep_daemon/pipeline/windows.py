"""Cuts a region into overlapping windows, and joins what comes of them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mmsep_daemon.media.pcm import Audio

FADE_S = 1.0
MARGIN_S = 0.5  # of context on each side of a region, where it costs no further window


@dataclass(frozen=True)
class Span:
    """A window, in frames of the source. It may run past the end of a short source."""

    start: int
    end: int
    keep_start: int
    keep_end: int
    fade_out: int  # the last frames that are kept, which the next window keeps too


def plan(
    start: int, end: int, limit: int, rate: int, shortest_s: float, longest_s: float
) -> list[Span]:
    """The fewest windows that cover `start` to `end`, with real context from 0 up to `limit`."""
    shortest, longest, fade, margin = (
        round(s * rate) for s in (shortest_s, longest_s, FADE_S, MARGIN_S)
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


class Crossfader:
    """Masked windows share their source's phase, so fades that sum to one leave no dip."""

    def __init__(self) -> None:
        self._tail: Audio | None = None

    def add(self, span: Span, audio: Audio) -> Audio:
        """Takes `(..., frames)` for the whole window, and returns the frames that are now final."""
        kept = audio[..., span.keep_start - span.start : span.keep_end - span.start]
        if self._tail is not None:
            fade = self._tail.shape[-1]
            rise = (
                np.sin((np.arange(fade, dtype=np.float32) + 0.5) * np.float32(np.pi / 2 / fade))
                ** 2
            )
            kept[..., :fade] = self._tail + rise * (kept[..., :fade] - self._tail)
        final = kept.shape[-1] - span.fade_out
        self._tail = kept[..., final:].copy() if span.fade_out else None
        return kept[..., :final]
