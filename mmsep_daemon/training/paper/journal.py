"""A run's figures: a line of JSON for each step, a picture of the loss, and progress."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import numpy as np

from mmsep_daemon.training.paper.disk import replacing

LEFT, RIGHT, TOP, BOTTOM = 70, 760, 40, 380
MOST_POINTS = 300
CURVES = {
    "loss": ("training", "#7a9cc6"),
    "validation": ("validation, averaged weights", "#c0392b"),
}
PROGRESS_EVERY_S = 10


class Journal:
    """Steps after the one that a run resumes from are taken again, so their lines are dropped."""

    def __init__(self, folder: Path, step: int) -> None:
        self._log, self._picture = folder / "log.jsonl", folder / "loss.svg"
        self._lines: list[dict[str, float]] = []
        with suppress(FileNotFoundError, ValueError):  # A kill may cut the last line short.
            for line in map(json.loads, self._log.read_bytes().splitlines() if step else []):
                if line["step"] <= step:
                    self._lines.append(line)
        with replacing(self._log) as draft:
            draft.write_text("".join(json.dumps(line) + "\n" for line in self._lines))

    def add(self, line: dict[str, float]) -> None:
        self._lines.append(line)
        with self._log.open("a") as file:
            print(json.dumps(line), file=file)

    def draw(self) -> None:
        with replacing(self._picture) as draft:
            draft.write_text(_picture(self._lines))


class Pace:
    """Says when progress is worth a line, and how long the rest will take."""

    def __init__(self, total: int, done: int = 0) -> None:
        self._total, self._first = total, done
        self._began = self._told = time.monotonic()

    def due(self, done: int) -> bool:
        return done in (self._first + 1, self._total) or (
            time.monotonic() - self._told > PROGRESS_EVERY_S
        )

    def tell(self, done: int) -> str:
        self._told = time.monotonic()
        each = (self._told - self._began) / (done - self._first)
        left = timedelta(seconds=round(each * (self._total - done)))
        return f"{done} of {self._total}, {each:.2f} s each, {left} left"


def _picture(lines: Sequence[dict[str, float]]) -> str:
    """SVG, with the loss on a logarithmic axis. A long curve shows the means of its stretches."""
    curves = {}
    for name in CURVES:
        if points := [(line["step"], line[name]) for line in lines if name in line]:
            stretches = np.array_split(np.array(points), min(len(points), MOST_POINTS))
            curves[name] = np.array([stretch.mean(0) for stretch in stretches])
    losses = [loss for curve in curves.values() for loss in curve[:, 1]] or [1.0]
    low, high = min(losses) / 1.02, max(losses) * 1.02
    last = max([1, *(int(line["step"]) for line in lines)])

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / last, 1)

    def y(loss: float) -> float:
        return round(float(BOTTOM + (TOP - BOTTOM) * np.log(loss / low) / np.log(high / low)), 1)

    marks = [f'<text x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 40}" text-anchor="middle">step</text>']
    for loss in np.geomspace(low, high, 6):
        marks += [
            f'<path d="M{LEFT} {y(loss)}H{RIGHT}" stroke="#ddd"/>',
            f'<text x="{LEFT - 8}" y="{y(loss) + 4}" text-anchor="end">{loss:.3f}</text>',
        ]
    for step in sorted({last * fifth // 5 for fifth in range(6)}):
        marks.append(f'<text x="{x(step)}" y="{BOTTOM + 20}" text-anchor="middle">{step}</text>')
    for index, (name, curve) in enumerate(curves.items()):
        label, colour = CURVES[name]
        path = " ".join(f"{x(step)},{y(loss)}" for step, loss in curve)
        marks += [
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>',
            f'<text x="{LEFT + 90 * index}" y="{TOP - 16}" fill="{colour}">{label}</text>',
        ]
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="800" height="430" font-size="13" '
        'font-family="sans-serif"><rect width="800" height="430" fill="white"/>\n'
        + "\n".join(marks)
        + "\n</svg>\n"
    )
