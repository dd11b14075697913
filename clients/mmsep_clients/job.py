"""A client's handle on a job."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mmsep_clients.channel import Channel
from mmsep_protocol import messages as m
from mmsep_protocol.framing import SAMPLE_TYPE

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

CREDIT = 8


@dataclass(frozen=True)
class Chunk:
    """`samples` is `(stems, channels, frames)`, from frame `offset` of the stems on."""

    offset: int
    samples: NDArray[np.float32]
    stems: tuple[m.Stem, ...]
    rate: int


class Job:
    """The job goes on in the daemon whether or not anyone waits for it."""

    def __init__(self, channel: Channel, name: str) -> None:
        self.id = name
        self._channel = channel

    def wait(self, on_progress: Callable[[m.Progress], None] | None = None) -> m.Result:
        """Returns when the stems are whole. Raises `MmsepError` if it failed or was cancelled."""
        for reply, _ in self._replies(0, 0):
            if isinstance(reply, m.Progress) and on_progress:
                on_progress(reply)
            elif isinstance(reply, m.Done):
                result = reply.result
        return result

    def chunks(self, offset: int = 0) -> Iterator[Chunk]:
        """The stems from frame `offset` to their end, each piece as soon as it is made."""
        import numpy as np  # here, since it is most of a command's start-up time

        for reply, data in self._replies(offset, CREDIT):
            if isinstance(reply, m.Started):
                result = reply.result
            elif isinstance(reply, m.Chunk):
                samples = np.frombuffer(data, SAMPLE_TYPE).astype(np.float32)
                shape = len(result.stems), result.channels, reply.frames
                yield Chunk(reply.offset, samples.reshape(shape), result.stems, result.rate)

    def cancel(self) -> None:
        """Asks for the job to end. `wait` says when it has, and whether it finished first."""
        self._channel.ask(m.Cancel(self.id), m.Ok)

    def _replies(self, offset: int, credit: int) -> Iterator[tuple[m.Reply, bytes]]:
        channel = self._channel
        stream = channel.request(m.Attach(self.id, offset, credit))
        try:
            reply = None
            while not isinstance(reply, m.Done):
                reply, data = channel.receive(stream)
                if isinstance(reply, m.Chunk):
                    channel.send(m.More(1, id=stream))
                yield reply, data
        finally:
            channel.forget(stream)
