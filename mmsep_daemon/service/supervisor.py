"""One worker process as the service sees it. Nothing here waits for it, but `join`."""

import io
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, cast

from mmsep_daemon import link
from mmsep_daemon.service.host import Host
from mmsep_daemon.service.job import Job
from mmsep_daemon.service.warden import GRACE_S
from mmsep_daemon.service.watch import Watch
from mmsep_protocol.messages import Error, Generate, Separate

# glibc would hand every large tensor back to the system, and fault it in again for the next window.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 29)}


class Worker:
    def __init__(self, host: Host, device: str) -> None:
        self.ready: link.Ready | None = None
        self.refusal: Error | None = None  # why it could not start, if it said
        self.jobs: dict[str, Job] = {}
        self.turn: str | None = None  # the job that it is working on
        self.used = host.now
        self.process = _python("worker", str(host.home.path), host.release, device)
        try:
            self._warden = _python("service.warden", str(self.process.pid))
        except OSError:
            with self.process:
                self.process.kill()
            raise
        self.watch = Watch(host, self.process.pid)
        self._host = host
        self._orders: queue.SimpleQueue[link.Order | None] = queue.SimpleQueue()
        self._reports: queue.SimpleQueue[link.Report | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()

    def load(self, batch: bool) -> int:
        return sum(bool(job.request and job.request.batch) == batch for job in self.jobs.values())

    def begin(self, job: Job, request: Separate | Generate) -> None:
        if not self.jobs:
            self.watch.beat()
        self.jobs[job.id], job.state = job, "running"
        self.send(job.order(request))

    def send(self, order: link.Order) -> None:
        self._orders.put(order)

    def reports(self) -> Iterator[link.Report | None]:
        """What has arrived. None comes last, and means that the worker has ended."""
        while not self._reports.empty():
            self.watch.beat()
            self.used = self._host.now
            yield self._reports.get()

    def dismiss(self) -> None:
        """It cancels its jobs and exits, or else its warden kills it."""
        self._orders.put(None)
        cast(IO[bytes], self._warden.stdin).close()

    def join(self) -> None:
        """After `dismiss`. Its last reports are then in."""
        if not self.ready:
            self.process.kill()
        self._reader.join(GRACE_S + 1)

    def _write(self) -> None:
        """A worker that is stuck reads nothing, and its pipe fills."""
        with suppress(OSError), io.BufferedWriter(cast(io.RawIOBase, self.process.stdin)) as pipe:
            while order := self._orders.get():
                link.send(pipe, order)

    def _read(self) -> None:
        try:
            for report in link.receive(cast(IO[bytes], self.process.stdout), link.Report):
                self._reports.put(report)
                self._host.ring()
        finally:
            for process in (self.process, self._warden):
                process.kill()
                process.wait()
                cast(IO[bytes], process.stdout).close()
            self._reports.put(None)
            self._host.ring()


def _python(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"mmsep_daemon.{module}", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=ALLOCATOR | dict(os.environ),
        start_new_session=True,  # Ctrl-C reaches the service alone, which stops it in order.
    )
