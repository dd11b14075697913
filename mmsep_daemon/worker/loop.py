"""The worker's scheduler: a window of one job, then a window of the next."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from functools import partial

from mmsep_daemon import link
from mmsep_daemon.engines.device import is_out_of_memory, is_usable
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.worker import task
from mmsep_daemon.worker.models import Models
from mmsep_daemon.worker.orders import BATCH, Orders, Ticket
from mmsep_daemon.worker.reports import Reports
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Done, Error, File, Progress, Separate

OPENING_TURN_S = 0.1

log = logging.getLogger(__name__)


class Loop:
    def __init__(self, orders: Orders, reports: Reports, home: Home, device: str) -> None:
        self._orders, self._reports = orders, reports
        self._models, self._cache = Models(home, device), FeatureCache(home.feature_cache)
        self._turns: list[tuple[Ticket, Iterator[link.Report]]] = []
        self._turn_began = 0.0
        self._models.get(Separate(File("-"), ("speech",), model="builtin"))  # for a quick first job
        self._reported = self._models.summary()
        reports.send(self._reported)

    def run(self) -> None:
        """Until the service has gone and every open job has cleared up after itself."""
        while self._turns or not self._orders.closed:
            self._line_up(wait=not self._turns)
            if self._turns:
                self._take_turn()

    def _line_up(self, wait: bool) -> None:
        """The sort is stable, so equals take turns."""
        self._turns[:0] = [(ticket, self._steps(ticket)) for ticket in self._orders.take(wait)]
        self._turns.sort(key=lambda turn: turn[0].rank)

    def _take_turn(self) -> None:
        """Up to the end of the first job's next window. Opening and closing do not use it up."""
        ticket, steps = self._turns.pop(0)
        self._begin_turn(ticket)
        for message in steps:
            if (summary := self._models.summary()) != self._reported:
                self._reported = summary
                self._reports.send(summary)
            self._reports.send(message)
            if isinstance(message, Done | Error):
                self._orders.finish(ticket)
            elif isinstance(message, link.Writing):
                ticket.opening = False
            elif isinstance(message, Progress) and message.frames_done < message.frames:
                self._turns.append((ticket, steps))
                return

    def _begin_turn(self, ticket: Ticket) -> None:
        self._reports.begin_turn(ticket.order.job)
        self._turn_began = time.monotonic()

    def _check(self, ticket: Ticket) -> None:
        """Opening an hour of compressed sound outlasts many windows, so others go on inside it.

        No model is at work then, so none is entered twice.
        """
        self._reports.beat()
        overdue = ticket.opening and time.monotonic() - self._turn_began > OPENING_TURN_S
        if overdue and threading.current_thread() is threading.main_thread():
            self._line_up(wait=False)
            turns = len(self._turns)
            while (
                self._turns
                and (turns > 0 or ticket.rank == BATCH)
                and self._turns[0][0].rank < BATCH
            ):
                self._take_turn()
                self._line_up(wait=False)
                turns -= 1
            self._begin_turn(ticket)
        ticket.check()

    def _steps(self, ticket: Ticket) -> Iterator[link.Report]:
        """The job's reports, of which the last is `Done` or `Error` whatever happens."""
        order = ticket.order
        try:
            ticket.check()
            model = self._models.get(order.request)
            yield from task.run(order, model, self._cache, partial(self._check, ticket))
        except Exception as error:
            refusal = error if isinstance(error, MmsepError) else _explain(error, order.job)
        else:
            return
        if not is_usable(self._models.device):
            os._exit(link.DEVICE_FAILED)  # at once, which leaves the drafts of the other jobs
        yield Error(refusal.code, refusal.message, order.job)


def _explain(error: Exception, job: str) -> MmsepError:
    log.error("Job %s failed", job, exc_info=error)
    if is_out_of_memory(error):
        return MmsepError(
            Code.OUT_OF_MEMORY,
            "Memory ran out. Close other programs, or ask for fewer channels, queries or takes.",
        )
    message = f"The job failed with {error!r}. daemon.log in mmsep's home has the details."
    return MmsepError(Code.INTERNAL, message)
