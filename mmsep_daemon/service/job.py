"""One job as the service knows it: its state, and the files that hold its samples."""

import secrets
import shutil
import time
from pathlib import Path

import numpy as np

from mmsep_daemon import link
from mmsep_daemon.media import pcm
from mmsep_daemon.media.files import draft_path, identity, remove_drafts, unwritable
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.framing import SAMPLE_BYTES, SAMPLE_TYPE, chunk_frames
from mmsep_protocol.messages import (
    Done,
    Error,
    File,
    Generate,
    JobInfo,
    Progress,
    Samples,
    Separate,
    State,
)


class Job:
    def __init__(self, request: Separate | Generate, spool: Path) -> None:
        self.id = secrets.token_hex(4)
        self.request = request
        self._audio = request.audio if isinstance(request, Separate) else None
        self.state: State = "uploading" if isinstance(self._audio, Samples) else "queued"
        self.writing: link.Writing | None = None
        self.progress: Progress | None = None
        self.outcome: Done | Error | None = None
        self.spooled_bytes = 0
        self.used = time.monotonic()
        self._spool = spool
        self._folder = Path(request.output) if request.output else spool / self.id
        self._upload = spool / f"{self.id}.f32"
        self._uploaded_frames = 0
        self._as_written: list[tuple[int, int] | None] = []

    def order(self) -> link.Begin:
        return link.Begin(
            self.id, self.request, str(self._folder), str(self._spool), str(self._upload)
        )

    def info(self) -> JobInfo:
        request, outcome = self.request, self.outcome
        if isinstance(request, Separate):
            source = request.audio.path if isinstance(request.audio, File) else request.audio.name
            queries = request.queries
        else:
            source = request.picture[0].path if request.picture else ""
            queries = (request.query,) if request.query else ()
        return JobInfo(
            job=self.id,
            state=self.state,
            audio=source,
            queries=queries,
            fraction=self.progress.frames_done / self.progress.frames if self.progress else 0.0,
            result=outcome.result if isinstance(outcome, Done) else None,
            error=outcome.message if isinstance(outcome, Error) else None,
            task=type(request).__name__.lower(),
        )

    def add_samples(self, offset: int, payload: bytes) -> None:
        """Spools `(channels, frames)` samples. The job is queued when all have come."""
        audio = self._audio
        if self.state != "uploading" or not isinstance(audio, Samples):
            raise MmsepError(
                Code.BAD_REQUEST, f"Job {self.id} is {self.state}, and takes no samples."
            )
        frames, rest = divmod(len(payload), audio.channels * SAMPLE_BYTES)
        room = min(audio.frames - self._uploaded_frames, chunk_frames(audio.channels))
        if rest or offset != self._uploaded_frames or not 0 < frames <= room:
            raise MmsepError(
                Code.BAD_MESSAGE,
                f"{len(payload)} bytes came for offset {offset}. Send from 1 to {room} frames of "
                f"{audio.channels} float32 channels, for offset {self._uploaded_frames}.",
            )
        samples = np.frombuffer(payload, SAMPLE_TYPE).reshape(audio.channels, frames)
        try:
            with self._upload.open("ab") as file:
                file.write(pcm.interleave(samples, 32))
        except OSError as error:
            refusal = unwritable(self._spool, error.strerror)
            self.fail(refusal.code, refusal.message)
            raise refusal from None
        self._uploaded_frames += frames
        self.used = time.monotonic()
        if self._uploaded_frames == audio.frames:
            self.state = "queued"

    def read(self, offset: int) -> tuple[int, bytes] | None:
        """Some finished frames of all stems: their count and `(stems, channels, frames)` bytes.

        None if there are none to be had now.
        """
        if not (self.writing and self.progress) or isinstance(self.outcome, Error):
            return None
        result = self.writing.result
        frames = min(
            self.progress.frames_done - offset, chunk_frames(len(result.stems) * result.channels)
        )
        if frames <= 0:
            return None
        self.used = time.monotonic()
        paths = self._paths()
        stems = []
        try:
            if self.outcome and list(map(identity, paths)) != self._as_written:
                raise FileNotFoundError
            for path, header_bytes in zip(paths, self.writing.header_bytes, strict=True):
                with path.open("rb") as file:
                    stems.append(
                        pcm.read_frames(
                            file, offset, frames, result.channels, self.request.bits, header_bytes
                        )
                    )
        except (OSError, EOFError):
            if not self.outcome:
                return None  # They are being renamed or removed, and the worker will say which.
            raise MmsepError(
                Code.STEMS_GONE, f"The stems of job {self.id} were moved or changed. Run it again."
            ) from None
        return frames, np.stack(stems, dtype=SAMPLE_TYPE).tobytes()

    def end(self, outcome: Done | Error) -> None:
        self.outcome, self.used = outcome, time.monotonic()
        self._upload.unlink(missing_ok=True)
        if isinstance(outcome, Error):
            self.state = "cancelled" if outcome.code == Code.CANCELLED else "failed"
            remove_drafts(self._folder, self.id)
            self.clear_spool()
            return
        self.state = "done"
        self._as_written = list(map(identity, self._paths()))
        if not self.request.output:
            self.spooled_bytes = sum(found[0] for found in self._as_written if found)

    def fail(self, code: str, message: str) -> None:
        self.end(Error(code, message, self.id))

    def clear_spool(self) -> None:
        shutil.rmtree(self._spool / self.id, ignore_errors=True)
        self.spooled_bytes = 0

    def _paths(self) -> list[Path]:
        if isinstance(self.outcome, Done):
            return [Path(stem.path) for stem in self.outcome.result.stems if stem.path]
        count = len(self.writing.header_bytes) if self.writing else 0
        return [draft_path(self._folder, self.id, index) for index in range(count)]
