"""Drawn films whose hits are known: things that bounce, strike, walk and flash, under a camera."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional as F

WIDTH, HEIGHT = 256, 144
ACTIONS = ("bounce", "hammer", "slide", "walk", "flash")
CAMERAS = ("fixed", "pan", "zoom", "shake", "cuts")
SHOT_S = 1.7


def texture(rng):
    """`(1, 3, height, width)`, with detail at every scale."""
    layers = (
        F.interpolate(torch.from_numpy(rng.normal(size=(1, 3, n, n))), (512, 512), mode="bicubic")
        for n in (6, 16, 48, 128)
    )
    colour = sum(layers).float()
    return rng.uniform(0.3, 0.5) + 0.03 * colour + 0.06 * colour[:, :1]


@dataclass
class Film:
    """Call it with a time for that frame. `action` may be None: then only the camera moves."""

    action: str | None
    camera: str = "fixed"
    seconds: float = 6
    seed: int = 0
    plain: bool = False

    def __post_init__(self):
        rng = self._rng = np.random.default_rng(self.seed)
        gaps = rng.uniform(0.5, 0.65 if self.action == "walk" else 1.1, int(2 * self.seconds) + 4)
        self._beats = np.cumsum(gaps) - gaps[0] - 0.01
        self._beats[self._beats > self.seconds - 0.25] += 0.3  # A hit needs frames after it.
        self._walls = [texture(rng), texture(rng)]
        self._radius, self._reach = rng.uniform(0.05, 0.1), rng.uniform(0.3, 0.55)
        self._colour = torch.tensor(0.95 if self.action == "flash" or rng.random() < 0.6 else 0.03)
        self._shake = rng.uniform(0, 6, (2, 3))
        self.cuts = np.arange(SHOT_S, self.seconds, SHOT_S) if self.camera == "cuts" else []
        beats = self._beats[1:] if self.action else []
        self.hits = [float(beat) for beat in beats if beat < self.seconds]

    def __call__(self, time):
        time = float(time)
        x, y = torch.meshgrid(
            torch.linspace(-0.5, 0.5, WIDTH) * WIDTH / HEIGHT,
            torch.linspace(-0.5, 0.5, HEIGHT),
            indexing="xy",
        )
        # Pans and zooms start and stop dead, as a careless hit detector would notice.
        travel = np.interp(time % 4, (0, 0.5, 1.5, 2.3, 3.3, 4), (0, 0, 1, 1, 0, 0))
        shot = int(time / SHOT_S) % 2 if self.camera == "cuts" else 0
        x = x + 0.5 * (travel - 0.5) * (self.camera == "pan") + 0.3 * shot
        if self.camera == "zoom":
            x, y = x * (1.3 - 0.4 * travel), y * (1.3 - 0.4 * travel)
        if self.camera == "shake":
            dx, dy = 0.012 * np.sin(time * np.array([9, 17, 31]) + self._shake).sum(1)
            x, y = x + dx, y + dy
        frame = F.grid_sample(
            self._walls[shot], torch.stack([x, y], -1)[None] / 1.4, align_corners=False
        )[0]
        if self.plain:
            frame = torch.full_like(frame, 0.3 + 0.25 * shot)
        for at_x, at_y in self._places(time):
            inside = (self._radius - torch.hypot(x - at_x, y - at_y)) * HEIGHT
            frame = frame.lerp(self._colour, inside.clamp(0, 1))
        grain = torch.from_numpy(self._rng.standard_normal((HEIGHT, WIDTH), np.float32))
        frame = frame + (0 if self.plain else 0.01) * grain
        return (255 * frame.clamp(0, 1)).byte().permute(1, 2, 0).numpy()

    def _places(self, time):
        beat = np.searchsorted(self._beats, time, side="right") - 1
        since, until = time - self._beats[beat], self._beats[beat + 1] - time
        phase, reach = since / (since + until), self._reach
        if self.action == "bounce":
            return [(0.2 * np.sin(time / 2), 0.3 - reach * 4 * phase * (1 - phase))]
        if self.action == "hammer":  # It rests, rises gently and comes down hard.
            lift = np.clip((since - 0.1) / (since + until - 0.3), 0, 1)
            height = (1 - np.cos(np.pi * lift)) / 2 * (1 - max(0, 1 - until / 0.2) ** 2)
            return [(0, 0.3 - reach * height)]
        if self.action == "slide":
            return [((-1) ** beat * reach * (max(0, 1 - until / 0.35) - 0.5), 0)]
        if self.action == "walk":  # Each foot in turn passes the other, there and back.
            spot = 0.2 * (np.abs((beat + np.arange(-1, 2)) % 10 - 5) - 2.5)
            swing = (spot[0] + (spot[2] - spot[0]) * phase, 0.3 - 0.1 * np.sin(np.pi * phase**2))
            return [(spot[1], 0.3), swing]
        return [(0.2, -0.1)] if self.action == "flash" and beat and since < 0.13 else []


def match(found, hits, within=0.08):
    """How many of `hits` have one of `found` to themselves, and the rest of `found`."""
    stray = list(found)
    for hit in hits:
        nearest = min(stray, key=lambda time: abs(time - hit), default=np.inf)
        if abs(nearest - hit) <= within:
            stray.remove(nearest)
    return len(found) - len(stray), stray


def levels(samples, rate=48000):
    """In dB, of the 10 ms that follow each multiple of 5 ms."""
    power = torch.from_numpy(np.square(samples))[None]
    return 10 * np.log10(F.avg_pool1d(power, rate // 100, rate // 200)[0].numpy() + 1e-14)


def onsets(samples):
    """When the sound jumps by 10 dB to within 30 dB of its loudest, 0.1 s or more apart."""
    level = levels(samples)
    before = np.lib.stride_tricks.sliding_window_view(
        np.pad(level, (12, 0), constant_values=-140), 9
    )
    found = []
    for step in np.flatnonzero((level > level.max() - 30) & (level > before.max(1)[:-4] + 10)):
        if not found or step / 200 - found[-1] >= 0.1:
            found.append(step / 200)
    return found


def gap_depths(samples, hits):
    """How far the RMS in the second half of each gap lies below that of the first, in dB."""
    depths = []
    for hit, following in pairwise(hits):
        edges = np.array([hit - 0.08, (hit + following) / 2, following - 0.08]).clip(0)
        sound, gap = np.split(samples, (48000 * edges).astype(int))[1:3]
        if sound.any() and len(gap):
            depths.append(20 * np.log10(sound.std() / (gap.std() + 1e-7)))
    return depths
