"""The workers, one for each device: starting them, choosing one, and losing one."""

import logging
from dataclasses import dataclass

from mmsep_daemon import link
from mmsep_daemon.service.host import Host
from mmsep_daemon.service.job import Job
from mmsep_daemon.service.supervisor import Worker
from mmsep_protocol.errors import Code
from mmsep_protocol.messages import Done, Error, Generate, Progress, Separate

MAX_RUNNING = {False: 8, True: 1}  # on one worker, by `batch`; they take turns, a window each
MAX_FALSE_STARTS = 2
CANCELLED = "The job was cancelled."
STOPPED = "The daemon was stopped before the job ended. Run it again."
CAUSES = {
    -9: "was killed, perhaps for lack of memory",
    link.DEVICE_FAILED: "lost the use of its device",
}

log = logging.getLogger(__name__)


@dataclass
class Post:
    device: str  # empty until the first worker has said which there are
    worker: Worker | None = None
    false_starts: int = 0  # in a row


class Crew:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._posts = [Post(name.strip()) for name in (host.settings.devices or "").split(",")]
        self._refusal: Error | None = None
        self._stopping = False
        self._start()

    @property
    def workers(self) -> list[Worker]:
        return [post.worker for post in self._posts if post.worker]

    def place(self, job: Job, request: Separate | Generate) -> bool:
        """Hands the job to a worker if one has room. If none is free, another is started."""
        workers = self.workers
        if all(worker.ready and worker.jobs for worker in workers):
            self._start()

        def rank(worker: Worker) -> tuple[int, bool, int]:
            loaded = worker.ready is not None and job.model in worker.ready.loaded
            return worker.load(batch=False), not loaded, len(worker.jobs)

        able = [
            w for w in workers if w.ready and w.load(request.batch) < MAX_RUNNING[request.batch]
        ]
        if able:
            min(able, key=rank).begin(job, request)
        return bool(able)

    def abort(self, job: Job) -> None:
        for worker in self.workers:
            if job.id in worker.jobs:
                worker.send(link.Abort(job.id))

    def give_up(self) -> Error | None:
        """Why no worker can start, if that is so. The next job then tries afresh."""
        if any(post.false_starts < MAX_FALSE_STARTS for post in self._posts):
            return None
        for post in self._posts:
            post.false_starts = 0
        return self._refusal

    def advance(self) -> None:
        """Takes in the workers' reports, and ends those that have hung or are long idle."""
        for post in list(self._posts):
            self._collect(post)
            if (worker := post.worker) is None:
                continue
            if worker.jobs or not worker.ready:
                if limit := worker.watch.hung_for():
                    worker.process.kill()
                    self._bury(post, worker, f"made no progress for {limit:g} s, and was ended")
            elif self._host.now - worker.used > self._host.settings.idle_s:
                log.info("Worker %d is idle, and gives back its memory", worker.process.pid)
                worker.dismiss()
                post.worker = None

    def close(self) -> None:
        self._stopping = True
        for worker in self.workers:
            worker.dismiss()
        for worker in self.workers:
            worker.join()
        for post in list(self._posts):
            self._collect(post)

    def _start(self) -> None:
        for post in self._posts:
            if post.worker is None and post.false_starts < MAX_FALSE_STARTS:
                try:
                    post.worker = Worker(self._host, post.device)
                except OSError as error:
                    post.false_starts += 1
                    self._refusal = self._loss(f"could not start ({error.strerror})")
                return

    def _collect(self, post: Post) -> None:
        if (worker := post.worker) is None:
            return
        for report in worker.reports():
            match report:
                case link.Ready():
                    worker.ready, post.false_starts = report, 0
                    if not post.device:
                        post.device = report.devices[0]
                        self._posts += map(Post, report.devices[1:])
                case link.Turn():
                    worker.turn = report.job
                case link.Writing():
                    worker.jobs[report.result.job].begin_writing(report)
                case Progress():
                    worker.jobs[report.job].move_on(report)
                case Done():
                    worker.jobs.pop(report.result.job).end(report)
                case Error(job=str(name), code=Code.CANCELLED) if self._stopping:
                    worker.jobs.pop(name).fail(Code.CANCELLED, STOPPED)
                case Error(job=str(name)):
                    worker.jobs.pop(name).end(report)
                case Error():
                    log.warning("%s", report.message)
                    worker.refusal = report
                case None if not self._stopping:
                    status = worker.process.returncode
                    self._bury(post, worker, CAUSES.get(status, f"died (status {status})"))

    def _bury(self, post: Post, worker: Worker, cause: str) -> None:
        """The job whose turn it was fails. The others go back in the queue, once."""
        log.warning("Worker %d %s", worker.process.pid, cause)
        worker.dismiss()
        post.worker = None
        if not worker.ready:
            post.false_starts += 1
            self._refusal = worker.refusal or self._loss(f"could not start: it {cause}")
        for job in worker.jobs.values():
            if job.cancelled:
                job.fail(Code.CANCELLED, CANCELLED)
            elif job.id == worker.turn or job.retried:
                job.fail(Code.WORKER_DIED, self._loss(cause).message)
            else:
                job.state, job.retried = "queued", True

    def _loss(self, cause: str) -> Error:
        log_file = self._host.home.log_file
        advice = f"Check the job's drives, and run it again. If that fails, see {log_file}."
        return Error(Code.WORKER_DIED, f"The worker {cause}. {advice}")
