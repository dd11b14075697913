"""Progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mmsep_protocol.messages import Progress

LINE_INTERVAL_S = 2


@contextmanager
def progress(title: str) -> Iterator[Callable[[Progress], None]]:
    with (_bar if sys.stderr.isatty() else _lines)(title) as show:

        def update(report: Progress) -> None:
            minutes, seconds = divmod(math.ceil(report.seconds_left), 60)
            show(report.frames_done / report.frames, f"{minutes}:{seconds:02} left")

        yield update


@contextmanager
def _bar(title: str) -> Iterator[Callable[[float, str], None]]:
    from rich.console import Console  # slow to import
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn
    from rich.progress import Progress as Display

    name, left = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[left]}")
    columns = name, BarColumn(), TaskProgressColumn(), left
    with Display(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(title, total=None, left="starting")
        yield lambda fraction, text: display.update(task, total=1, completed=fraction, left=text)


@contextmanager
def _lines(title: str) -> Iterator[Callable[[float, str], None]]:
    due = 0.0

    def show(fraction: float, text: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + LINE_INTERVAL_S
            print(f"{title}: {fraction:.0%}, {text}", file=sys.stderr)

    yield show
