"""When things move in the picture, and when they stop."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from mmsep_daemon.engines.builtin import tracking
from mmsep_daemon.engines.builtin.tracking import AREA, BRIGHTER, DARKER, DIRECTIONS, FRESH, SAME
from mmsep_daemon.engines.interface import Check
from mmsep_daemon.engines.sight import Picture, View

RATE = 25
STRIDE = 8
LUMA = (0.3, 0.55, 0.15)

REPEAT = 0.05  # the most that a repeated frame changes, as a share of what its neighbours do
CUT_AREA = 0.35  # the share of the frame that a subject cannot change in one step
SLOWEST = 0.7  # in pixels a frame: anything slower lands without a sound
FAST = 6.0  # a hit of full strength
AHEAD = 0.6  # Directions with less of the speed than this are not where it was going.
LEFT = 0.4  # the most of its speed that something keeps when it stops
SUDDEN = 0.55  # the least of its recent top speed that it loses in two steps
# What stops on its way up has usually hit nothing, and falls back by itself, so it counts less.
UPWARD, LIFTED = np.arange(DIRECTIONS) > DIRECTIONS // 2, 0.7
RECENT = 8  # frames
RIVAL = 0.55  # A stop so much weaker than one nearby is the top of a bounce or a backswing.
RIVALRY = 12  # frames
APART = 3  # frames: nearer hits are one
FAINTEST_FLASH = 0.001  # the rise of the frame's mean brightness
FLASH_FRAMES = 12  # within which a flash fades, as a cut to a brighter shot does not

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Movement:
    """Each is `(frames,)`, at `RATE` frames a second from the window's start."""

    activity: Tensor  # 0 to 1: how much the subject moves
    hits: Tensor  # 0 to 1: the strength of a stop, a sharp reversal or a flash; elsewhere 0
    shown: Tensor  # bool: False in a gap


class MovementEye:
    """A unit's features are the measures of its steps, each from one frame to the next."""

    view = View(RATE, tracking.WIDTH, tracking.HEIGHT, "squash", span=STRIDE + 1, stride=STRIDE)
    key = "movement-1"

    def encode(self, frames: Tensor, units: Tensor, check: Check) -> Tensor:
        features = []
        for unit in units:
            check()
            grey = frames[unit].float() @ torch.tensor(LUMA) / 255
            features.append(torch.stack(list(map(tracking.measure, grey[:-1], grey[1:]))))
        return torch.stack(features)


def watch(picture: Picture, seconds: float, check: Check) -> Movement:
    frames = round(seconds * RATE)
    units = -(-frames // STRIDE) + 1  # What follows the window tells a stop from a repeated frame.
    (seen,) = picture.see([MovementEye()], (units * STRIDE + 1.5) / RATE, check)
    steps = np.zeros((units, STRIDE, SAME + 1), np.float32)
    shown = seen.shown.numpy()
    if shown.any():
        steps[shown] = seen.features.numpy()
    known = np.repeat(shown[:, None], STRIDE, 1)
    for unit in np.flatnonzero(shown[:-1] & ~shown[1:]):  # Its last frame is held into the gap.
        known[unit] = np.logical_or.accumulate(steps[unit, ::-1, SAME] == 0)[::-1]
    # Row i is now the step that ends at frame i.
    rows = np.pad(steps.reshape(-1, SAME + 1), ((1, 0), (0, 0)))
    usable = np.pad(known.ravel(), (1, 0))
    times, period = _own_frames(rows[:, FRESH])
    rows, usable = rows[times], usable[times]
    flashes = _flashes(rows, times)
    usable &= ~_cuts(rows)

    activity = np.sqrt(_steadied(rows[:, AREA] * usable))
    activity /= max(activity.max(), 0.05)
    held = np.searchsorted(times, np.arange(frames), side="right") - 1
    shots = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(usable)) + 1)
    speeds = rows[:, :DIRECTIONS] / period
    stops = [stop for s in shots if usable[s[0]] for stop in _stops(speeds[s], times[s])]
    early = (
        period - 0.7
    )  # A time gets the next frame, so a slow source's are seen before they are due.
    hits = [(time + early, strength) for time, strength in stops + flashes]
    return Movement(
        torch.from_numpy(activity[held] * shown.repeat(STRIDE)[:frames]),
        torch.from_numpy(_strongest(hits, frames)),
        seen.shown.repeat_interleave(STRIDE)[:frames],
    )


def _steadied(values: Array) -> Array:
    """Without the steps that stand out alone."""
    return np.asarray(np.median(sliding_window_view(np.pad(values, 1), 3), 1))


def _own_frames(fresh: Array) -> tuple[NDArray[np.int64], float]:
    """The frames that are no repeats of a slower source's, and how far apart that source's are."""
    pairs = sliding_window_view(np.pad(fresh, 2), 2).max(1)
    # A repeat that was encoded again differs a little.
    changes = np.flatnonzero(fresh > REPEAT * np.minimum(pairs[:-3], pairs[3:]))
    gaps = np.diff(changes)
    short = np.pad(gaps < STRIDE, 1)
    steady = gaps[
        short[:-2] & short[1:-1] & short[2:]
    ]  # A flash's start and end are no frame rate.
    usual = int(np.median(steady)) if len(steady) >= 4 else 1
    steady = steady[steady <= usual + 1]
    times = [0]
    for change in [*changes, len(fresh) - 1]:
        if change - times[-1] > usual + 1:  # It really stood still.
            times += range(times[-1] + usual, change, usual)
        times.append(change)
    return np.unique(times), float(steady.mean()) if len(steady) else 1.0


def _cuts(rows: Array) -> NDArray[np.bool_]:
    """Steps that change most of the frame, or much more of it than the steps around them do."""
    area = np.pad(rows[:, AREA], 1)
    around = np.maximum(area[:-2], area[2:])
    return np.asarray((rows[:, AREA] > CUT_AREA) | (rows[:, AREA] > 2 * around + 0.002))


def _stops(speeds: Array, times: NDArray[np.int64]) -> list[tuple[float, float]]:
    """The frame and strength of each sudden loss of speed within one shot.

    Contact falls within a step, so the steps on both sides of that one are compared.
    """
    speeds, times = np.pad(speeds, ((1, 2), (0, 0)), "edge"), np.pad(times, (1, 2), "edge")
    pace = _steadied(speeds.max(1))
    signed = speeds - np.roll(speeds, DIRECTIONS // 2, 1)
    found = []
    for step in range(1, len(times) - 3):
        # One step alone may be a jump cut, or span two frames of a faster source.
        before = np.minimum(speeds[step], 2.5 * speeds[step - 1])
        after = speeds[step + 2 : step + 4].max(0)  # Tracking may lose it for one step.
        top = max(before.max(), pace[np.searchsorted(times, times[step] - RECENT) : step + 1].max())
        rebound = np.roll((after - speeds[step]).clip(min=0), DIRECTIONS // 2)
        # Slowing that goes on before and after is a gentle turn, and does not count.
        earlier = signed[max(0, step - 2) : step].min(0) - signed[step]
        later = signed[step + 2] - signed[step + 3 : step + 5].max(0)
        loss = (
            before - after + np.minimum(rebound, before) * ~UPWARD - earlier.clip(0) - later.clip(0)
        )
        loss[UPWARD] *= LIFTED
        heading = before > max(SLOWEST, AHEAD * before.max())
        stopped = heading & (after < LEFT * before) & (loss > SUDDEN * top)
        if stopped.any():
            way = np.argmax(loss * stopped)
            first, middle, last = signed[step : step + 3, way]
            share = np.clip((middle - last) / max(first - last, 1e-6), 0, 1)
            found.append((times[step] + share * (times[step + 1] - times[step]), loss[way]))
    return [
        (time, min(1, loss / (2 * FAST)) ** 0.5)
        for time, loss in found
        if all(loss >= RIVAL * other for when, other in found if abs(when - time) <= RIVALRY)
    ]


def _flashes(rows: Array, times: NDArray[np.int64]) -> list[tuple[float, float]]:
    """Light that comes at once, from nowhere, and soon goes."""
    rise = rows[:, BRIGHTER] - rows[:, DARKER]
    changed = rows[:, BRIGHTER] + rows[:, DARKER]
    found = []
    for step in np.flatnonzero((rise > FAINTEST_FLASH) & (rise > 0.6 * changed)):
        later = rise[step + 1 : np.searchsorted(times, times[step] + FLASH_FRAMES, side="right")]
        if rise[step] > 3 * changed[step - 1] and (later.cumsum() < -0.5 * rise[step]).any():
            found.append((times[step], min(1, 0.6 + 10 * rise[step])))
    return found


def _strongest(found: list[tuple[float, float]], frames: int) -> Array:
    hits = np.zeros(frames, np.float32)
    for time, strength in sorted(found, key=lambda hit: -hit[1]):
        frame = round(time)
        if frame < frames and not hits[max(0, frame - APART) : frame + APART + 1].any():
            hits[frame] = strength
    return hits
