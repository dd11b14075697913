"""What an action asks for, and what it is told. `scripts/lib/job.lua` is the other side."""

from typing import Literal

from msgspec import Struct

from mmsep_protocol.messages import Result, Segment


class Task(Struct, frozen=True):
    """One job. Times are those of the audio file or, for Foley, of the project."""

    start: float
    seconds: float
    audio: str | None = None
    to_end: bool = False
    """It runs to the end of the file, whose length Reaper and the daemon may round differently."""
    picture: tuple[Segment, ...] = ()
    hits: tuple[float, ...] = ()


class Order(Struct, frozen=True):
    action: Literal["separate", "split", "generate"]
    home: str
    output: str
    tasks: tuple[Task, ...]
    query: str = ""
    negative: str = ""
    model: str = ""
    takes: int = 1
    seed: int = 0
    rate: int = 48_000


class Outcome(Struct, frozen=True):
    """Of one task: a result or an error."""

    result: Result | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()


class Status(Struct):
    """`outcomes` or `error` ends it. Until then `beat` grows, to show that the companion lives."""

    beat: int = 0
    fraction: float = 0.0
    seconds_left: float | None = None
    outcomes: list[Outcome] | None = None
    error: str | None = None
