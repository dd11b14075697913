"""A flash in the picture comes out as a click at the same time, through a whole job."""

import random
from fractions import Fraction
from itertools import accumulate

import numpy as np
import psutil
import pytest
import soundfile
import torch

from helpers import generate
from mmsep_daemon.engines.sight import View
from videos import FILM, NTSC, flashing, write_video

SECONDS = 303


class Clicker:
    """An engine, and its eye. It clicks on the first bright frame of each flash."""

    rate, scene_s = 8000, 8.0
    view, key = View(25, 64, 64, "centre", span=16, stride=8), "brightness"

    def open(self, query, takes, settings):
        self.lit, self.memory = torch.tensor([False]), []
        return self

    def encode(self, frames, units, check):
        return frames.float().mean((1, 2, 3))[units]

    def step(self, scene, check):
        (seen,) = scene.picture.see([self], scene.seconds, check)
        lit = torch.zeros(200, dtype=torch.bool)
        for unit, levels in zip(seen.shown.nonzero()[:, 0], seen.features, strict=True):
            lit[8 * unit : 8 * unit + 16] = levels > 150
        seconds = scene.seconds if scene.next_s is None else scene.next_s - scene.start_s
        lit = torch.cat([self.lit, lit[: round(25 * seconds)]])
        samples = torch.zeros(len(lit) - 1, self.rate // 25)
        samples[:, 0] = 0.5 * (lit[1:] & ~lit[:-1])
        self.lit = lit[-1:]
        self.memory.append(psutil.Process().memory_info().rss)
        return samples.view(1, -1)


def steady(fps):
    return [step / Fraction(fps) for step in range(round(SECONDS * fps))]


def varying():
    """From 12 to 60 frames a second, with a frame that is held for a minute."""
    steps = random.Random(0).choices([1, 2, 3, 5], k=SECONDS * 60)
    times = (Fraction(count, 60) for count in accumulate(steps, initial=0))
    return [time for time in times if time < SECONDS and not 100 < time < 160]


@pytest.mark.parametrize(
    ("name", "fps", "times", "start"),
    [
        ("16.mp4", 16, steady, 0),
        ("23.976.mkv", FILM, steady, 0),
        ("25.mov", 25, steady, 0),
        ("29.97.mp4", NTSC, steady, 0),
        ("59.94.mp4", 2 * NTSC, steady, 0),
        ("variable.mp4", 60, lambda fps: varying(), 0),
        ("late.ts", 25, steady, 11),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_flash_at_five_minutes_clicks_within_a_frame(tmp_path, name, fps, times, start):
    times = times(fps)
    on_grid, off_grid = (next(t for t in times if t >= at) for at in (300, Fraction("301.01")))
    frame_at = flashing(on_grid, off_grid, lasts=Fraction(1, 5), width=16, height=16)
    path = write_video(tmp_path / name, frame_at, fps=fps, times=times, start=start)
    result = generate(path, engine := Clicker(), rate=8000)
    foley, rate = soundfile.read(result.stems[0].path, dtype="float32")
    first, second = (Fraction(int(click), rate) for click in np.flatnonzero(foley > 0.25))
    # Only on the eye's own 25 frames a second can a click be nearer than one of those.
    frame = max(1 / Fraction(fps), Fraction(1, 25))
    assert abs(first - on_grid) < (1 / Fraction(fps) if "variable" not in name else frame)
    assert abs(second - off_grid) < frame
    assert abs(len(foley) / rate - times[-1]) < 0.1
    assert max(engine.memory[10:]) - engine.memory[10] < 25e6  # The frames alone take 70 MB.
