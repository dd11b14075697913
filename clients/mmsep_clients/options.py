"""The options that both kinds of job take, from a caller's form to the wire's."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from msgspec.structs import replace

from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Segment, Time

Video = str | os.PathLike[str] | Sequence[Segment]
"""One file, or the segments of an edit."""


class Options(TypedDict, total=False):
    negative: str | None
    start: Time | None
    end: Time | None
    fps: str | float | None
    crop: Sequence[float] | None
    model: str | None
    seed: int
    steps: int | None
    guidance: float | None
    draft: bool
    bits: Literal[24, 32]
    output: str | os.PathLike[str] | None
    batch: bool


def fields(options: Options) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"There is no option {min(unknown)!r}.")
    converters: dict[str, Any] = {"fps": str, "crop": tuple, "output": absolute}
    given = {name: value for name, value in options.items() if value is not None}
    return given | {name: to(given[name]) for name, to in converters.items() if name in given}


def segments(video: Video | None, offset: Time | None) -> tuple[Segment, ...]:
    if isinstance(video, str | os.PathLike):
        return (Segment(absolute(video), offset),)
    if offset is not None:
        raise MmsepError(
            Code.BAD_REQUEST,
            "A video offset belongs to one video. Link it, or leave the offset out.",
        )
    return tuple(replace(segment, path=absolute(segment.path)) for segment in video or ())


def absolute(path: str | os.PathLike[str]) -> str:
    return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (Path's raises on "~x.wav")
