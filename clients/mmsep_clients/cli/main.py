"""The commands of `mmsep`. A command's code is imported only when it runs, for a quick start."""

import pkgutil
import sys
from pathlib import Path

from mmsep_clients.cli import options
from mmsep_clients.launch import hand_over
from mmsep_protocol.console import Parser, run_command

# These parse their own arguments, in a process of their own.
HANDED_OVER = {
    "models": ("mmsep_daemon.store", "list, pull, add, use or remove models"),
    "osc": ("mmsep_clients.osc", "take jobs over OSC"),
    "install": ("mmsep_clients.reaper.install", "put the actions into Reaper"),
    "train": ("mmsep_daemon.training", "train MMAudioSep, or a built-in model on your library"),
    "eval": ("mmsep_daemon.evaluation", "score a model on a folder of mixtures"),
}


def main() -> int:
    return run_command(_run)


def _run() -> int | None:
    if sys.argv[1:] and sys.argv[1] in HANDED_OVER:
        return hand_over(HANDED_OVER[sys.argv[1]][0], sys.argv[2:])
    args = build_parser().parse_args()
    status: int | None = pkgutil.resolve_name(f"mmsep_clients.{args.run}")(args)
    return status


def build_parser() -> Parser:
    parser = Parser(prog="mmsep", description="Name a sound in a recording, and get it as a stem.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: str, about: str, output: str | None = None) -> Parser:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        if name != "serve":
            sub.add_argument(
                "--json", action="store_true", help="print JSON, a line for each result"
            )
        if output:
            sub.add_argument(
                "-o", "--output", type=Path, default=Path(output), metavar="DIR",
                help="the folder for the stems (default: %(default)s)",
            )  # fmt: skip
        return sub

    options.separate(command("separate", "cli.work:separate", "split a recording into stems", "."))
    options.generate(command("generate", "cli.work:generate", "make sound for a picture", "."))
    _batch(command("batch", "cli.batch:batch", "run the cues of a sheet that are not done", "."))
    command("demo", "cli.demo:demo", "separate a made-up scene and measure it", "mmsep-demo")
    command("serve", "cli.daemon:serve", "run the daemon in the foreground")
    command("status", "cli.daemon:status", "say whether the daemon runs, and on what")
    command("jobs", "cli.daemon:jobs", "list the daemon's jobs")
    command("cancel", "cli.daemon:cancel", "cancel a job").add_argument("job", metavar="ID")
    command("stop", "cli.daemon:stop", "cancel all jobs and end the daemon")
    command("doctor", "cli.doctor:doctor", "say what is wrong, and how to mend it").add_argument(
        "--portable", type=Path, metavar="DIR", help="the folder of a portable Reaper"
    )
    for name, (_, about) in HANDED_OVER.items():
        commands.add_parser(name, help=about)
    return parser


def _batch(parser: Parser) -> None:
    add = parser.add_argument
    add("cues", type=Path, metavar="CUES", help="CSV, TSV or Audacity labels")
    add("--again", action="store_true", help="make new takes of the cues that are done, too")
    add("--audio", type=Path, metavar="FILE", help="for labels, and rows that name none")
    add("--video", type=Path, metavar="FILE", help="likewise")
    add("--mode", choices=["separate", "generate"], default="separate", help="likewise")
    add("--model", metavar="NAME", help="default: the best one installed for each cue")
    add("--seed", type=int, default=0, metavar="N", help="for models that draw noise (default: 0)")
    add("--fps", metavar="RATE", help="the frame rate of timecodes, where a file states none")
    add("--bits", type=int, choices=[24, 32], default=32, help="24-bit integer, or float (default)")
