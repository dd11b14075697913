"""What a client is told of a job.

A stream holds how far it has got, and at most one chunk, so a slow or absent client costs little.
"""

from collections.abc import Callable
from functools import partial

from mmsep_daemon.service.disk import Stems
from mmsep_daemon.service.host import Errand, Host
from mmsep_daemon.service.job import Job
from mmsep_protocol.errors import Code
from mmsep_protocol.messages import (
    MAX_CREDIT,
    Accepted,
    Chunk,
    Done,
    Error,
    Progress,
    Reply,
    Started,
)

Send = Callable[[Reply, bytes | None], None]


class Stream:
    def __init__(self, host: Host, job: Job, offset: int, credit: int) -> None:
        self.job = job
        self._host, self._offset, self._credit = host, offset, credit
        self._wants_samples = credit > 0
        self._accepted = self._started = False
        self._progress: Progress | None = None
        self._reading: tuple[Stems, Errand[tuple[int, bytes]]] | None = None
        self._unreadable: Stems | None = None

    def grant(self, credit: int) -> None:
        if self._wants_samples:
            self._credit = min(MAX_CREDIT, self._credit + credit)

    def pump(self, send: Send) -> bool:
        """Sends what is due, and returns whether that ended the stream.

        If `send` raises, the next call takes up with the same message.
        """
        job = self.job
        if job.accepted and not self._accepted:
            send(Accepted(job.id), None)
            self._accepted = True
        if job.started and not self._started:
            send(Started(job.started), None)
            self._started = True
        if job.progress and job.progress is not self._progress:
            send(job.progress, None)
            self._progress = job.progress
        self._send_samples(send)
        outcome = job.outcome
        if (
            isinstance(outcome, Done)
            and self._wants_samples
            and self._offset < outcome.result.frames
        ):
            if self._unreadable is not job.stems:
                return False
            message = (
                f"The stems of job {job.id} were moved or changed, or their drive does not answer. "
                "Run it again."
            )
            outcome = Error(Code.STEMS_GONE, message, job.id)
        if outcome:
            send(outcome, None)
        return outcome is not None

    def _send_samples(self, send: Send) -> None:
        if self._reading and self._reading[1].over:
            try:
                frames, samples = self._reading[1].result()
            except (OSError, EOFError):  # Drafts may just have been renamed: the job will say.
                self._unreadable = self._reading[0]
            else:
                send(Chunk(self.job.id, self._offset, frames), samples)
                self._offset += frames
                self._credit -= 1
                self.job.used = self._host.now
            self._reading = None
        stems = self.job.stems
        due = self._credit and not self._reading and stems is not self._unreadable
        if due and stems and self._offset < stems.frames:
            self._reading = stems, Errand(self._host, partial(stems.read, self._offset))
