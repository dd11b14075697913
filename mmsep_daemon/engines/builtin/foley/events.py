"""Tells the network when a sound starts, how strong it is and how long it lasts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

CURVES = 5
LEAD = 2  # the frames before an event's start whose windows reach into it
WEAKEST_DB = -18  # the level of an event of no strength


class Event(NamedTuple):
    start: int  # in mel frames, and it may lie outside the scene
    length: int
    strength: float  # 0 to 1

    def within(self, frames: int) -> NDArray[np.int64]:
        """The frames of a scene in which it can be heard."""
        return np.arange(max(0, self.start - LEAD), min(frames, self.start + self.length))


def curves(events: Iterable[Event], frames: int) -> NDArray[np.float32]:
    """`(frames, CURVES)`, for events in order of time. An ambience has none."""
    result = np.zeros((frames, CURVES), np.float32)
    for event in events:
        heard = event.within(frames)
        age = heard - event.start
        result[heard, 0] = np.where(age < 0, 1 / (1 - np.minimum(age, 0)), 1)
        result[heard, 1] = 3 * np.exp(-np.abs(age) / 4)
        result[heard, 2] = 2 * (1 - age / event.length)
        result[heard, 3] = np.log(event.length / 40)
        result[heard, 4] = 2 * event.strength - 1
    return result


def read_curves(curves: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Whether an event is heard, the frames to and from its start, its phase and strength."""
    nearness, _, left, length, strength = curves.unbind(-1)
    phase = (1 - left / 2).clamp(min=0)
    lead = 1 / nearness.clamp(min=1 / (1 + LEAD)) - 1
    return nearness > 0, lead, phase * 40 * length.exp(), phase, (strength + 1) / 2
