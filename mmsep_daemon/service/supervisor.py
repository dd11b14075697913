"""The worker process as the service sees it."""

import io
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, cast

from mmsep_daemon import link
from mmsep_protocol.home import Home

STOP_WAIT_S = 3
# glibc would hand every large tensor back to the system, and fault it in again for the next window.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 29)}


class Worker:
    """One run of the worker. A byte on `bell` tells the service's loop to collect `reports`."""

    def __init__(self, home: Home, bell: socket.socket) -> None:
        self.ready: link.Ready | None = None
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mmsep_daemon.worker", home.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=ALLOCATOR | dict(os.environ),
            start_new_session=True,  # Ctrl-C reaches the service alone, which stops it in order.
        )
        self._orders = io.BufferedWriter(cast(io.RawIOBase, self.process.stdin))
        self._reports: queue.SimpleQueue[link.Report | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, args=(bell,), daemon=True)
        self._reader.start()

    def send(self, order: link.Order) -> None:
        with suppress(OSError):  # It has died, as `reports` will say.
            link.send(self._orders, order)

    def reports(self) -> Iterator[link.Report | None]:
        """What has arrived. None comes last, and means that the worker has ended."""
        while not self._reports.empty():
            yield self._reports.get()

    def stop(self) -> None:
        """Closing its input makes it cancel its jobs and exit. Its last reports are then in."""
        with suppress(OSError):
            self._orders.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_WAIT_S if self.ready else 0)
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def _read(self, bell: socket.socket) -> None:
        def deliver(report: link.Report | None) -> None:
            self._reports.put(report)
            with suppress(BlockingIOError):  # It is ringing already.
                bell.send(b"!")

        try:
            with cast(IO[bytes], self.process.stdout) as pipe:
                for report in link.receive(pipe, link.Report):
                    deliver(report)
        finally:
            deliver(None)
