"""`mmsep separate` and `mmsep generate`."""

import signal
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mmsep_clients.cli.output import print_result
from mmsep_clients.cli.progress import progress
from mmsep_clients.client import Client
from mmsep_clients.job import Job
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Result


def separate(args: Namespace) -> None:
    with Client() as client:
        submit = partial(client.separate, **_options(args))
        print_result(run(client, submit, Path(args.audio).name), args.json)


def generate(args: Namespace) -> None:
    if len(args.query) > 1:
        raise MmsepError(Code.BAD_REQUEST, "One job makes one sound. Run it once for each query.")
    query = args.query[0] if args.query else None
    with Client() as client:
        submit = partial(client.generate, query=query, **_options(args, "query", "render"))
        print_result(run(client, submit, query or Path(args.video or "").name), args.json)


def _options(args: Namespace, *unused: str) -> dict[str, Any]:
    return {k: v for k, v in vars(args).items() if k not in ("run", "json", *unused)}


def run(client: Client, submit: Callable[[], Job], title: str) -> Result:
    """Shows a job's progress until it ends. Ctrl-C cancels it, and a second one stops waiting."""
    with progress(title) as show:
        client.status()  # Starting the daemon can take a while, and Ctrl-C may end that.
        # Ctrl-C waits for the job's name, or the job would run on with nobody to cancel it.
        interrupts: list[int] = []
        signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
        try:
            job = submit()
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            if interrupts:
                raise KeyboardInterrupt
            return job.wait(show)
        except KeyboardInterrupt:
            # Afresh, since the interrupt may have come between the frames of a message.
            with Client(client.home.path) as fresh, suppress(MmsepError):
                job = fresh.job(job.id)
                job.cancel()
                job.wait()
            raise
