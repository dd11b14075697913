"""Samples that a client sends, on their way into the spool."""

from pathlib import Path

import numpy as np

from mmsep_daemon.media import pcm
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.framing import SAMPLE_BYTES, SAMPLE_TYPE, chunk_frames
from mmsep_protocol.messages import Samples


class Upload:
    def __init__(self, path: Path, audio: Samples) -> None:
        self._path, self._audio = path, audio
        self._frames = 0

    @property
    def whole(self) -> bool:
        return self._frames == self._audio.frames

    def add(self, offset: int, payload: bytes) -> None:
        """Takes the next `(channels, frames)` samples."""
        audio = self._audio
        frames, rest = divmod(len(payload), audio.channels * SAMPLE_BYTES)
        room = min(audio.frames - self._frames, chunk_frames(audio.channels))
        if rest or offset != self._frames or not 0 < frames <= room:
            raise MmsepError(
                Code.BAD_MESSAGE,
                f"{len(payload)} bytes came for offset {offset}. Send from 1 to {room} frames of "
                f"{audio.channels} float32 channels, for offset {self._frames}.",
            )
        samples = np.frombuffer(payload, SAMPLE_TYPE).reshape(audio.channels, frames)
        with self._path.open("ab") as file:
            file.write(pcm.interleave(samples, 32))
        self._frames += frames
