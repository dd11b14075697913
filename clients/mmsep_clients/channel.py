"""One connection to a daemon, which sorts replies by the request that they answer."""

from collections import deque
from contextlib import suppress
from functools import cache
from itertools import count
from typing import TypeVar

import zmq
from msgspec.structs import replace
from zmq.utils.monitor import recv_monitor_message

from mmsep_protocol import framing
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Connection
from mmsep_protocol.messages import VERSION, Error, Progress, Reply, Request, Status, Work
from mmsep_protocol.settings import Settings

HANDSHAKE_MS = 5000
POLL_MS = 200  # On Windows, Ctrl-C does not interrupt a poll.
LINGER_MS = 500

R = TypeVar("R", bound=Reply)
Answer = tuple[Reply, bytes]
"""A reply, and the samples that came with it, if any."""


class Channel:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._patience = Settings.read().stall_s * 1000 / POLL_MS
        self._silence = 0  # in polls, not in seconds, which go by while the machine sleeps
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._socket = context.socket(zmq.DEALER)
        self._socket.set(zmq.LINGER, LINGER_MS)
        self._socket.set(zmq.HANDSHAKE_IVL, 0)  # `open` decides how long to wait.
        self._socket.set_string(zmq.CURVE_SERVERKEY, connection.server_public)
        self._socket.set_string(zmq.CURVE_PUBLICKEY, connection.client_public)
        self._socket.set_string(zmq.CURVE_SECRETKEY, connection.client_secret)
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED
        self._monitor: zmq.Socket[bytes] = self._socket.get_monitor_socket(events)
        self._socket.connect(connection.endpoint)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        self._ids = count(1)
        self._inboxes: dict[int, deque[Answer]] = {}

    @classmethod
    def open(cls, connection: Connection | None, patient: bool = True) -> "Channel | None":
        """None if no daemon is there. If `patient`, a silent one is waited for, and is an error."""
        if connection is None:
            return None
        channel = cls(connection)
        if not channel._monitor.poll(HANDSHAKE_MS) and patient and is_daemon(connection.pid):
            while not channel._monitor.poll(POLL_MS):
                channel._bear_silence()
        if channel._monitor.poll(0):
            event = recv_monitor_message(channel._monitor)["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                return channel
        channel.close()
        return None

    def lost(self, wait_s: float = 0) -> bool:
        """Whether the daemon has gone. Nothing else happens to a connection once it is made."""
        return self._socket.closed or bool(self._monitor.poll(round(wait_s * 1000)))

    def ask(self, request: Request, kind: type[R], samples: bytes | None = None) -> R:
        """The first reply to a request. Any that follow are dropped."""
        request_id = self.request(request, samples)
        try:
            reply, _ = self.receive(request_id)
        finally:
            self.forget(request_id)
        if not isinstance(reply, kind):
            raise MmsepError(Code.BAD_MESSAGE, f'The daemon answered {reply}. Run "mmsep stop".')
        return reply

    def request(self, request: Request, samples: bytes | None = None) -> int:
        """Sends it under a new `id`, whose replies are kept for `receive` until `forget`."""
        request_id = next(self._ids)
        self.send(replace(request, id=request_id), samples)
        self._inboxes[request_id] = deque()
        return request_id

    def send(self, request: Request, samples: bytes | None = None) -> None:
        self._check_version(request)
        header = framing.encode_request(request)
        if not self.lost():  # `receive` reports the loss, after all that came before it.
            self._socket.send_multipart([header, samples] if samples else [header])

    def receive(self, request_id: int) -> Answer:
        """The next reply to one request. An `Error` is raised."""
        inbox = self._inboxes[request_id]
        while not inbox:
            self._sort_one()
        reply, samples = inbox.popleft()
        if isinstance(reply, Error):
            raise MmsepError(reply.code, reply.message)
        return reply, samples

    def forget(self, request_id: int) -> int:
        """Returns how many replies were left unread."""
        return len(self._inboxes.pop(request_id, ()))

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._monitor.close(0)
            self._socket.close()

    def _check_version(self, request: Request) -> None:
        """Another release of the same protocol can still be asked about its jobs, and stopped."""
        theirs = self._connection
        if theirs.v != VERSION:
            raise MmsepError(
                Code.VERSION_MISMATCH,
                f"The daemon speaks version {theirs.v} of the protocol, and this client {VERSION}. "
                f"Stop it with its own release of mmsep, or end process {theirs.pid}.",
            )
        if isinstance(request, Work) and theirs.release != (ours := _release()):
            raise MmsepError(
                Code.VERSION_MISMATCH,
                f"The running daemon is of {theirs.release or 'an earlier release'}, and this is "
                f'mmsep {ours}. Run "mmsep stop" once "mmsep jobs" shows nothing that you need, '
                "and try again. If this program is the older of the two, restart it instead.",
            )

    def _bear_silence(self) -> None:
        """A frozen daemon keeps its connections. One that is only busy answers a `status`."""
        self._silence += 1
        if self._silence - 1 < self._patience <= self._silence:
            self.send(Status(id=next(self._ids)))
        elif self._silence > 2 * self._patience:
            self.close()
            raise MmsepError(
                Code.DAEMON_UNAVAILABLE,
                f"The daemon has stopped answering. End process {self._connection.pid}, "
                "and run the command again.",
            )

    def _sort_one(self) -> None:
        if not self._socket.closed and not self._poller.poll(POLL_MS):
            return self._bear_silence()
        self._silence = 0
        if self._socket.closed or not self._socket.poll(0):
            raise MmsepError(
                Code.DAEMON_UNAVAILABLE,
                "The connection to the daemon ended before it had answered. Run the command again.",
            )
        header, *samples = self._socket.recv_multipart()
        reply = framing.decode_reply(header)
        if (inbox := self._inboxes.get(reply.id)) is not None:
            if isinstance(reply, Progress) and inbox and isinstance(inbox[-1][0], Progress):
                inbox.pop()
            inbox.append((reply, b"".join(samples)))


def is_daemon(pid: int) -> bool:
    """A killed daemon's process number and port may both have gone to other programs."""
    import psutil

    with suppress(psutil.Error):
        return "mmsep_daemon" in " ".join(psutil.Process(pid).cmdline())
    return False


@cache
def _release() -> str:
    from importlib.metadata import version  # here, since `mmsep status` need not wait for it

    return version("mmsep")
