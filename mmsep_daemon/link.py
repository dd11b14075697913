"""What the service and a worker say to each other, over the worker's standard input and output.

A pipe tells each side at once when the other has died.
"""

from collections.abc import Iterator
from typing import IO, Any

import msgpack
import msgspec
from msgspec import Struct

from mmsep_protocol.messages import Done, Error, Generate, Progress, Result, Separate

DEVICE_FAILED = 70
"""The exit status of a worker whose device cannot be used again by the same process."""


class Ready(Struct, tag=True, tag_field="type"):
    """Sent when the worker can take jobs, and again when its models change."""

    device: str
    loaded: tuple[str, ...]
    devices: tuple[str, ...]  # all that should have a worker, if the user names none


class Turn(Struct, tag=True, tag_field="type"):
    """The job that is to blame if the worker is lost now. Repeated, it is the heartbeat."""

    job: str


class Writing(Struct, tag=True, tag_field="type"):
    """The stems have been begun. Their samples follow headers of these sizes."""

    result: Result
    header_bytes: tuple[int, ...]
    sources: tuple[tuple[int, ...] | None, ...]  # the stamps of the files that it reads


class Kept(Struct):
    """What a lost worker had written of a job."""

    writing: Writing
    frames: int


class Begin(Struct, tag=True, tag_field="type"):
    job: str
    request: Separate | Generate
    folder: str  # for the stems
    scratch: str  # for temporary files
    upload: str  # the file of samples, if the request brought them
    receipt: str | None = None  # where to note the stems' names before they take them
    kept: Kept | None = None


class Abort(Struct, tag=True, tag_field="type"):
    job: str


Order = Begin | Abort
Report = Ready | Turn | Writing | Progress | Done | Error
"""An `Error` with no job says why the worker cannot start."""


def send(pipe: IO[bytes], message: Order | Report) -> None:
    pipe.write(msgpack.packb(msgspec.to_builtins(message), unicode_errors="replace"))
    pipe.flush()


def receive(raw_pipe: IO[bytes], kind: Any) -> Iterator[Any]:
    """Messages of `kind` until the other side has gone. The pipe must be unbuffered."""
    for fields in msgpack.Unpacker(raw_pipe):
        yield msgspec.convert(fields, kind)
