"""`mmsep batch`."""

from argparse import Namespace
from functools import partial

from mmsep_clients.cli.output import print_result
from mmsep_clients.cli.work import run
from mmsep_clients.client import Client
from mmsep_clients.cues import read_cues
from mmsep_protocol.console import print_error
from mmsep_protocol.errors import Code, MmsepError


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
