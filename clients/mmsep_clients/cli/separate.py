"""`mmsep separate` and `mmsep batch`."""

import signal
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from mmsep_clients.cli.output import print_error, print_result
from mmsep_clients.cli.progress import progress
from mmsep_clients.client import Client
from mmsep_clients.cues import read_cues
from mmsep_clients.job import Job
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Result


def separate(args: Namespace) -> None:
    names = (
        "negative split start end handles fps channels keep remove model seed render bits output"
    )
    options = {name: getattr(args, name) for name in names.split()}
    with Client() as client:
        submit = partial(client.separate, args.audio, args.query, **options)
        print_result(run(client, submit, Path(args.audio).name), args.json)


def batch(args: Namespace) -> int:
    """A cue that fails gets its own error, and the others still run."""
    cues = read_cues(args.cues)
    failures = 0
    with Client() as client:
        client.status()
        for index, cue in enumerate(cues, 1):
            submit = partial(
                client.separate,
                cue.audio,
                cue.query,
                negative=cue.negative,
                start=cue.start,
                end=cue.end,
                output=args.output,
                batch=True,
            )
            try:
                if cue.fault:
                    raise cue.fault
                if not client.running():  # The next cue must not undo "mmsep stop".
                    raise MmsepError(Code.CANCELLED, "The daemon ended first. Run this cue again.")
                result = run(client, submit, f"{index}/{len(cues)} {cue.audio.name}")
            except MmsepError as error:
                failures += 1
                print_error(
                    MmsepError(error.code, f"Row {cue.row}: {error}"), args.json, row=cue.row
                )
            else:
                print_result(result, args.json, row=cue.row)
    return 1 if failures else 0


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
