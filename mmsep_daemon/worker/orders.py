"""Reads the service's orders on a thread, so that a cancel is seen in the middle of a window."""

import queue
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from mmsep_daemon import link
from mmsep_protocol.errors import Code, MmsepError

CANCELLED, AWAITED, BATCH = range(3)


@dataclass
class Ticket:
    order: link.Begin
    cancelled: threading.Event = field(default_factory=threading.Event)
    opening: bool = True  # until its stems are begun

    @property
    def rank(self) -> int:
        """The lowest goes first."""
        if self.cancelled.is_set():
            return CANCELLED
        return BATCH if self.order.request.batch else AWAITED

    def check(self) -> None:
        if self.cancelled.is_set():
            raise MmsepError(Code.CANCELLED, "The job was cancelled.")


class Orders:
    def __init__(self, pipe: IO[bytes]) -> None:
        self.closed = False
        self._arrivals: queue.SimpleQueue[Ticket | None] = queue.SimpleQueue()
        self._open: dict[str, Ticket] = {}
        threading.Thread(target=self._read, args=(pipe,), daemon=True).start()

    def take(self, wait: bool) -> Iterator[Ticket]:
        """The jobs that have arrived. With `wait`, at least one, unless the service has gone."""
        while not self.closed and (wait or not self._arrivals.empty()):
            wait = False
            if ticket := self._arrivals.get():
                yield ticket
            else:
                self.closed = True

    def finish(self, ticket: Ticket) -> None:
        del self._open[ticket.order.job]

    def _read(self, pipe: IO[bytes]) -> None:
        try:
            for order in link.receive(pipe, link.Order):
                if isinstance(order, link.Begin):
                    self._open[order.job] = Ticket(order)
                    self._arrivals.put(self._open[order.job])
                elif ticket := self._open.get(order.job):
                    ticket.cancelled.set()
        finally:
            for ticket in list(self._open.values()):
                ticket.cancelled.set()
            self._arrivals.put(None)
