"""Every message on the wire. `protocol/README.md` is the specification."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

VERSION = 1

MIN_RATE, MAX_RATE = 8_000, 192_000
MAX_CHANNELS = 16
MAX_QUERIES = 8
MAX_CREDIT = 16
MAX_HOURS = 24

Count = Annotated[int, Meta(ge=0, le=2**53)]
Credit = Annotated[int, Meta(ge=0, le=MAX_CREDIT)]
Name = Annotated[str, Meta(max_length=100)]
Text = Annotated[str, Meta(max_length=500)]
FilePath = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Decibels = Annotated[float, Meta(ge=0, le=200)]
Time = float | Name
"""Seconds, or text that `times.parse_time` reads."""
State = Literal["uploading", "queued", "running", "done", "failed", "cancelled"]


class File(Struct, tag="file", tag_field="kind", frozen=True, forbid_unknown_fields=True):
    path: FilePath


class Samples(Struct, tag="samples", tag_field="kind", frozen=True, forbid_unknown_fields=True):
    """Audio that follows in `Upload` messages."""

    rate: Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)]
    channels: Annotated[int, Meta(ge=1, le=MAX_CHANNELS)]
    frames: Count
    name: Name = "samples"


class Message(Struct, tag=str.lower, tag_field="type", frozen=True, kw_only=True):
    v: int = VERSION
    id: Count = 0
    """Chosen by the client for a request, and repeated in every answer to it."""


class _Request(Message, frozen=True, forbid_unknown_fields=True):
    """A field that the daemon does not know is refused, so that no wish is dropped silently."""


class Separate(_Request, frozen=True):
    audio: File | Samples
    queries: Annotated[tuple[Text, ...], Meta(max_length=MAX_QUERIES)] = ()
    negative: Text | None = None
    split: Literal["dme"] | None = None
    start: Time | None = None
    end: Time | None = None
    handles: Time = 0.0
    fps: Name | None = None
    channels: tuple[Annotated[int, Meta(ge=1, le=MAX_CHANNELS)], ...] | None = None
    keep_db: Decibels | None = None
    remove_db: Decibels | None = None
    model: Name | None = None
    seed: Count = 0
    render: Literal["faithful", "resynth"] = "faithful"
    bits: Literal[24, 32] = 32
    output: FilePath | None = None
    batch: bool = False
    credit: Credit = 0


class Upload(_Request, frozen=True):
    job: Name
    offset: Count


class Attach(_Request, frozen=True):
    job: Name
    offset: Count = 0
    credit: Credit = 0


class More(_Request, frozen=True):
    """Credit for the stream that was opened under the same `id`."""

    credit: Credit


class Cancel(_Request, frozen=True):
    job: Name


class Status(_Request, frozen=True):
    pass


class Jobs(_Request, frozen=True):
    pass


class Models(_Request, frozen=True):
    pass


class Stop(_Request, frozen=True):
    pass


class Stem(Struct, frozen=True):
    role: str
    query: str | None = None
    path: str | None = None


class Result(Struct, frozen=True):
    """What a job makes. The stems have paths once they are whole."""

    job: str
    model: str
    device: str
    rate: int
    channels: int
    frames: int
    start_frame: int
    """The frame of the source on which the stems start, handles included."""
    time_reference: int
    stems: tuple[Stem, ...]
    warnings: tuple[str, ...] = ()


class JobInfo(Struct, frozen=True):
    job: str
    state: State
    audio: str
    queries: tuple[str, ...]
    fraction: float
    result: Result | None
    error: str | None


class ModelInfo(Struct, frozen=True):
    name: str
    about: str
    licence: str
    tasks: tuple[str, ...]
    sounds: tuple[str, ...]


class Ok(Message, frozen=True):
    pass


class Accepted(Message, frozen=True):
    job: str


class Started(Message, frozen=True):
    result: Result


class Progress(Message, frozen=True):
    job: str
    frames_done: int
    frames: int
    seconds_left: float


class Chunk(Message, frozen=True):
    job: str
    offset: int
    frames: int


class Done(Message, frozen=True):
    result: Result


class Error(Message, frozen=True):
    code: str
    message: str
    job: str | None = None


class DaemonStatus(Message, tag="daemon_status", frozen=True):
    version: str
    pid: int
    uptime_s: float
    worker_pid: int | None
    device: str | None
    loaded: tuple[str, ...]
    running: int
    waiting: int


class JobList(Message, tag="job_list", frozen=True):
    jobs: tuple[JobInfo, ...]


class ModelList(Message, tag="model_list", frozen=True):
    models: tuple[ModelInfo, ...]


Request = Separate | Upload | Attach | More | Cancel | Status | Jobs | Models | Stop
Reply = (
    Ok | Accepted | Started | Progress | Chunk | Done | Error | DaemonStatus | JobList | ModelList
)
