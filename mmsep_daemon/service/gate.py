"""The daemon's one socket: on loopback, encrypted, and open to a single client key."""

import os

import zmq
from zmq.utils import z85

from mmsep_protocol.framing import MAX_SAMPLE_BYTES
from mmsep_protocol.home import Connection
from mmsep_protocol.messages import VERSION

LINGER_MS = 1000
# Above what a frame may hold, so that a client that is a little over gets an error. Past this,
# ZeroMQ drops the connection without a word.
MAX_FRAME_BYTES = 16 * MAX_SAMPLE_BYTES


class Gate:
    """Poll `router` for requests, and call `authenticate` whenever `zap` is readable."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], release: str) -> None:
        server_public, server_secret = zmq.curve_keypair()
        client_public, client_secret = zmq.curve_keypair()
        self._client_key = client_public
        self.zap = context.socket(zmq.REP)
        self.zap.linger = 0
        self.zap.bind("inproc://zeromq.zap.01")  # before the router, or it would admit any key
        self.router = context.socket(zmq.ROUTER)
        self.router.linger = LINGER_MS
        self.router.router_mandatory = True
        self.router.maxmsgsize = MAX_FRAME_BYTES
        self.router.curve_server = True
        self.router.curve_secretkey = server_secret
        self.router.bind("tcp://127.0.0.1:*")
        self.connection = Connection(
            v=VERSION,
            pid=os.getpid(),
            endpoint=self.router.getsockopt_string(zmq.LAST_ENDPOINT),
            server_public=server_public.decode(),
            client_public=client_public.decode(),
            client_secret=client_secret.decode(),
            release=release,
        )

    def authenticate(self) -> None:
        """Answers one ZAP request (ZeroMQ RFC 27)."""
        version, request, _, _, _, mechanism, *credentials = self.zap.recv_multipart()
        known = mechanism == b"CURVE" and credentials == [z85.decode(self._client_key)]
        self.zap.send_multipart([version, request, b"200" if known else b"400", b"", b"", b""])

    def close(self) -> None:
        self.router.close()
        self.zap.close()
