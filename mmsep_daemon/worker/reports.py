"""What a worker tells the service, its heartbeat included."""

import threading
import time
from contextlib import suppress
from typing import IO

from mmsep_daemon import link

BEAT_S = 0.2


class Reports:
    """Any thread may use it."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._lock = pipe, threading.Lock()
        self._turn, self._sent = link.Turn(""), 0.0

    def send(self, report: link.Report) -> None:
        with self._lock, suppress(OSError):  # The service has gone, as `Orders` will find.
            self._sent = time.monotonic()
            link.send(self._pipe, report)

    def begin_turn(self, job: str) -> None:
        self._turn = link.Turn(job)
        self.send(self._turn)

    def beat(self) -> None:
        if time.monotonic() - self._sent > BEAT_S:
            self.send(self._turn)
