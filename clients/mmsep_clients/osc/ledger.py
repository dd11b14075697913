"""What the bridge remembers, so that a request which is sent again runs once."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from mmsep_clients.job import Job
from mmsep_clients.osc import settings
from mmsep_clients.osc.arguments import Id, Request
from mmsep_clients.osc.wire import Reply, brief
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Result

MAX_FINISHED = 1000
MAX_PREPARED = 256
MAX_LISTENERS = 4

Key = tuple[str, str]
"""A host and an id. The port is no part of it, since some senders use a new one each time."""
Address = tuple[Any, ...]
"""A host and a port, and for IPv6 a flow and a scope."""


@dataclass
class Entry:
    name: Id
    request: Request
    options: dict[str, str]
    job: Job
    fraction: float = 0.0
    ending: list[Reply] = field(default_factory=list)
    listeners: deque[Address] = field(default_factory=lambda: deque(maxlen=MAX_LISTENERS))

    def answers(self) -> list[Reply]:
        """All that a sender who heard nothing needs."""
        return [("accepted",), *(self.ending or [("progress", self.fraction)])]


class Ledger:
    """The daemon limits the unfinished jobs. Of all else, the oldest is forgotten."""

    def __init__(self) -> None:
        self.unfinished: dict[Key, Entry] = {}
        self._finished: dict[Key, Entry] = {}
        self._prepared: dict[Key, dict[str, str]] = {}

    def find(self, key: Key) -> Entry | None:
        return self.unfinished.get(key) or self._finished.get(key)

    def options(self, key: Key) -> dict[str, str]:
        return self._prepared.get(key, {})

    def prepare(self, key: Key, name: str, value: str) -> None:
        """A bad option is kept too, so that its request is refused and does not run without it."""
        options = self._prepared.pop(key, {})
        if name in settings.names() or options.keys() <= settings.names():
            options[name] = value
        self._prepared[key] = options
        _trim(self._prepared, MAX_PREPARED)

    def begin(self, key: Key, entry: Entry) -> None:
        self._prepared.pop(key, None)
        self.unfinished[key] = entry

    def end(self, key: Key, ending: list[Reply]) -> None:
        self._finished[key] = self.unfinished.pop(key)
        self._finished[key].ending = ending
        _trim(self._finished, MAX_FINISHED)


def success(result: Result) -> list[Reply]:
    return [
        ("progress", 1.0),
        ("model", result.model, result.device),
        *(("warning", brief(warning)) for warning in result.warnings),
        *(("stem", stem.role, str(stem.path)) for stem in result.stems),
        ("done",),
    ]


def failure(error: MmsepError) -> list[Reply]:
    return [("error", str(error.code), brief(error.message))]


def _trim(entries: dict[Key, Any], limit: int) -> None:
    if len(entries) > limit:
        del entries[next(iter(entries))]
