"""What every part of the service shares: its home and settings, its clock, and its errands."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib.metadata import version
from typing import Generic, TypeVar

from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Error
from mmsep_protocol.settings import Settings

LONGEST_TICK_S = 0.5

T = TypeVar("T")

log = logging.getLogger(__name__)


class Host:
    def __init__(self, home: Home, settings: Settings) -> None:
        self.home, self.settings = home, settings
        self.release = version("mmsep")
        self.now = 0.0
        """Seconds for which the service has been awake. Every time limit is counted in these."""
        self._ticked = time.monotonic()
        self._bell, self.ringing = socket.socketpair()
        self._bell.setblocking(False)

    def tick(self) -> None:
        """The loop turns several times a second, so a longer gap means that the machine slept."""
        before, self._ticked = self._ticked, time.monotonic()
        self.now += min(self._ticked - before, LONGEST_TICK_S)

    def ring(self) -> None:
        """Wakes the loop, from any thread."""
        with suppress(BlockingIOError):  # It is ringing already.
            self._bell.send(b"!")

    def refusal(self, error: Exception) -> Error:
        """What to answer a request that raised."""
        if isinstance(error, MmsepError):
            return Error(error.code, error.message)
        log.error("A request failed", exc_info=error)
        return Error(Code.INTERNAL, f"The request failed with {error!r}. See {self.home.log_file}.")


class Errand(Generic[T]):
    """Work on users' files. Any call on a stalled drive can block, so the loop makes none.

    Each has its own thread: a pool would fill with the stalled ones, and wait for them at exit.
    """

    def __init__(self, host: Host, work: Callable[[], T]) -> None:
        self._host, self._due = host, host.now + host.settings.stall_s
        self._future: Future[T] = Future()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    @property
    def over(self) -> bool:
        return self._future.done() or self._host.now > self._due

    def result(self) -> T:
        """What the work returned or raised. Raises `TimeoutError` if it has not ended."""
        return self._future.result(0)

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._future.set_result(work())
        except Exception as error:
            self._future.set_exception(error)
        self._host.ring()
