"""Decides when each event of a take starts and how long it lasts, from scene to scene."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.checkpoint import Voice
from mmsep_daemon.engines.builtin.foley.events import Event
from mmsep_daemon.engines.builtin.foley.mel import FLOOR, FRAME_RATE
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS

Hits = Sequence[tuple[float, float]]
"""The time of each from the scene's start, in order, and its strength from 0 to 1."""

CLOSEST = 4  # frames: nearer hits are one
SHORTEST = 8
# The most of the time until the next that an event takes. A call at its own pace may take more.
FILL, CALL_FILL = 0.5, 0.85
ATTACK = 10  # frames
SWELL = 1.3  # the most that power grows in two frames, once an event's attack is over


def frame_at(seconds: float) -> int:
    """The nearest, with halves going the same way in whichever scene they are counted."""
    return math.floor(seconds * FRAME_RATE + 0.5001)


def one_attack(loudness: Tensor, events: Sequence[Event]) -> Tensor:
    """Power gains for each frame that soften later attacks, which the picture would not show."""
    levels = loudness.tolist()
    for event in events:
        for frame in range(max(ATTACK, event.start + ATTACK), event.start + event.length):
            if frame < len(levels):
                levels[frame] = min(levels[frame], SWELL * max(levels[frame - 7 : frame - 1]))
    return (loudness.new_tensor(levels) + FLOOR) / (loudness + FLOOR)


class Cues:
    """The events of one chain. Each belongs to the scene that first settles its frames."""

    def __init__(self, voice: Voice, rng: np.random.Generator) -> None:
        self._voice, self._sound, self._rng = voice, SOUNDS[voice.sound], rng
        self._events: list[Event] = []  # from the chain's start, each at its natural length
        self._pace = self._sound.pace_s * FRAME_RATE
        if self._sound.wander:
            self._pace *= rng.uniform(0.88, 1.12)
        self._due = rng.uniform(0.05, 0.3) * FRAME_RATE  # the next event at the natural pace

    def plan(self, first: int, settled: int, frames: int, hits: Hits | None) -> list[Event]:
        """The events of the scene that starts at frame `first`, counted from there.

        Its first `settled` frames are already made. With no `hits`, the sound keeps its own pace.
        """
        if self._sound.kind == "bed":
            return []
        self._events = [event for event in self._events if event.start + event.length > first]
        if hits is None:
            self._keep_pace(first + settled, first + frames)
        else:
            self._events = [event for event in self._events if event.start < first + settled]
            for seconds, strength in hits:
                start = frame_at(first / FRAME_RATE + seconds)
                free = self._events[-1].start + CLOSEST if self._events else 0
                if start >= max(first + settled, free):
                    self._add(start, strength)
        fill = CALL_FILL if hits is None and self._sound.kind == "call" else FILL
        planned = []
        for event, following in zip(self._events, [*self._events[1:], None], strict=False):
            room = (following.start - event.start) * fill if following else np.inf
            length = int(min(event.length, max(SHORTEST, room)))
            planned.append(Event(event.start - first, length, event.strength))
        return planned

    def _keep_pace(self, start: int, end: int) -> None:
        self._due = max(self._due, start)
        while self._due < end + self._pace:
            self._add(round(self._due), 1)
            gap = self._pace * self._rng.lognormal(0, self._sound.wander)
            if self._sound.kind == "call":  # One ends before the next begins.
                gap = max(gap, self._events[-1].length / CALL_FILL)
            self._due += max(gap, 2 * SHORTEST)

    def _add(self, start: int, strength: float) -> None:
        length = np.interp(self._rng.uniform(0.3, 0.7), (0, 0.5, 1), self._voice.lengths)
        self._events.append(Event(start, round(length), strength * self._rng.uniform(0.85, 1)))
