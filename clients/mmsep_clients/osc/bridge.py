"""Turns messages into jobs, and the jobs' news into answers. One thread does it all."""

import socket
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mmsep_clients.client import Client
from mmsep_clients.osc import arguments, settings, wire
from mmsep_clients.osc.arguments import USAGE, Id, Request
from mmsep_clients.osc.folders import Folders
from mmsep_clients.osc.ledger import Address, Entry, Key, Ledger, failure, success
from mmsep_protocol.errors import Code, MmsepError

PREFIX = "/mmsep/"
ANSWERS = {"accepted", "progress", "model", "warning", "stem", "done", "error", "ready"}
MAX_DATAGRAM_BYTES = 1 << 16
POLL_S = 0.2
GOING = ("queued", "running")


class Bridge:
    def __init__(
        self, udp: socket.socket, client: Client, folders: Folders, output: Path, port: int | None
    ) -> None:
        """Answers go to `port` on the sender's host, or with None to the port that it sent from."""
        self._udp = udp
        self._client = client
        self._folders = folders
        self._output = output
        self._reply_port = port
        self._ledger = Ledger()

    def serve(self) -> NoReturn:
        self._udp.settimeout(POLL_S)
        due = 0.0
        while True:
            try:
                datagram, sender = self._udp.recvfrom(MAX_DATAGRAM_BYTES)
            except (TimeoutError, ConnectionError):  # Windows tells here that nobody heard a reply.
                pass
            else:
                listener = (sender[0], self._reply_port or sender[1], *sender[2:])
                for message in wire.decode(datagram):
                    self._take(message, listener)
            if self._ledger.unfinished and time.monotonic() >= due:
                self._follow_jobs()
                due = time.monotonic() + POLL_S

    def _take(self, message: wire.Message, listener: Address) -> None:
        """Other programs' messages get no answer. Nor do answers, which could echo for ever."""
        verb = message.address.removeprefix(PREFIX)
        if not message.address.startswith(PREFIX) or verb in ANSWERS:
            return
        name = arguments.sender_id(message.arguments)
        try:
            if verb not in USAGE:
                known = ", ".join(PREFIX + known for known in USAGE)
                raise MmsepError(Code.BAD_MESSAGE, f"There is no {message.address}. Use {known}.")
            if message.fault:
                if verb == "option" and name is not None:
                    self._set_option(_key(listener, name), settings.UNREADABLE, "")
                raise message.fault
            if verb == "status" and not message.arguments:
                self._summarise(listener)
            elif name is None:
                raise arguments.misuse(verb, "The id must come first, as a number or a short text")
            else:
                self._obey(verb, name, message.arguments[1:], listener)
        except arguments.Released:
            pass
        except MmsepError as error:
            name = "" if name is None else name
            _log(name, error.message)
            self._send([listener], name, failure(error))

    def _obey(self, verb: str, name: Id, rest: Sequence[wire.Argument], listener: Address) -> None:
        key = _key(listener, name)
        if verb == "option":
            option = arguments.option(rest)
            self._set_option(key, *option)
            settings.check(*option)
            return
        entry = self._ledger.find(key)
        if verb in settings.TASKS:
            request = arguments.request(verb, rest)
            entry = entry or self._start(key, name, request)
            if entry.request != request:
                raise _in_use(key, "another request")
        else:
            arguments.finish(verb, rest)
            if entry is None:
                raise MmsepError(
                    Code.UNKNOWN_JOB, f'There is no job "{key[1]}". Send its request again.'
                )
        if listener not in entry.listeners:
            entry.listeners.append(listener)
        if verb == "cancel" and not entry.ending:
            with suppress(MmsepError):  # Whatever went wrong, the job's own ending will say.
                entry.job.cancel()
        else:
            self._send([listener], name, entry.answers())

    def _set_option(self, key: Key, option: str, value: str) -> None:
        if (entry := self._ledger.find(key)) is None:
            self._ledger.prepare(key, option, value)
        elif entry.options.get(option) != value:
            raise _in_use(key, "a request that began without this option")

    def _start(self, key: Key, name: Id, request: Request) -> Entry:
        options = self._ledger.options(key)
        keywords = settings.keywords(request, options)
        for file in ("audio", "video"):
            if keywords.get(file) is not None:
                keywords[file] = self._folders.admit(keywords[file])
        submit = self._client.separate if request.task == "separate" else self._client.generate
        entry = Entry(name, request, options, submit(**keywords, output=self._output))
        self._ledger.begin(key, entry)
        return entry

    def _summarise(self, listener: Address) -> None:
        own = [entry for key, entry in self._ledger.unfinished.items() if key[0] == listener[0]]
        self._send([listener], len(own), [("ready",)])
        for entry in own:
            self._send([listener], entry.name, [("progress", entry.fraction)])

    def _follow_jobs(self) -> None:
        """One question covers any number of jobs, where waiting on each would take a thread."""
        fractions = {}
        with suppress(MmsepError):  # The daemon has gone, as each job's `wait` will say.
            listed = self._client.jobs() if self._client.running() else ()
            fractions = {job.job: job.fraction for job in listed if job.state in GOING}
        for key, entry in list(self._ledger.unfinished.items()):
            if entry.job.id not in fractions:
                self._end(key, entry)
            elif fractions[entry.job.id] != entry.fraction:
                entry.fraction = fractions[entry.job.id]
                self._send(entry.listeners, entry.name, [("progress", entry.fraction)])

    def _end(self, key: Key, entry: Entry) -> None:
        try:
            ending, news = success(entry.job.wait()), "done"
        except MmsepError as error:
            ending, news = failure(error), error.message
        self._ledger.end(key, ending)
        _log(entry.name, news)
        self._send(entry.listeners, entry.name, ending)

    def _send(self, listeners: Iterable[Address], name: Id, replies: list[wire.Reply]) -> None:
        for listener in listeners:
            for verb, *rest in replies:
                with suppress(OSError):  # It is as if it were lost on the way: the sender asks.
                    self._udp.sendto(wire.encode(PREFIX + verb, wire.echo(name), *rest), listener)


def _key(listener: Address, name: Id) -> Key:
    return listener[0], arguments.text(name)


def _in_use(key: Key, holder: str) -> MmsepError:
    return MmsepError(Code.BAD_REQUEST, f'The id "{key[1]}" is in use by {holder}. Use a new id.')


def _log(name: Id, news: str) -> None:
    """For those whose sender shows no answers. A sender's text cannot steer the terminal."""
    line = f"[{arguments.text(name)}] {wire.brief(news)}"
    print("".join(c if c.isprintable() else "?" for c in line), file=sys.stderr)
