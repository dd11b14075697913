"""The service's loop: answers requests, and keeps every stream moving."""

import logging
import shutil
import time
from contextlib import suppress
from functools import partial

import zmq
from msgspec.structs import replace

from mmsep_daemon import logs
from mmsep_daemon.engines import catalogue
from mmsep_daemon.service.gate import Gate
from mmsep_daemon.service.host import Host
from mmsep_daemon.service.queue import JobQueue
from mmsep_daemon.service.streams import Stream
from mmsep_protocol import framing
from mmsep_protocol import messages as m
from mmsep_protocol.errors import Code, MmsepError

TICK_MS = 200  # how soon a signal is seen, and a client whose queue was full is tried again
TRIM_S = 1
MAX_STREAMS = 4096

log = logging.getLogger(__name__)

Address = tuple[bytes, int]
"""A connection, and the `id` of one of its requests."""


class Server:
    def __init__(self, host: Host) -> None:
        self._host, self._home = host, host.home
        self._began = time.monotonic()
        self._stopping = False
        self._streams: dict[Address, Stream] = {}
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._gate = Gate(self._context, host.release)
        self._queue = JobQueue(host)

    def stop(self) -> None:
        self._stopping = True

    def run(self) -> None:
        try:
            self._home.write_connection(self._gate.connection)
            log.info("mmsep %s listens on %s", self._host.release, self._gate.connection.endpoint)
            self._serve()
        finally:
            self._home.remove_connection()
            self._queue.close()
            self._pump()
            shutil.rmtree(self._home.spool, ignore_errors=True)
            self._gate.close()
            self._context.term()

    def _serve(self) -> None:
        gate, host = self._gate, self._host
        poller = zmq.Poller()
        for source in (gate.router, gate.zap, host.ringing.fileno()):
            poller.register(source, zmq.POLLIN)
        next_trim = 0.0
        while not self._stopping:
            readable = dict(poller.poll(TICK_MS))
            host.tick()
            if gate.zap in readable:
                gate.authenticate()
            if host.ringing.fileno() in readable:
                host.ringing.recv(4096)
            if gate.router in readable:
                self._receive(*gate.router.recv_multipart())
            self._queue.advance()
            self._pump()
            if host.now >= next_trim:
                next_trim = host.now + TRIM_S
                self._queue.trim_spool()
                logs.trim(self._home)

    def _receive(self, peer: bytes, header: bytes, *payload: bytes) -> None:
        address = peer, framing.request_id(header)
        try:
            request = framing.decode_request(header)
            expected = 1 if isinstance(request, m.Upload) else 0
            if len(payload) != expected:
                raise MmsepError(
                    Code.BAD_MESSAGE,
                    f"The message has {1 + len(payload)} frames. Its type has {1 + expected}.",
                )
            reply = self._answer(address, request, b"".join(payload))
        except Exception as error:
            reply = self._host.refusal(error)
        if reply:
            with suppress(zmq.ZMQError):  # The client has gone, or reads nothing.
                self._send(address, reply, None)

    def _answer(self, address: Address, request: m.Request, samples: bytes) -> m.Reply | None:
        queue = self._queue
        match request:
            case m.Separate() | m.Generate():
                self._follow(address, Stream(self._host, queue.add(request), 0, request.credit))
                return None
            case m.Attach():
                job = queue.find(request.job)
                self._follow(address, Stream(self._host, job, request.offset, request.credit))
                return None
            case m.More():
                if stream := self._streams.get(address):
                    stream.grant(request.credit)
                return None
            case m.Upload():
                queue.find(request.job).add_samples(request.offset, samples)
            case m.Cancel():
                queue.cancel(queue.find(request.job))
            case m.Status():
                return self._status()
            case m.Jobs():
                return m.JobList(tuple(job.record.info for job in queue.jobs.values()))
            case m.Models():
                return m.ModelList(
                    tuple(entry.info for entry in catalogue.installed(self._home).values())
                )
            case m.Stop():
                self.stop()
        return m.Ok()

    def _status(self) -> m.DaemonStatus:
        workers = tuple(
            m.WorkerInfo(
                pid=worker.process.pid,
                device=worker.ready.device if worker.ready else None,
                loaded=worker.ready.loaded if worker.ready else (),
                jobs=tuple(worker.jobs),
            )
            for worker in self._queue.crew.workers
        )
        return m.DaemonStatus(
            version=self._host.release,
            pid=self._gate.connection.pid,
            uptime_s=time.monotonic() - self._began,
            worker_pid=workers[0].pid if workers else None,
            device=next((w.device.partition(":")[0] for w in workers if w.device), None),
            loaded=tuple(sorted({model for worker in workers for model in worker.loaded})),
            workers=workers,
            running=self._queue.count("running"),
            waiting=self._queue.count("queued", "uploading"),
        )

    def _follow(self, address: Address, stream: Stream) -> None:
        """A client that leaves a stream without credit is never seen to go, hence the limit."""
        self._streams[address] = stream
        if len(self._streams) > MAX_STREAMS:
            oldest = next(iter(self._streams))
            job = self._streams.pop(oldest).job
            with suppress(zmq.ZMQError):
                self._send(
                    oldest,
                    m.Error(Code.OVER_LIMIT, "Too many streams are open. Attach again.", job.id),
                    None,
                )

    def _pump(self) -> None:
        for address, stream in list(self._streams.items()):
            try:
                ended = stream.pump(partial(self._send, address))
            except zmq.ZMQError as error:
                ended = not isinstance(error, zmq.Again)  # gone, as against slow
            if ended:
                del self._streams[address]

    def _send(self, address: Address, reply: m.Reply, samples: bytes | None) -> None:
        peer, request_id = address
        frames = [peer, framing.encode(replace(reply, id=request_id))]
        self._gate.router.send_multipart([*frames, samples] if samples else frames, zmq.NOBLOCK)
