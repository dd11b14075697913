"""Sources that can be read at any frame: PCM and FLAC files through soundfile, and uploads."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile

from mmsep_daemon.media import bwf
from mmsep_daemon.media.extents import is_cut_short
from mmsep_daemon.media.pcm import Audio, read_frames
from mmsep_daemon.media.source import Tags, cut_short, unreadable, usable
from mmsep_daemon.media.speakers import FLAC_MASKS
from mmsep_protocol.messages import Samples

# After a seek, libsndfile's lossy decoders give other samples than when they read straight through.
EXACT_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
UNKNOWN_LENGTH = 1 << 62
SLACK_BYTES = 4096  # Some writers fill the last sector.


class LosslessFile:
    def __init__(self, path: Path, sound: soundfile.SoundFile) -> None:
        self._path, self._sound = path, sound
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        with path.open("rb") as file:
            self.tags, excess = bwf.read_tags(file)
            short = excess < 0 or is_cut_short(file)
        if sound.format == "FLAC":
            self.tags = Tags(FLAC_MASKS.get(self.channels, 0))
        self.warnings = [cut_short(path, sound.frames / self.rate)] if short else []
        if excess > SLACK_BYTES:
            self.warnings.append(
                f"{path.name} has {excess} bytes after the end that its header states, at "
                f"{sound.frames / self.rate:.3f} s. If a recording was interrupted, repair it."
            )

    @classmethod
    def open(cls, path: Path) -> "LosslessFile | None":
        """None if soundfile cannot read this file exactly."""
        try:
            # By descriptor, so that the content decides the format and the name does not.
            sound = soundfile.SoundFile(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        except soundfile.LibsndfileError:
            return None
        if sound.subtype.startswith(EXACT_SUBTYPES) and 0 < sound.frames < UNKNOWN_LENGTH:
            with suppress(soundfile.LibsndfileError):  # A FLAC file may not reach its stated end.
                sound.seek(sound.frames - 1)
                if len(sound.read(1)):
                    return cls(path, sound)
        sound.close()
        return None

    def prepare(self, start: int, end: int | None, check: Callable[[], None]) -> int:
        return _within(end, self._sound.frames)

    def read(self, start: int, frames: int) -> Audio:
        try:
            self._sound.seek(start)
            samples = self._sound.read(frames, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            cause = (
                f"it is damaged or cut off after {start / self.rate:.1f} s ({error.error_string})"
            )
            raise unreadable(self._path, cause) from None
        if len(samples) < frames:
            raise unreadable(
                self._path, f"it breaks off at {(start + len(samples)) / self.rate:.3f} s"
            )
        return usable(np.ascontiguousarray(samples.T), start, self.rate)

    def close(self) -> None:
        self._sound.close()


class Uploaded:
    """Samples that a client sent, as the service spooled them."""

    def __init__(self, path: Path, samples: Samples) -> None:
        self._file = path.open("rb")
        self._frames = samples.frames
        self.rate, self.channels = samples.rate, samples.channels
        self.tags = Tags()
        self.warnings: list[str] = []

    def prepare(self, start: int, end: int | None, check: Callable[[], None]) -> int:
        return _within(end, self._frames)

    def read(self, start: int, frames: int) -> Audio:
        return usable(read_frames(self._file, start, frames, self.channels), start, self.rate)

    def close(self) -> None:
        self._file.close()


def _within(end: int | None, length: int) -> int:
    return length if end is None else min(end, length)
