"""The options that a sender sets. They are the command line's, and its parser reads them."""

from argparse import Namespace
from collections.abc import Mapping
from functools import cache
from typing import Any

from mmsep_clients.cli import options
from mmsep_clients.osc.arguments import Request
from mmsep_protocol.console import Parser
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_QUERIES

TASKS = {"separate": options.separate, "generate": options.generate}
NOT_OPTIONS = {"audio", "start", "end", "preview"}
SWITCH = {"1": True, "true": True, "0": False, "false": False}
UNREADABLE = ""
"""The name under which an option is kept if its message was damaged."""
CAUSES = {
    UNREADABLE: "An option could not be read",
    "output": "Only the bridge's -o says where stems go",
}
QUERIES = ("query", *(f"query{number}" for number in range(2, MAX_QUERIES + 1)))


@cache
def names() -> frozenset[str]:
    found = {name.replace("_", "-") for task in TASKS for name in vars(_parse(task, {}))}
    return frozenset((found - NOT_OPTIONS).union(QUERIES))


def check(name: str, value: str) -> None:
    """Refuses an option that no kind of job could take."""
    if name not in names():
        known = ", ".join(sorted(names().difference(QUERIES[1:])))
        cause = CAUSES.get(name, f'There is no option "{name[:40]}"')
        raise MmsepError(Code.BAD_REQUEST, f"{cause}. Use a new id, and any of: {known}.")
    task = "separate" if hasattr(_parse("separate", {}), name.replace("-", "_")) else "generate"
    _parse(task, {name: value})


def keywords(request: Request, settings: Mapping[str, str]) -> dict[str, Any]:
    """For `Client.separate` or `Client.generate`. The paths in them are still the sender's."""
    for name, value in settings.items():
        check(name, value)
    args = _parse(request.task, settings)
    if request.video and args.video:
        raise MmsepError(Code.BAD_REQUEST, "The video is both an option and an argument. Drop one.")
    args.video, args.start, args.end = request.video or args.video, request.start, request.end
    args.query = [request.query, *args.query] if request.query else args.query
    if request.task == "generate":
        return options.generate_keywords(args)
    return options.separate_keywords(args) | {"audio": request.audio}


def _parse(task: str, settings: Mapping[str, str]) -> Namespace:
    words = ["AUDIO"] if task == "separate" else []
    for name, value in sorted(settings.items()):
        if not value.strip("- "):
            raise MmsepError(Code.BAD_REQUEST, f"The option {name} has no value. Send it again.")
        if name == "draft" and value.lower() in SWITCH:
            words += ["--draft"] * SWITCH[value.lower()]
        else:
            words.append(f"--{'query' if name in QUERIES else name}={value}")
    args, unknown = _parser(task).parse_known_args(words)
    # An unknown option with a space in it is taken for generate's VIDEO.
    if stray := unknown or (task == "generate" and args.video and [args.video]):
        name = stray[0].partition("=")[0].lstrip("-")
        raise MmsepError(Code.BAD_REQUEST, f"/mmsep/{task} has no option {name}. Use a new id.")
    return args


@cache
def _parser(task: str) -> Parser:
    parser = Parser(prog=f"mmsep {task}", allow_abbrev=False, add_help=False)
    TASKS[task](parser)
    return parser
