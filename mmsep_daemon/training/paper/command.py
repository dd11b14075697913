"""The arguments of `mmsep train mmaudiosep`."""

import argparse
import math
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock, Timeout

from mmsep_daemon.engines.device import has_bfloat16
from mmsep_daemon.training.paper import disk, models
from mmsep_daemon.training.paper.learner import make_deterministic
from mmsep_daemon.training.paper.prepared import INDEX, Prepared, Shelves
from mmsep_daemon.training.paper.recipe import SIZES, Means, Recipe, Setup
from mmsep_daemon.training.paper.run import Origin, Run, saved_state, settings_of
from mmsep_daemon.training.paper.team import Team, assemble
from mmsep_protocol.console import Parser, print_json
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home

SECONDS = 8.0


def main(argv: Sequence[str]) -> None:
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.size and args.setup != "scratch":
        parser.error("--size goes with --setup scratch: otherwise the size is that of --from")
    if len(args.data) > 1 and any((path / INDEX).is_file() for path in args.data):
        parser.error("A prepared set must be the only DATA")
    with assemble() as team, ExitStack() as stack:
        if args.batch < team.size:
            parser.error(f"--batch must be at least the number of processes, {team.size}")
        try:
            if team.leads:
                args.output.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(args.output / ".lock", blocking=False))
                disk.remove_drafts(args.output)
            team.wait()
            _work(args, team)
        except Timeout:
            raise MmsepError(
                Code.BAD_REQUEST,
                f"Another run is using {args.output}. Stop it, or choose another output folder.",
            ) from None
        except OSError as error:
            raise MmsepError(
                Code.UNWRITABLE_OUTPUT,
                f"The run in {args.output} cannot be written ({error}). Check the permissions and "
                "the free space, and run the command again: it resumes.",
            ) from None


def _work(args: argparse.Namespace, team: Team) -> None:
    if args.mixed_precision is None:
        args.mixed_precision = has_bfloat16(team.device)
    args.validate_every = args.validate_every or min(1000, max(1, args.steps // 20))
    recipe = Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe)})
    means = Means(**{field.name: getattr(args, field.name) for field in fields(Means)})
    if means.deterministic:
        make_deterministic(team.device)
    data, origin, warnings = _data(args, recipe, team)
    run = Run(args.output, data, origin, recipe, means, team)
    if team.leads and data.folder not in args.data:  # only now: it may be what a run resumes with
        data.write_index()
    model = None if args.prepare_only else run.finish()
    if not team.leads:
        return
    if args.json:
        summary = {"prepared": str(data.folder.absolute()), "clips": len(data.index.clips)}
        print_json(summary, model=model and str(model.absolute()), warnings=warnings)
    elif model:
        print(f"Trained. Install it with: mmsep models add {shlex.quote(str(model))}")
    else:
        print(f"Prepared {len(data.index.clips)} clips in {data.folder}")


def _data(
    args: argparse.Namespace, recipe: Recipe, team: Team
) -> tuple[Prepared, Origin, list[str]]:
    scratch = recipe.setup == "scratch"
    files = models.find_files(args.start, scratch, Home.find())
    if (args.data[0] / INDEX).is_file():
        data = Prepared.open(args.data[0])
        if args.seconds not in (None, data.index.seconds):
            raise MmsepError(
                Code.BAD_REQUEST,
                f"{data.folder} was prepared at {data.index.seconds:g} s. Leave --seconds out.",
            )
        data.check()
        return data, models.origin_of(files, data.towers, scratch, args.size), []

    from mmsep_daemon.training.paper.prepare import prepare  # the only part that reads media

    shelves = Shelves(args.output / "prepared", models.towers_of(files))
    origin = models.origin_of(files, shelves.towers, scratch, args.size)
    seconds = args.seconds or SECONDS
    saved_state(args.output, settings_of(origin, recipe) | {"seconds": seconds})  # refuses early
    data, warnings = prepare(args.data, shelves, files, origin.config, seconds, team)
    return data, origin, warnings


def build_parser() -> Parser:
    parser = Parser(
        prog="mmsep train mmaudiosep",
        description="Train MMAudioSep on captioned audio and video. The same command resumes.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "data", nargs="+", type=Path, metavar="DATA",
        help="a folder of recordings, a CSV or TSV manifest, or a prepared set",
    )  # fmt: skip
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the run's folder"
    )
    parser.add_argument(
        "--from", dest="start", metavar="MODEL",
        help="an installed model or a checkpoint file (default: the installed MMAudio)",
    )  # fmt: skip

    def option(name: str, default: object, about: str, **more: Any) -> None:
        shown = "" if default is None else " (default: %(default)s)"
        parser.add_argument(f"--{name}", default=default, help=about + shown, **more)

    count: dict[str, Any] = {"type": _number(int, 1), "metavar": "N"}
    share: dict[str, Any] = {"type": _number(float, 0, 0.5), "metavar": "SHARE"}
    switch: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
    setups = "what learns: the audio projection and joint blocks, everything, or a new network"
    option("setup", Recipe.setup, setups, choices=get_args(Setup))
    option("size", None, "from scratch (default: that of --from, or small)", choices=SIZES)
    option("steps", Recipe.steps, "the run's length, to which the schedule is scaled", **count)
    option("batch", Recipe.batch, "examples in a step, over all processes", **count)
    option("rate", Recipe.rate, "the peak learning rate", type=_number(float, 1e-12, 1))
    option("widen", Recipe.widen, "keep the input projection, which the paper resets", **switch)
    option("absent", Recipe.absent, "examples without the sound asked for; the paper's 0", **share)
    option("held-out", Recipe.held_out, "recordings kept for the validation loss", **share)
    option("seconds", None, f"of an example (default: {SECONDS:g})", type=_number(float, 0.64, 30))
    option("seed", Recipe.seed, "decides every example", type=_number(int, 0, 2**63), metavar="N")
    option("mixed-precision", None, "bfloat16 (default: where the hardware has it)", **switch)
    option("micro-batch", Means.micro_batch, "examples in one pass of one process", **count)
    option("checkpointing", Means.checkpointing, "recompute blocks, to save memory", **switch)
    option("deterministic", Means.deterministic, "only kernels that repeat exactly", **switch)
    option("save-every", Means.save_every, "steps between saves", **count)
    option("validate-every", None, "steps (default: a twentieth of the run, up to 1000)", **count)
    parser.add_argument("--prepare-only", action="store_true", help="stop before training")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _number(kind: Callable[[str], float], low: float, high: float = math.inf) -> Callable[..., Any]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise argparse.ArgumentTypeError(f"{text} must be {bounds}")
        return value

    return number
