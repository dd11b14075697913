"""`mmsep train`: each kind of model has a command of its own, which parses the rest."""

import pkgutil
import sys

from mmsep_protocol.console import Parser, run_command

KINDS = {
    "mmaudiosep": ("paper.command", "train MMAudioSep by the paper's recipe"),
    "separator": ("separator", "train the built-in separator, or fine-tune it on your library"),
    "follower": ("follower", "train the network with which that separator follows a picture"),
    "foley": ("foley", "train the built-in generator"),
}


def main() -> int | None:
    parser = Parser(prog="mmsep train", description="Train a model on your own recordings.")
    kinds = parser.add_subparsers(required=True, metavar="KIND", dest="kind")
    for name, (_, about) in KINDS.items():
        kinds.add_parser(name, help=about)
    module = KINDS[parser.parse_args(sys.argv[1:2]).kind][0]
    status: int | None = pkgutil.resolve_name(f"mmsep_daemon.training.{module}:main")(sys.argv[2:])
    return status


if __name__ == "__main__":
    sys.exit(run_command(main))
