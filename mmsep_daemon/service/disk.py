"""The service's work on a job's stems. All of it may block, and is run as errands."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmsep_daemon.media import naming, pcm
from mmsep_daemon.media.files import stamp
from mmsep_protocol.framing import SAMPLE_TYPE, chunk_frames
from mmsep_protocol.messages import Done, Error, Result

Stamps = tuple[tuple[int, ...] | None, ...]


@dataclass(frozen=True)
class Stems:
    """Where a job's stems were at one moment, and how far they had got."""

    paths: Sequence[Path]
    header_bytes: Sequence[int]
    channels: int
    bits: int
    frames: int
    stamps: Stamps | None = None  # once they have their names

    def read(self, offset: int) -> tuple[int, bytes]:
        """Some frames of all stems: their count, and `(stems, channels, frames)` bytes."""
        frames = min(self.frames - offset, chunk_frames(len(self.paths) * self.channels))
        if self.stamps is not None and _stamps(self.paths) != self.stamps:
            raise FileNotFoundError
        stems = []
        for path, header_bytes in zip(self.paths, self.header_bytes, strict=True):
            with path.open("rb") as file:
                stems.append(
                    pcm.read_frames(file, offset, frames, self.channels, self.bits, header_bytes)
                )
        return frames, np.stack(stems, dtype=SAMPLE_TYPE).tobytes()


@dataclass(frozen=True)
class Settled:
    outcome: Done | Error
    header_bytes: tuple[int, ...] = ()  # if a receipt had to supply them
    stamps: Stamps = ()
    cleared: bool = False


def settle(job: str, outcome: Done | Error, folder: Path, receipt: Path, spool: Path) -> Settled:
    """Clears up after a job. One that was cut off as it named its stems is finished instead."""
    header_bytes: tuple[int, ...] = ()
    if isinstance(outcome, Error) and (found := naming.complete(folder, receipt, spool)):
        outcome, header_bytes = Done(found.result), found.header_bytes
    cleared = naming.remove_drafts(folder, job)
    stamps = _stamps(named(outcome.result)) if isinstance(outcome, Done) else ()
    return Settled(outcome, header_bytes, stamps, cleared)


def named(result: Result) -> list[Path]:
    return [Path(stem.path) for stem in result.stems if stem.path]


def _stamps(paths: Sequence[Path]) -> Stamps:
    """Without the time of change: backup and sync programs tag a new file as it is streamed."""
    return tuple(
        found and (found.size, found.modified, found.sampled) for found in map(stamp, paths)
    )
