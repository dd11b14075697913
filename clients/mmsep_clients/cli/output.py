"""Results on standard output; errors and warnings on standard error, unless JSON is asked for."""

import json
import sys

import msgspec

from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Result


def print_json(value: object, **more: object) -> None:
    print(json.dumps(msgspec.to_builtins(value) | more))


def print_result(result: Result, as_json: bool, **more: object) -> None:
    if as_json:
        print_json(result, **more)
        return
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{result.frames / result.rate:.2f} s separated by {result.model} on {result.device}:")
    for stem in result.stems:
        print(f"  {stem.role:<9}{stem.path}")


def print_error(error: MmsepError, as_json: bool, **more: object) -> None:
    if as_json:
        print_json({"error": {"code": error.code, "message": error.message}}, **more)
    else:
        print(f"error: {error.message}", file=sys.stderr)
