"""How every `mmsep` command answers: results on standard output, and errors as JSON on request."""

import argparse
import io
import json
import sys
from collections.abc import Callable
from typing import NoReturn

import msgspec

from mmsep_protocol.errors import Code, MmsepError

INTERRUPTED = 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MmsepError(Code.BAD_REQUEST, f'{message}. See "{self.prog} --help".')


def run_command(command: Callable[[], int | None]) -> int:
    """The command's exit status. A refusal or Ctrl-C is printed, and is no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    as_json = "--json" in sys.argv
    try:
        return command() or 0
    except MmsepError as error:
        print_error(error, as_json)
        return 1
    except KeyboardInterrupt:
        print_error(MmsepError(Code.CANCELLED, "Cancelled."), as_json)
        return INTERRUPTED


def print_json(value: object, **more: object) -> None:
    print(json.dumps(msgspec.to_builtins(value) | msgspec.to_builtins(more)))


def print_error(error: MmsepError, as_json: bool, **more: object) -> None:
    if as_json:
        print_json({"error": {"code": error.code, "message": error.message}}, **more)
    else:
        print(f"error: {error.message}", file=sys.stderr)
