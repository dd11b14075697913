"""The jobs, from their admission until they are forgotten."""

import threading
import time
from collections import deque

from mmsep_daemon.service.admission import Admission
from mmsep_daemon.service.crew import CANCELLED, STOPPED, Crew
from mmsep_daemon.service.host import Host
from mmsep_daemon.service.job import Job
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Error, Generate, Separate
from mmsep_protocol.records import left_behind

MAX_OPEN_JOBS = 1000
MAX_ENDED_JOBS = 1000
MAX_THREADS = 4096  # An errand on a dead drive never returns.
CLEAR_UP_S = 2  # at a stop, after which the next start does it


class JobQueue:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.crew = Crew(host)
        restored = [Job.restore(host, record) for record in left_behind(host.home)]
        self.jobs = {job.id: job for job in restored}  # oldest first
        self._asked: dict[Job, Admission] = {}
        self._open = dict(self.jobs)
        self._ended: deque[Job] = deque()

    def add(self, request: Separate | Generate) -> Job:
        """In time the job is `accepted`, or else has its refusal as its outcome."""
        if len(self._open) + len(self._asked) >= MAX_OPEN_JOBS:
            raise MmsepError(
                Code.OVER_LIMIT, f"{MAX_OPEN_JOBS} jobs are waiting. Wait for some, or cancel them."
            )
        if threading.active_count() > MAX_THREADS:
            raise MmsepError(
                Code.OVER_LIMIT, 'A drive has stopped answering. Mount it again, or "mmsep stop".'
            )
        job = Job.new(self._host, request)
        self._asked[job] = Admission(self._host, request)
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
        """A running job is ended by its worker, which alone knows whether it has just finished."""
        if job.state == "running":
            job.cancelled = True
            self.crew.abort(job)
        elif job.request:
            job.fail(Code.CANCELLED, CANCELLED)

    def advance(self) -> None:
        """Moves every job on as far as it can go without waiting."""
        self._admit()
        self.crew.advance()
        self._dispatch()
        for job in list(self._open.values()):
            if job.request and job.state == "uploading" and self._abandoned(job):
                job.fail(Code.CANCELLED, "The rest of the samples never came. Send them again.")
            job.advance()
            if job.outcome:
                self._ended.append(self._open.pop(job.id))
        while len(self._ended) > MAX_ENDED_JOBS:
            self.jobs.pop(self._ended.popleft().id).forget()

    def trim_spool(self) -> None:
        """Drops the oldest temporary stems that are over the limit."""
        newer_bytes, limit = 0, self._host.settings.spool_mib << 20
        for job in reversed(self._ended):
            size = job.spooled_bytes
            if size and newer_bytes > limit and self._abandoned(job):
                job.clear_spool()
            newer_bytes += size

    def close(self) -> None:
        self.crew.close()
        for job in self._asked:
            job.outcome = Error(Code.CANCELLED, STOPPED)
        for job in self._open.values():
            if job.request:
                job.fail(Code.CANCELLED, STOPPED)
        deadline = time.monotonic() + CLEAR_UP_S
        while unsettled := [job for job in self._open.values() if not job.outcome]:
            time.sleep(0.005)
            for job in unsettled:
                job.advance(now_or_never=time.monotonic() > deadline)

    def _abandoned(self, job: Job) -> bool:
        return self._host.now - job.used > self._host.settings.keep_s

    def _admit(self) -> None:
        for job, admission in list(self._asked.items()):
            if admission.over:
                del self._asked[job]
                try:
                    job.model = admission.grant(job.record)
                except Exception as error:
                    job.outcome = self._host.refusal(error)
                else:
                    job.accepted, job.used = True, self._host.now
                    self.jobs[job.id] = self._open[job.id] = job

    def _dispatch(self) -> None:
        refusal, full = self.crew.give_up(), set[bool]()
        for job in self._open.values():
            request = job.request
            if request is None or request.batch in full or job.state != "queued":
                continue
            if refusal:
                job.fail(refusal.code, refusal.message)
            elif not self.crew.place(job, request):
                full.add(request.batch)
