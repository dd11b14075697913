"""What a client is told of a job.

A stream holds no messages, only how far it has got, so a slow or absent client costs no memory.
"""

from collections.abc import Callable
from dataclasses import dataclass

from mmsep_daemon.service.job import Job
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Chunk, Done, Error, Progress, Reply, Started

Send = Callable[[Reply, bytes | None], None]


@dataclass
class Stream:
    job: Job
    offset: int
    credit: int
    started: bool = False
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self.wants_samples = self.credit > 0

    def pump(self, send: Send) -> bool:
        """Sends what is due, and returns whether that ended the stream.

        If `send` raises, the next call takes up with the same message.
        """
        job = self.job
        if job.writing and not self.started:
            send(Started(job.writing.result), None)
            self.started = True
        if job.progress and job.progress is not self.progress:
            send(job.progress, None)
            self.progress = job.progress
        try:
            while self.credit and (found := job.read(self.offset)):
                frames, samples = found
                send(Chunk(job.id, self.offset, frames), samples)
                self.offset += frames
                self.credit -= 1
        except MmsepError as error:
            send(Error(error.code, error.message, job.id), None)
            return True
        outcome = job.outcome
        if isinstance(outcome, Done) and self.wants_samples and self.offset < outcome.result.frames:
            return False
        if outcome:
            send(outcome, None)
        return outcome is not None
