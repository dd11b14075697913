"""`mmsep separate` and `mmsep generate`."""

import signal
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mmsep_clients.audition import output_device
from mmsep_clients.cli.options import generate_keywords, separate_keywords
from mmsep_clients.cli.output import print_result
from mmsep_clients.cli.progress import progress
from mmsep_clients.client import Client
from mmsep_clients.job import Job
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Progress, Result


def separate(args: Namespace) -> None:
    with Client() as client:
        submit = partial(client.separate, **separate_keywords(args))
        _deliver(client, submit, Path(args.audio).name, args)


def generate(args: Namespace) -> None:
    keywords = generate_keywords(args)
    title = keywords["query"] or Path(args.video or "").name
    with Client() as client:
        _deliver(client, partial(client.generate, **keywords), title, args)


def _deliver(client: Client, submit: Callable[[], Job], title: str, args: Namespace) -> None:
    if not args.preview:
        print_result(run(client, submit, title), args.json)
        return
    try:
        output_device()
    except MmsepError as silence:
        result = run(client, submit, title)
        warnings = (*result.warnings, f"Nothing was played. {silence}")
        print_result(replace(result, warnings=warnings), args.json)
        return
    from mmsep_clients.audition.keys import keyboard
    from mmsep_clients.audition.player import Player

    nulls = args.render != "resynth"
    with keyboard() as keys, closing(Player(client.home.path, keys, nulls)) as player:
        result = _follow(client, submit, title, player.advance)
        with suppress(KeyboardInterrupt):  # The stems are whole, so it only ends the listening.
            print_result(result, args.json)
            player.play_out(result)


def run(client: Client, submit: Callable[[], Job], title: str) -> Result:
    """Shows a job's progress until it ends. Ctrl-C cancels it, and a second one stops waiting."""
    return _follow(client, submit, title, lambda _: None)


def _follow(
    client: Client, submit: Callable[[], Job], title: str, tell: Callable[[Progress], None]
) -> Result:
    def update(report: Progress) -> None:
        show(report)
        tell(report)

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
            return job.wait(update)
        except KeyboardInterrupt:
            # Afresh, since the interrupt may have come between the frames of a message.
            with Client(client.home.path) as fresh, suppress(MmsepError):
                job = fresh.job(job.id)
                job.cancel()
                job.wait()
            raise
