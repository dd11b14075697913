"""What a message's arguments mean. Nothing here touches a file or a socket."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from mmsep_clients.osc.wire import Argument
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Time
from mmsep_protocol.times import parse_offset, parse_time

MAX_ID_BYTES = 200
BLANKS = (None, "", "-")  # Pd cannot type an empty string.
USAGE = {
    "separate": "id audio query start end video",
    "generate": "id video query start end",
    "option": "id name value",
    "cancel": "id",
    "status": "[id]",
}

Id = str | int | float


class Released(Exception):
    """A button came up. The message that it sent on the way down has done the work."""


@dataclass(frozen=True)
class Request:
    task: str
    audio: str | None
    video: str | None
    query: str | None
    start: Time | None
    end: Time | None


def sender_id(arguments: Sequence[Argument]) -> Id | None:
    """None if the first argument is missing, or cannot be an id."""
    first = arguments[0] if arguments else None
    if isinstance(first, str):
        return first if 0 < len(first.encode()) <= MAX_ID_BYTES else None
    return None if first is None or isinstance(first, bool) or not math.isfinite(first) else first


def request(task: str, arguments: Sequence[Argument]) -> Request:
    """From the arguments after the id."""
    rest = list(arguments)
    first = _path(task, rest.pop(0)) if rest else None
    if task == "separate" and first is None:
        raise misuse(task, "The audio is missing")
    words: list[str] = []
    if rest and rest[0] in BLANKS:
        rest.pop(0)
    else:
        while rest and isinstance(word := rest[0], str) and not _is_time(word):
            words.append(word)
            rest.pop(0)
    start, end = (_time(task, rest.pop(0)) if rest and _is_time(rest[0]) else None for _ in "12")
    audio, video = (first, None) if task == "separate" else (None, first)
    if task == "separate" and rest and isinstance(rest[0], str | None):
        video = _path(task, rest.pop(0))
    finish(task, rest)
    return Request(task, audio, video, " ".join(words) or None, start, end)


def option(arguments: Sequence[Argument]) -> tuple[str, str]:
    """The name, and the value as it would be typed after it on a command line."""
    if not arguments or not isinstance(name := arguments[0], str):
        raise misuse("option", "The option's name is missing")
    return name.lstrip("-").replace("_", "-").lower(), " ".join(map(text, arguments[1:]))


def finish(verb: str, rest: Sequence[Argument]) -> None:
    """Nothing may be left but a button's own value, which TouchOSC adds: 1, and then 0."""
    if list(rest) == [0]:
        raise Released
    if list(rest) not in ([], [1]):
        raise misuse(verb, f'"{text(rest[0])}" is out of place')


def text(argument: Argument) -> str:
    """A number has no exponent, and no point if it is whole: Pd sends 3 as 3.0."""
    if isinstance(argument, float):
        return format(Decimal(repr(argument + 0.0)).normalize(), "f")
    return "" if argument is None else str(argument)


def misuse(verb: str, cause: str) -> MmsepError:
    return MmsepError(Code.BAD_MESSAGE, f"{cause}. Send /mmsep/{verb} {USAGE[verb]}.")


def _is_time(argument: Argument) -> bool:
    """Whether it stands in a time's place. A negative one does, so that it is refused."""
    if isinstance(argument, str) and argument not in BLANKS:
        try:
            parse_offset(argument)
        except (MmsepError, ValueError):  # Python reads no more than 4,300 digits.
            return False
    return True


def _time(task: str, argument: Argument) -> Time | None:
    if argument is None or argument in BLANKS:
        return None
    if isinstance(argument, bool):
        raise misuse(task, f"{argument} is not a time")
    parse_time(argument)
    return argument


def _path(task: str, argument: Argument) -> str | None:
    if argument in BLANKS:
        return None
    if not isinstance(argument, str):
        raise misuse(task, f"{text(argument)} stands where a file's path belongs")
    return argument
