"""Spectrograms, one above another, on one scale."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

WIDTH, HEIGHT, TITLE_HEIGHT, AXIS_WIDTH = 900, 220, 28, 56
SIZE = 2048
TOP_HZ = 8000
RANGE_DB = 60
SILENCE_DB = -120


def draw(
    panels: Mapping[str, NDArray[np.floating]], rate: int, marks: Sequence[float] = ()
) -> Image.Image:
    """`panels` maps each title to samples `(frames, channels)`. `marks` are seconds to tick."""
    top_hz, frames = min(TOP_HZ, rate // 2), max(map(len, panels.values()))
    bins = top_hz * SIZE // rate
    levels = {title: _decibels(samples, frames, bins) for title, samples in panels.items()}
    top = max(SILENCE_DB + RANGE_DB, *(level.max() for level in levels.values()))
    picture = Image.new("RGB", (AXIS_WIDTH + WIDTH, len(panels) * (TITLE_HEIGHT + HEIGHT)), "white")
    pen = ImageDraw.Draw(picture)
    for index, (title, level) in enumerate(levels.items()):
        y = index * (TITLE_HEIGHT + HEIGHT) + TITLE_HEIGHT
        shade = (255 * np.clip(1 + (level - top) / RANGE_DB, 0, 1)).astype(np.uint8)
        grey = Image.fromarray(shade).resize((WIDTH, HEIGHT))
        picture.paste(ImageOps.colorize(grey, "#000010", "#fff8b0", "#b83a70"), (AXIS_WIDTH, y))
        pen.text((AXIS_WIDTH, y - 6), title, "black", anchor="ls", font_size=16)
        for share, anchor in ((0, "rt"), (0.5, "rm"), (1, "rb")):
            label = f"{top_hz * (1 - share) / 1000:g} kHz"
            pen.text(
                (AXIS_WIDTH - 6, y + share * HEIGHT), label, "black", anchor=anchor, font_size=13
            )
        for seconds in marks:
            x = AXIS_WIDTH + WIDTH * seconds * rate / frames
            pen.line((x, y, x, y + HEIGHT // 10), "cyan", 2)
    return picture


def _decibels(samples: NDArray[np.floating], frames: int, bins: int) -> NDArray[np.float64]:
    """`(bins, columns)` across `frames`, with the highest bin first."""
    padded = np.pad(samples, ((SIZE // 2, frames - len(samples) + SIZE // 2), (0, 0)))
    starts = np.linspace(0, frames, WIDTH).astype(int)
    pieces = padded.T[:, starts[:, None] + np.arange(SIZE)] * np.hanning(SIZE)
    power = (np.abs(np.fft.rfft(pieces)) ** 2).mean(0)[:, :bins]
    return np.asarray(10 * np.log10(power + 10 ** (SILENCE_DB / 10)).T[::-1])
