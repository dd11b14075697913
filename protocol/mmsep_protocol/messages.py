"""Every message on the wire. `protocol/README.md` is the specification."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

VERSION = 1

MIN_RATE, MAX_RATE = 8_000, 192_000
MAX_CHANNELS = 16
MAX_QUERIES = 8
MAX_CREDIT = 16
MAX_HOURS = 24
MAX_SEGMENTS = 2000
MAX_HITS = 10_000
MAX_TAKES = 8
MAX_STEPS = 200
MAX_GUIDANCE = 30

Count = Annotated[int, Meta(ge=0, le=2**53)]
Credit = Annotated[int, Meta(ge=0, le=MAX_CREDIT)]
Name = Annotated[str, Meta(max_length=100)]
Text = Annotated[str, Meta(max_length=500)]
FilePath = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Decibels = Annotated[float, Meta(ge=0, le=200)]
Rate = Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)]
Share = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(ge=-1e6, le=1e6)]
Time = float | Name
"""Seconds, or text that `times.parse_time` reads."""
State = Literal["uploading", "queued", "running", "done", "failed", "cancelled"]


class File(Struct, tag="file", tag_field="kind", frozen=True, forbid_unknown_fields=True):
    path: FilePath


class Samples(Struct, tag="samples", tag_field="kind", frozen=True, forbid_unknown_fields=True):
    """Audio that follows in `Upload` messages."""

    rate: Rate
    channels: Annotated[int, Meta(ge=1, le=MAX_CHANNELS)]
    frames: Count
    name: Name = "samples"


class Segment(Struct, frozen=True, forbid_unknown_fields=True):
    """A piece of picture on a job's timeline, which in a separation is that of its audio."""

    path: FilePath
    offset: Time | None = None
    """The time in the file that is shown at `start`. It may be negative."""
    start: Seconds = 0.0
    end: Seconds | None = None
    rate: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    """Seconds of the file for each second of the timeline."""


class Message(Struct, tag=str.lower, tag_field="type", frozen=True, kw_only=True):
    v: int = VERSION
    id: Count = 0
    """Chosen by the client for a request, and repeated in every answer to it."""


class _Request(Message, frozen=True, forbid_unknown_fields=True):
    """A field that the daemon does not know is refused, so that no wish is dropped silently."""


class Work(_Request, frozen=True, kw_only=True):
    """What both kinds of job take."""

    negative: Text | None = None
    picture: Annotated[tuple[Segment, ...], Meta(max_length=MAX_SEGMENTS)] = ()
    crop: tuple[Share, Share, Share, Share] | None = None
    start: Time | None = None
    end: Time | None = None
    fps: Name | None = None
    model: Name | None = None
    seed: Count = 0
    steps: Annotated[int, Meta(ge=1, le=MAX_STEPS)] | None = None
    guidance: Annotated[float, Meta(ge=0, le=MAX_GUIDANCE)] | None = None
    draft: bool = False
    bits: Literal[24, 32] = 32
    output: FilePath | None = None
    batch: bool = False
    credit: Credit = 0


class Separate(Work, frozen=True):
    audio: File | Samples
    queries: Annotated[tuple[Text, ...], Meta(max_length=MAX_QUERIES)] = ()
    split: Literal["dme"] | None = None
    handles: Time = 0.0
    channels: tuple[Annotated[int, Meta(ge=1, le=MAX_CHANNELS)], ...] | None = None
    keep_db: Decibels | None = None
    remove_db: Decibels | None = None
    render: Literal["faithful", "resynth"] = "faithful"


class Generate(Work, frozen=True):
    query: Text | None = None
    hits: Annotated[tuple[Time, ...], Meta(max_length=MAX_HITS)] | None = None
    duration: Time | None = None
    takes: Annotated[int, Meta(ge=1, le=MAX_TAKES)] = 1
    join: Literal["continue", "fade"] = "continue"
    rate: Rate = 48_000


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
    take: int | None = None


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
    task: str = "separate"
    code: str | None = None


class WorkerInfo(Struct, frozen=True):
    pid: int
    device: str | None
    loaded: tuple[str, ...]
    jobs: tuple[str, ...]


class ModelInfo(Struct, frozen=True):
    name: str
    about: str
    licence: str
    tasks: tuple[str, ...]
    sounds: tuple[str, ...]
    makes: tuple[str, ...] = ()
    commercial: bool = True
    """If not, it runs only when it is named or chosen."""
    chosen: tuple[str, ...] = ()
    """The tasks for which `mmsep models use` chose it."""
    missing: tuple[str, ...] = ()
    """The parts whose files it lacks, and cannot run without."""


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
    workers: tuple[WorkerInfo, ...] = ()


class JobList(Message, tag="job_list", frozen=True):
    jobs: tuple[JobInfo, ...]


class ModelList(Message, tag="model_list", frozen=True):
    models: tuple[ModelInfo, ...]


Request = Separate | Generate | Upload | Attach | More | Cancel | Status | Jobs | Models | Stop
Reply = (
    Ok | Accepted | Started | Progress | Chunk | Done | Error | DaemonStatus | JobList | ModelList
)
