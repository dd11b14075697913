"""The arguments of `mmsep`. A command's code is imported only when it runs, for a quick start."""

import argparse
import io
import pkgutil
import re
import sys
from pathlib import Path
from typing import NoReturn

from mmsep_clients.cli.output import print_error
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_CHANNELS

INTERRUPTED = 130
TIMES = "T is seconds (12.5), a clock time (1:02.5), samples (48000smp) or timecode (01:00:12:05)."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MmsepError(Code.BAD_REQUEST, f'{message}. See "{self.prog} --help".')


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    as_json = "--json" in sys.argv
    try:
        args = build_parser().parse_args()
        return int(pkgutil.resolve_name(f"mmsep_clients.cli.{args.run}")(args) or 0)
    except MmsepError as error:
        print_error(error, as_json)
        return 1
    except KeyboardInterrupt:
        print_error(MmsepError(Code.CANCELLED, "Cancelled."), as_json)
        return INTERRUPTED


def build_parser() -> Parser:
    parser = Parser(prog="mmsep", description="Name a sound in a recording, and get it as a stem.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: str, about: str, under: "argparse._SubParsersAction[Parser]" = commands
    ) -> Parser:
        sub = under.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        if name != "serve":
            sub.add_argument(
                "--json", action="store_true", help="print JSON, a line for each result"
            )
        return sub

    separate = command("separate", "separate:separate", "split a recording into stems")
    _separate_arguments(separate)
    batch = command("batch", "separate:batch", "separate every cue of a CSV or TSV sheet")
    batch.add_argument(
        "cues", type=Path, metavar="CUES", help="columns: audio, query; negative, start, end"
    )
    demo = command("demo", "demo:demo", "separate a made-up scene and measure the result")
    for sub, folder in ((separate, "."), (batch, "."), (demo, "mmsep-demo")):
        sub.add_argument(
            "-o", "--output", type=Path, default=Path(folder), metavar="DIR",
            help="the folder for the stems (default: %(default)s)",
        )  # fmt: skip
    command("serve", "daemon:serve", "run the daemon in the foreground")
    command("status", "daemon:status", "say whether the daemon runs, and on what")
    command("jobs", "daemon:jobs", "list the daemon's jobs")
    command("cancel", "daemon:cancel", "cancel a job").add_argument("job", metavar="ID")
    command("stop", "daemon:stop", "cancel all jobs and end the daemon")
    models = commands.add_parser("models", help="the installed models")
    actions = models.add_subparsers(required=True, metavar="ACTION")
    command("list", "daemon:list_models", "list the models and the sounds that they know", actions)
    return parser


def _separate_arguments(parser: Parser) -> None:
    parser.epilog = TIMES
    add = parser.add_argument
    add("audio", metavar="AUDIO", help="an audio file, or a video with sound")
    add(
        "-q",
        "--query",
        action="append",
        default=[],
        metavar="TEXT",
        help="a sound; repeat for more stems",
    )
    add("--negative", metavar="TEXT", help="sounds to keep out of the targets")
    add("--split", choices=["dme"], help="make dialogue, music and effects stems")
    add("--start", metavar="T", help="where the region starts (default: the file's start)")
    add("--end", metavar="T", help="where it ends (default: the file's end)")
    add("--handles", metavar="T", default="0", help="extra length on each side of the region")
    add("--fps", metavar="RATE", help="the frame rate of timecodes, where the file states none")
    add(
        "--channels",
        type=_channel_list,
        metavar="LIST",
        help="separate only these, such as 3 or 1-2,5",
    )
    mix = parser.add_mutually_exclusive_group().add_argument
    mix("--keep", type=_decibels, metavar="DB", help="add a mix with all but the targets DB down")
    mix("--remove", type=_decibels, metavar="DB", help="add a mix with the targets DB down")
    add("--bits", type=int, choices=[24, 32], default=32, help="24-bit integer, or float (default)")
    add("--model", metavar="NAME", help="default: the best one installed")
    add("--render", choices=["faithful", "resynth"], default="faithful", help="default: faithful")
    add("--seed", type=int, default=0, metavar="N", help="for models that draw noise (default: 0)")


def _channel_list(text: str) -> list[int]:
    channels: list[int] = []
    for part in re.split(r"[,;\s]+", re.sub(r"\s*-\s*", "-", text.strip())):
        match = re.fullmatch(r"(\d{1,2})(?:-(\d{1,2}))?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= MAX_CHANNELS:
            raise argparse.ArgumentTypeError(
                f'"{text}" is not a list of channels from 1 to {MAX_CHANNELS}, such as 1-2,5'
            )
        channels += range(first, last + 1)
    return channels


def _decibels(text: str) -> float:
    """How far down. Editors say both 12 and -12 for that."""
    match = re.fullmatch(r"\s*-?(\d+(?:[.,]\d*)?)\s*(?:db)?\s*", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number of decibels, such as 12')
    return float(match[1].replace(",", "."))
