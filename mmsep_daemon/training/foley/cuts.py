"""Cuts a recording into single events, so that examples can be built with every onset known."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mmsep_daemon.engines.builtin.foley.mel import FRAME_RATE

Levels = NDArray[np.float32]  # in dB below the loudest, for each mel frame
Span = tuple[int, int]

SHORTEST = 8
LONGEST = 6 * FRAME_RATE
ATTACK = 7  # the frames in which a hit reaches its peak
DOUBLE = 13  # Attacks closer than this are one hit, as heel and toe are.
PAUSE = 8  # the silence that parts two calls


def _floor(levels: Levels) -> float:
    """The level of the background. A short clip is all event."""
    return float(np.percentile(levels, 10)) if len(levels) > 2 * FRAME_RATE else -100.0


def _ahead(levels: Levels, frames: int) -> Levels:
    """The highest level of each frame and those that follow it."""
    padded = np.pad(levels, (0, frames - 1), constant_values=-100)
    return np.asarray(sliding_window_view(padded, frames).max(1))


def _fade_out(levels: Levels, peak: int, limit: int, floor: float) -> int:
    """Where a sound that peaks at `peak` has died away, or else `limit`."""
    quiet = _ahead(levels[peak:limit], 4) < max(levels[peak] - 48, floor + 3)
    return peak + int(quiet.argmax()) if quiet.any() else limit


def hits(levels: Levels) -> list[Span]:
    """Each has one attack, and ends before the next."""
    floor = _floor(levels)
    before = _ahead(np.pad(levels, (6, 0), constant_values=-100), 4)[: len(levels)]
    attacks: list[int] = []
    for frame in np.flatnonzero((levels - before > 7) & (levels > max(-38, floor + 8))):
        if not attacks or frame - attacks[-1] >= DOUBLE:
            attacks.append(int(frame))
    spans = []
    for attack, following in zip(attacks, [*attacks[1:], len(levels) + 2], strict=False):
        limit = min(following - 2, attack + LONGEST)
        peak = attack + int(levels[attack:limit].argmax())
        start = attack + int((levels[attack:limit] > levels[peak] - 15).argmax())
        end = _fade_out(levels, peak, limit, floor)
        clear = levels[peak] > max(-16, floor + 18, before[attack] + 12)
        decays = levels[peak:end].min(initial=0) < levels[peak] - 12
        if clear and decays and peak - start <= ATTACK and end - start >= SHORTEST:
            spans.append((start, end))
    return spans


def calls(levels: Levels) -> list[Span]:
    """Each is a stretch of sound with silence on both sides."""
    floor = min(_floor(levels), -26)
    loud = np.flatnonzero(levels > max(-24, floor + 8))
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > PAUSE) + 1)
    spans = []
    for run, following in zip(runs, [*(r[0] for r in runs[1:]), len(levels) + 2], strict=True):
        start = int(run[0])
        peak = start + int(levels[start : run[-1] + 1].argmax())
        limit = min(int(following) - 2, start + LONGEST)
        if levels[peak] > -12 and peak < limit:
            end = min(limit, max(int(run[-1]), _fade_out(levels, peak, limit, floor)))
            if end - start >= 2 * SHORTEST:
                spans.append((start, end))
    return spans
