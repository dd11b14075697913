"""Drawn films that move with a given sound at 48 kHz, each as a function from time to frame."""

import numpy as np

WIDTH, HEIGHT, RADIUS = 256, 144, 12
STEP_S = 0.01


def loudness(samples):
    """RMS over 30 ms, every `STEP_S`, as a share of its peak."""
    power = np.square(samples[: len(samples) // 480 * 480]).reshape(-1, 480).mean(1)
    level = np.sqrt(np.convolve(power, np.ones(3), "same"))
    return level / level.max()


def onsets(samples):
    """When the sound grows most within 60 ms, at least 0.25 s apart."""
    level = loudness(samples)
    rise = level[6:] - level[:-6]
    found = []
    for step in np.argsort(-rise):
        if rise[step] > 0.25 * rise.max() and all(abs(step - other) >= 25 for other in found):
            found.append(step)
    halfway = [s + np.argmax(level[s : s + 7] > level[s] + rise[s] / 2) for s in found]
    return np.sort(halfway) * STEP_S


def disc(x, y):
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    inside = (RADIUS - np.hypot(columns - x, rows - y)).clip(0, 1)
    wall = 80 + 15 * np.sin(columns / 7) * np.sin(rows / 5)
    return (wall + inside * (240 - wall)).astype(np.uint8)[..., None].repeat(3, 2)


def strikes(samples):
    """A ball that is lifted and comes down at each onset."""
    hits = np.concatenate([[-9], onsets(samples), [1e3]])

    def frame_at(time):
        last, following = hits[np.searchsorted(hits, float(time)) - 1 :][:2]
        phase = max(0, 1 - (following - time) / min(0.6, following - last))
        return disc(WIDTH / 2, 120 - 70 * np.sin(np.pi * phase**2))

    return frame_at


def circles(samples):
    """A ball that goes round as fast as the sound is loud."""
    angles = 6 * STEP_S * loudness(samples).cumsum()

    def frame_at(time):
        angle = np.interp(float(time) / STEP_S, np.arange(len(angles)), angles)
        return disc(WIDTH / 2 + 45 * np.cos(angle), HEIGHT / 2 + 45 * np.sin(angle))

    return frame_at


PUPPETS = {"strikes": strikes, "circles": circles}
