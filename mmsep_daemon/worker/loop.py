"""The worker's scheduler: a window of one job, then a window of the next."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from mmsep_daemon import link
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.worker import task
from mmsep_daemon.worker.models import Models
from mmsep_daemon.worker.orders import Orders, Ticket
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Done, Error, File, Progress, Separate

log = logging.getLogger(__name__)


def work(orders: Orders, reports: IO[bytes], home: Home) -> None:
    """Runs until the service has gone and every open job has cleared up after itself."""

    def report(message: link.Report) -> None:
        with suppress(OSError):  # The service has gone, as `orders` will find.
            link.send(reports, message)

    models, cache = Models(home), FeatureCache(home.feature_cache)
    models.get(Separate(File("-"), ("speech",), model="builtin"))  # so that the first job is quick
    report(reported := models.summary())
    turns: list[tuple[Ticket, Iterator[link.Report]]] = []
    while turns or not orders.closed:
        turns[:0] = [
            (ticket, _steps(ticket, models, cache)) for ticket in orders.take(wait=not turns)
        ]
        if not turns:
            continue
        # The sort is stable, so equals take turns. A person waiting goes before a batch.
        turns.sort(key=lambda turn: (not turn[0].cancelled.is_set(), turn[0].order.request.batch))
        ticket, steps = turns.pop(0)
        message = next(steps)
        if (summary := models.summary()) != reported:
            report(reported := summary)
        report(message)
        if isinstance(message, Done | Error):
            orders.finish(ticket)
        elif isinstance(message, Progress) and message.frames_done < message.frames:
            turns.append((ticket, steps))
        else:  # Opening and closing are quick, and do not cost a job its turn.
            turns.insert(0, (ticket, steps))


def _steps(ticket: Ticket, models: Models, cache: FeatureCache) -> Iterator[link.Report]:
    """The job's reports, of which the last is `Done` or `Error` whatever happens."""
    job = ticket.order.job
    try:
        ticket.check()
        model = models.get(ticket.order.request)
        yield from task.run(ticket.order, model, cache, ticket.check)
    except MmsepError as error:
        yield Error(error.code, error.message, job)
    except Exception as error:
        log.exception("Job %s failed", job)
        message = f"The job failed with {error!r}. daemon.log in mmsep's home has the details."
        yield Error(Code.INTERNAL, message, job)
