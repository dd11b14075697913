"""A job's result on standard output; its warnings on standard error, unless JSON is asked for."""

import sys

from mmsep_protocol.console import print_json
from mmsep_protocol.messages import Result


def print_result(result: Result, as_json: bool, **more: object) -> None:
    if as_json:
        print_json(result, **more)
        return
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    done = "generated" if result.stems[0].role == "foley" else "separated"
    print(f"{result.frames / result.rate:.2f} s {done} by {result.model} on {result.device}:")
    for stem in result.stems:
        print(f"  {stem.role:<9}{stem.path}")
