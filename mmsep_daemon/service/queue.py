"""The jobs, and the worker that runs them."""

import logging
import socket
import time
from collections import deque

from mmsep_daemon import link
from mmsep_daemon.service.admission import admit
from mmsep_daemon.service.job import Job
from mmsep_daemon.service.supervisor import Worker
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Done, Error, Generate, Progress, Separate

MAX_OPEN_JOBS = 1000
MAX_ENDED_JOBS = 1000
MAX_SPOOL_BYTES = 2 << 30
IDLE_S = 600  # after which an upload is given up, and spooled stems over the limit may go
MAX_RUNNING = {False: 8, True: 1}  # by `batch`; running jobs take turns, a window each

log = logging.getLogger(__name__)


class JobQueue:
    def __init__(self, home: Home, bell: socket.socket) -> None:
        self._home, self._bell = home, bell
        self.jobs: dict[str, Job] = {}  # oldest first
        self._open: dict[str, Job] = {}
        self._ended: deque[Job] = deque()
        self.worker: Worker | None = Worker(home, bell)

    def add(self, request: Separate | Generate) -> Job:
        if len(self._open) >= MAX_OPEN_JOBS:
            raise MmsepError(
                Code.OVER_LIMIT, f"{MAX_OPEN_JOBS} jobs are waiting. Wait for some, or cancel them."
            )
        admit(request, self._home)
        job = Job(request, self._home.spool)
        self.jobs[job.id] = self._open[job.id] = job
        return job

    def find(self, name: str) -> Job:
        if name not in self.jobs:
            raise MmsepError(
                Code.UNKNOWN_JOB, f'There is no job "{name}". "mmsep jobs" lists those there are.'
            )
        return self.jobs[name]

    def count(self, *states: str) -> int:
        return sum(job.state in states for job in self._open.values())

    def cancel(self, job: Job) -> None:
        """A running job is ended by the worker, which alone knows whether it has just finished."""
        if job.state == "running" and self.worker:
            self.worker.send(link.Abort(job.id))
        elif not job.outcome:
            job.fail(Code.CANCELLED, "The job was cancelled.")

    def advance(self) -> None:
        """Takes in the worker's reports and hands it more."""
        self._collect()
        for job in self._open.values():
            if job.state == "uploading" and time.monotonic() - job.used > IDLE_S:
                job.fail(Code.CANCELLED, "The rest of the samples never came. Send them again.")
        ended = [job for job in self._open.values() if job.outcome]
        for job in ended:
            log.info("Job %s: %s", job.id, job.state)
            self._ended.append(self._open.pop(job.id))
        if ended:
            self._forget()
        self._dispatch()

    def close(self) -> None:
        if self.worker:
            self.worker.stop()
            self._collect()
        for job in self._open.values():
            if not job.outcome or job.state == "cancelled":
                job.fail(
                    Code.CANCELLED, "The daemon was stopped before the job ended. Run it again."
                )

    def _collect(self) -> None:
        worker = self.worker
        if worker is None:
            return
        for report in worker.reports():
            match report:
                case link.Ready():
                    worker.ready = report
                case link.Writing():
                    self.jobs[report.result.job].writing = report
                case Progress():
                    self.jobs[report.job].progress = report
                case Done():
                    self.jobs[report.result.job].end(report)
                case Error(job=str(name)):
                    self.jobs[name].end(report)
                case None:
                    self._bury(worker)

    def _bury(self, worker: Worker) -> None:
        """The next job starts another worker. One that cannot start fails the jobs that wait."""
        worker.stop()
        self.worker = None
        status = worker.process.returncode
        log.info("The worker ended with status %d", status)
        message = (
            f"The worker {'died' if worker.ready else 'could not start'} (status {status}). "
            f"Run the job again. If that fails, see {self._home.log_file}."
        )
        for job in self._open.values():
            if job.state == ("running" if worker.ready else "queued"):
                job.fail(Code.WORKER_DIED, message)

    def _dispatch(self) -> None:
        room = dict(MAX_RUNNING)
        for job in self._open.values():
            room[job.request.batch] -= job.state == "running"
        for job in self._open.values():
            if job.state == "queued" and room[job.request.batch] > 0:
                self.worker = self.worker or Worker(self._home, self._bell)
                if not self.worker.ready:
                    return
                room[job.request.batch] -= 1
                job.state = "running"
                self.worker.send(job.order())

    def _forget(self) -> None:
        """Drops the oldest records and spooled stems that are over their limits."""
        while len(self._ended) > MAX_ENDED_JOBS:
            self.jobs.pop(self._ended.popleft().id).clear_spool()
        newer_bytes = 0
        for job in reversed(self._ended):
            size = job.spooled_bytes
            if size and newer_bytes > MAX_SPOOL_BYTES and time.monotonic() - job.used > IDLE_S:
                job.clear_spool()
            newer_bytes += size
