"""The arguments of `mmsep eval`, which the command line hands over unparsed."""

import sys
from argparse import ArgumentTypeError
from pathlib import Path

from mmsep_daemon.evaluation.cases import KINDS, read_table
from mmsep_protocol.console import Parser, run_command
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home


def main() -> int:
    args = build_parser().parse_args()
    args.folder = args.folder.absolute()
    try:
        rows = read_table(args.folder)
        from mmsep_daemon.evaluation.command import evaluate  # torch takes seconds to import

        return evaluate(rows[:: args.every], args, Home.find())
    except OSError as error:
        raise MmsepError(
            Code.UNWRITABLE_OUTPUT,
            f"The evaluation cannot go on ({error}). Check the permissions and the free space.",
        ) from None


def build_parser() -> Parser:
    about = "Score a model on a folder of mixtures, for each kind of query."
    parser = Parser(prog="mmsep eval", description=about, allow_abbrev=False)
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="holds queries.tsv and the files that it lists")
    add("-o", "--output", type=Path, metavar="DIR", help="a new folder (default: mmsep-eval)")
    add("--model", metavar="NAME", help="default: the best one installed for each query")
    add("--kinds", type=_kinds, metavar="K,K", help=f"only these of: {', '.join(KINDS)}")
    add("--every", type=_positive, default=1, metavar="N", help="only every Nth row")
    add("--render", choices=["faithful", "resynth"], default="faithful", help="default: faithful")
    add("--seed", type=int, default=0, metavar="N", help="for models that draw noise (default: 0)")
    add("--steps", type=int, metavar="N", help="of sampling (default: the model's own)")
    add("--guidance", type=float, metavar="W", help="its strength (default: the model's own)")
    add("--av-benchmark", action="store_true", help="also export in av-benchmark's layout")
    add("--json", action="store_true", help="print the summary as a line of JSON")
    return parser


def _kinds(text: str) -> list[str]:
    kinds = [kind.strip() for kind in text.lower().split(",")]
    if not set(kinds) <= set(KINDS):
        raise ArgumentTypeError(f'"{text}" is not a list of: {", ".join(KINDS)}')
    return kinds


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


if __name__ == "__main__":
    sys.exit(run_command(main))
