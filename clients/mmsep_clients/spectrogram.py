"""Spectrograms, one above another, on one scale."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

WIDTH, HEIGHT, TITLE_HEIGHT, AXIS_WIDTH = 900, 220, 28, 56
SIZE = 2048
TOP_HZ = 8000
RANGE_DB = 60


def draw(panels: Mapping[str, NDArray[np.float64]], rate: int) -> Image.Image:
    """`panels` maps each title to samples `(frames, channels)`."""
    levels = {title: _decibels(samples, rate) for title, samples in panels.items()}
    top = max(level.max() for level in levels.values())
    picture = Image.new("RGB", (AXIS_WIDTH + WIDTH, len(panels) * (TITLE_HEIGHT + HEIGHT)), "white")
    pen = ImageDraw.Draw(picture)
    for index, (title, level) in enumerate(levels.items()):
        y = index * (TITLE_HEIGHT + HEIGHT) + TITLE_HEIGHT
        shade = (255 * np.clip(1 + (level - top) / RANGE_DB, 0, 1)).astype(np.uint8)
        grey = Image.fromarray(shade).resize((WIDTH, HEIGHT))
        picture.paste(ImageOps.colorize(grey, "#000010", "#fff8b0", "#b83a70"), (AXIS_WIDTH, y))
        pen.text((AXIS_WIDTH, y - 6), title, "black", anchor="ls", font_size=16)
        for share, anchor in ((0, "rt"), (0.5, "rm"), (1, "rb")):
            label = f"{TOP_HZ * (1 - share) / 1000:g} kHz"
            pen.text(
                (AXIS_WIDTH - 6, y + share * HEIGHT), label, "black", anchor=anchor, font_size=13
            )
    return picture


def _decibels(samples: NDArray[np.float64], rate: int) -> NDArray[np.float64]:
    """`(bins, columns)`, with the highest bin first."""
    starts = np.linspace(0, len(samples) - SIZE, WIDTH).astype(int)
    frames = samples.T[:, starts[:, None] + np.arange(SIZE)] * np.hanning(SIZE)
    power = (np.abs(np.fft.rfft(frames)) ** 2).mean(0)[:, : TOP_HZ * SIZE // rate]
    return np.asarray(10 * np.log10(power + 1e-12).T[::-1])
