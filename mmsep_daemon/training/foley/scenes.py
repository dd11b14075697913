"""Builds training scenes from the bank: events at known times with silence between, or ambience.

The host only plans which frames go where. The frames themselves stay on the device.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.events import LEAD, WEAKEST_DB, Event, curves
from mmsep_daemon.engines.builtin.foley.mel import FRAME_RATE, compress
from mmsep_daemon.engines.builtin.foley.network import Prompt
from mmsep_daemon.engines.builtin.foley.sketch import FADE_DB, SPREAD, sketch
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS
from mmsep_daemon.training.foley.bank import Bank

CROSSFADE = 50  # frames, between two stretches of an ambience
NO_SOUND, NO_VOICE = 0.08, 0.2  # the shares of scenes that are not told these
CONTINUED = 0.4  # the share of scenes that are shown their first frames


class Plan(NamedTuple):
    """Each frame is the sum of two of the bank's, so that neighbours can overlap."""

    source: Tensor  # (batch, 2, frames)
    gain: Tensor  # (batch, 2, frames)
    sound: Tensor
    voice: Tensor
    outline: Tensor  # (batch, 2): its speed and voice
    curves: Tensor
    given: Tensor


def realise(bank: Bank, plan: Plan) -> tuple[Tensor, Prompt]:
    """The departures from the sketch that the network should make, and what it is told."""
    mixed = (bank.power[plan.source].float() * plan.gain[..., None]).sum(1)
    mean = sketch(bank.outlines[plan.outline[:, 0], plan.outline[:, 1]], plan.curves)
    x = (compress(mixed) - mean) / SPREAD
    known = x + 0.1 * torch.randn_like(x)  # In use it continues from its own imperfect frames.
    return x, Prompt(plan.sound, plan.voice, mean, plan.curves, known, plan.given)


class Planner:
    def __init__(self, bank: Bank, frames: int, seed: int) -> None:
        self._bank, self._frames = bank, frames
        self._rng = np.random.default_rng(seed)
        totals: dict[str, float] = defaultdict(float)
        for voice in bank.voices:
            totals[voice.sound] += voice.share
        self.sounds = tuple(totals)
        shares = np.array([voice.share / totals[voice.sound] ** 0.4 for voice in bank.voices])
        self._shares = shares / shares.sum()

    def draw(self, batch: int) -> Plan:
        voices = self._rng.choice(len(self._shares), batch, p=self._shares)
        columns = zip(*map(self._scene, voices), strict=True)
        return Plan(*(torch.from_numpy(np.stack(column)) for column in columns))

    def _scene(self, voice: int) -> tuple[NDArray[np.generic], ...]:
        rng, frames = self._rng, self._frames
        name, pieces = self._bank.voices[voice].sound, self._bank.pieces[voice]
        speeds = pieces.shape[1]
        speed = int(rng.integers(speeds))
        source, gain = np.zeros((2, frames), np.int64), np.zeros((2, frames), np.float32)
        events = []
        if SOUNDS[name].kind == "bed":
            self._lay_bed(pieces[:, speed], source, gain)
        else:  # Speeds within 4% keep a voice with few events from repeating itself.
            reach = speeds // 9
            near = pieces[:, max(0, speed - reach) : speed + reach + 1].reshape(-1, 2)
            events = self._lay_events(name, near, source, gain)
        told = rng.random()
        given = rng.integers(frames // 20, frames // 3) if rng.random() < CONTINUED else 0
        return (
            source,
            gain,
            np.array((self.sounds.index(name) + 1) * (told > NO_SOUND)),
            np.array((voice + 1) * (told > NO_VOICE)),
            np.array([speed, voice]),
            curves(events, frames),
            (np.arange(frames) < given).astype(np.float32),
        )

    def _lay_bed(
        self, pieces: NDArray[np.int64], source: NDArray[np.int64], gain: NDArray[np.float32]
    ) -> None:
        rng, frames = self._rng, self._frames
        first, length = pieces[rng.choice(len(pieces), p=pieces[:, 1] / pieces[:, 1].sum())]
        spare = length - frames - 2 * CROSSFADE
        start, layer = -CROSSFADE - rng.integers(spare + 1 if spare >= 0 else length // 2), 0
        while start < frames:
            heard = np.arange(max(0, start), min(frames, start + length))
            age = heard - start
            source[layer, heard] = first + age
            gain[layer, heard] = np.minimum(1, np.minimum(age, length - age) / CROSSFADE)
            start, layer = start + length - CROSSFADE, 1 - layer
            skipped = rng.integers(length // 8)  # so that no period can be learnt
            first, length = first + skipped, length - skipped
            if length < 3 * CROSSFADE:
                first, length = pieces[rng.integers(len(pieces))]

    def _lay_events(
        self,
        name: str,
        pieces: NDArray[np.int64],
        source: NDArray[np.int64],
        gain: NDArray[np.float32],
    ) -> list[Event]:
        rng, frames, sound = self._rng, self._frames, SOUNDS[name]
        pace = min(sound.pace_s, 1.5) * FRAME_RATE * rng.lognormal(-0.3, 0.5)
        hurried = rng.random() < (0.6 if sound.kind == "hit" else 0.15)
        spread = rng.uniform(0, 0.8)
        events: list[Event] = []
        start = int(rng.uniform(-0.25, 0.15) * frames)
        while start < frames + LEAD:
            first, whole = pieces[rng.integers(len(pieces))]
            length = int(whole) - LEAD
            gap = max(10, int(pace * rng.lognormal(0, 0.4)))
            if hurried:
                length = min(length, max(8, int(gap * rng.uniform(0.5, 1))))
            else:
                gap = max(gap, length + int(rng.integers(2, 40)))
            event = Event(start, length, 1 - spread * rng.random())
            heard = event.within(frames)
            age = heard - start
            phase = np.maximum(age, 0) / length
            fade_db = FADE_DB * phase**6
            source[len(events) % 2, heard] = first + LEAD + age
            gain[len(events) % 2, heard] = 10 ** (
                (WEAKEST_DB * (1 - event.strength) + fade_db) / 10
            )
            events.append(event)
            start += gap + (int(rng.integers(frames // 2)) if rng.random() < 0.04 else 0)
        return events
