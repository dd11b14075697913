"""One job as the service knows it: its record, its place in the queue, and its files."""

import logging
import secrets
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mmsep_daemon import link
from mmsep_daemon.media.files import home_unwritable
from mmsep_daemon.media.naming import draft_path
from mmsep_daemon.service import disk
from mmsep_daemon.service.host import Errand, Host
from mmsep_daemon.service.upload import Upload
from mmsep_protocol import messages as m
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.records import Record

log = logging.getLogger(__name__)


class Job:
    """It ends in two steps: `end` starts the clearing up, and `advance` then sets `outcome`."""

    def __init__(self, host: Host, record: Record) -> None:
        self.id, self.record, self._host = record.info.job, record, host
        self.accepted = False
        self.request: m.Separate | m.Generate | None = None  # until it ends
        self.model = ""
        self.cancelled = self.retried = False
        self.started: m.Result | None = None
        self.progress: m.Progress | None = None
        self.stems: disk.Stems | None = None
        self.outcome: m.Done | m.Error | None = None
        self.spooled_bytes = 0
        self.used = host.now
        self._folder = Path(record.output) if record.output else host.home.spool / self.id
        self._samples = host.home.spool / f"{self.id}.f32"
        self._receipt = record.path(host.home).with_suffix(".receipt")
        self._upload: Upload | None = None
        self._writing: link.Writing | None = None
        self._ending: tuple[m.Done | m.Error, Errand[disk.Settled]] | None = None

    @classmethod
    def new(cls, host: Host, request: m.Separate | m.Generate) -> "Job":
        record = Record(
            asked_ns=time.time_ns(),
            info=_describe(request),
            output=request.output,
            bits=request.bits,
        )
        job = cls(host, record)
        job.request = request
        if isinstance(request, m.Separate) and isinstance(request.audio, m.Samples):
            job._upload, job.state = Upload(job._samples, request.audio), "uploading"
        return job

    @classmethod
    def restore(cls, host: Host, record: Record) -> "Job":
        """A job of an earlier daemon."""
        job, info = cls(host, record), record.info
        job.accepted = True
        failure = m.Error(info.code or Code.INTERNAL, info.error or "", job.id)
        outcome = m.Done(info.result) if info.result else failure
        if record.cleared:
            job._publish(outcome)
        else:
            job.end(outcome)
        return job

    @property
    def state(self) -> m.State:
        return self.record.info.state

    @state.setter
    def state(self, state: m.State) -> None:
        self.record.info = replace(self.record.info, state=state)

    def order(self, request: m.Separate | m.Generate) -> link.Begin:
        """A second try keeps the frames that streams may already have sent."""
        frames = self.stems.frames if self.stems else 0
        return link.Begin(
            job=self.id,
            request=request,
            folder=str(self._folder),
            scratch=str(self._host.home.spool),
            upload=str(self._samples),
            receipt=str(self._receipt),
            kept=link.Kept(self._writing, frames) if self._writing else None,
        )

    def add_samples(self, offset: int, payload: bytes) -> None:
        """The job is queued when all have come."""
        if not (self._upload and self.request and self.state == "uploading"):
            raise MmsepError(
                Code.BAD_REQUEST, f"Job {self.id} is {self.state}, and takes no samples."
            )
        try:
            self._upload.add(offset, payload)
        except OSError as error:
            refusal = home_unwritable(error)
            self.fail(refusal.code, refusal.message)
            raise refusal from None
        self.used = self._host.now
        if self._upload.whole:
            self.state = "queued"

    def begin_writing(self, writing: link.Writing) -> None:
        self._writing, self.started = writing, writing.result
        self.record.header_bytes = writing.header_bytes

    def move_on(self, progress: m.Progress) -> None:
        """A second try is silent until it has passed the first."""
        if self.started and progress.frames_done > (self.stems.frames if self.stems else 0):
            self.progress = progress
            fraction = progress.frames_done / progress.frames
            self.record.info = replace(self.record.info, fraction=fraction)
            drafts = [draft_path(self._folder, self.id, i) for i in range(len(self.started.stems))]
            self.stems = self._stems(drafts, self.started, progress.frames_done)

    def end(self, outcome: m.Done | m.Error) -> None:
        self.request = self._writing = None
        places = self._folder, self._receipt, self._host.home.spool
        work = partial(disk.settle, self.id, outcome, *places)
        self._ending = outcome, Errand(self._host, work)

    def fail(self, code: str, message: str) -> None:
        self.end(m.Error(code, message, self.id))

    def advance(self, now_or_never: bool = False) -> None:
        """Records the job's end, once it has cleared up or its drive has been given up on."""
        if not (self._ending and (self._ending[1].over or now_or_never)):
            return
        (outcome, errand), self._ending = self._ending, None
        try:
            settled = errand.result()
        except OSError as error:
            log.warning("Job %s could not clear up in %s: %r", self.id, self._folder, error)
            settled = disk.Settled(outcome)
        record, outcome = self.record, settled.outcome
        record.header_bytes = settled.header_bytes or record.header_bytes
        record.stamps = record.stamps or settled.stamps
        record.cleared = settled.cleared or not record.output
        if isinstance(outcome, m.Done):
            ending = {"state": "done", "fraction": 1.0, "result": outcome.result}
            record.info = replace(record.info, **ending, error=None, code=None)
            if not record.output:
                self.spooled_bytes = sum(found[0] for found in record.stamps if found)
        else:
            state = "cancelled" if outcome.code == Code.CANCELLED else "failed"
            record.info = replace(
                record.info, state=state, error=outcome.message, code=outcome.code
            )
            self.clear_spool()
        log.info("Job %s: %s", self.id, record.info.code or self.state)
        try:
            record.save(self._host.home)
            if record.cleared:
                self._receipt.unlink(missing_ok=True)
        except OSError as error:
            log.warning("The end of job %s could not be recorded: %r", self.id, error)
        with suppress(OSError):
            self._samples.unlink()
        self._publish(outcome)

    def clear_spool(self) -> None:
        shutil.rmtree(self._host.home.spool / self.id, ignore_errors=True)
        self.spooled_bytes = 0

    def forget(self) -> None:
        self.clear_spool()
        for path in (self.record.path(self._host.home), self._receipt):
            with suppress(OSError):
                path.unlink()

    def _publish(self, outcome: m.Done | m.Error) -> None:
        self.outcome, self.used, self.stems = outcome, self._host.now, None
        if isinstance(outcome, m.Done):
            result = outcome.result
            self.stems = self._stems(disk.named(result), result, result.frames, self.record.stamps)
            unnamed = tuple(replace(stem, path=None) for stem in result.stems)
            self.started = self.started or replace(result, stems=unnamed, warnings=())

    def _stems(
        self, paths: list[Path], result: m.Result, frames: int, stamps: disk.Stamps | None = None
    ) -> disk.Stems:
        record = self.record
        return disk.Stems(paths, record.header_bytes, result.channels, record.bits, frames, stamps)


def _describe(request: m.Separate | m.Generate) -> m.JobInfo:
    if isinstance(request, m.Separate):
        source = request.audio.path if isinstance(request.audio, m.File) else request.audio.name
        queries = request.queries
    else:
        source = request.picture[0].path if request.picture else ""
        queries = (request.query,) if request.query else ()
    task = type(request).__name__.lower()
    return m.JobInfo(secrets.token_hex(4), "queued", source, queries, 0.0, None, None, task)
