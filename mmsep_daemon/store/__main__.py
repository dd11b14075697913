"""The arguments of `mmsep models`, which the command line hands over unparsed."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from mmsep_daemon.store import commands
from mmsep_daemon.store.add import MIXTURES
from mmsep_protocol.console import Parser, run_command
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home


def main() -> None:
    # Read when the hub's library is imported. Its Xet transfers cannot resume a partial file.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1")
    args, home = build_parser().parse_args(), Home.find()
    try:
        args.run(args, home)
    except OSError as error:
        raise MmsepError(
            Code.UNWRITABLE_OUTPUT,
            f"The models in {home.models} cannot be changed ({error}). Check the permissions and "
            "the free space, and run the command again.",
        ) from None


def build_parser() -> Parser:
    parser = Parser(prog="mmsep models", description="Install, choose and remove models.")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, run: Callable[..., None], about: str) -> Parser:
        sub = actions.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        sub.add_argument("--json", action="store_true", help="print JSON, a line for each result")
        return sub

    action("list", commands.list_models, "list the models and the sounds that they know")
    pull = action("pull", commands.pull_model, "download a model, or the files that it lacks")
    pull.add_argument("-y", "--yes", action="store_true", help="do not ask before downloading")
    add = action("add", commands.add_files, "install a copy of a file, or of a folder's files")
    add.add_argument("path", type=Path, metavar="PATH")
    add.add_argument("--name", metavar="NAME", help="the model's name (default: from the file)")
    add.add_argument(
        "--mixture",
        choices=MIXTURES,
        help="the form of mixture that an MMAudioSep checkpoint takes, if it does not say",
    )
    use = action("use", commands.use_model, "make a model the default for its tasks")
    remove = action("remove", commands.remove_model, "delete a model and the files only it uses")
    for sub in (pull, use, remove):
        sub.add_argument("name", metavar="NAME")
    return parser


if __name__ == "__main__":
    sys.exit(run_command(main))
