"""The Python client."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self, Unpack

from mmsep_clients import launch
from mmsep_clients.channel import Channel
from mmsep_clients.job import Job
from mmsep_clients.options import Options, Video, absolute, fields, segments
from mmsep_protocol import messages as m
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.framing import SAMPLE_TYPE, chunk_frames
from mmsep_protocol.home import Home

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

STOP_WAIT_S = 10


class Client:
    """Talks to the daemon of `home`, and starts it when it is first needed. One for each thread."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Home.find(home)
        self._channel: Channel | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Jobs and the daemon go on."""
        if self._channel:
            self._channel.close()
            self._channel = None

    def separate(
        self,
        audio: str | os.PathLike[str] | ArrayLike,
        query: str | Sequence[str] = (),
        *,
        rate: int | None = None,
        video: Video | None = None,
        video_offset: m.Time | None = None,
        split: Literal["dme"] | None = None,
        handles: m.Time = 0.0,
        channels: Sequence[int] | None = None,
        keep: float | None = None,
        remove: float | None = None,
        render: Literal["faithful", "resynth"] = "faithful",
        **options: Unpack[Options],
    ) -> Job:
        """Starts a job and returns at once. The options are those of `mmsep separate`.

        `audio` is a path, or float samples `(channels, frames)` or `(frames,)` at `rate`.
        With no `output` folder the stems are temporary: take them through `Job.chunks`.
        """
        source: m.File | m.Samples
        if isinstance(audio, str | os.PathLike):
            source, samples = m.File(absolute(audio)), None
        else:
            samples = _as_samples(audio, rate)
            source = m.Samples(int(rate or 0), *samples.shape)
        job = self._start(
            m.Separate(
                audio=source,
                queries=(query,) if isinstance(query, str) else tuple(query),
                picture=segments(video, video_offset),
                split=split,
                handles=handles,
                channels=None if channels is None else tuple(channels),
                keep_db=keep,
                remove_db=remove,
                render=render,
                **fields(options),
            )
        )
        if samples is not None:
            _upload(self._connected(), job, samples)
        return job

    def generate(
        self,
        video: Video | None = None,
        query: str | None = None,
        *,
        hits: Sequence[m.Time] | None = None,
        duration: m.Time | None = None,
        takes: int = 1,
        join: Literal["continue", "fade"] = "continue",
        rate: int = 48_000,
        **options: Unpack[Options],
    ) -> Job:
        """Starts a job and returns at once. The options are those of `mmsep generate`."""
        return self._start(
            m.Generate(
                query=query,
                picture=segments(video, None),
                hits=None if hits is None else tuple(hits),
                duration=duration,
                takes=takes,
                join=join,
                rate=rate,
                **fields(options),
            )
        )

    def job(self, name: str) -> Job:
        """A handle on a job that this or another client started."""
        return Job(self._connected(), name)

    def running(self) -> bool:
        """Whether there is a daemon. This starts none."""
        if self._channel is None or self._channel.lost():
            self.close()
            self._channel = Channel.open(self.home.read_connection())
        return self._channel is not None

    def status(self) -> m.DaemonStatus:
        return self._connected().ask(m.Status(), m.DaemonStatus)

    def jobs(self) -> tuple[m.JobInfo, ...]:
        return self._connected().ask(m.Jobs(), m.JobList).jobs

    def models(self) -> tuple[m.ModelInfo, ...]:
        return self._connected().ask(m.Models(), m.ModelList).models

    def stop(self) -> bool:
        """Cancels all jobs and waits for the daemon to end. False if there was none."""
        if not self.running():
            return False
        channel = self._connected()
        channel.ask(m.Stop(), m.Ok)
        channel.lost(STOP_WAIT_S)
        self.close()
        return True

    def _start(self, request: m.Separate | m.Generate) -> Job:
        channel = self._connected()
        return Job(channel, channel.ask(request, m.Accepted).job)

    def _connected(self) -> Channel:
        if self._channel is None or self._channel.lost():
            self.close()
            self._channel = launch.connect(self.home)
        return self._channel


def _as_samples(audio: ArrayLike, rate: int | None) -> NDArray[np.float32]:
    import numpy as np

    samples = np.atleast_2d(audio)
    if rate is None:
        fault = "Samples need their rate. Pass rate=48000, or whichever it is."
    elif samples.dtype.kind != "f":
        fault = f"The samples are {samples.dtype}. Pass floats, with full scale at 1."
    elif samples.ndim > 2 or len(samples) > m.MAX_CHANNELS:
        fault = (
            f"The samples have the shape {samples.shape}. Pass (channels, frames), with up to "
            f"{m.MAX_CHANNELS} channels; transpose what soundfile gives."
        )
    else:
        return samples.astype(SAMPLE_TYPE, copy=False)
    raise MmsepError(Code.BAD_REQUEST, fault)


def _upload(channel: Channel, job: Job, samples: NDArray[np.float32]) -> None:
    step = chunk_frames(len(samples))
    try:
        for offset in range(0, samples.shape[1], step):
            piece = samples[:, offset : offset + step]
            channel.ask(m.Upload(job.id, offset), m.Ok, piece.tobytes(order="C"))
    except BaseException:
        channel.send(m.Cancel(job.id))
        raise
