"""Writes a job's stems: beside their final names, which they take only when all are whole."""

import os
import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from mmsep_daemon.media import bwf, pcm
from mmsep_daemon.media.files import unwritable
from mmsep_daemon.media.naming import claim, draft_path, remove_drafts
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import Tags
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Result, Stem, Work

SOURCE_NAME_BYTES = 140
QUERY_NAME_BYTES = 60
# What Windows refuses, and the controls that would reorder a name on screen or end its line.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*\u2028-\u202e\u2066-\u2069]')
# On Windows these are devices, whatever follows the first dot.
_DEVICE = re.compile(r"\A(?=(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *\.)", re.I)


class StemWriter:
    """Call `begin`, `write` until all frames are in, then `finish`; and `close` in any case."""

    def __init__(self, folder: Path, result: Result, request: Work, tags: Tags) -> None:
        bits = request.bits
        self._folder, self._result, self._bits = folder, result, bits
        shape = (result.rate, result.channels, result.frames, bits)
        self.headers = [
            bwf.header(*shape, result.time_reference, tags, self._about(stem, request, tags))
            for stem in result.stems
        ]
        self._drafts = [draft_path(folder, result.job, i) for i in range(len(result.stems))]
        self._frame_bytes = result.channels * bits // 8
        self._written = self._kept = 0
        self._open = ExitStack()

    def _about(self, stem: Stem, request: Work, tags: Tags) -> dict[str, str]:
        chosen = {"TAKE": stem.take, "STEPS": request.steps, "GUIDANCE": request.guidance}
        return {
            "ROLE": stem.role,
            "QUERY": "; ".join(self._queries(stem)),
            **({"NEGATIVE": request.negative} if request.negative else {}),
            "MODEL": self._result.model,
            "SEED": str(request.seed),
            **{name: str(value) for name, value in chosen.items() if value is not None},
            "TIME_ORIGIN": "file start" if tags.time_reference is None else "source timecode",
        }

    def _queries(self, stem: Stem) -> list[str]:
        """A stem's own query. A residual or a mix answers to all of them."""
        return [stem.query] if stem.query else [s.query for s in self._result.stems if s.query]

    def begin(self, kept: int = 0) -> None:
        """The first `kept` frames are in the drafts already, from a worker that was lost."""
        self._kept = kept
        with self._reporting():
            self._folder.mkdir(exist_ok=True)
            needed = (self._result.frames - kept) * self._frame_bytes * len(self._drafts)
            if needed > (free := shutil.disk_usage(self._folder).free):
                raise unwritable(
                    self._folder, f"they need {needed >> 20} MiB, and {free >> 20} are free"
                )
            if not kept:
                remove_drafts(self._folder, self._result.job)
            mode = "r+b" if kept else "xb"
            self._files = [self._open.enter_context(draft.open(mode)) for draft in self._drafts]
            for file, header in zip(self._files, self.headers, strict=True):
                if not kept:
                    file.write(header)
                elif file.seek(0, os.SEEK_END) < file.seek(len(header) + kept * self._frame_bytes):
                    raise unwritable(self._folder, "it lost what had been written")

    def write(self, stems: Sequence[Audio]) -> None:
        """The next `(channels, frames)` of each stem, already quantised. Readable on return."""
        if not all(map(os.path.exists, self._drafts)):  # An open file outlives its folder.
            raise unwritable(self._folder, "it was moved or emptied during the job")
        skip = max(0, self._kept - self._written)
        for file, audio, stem in zip(self._files, stems, self._result.stems, strict=True):
            if not pcm.fits(audio, self._bits):
                seconds = (self._result.start_frame + self._written) / self._result.rate
                raise MmsepError(
                    Code.WOULD_CLIP,
                    f"The {stem.role} goes over full scale after {seconds:.1f} s, which 24 bits "
                    "cannot hold. Ask for 32 bits, the default, which does not clip.",
                )
            with self._reporting():
                file.write(pcm.interleave(audio[:, skip:], self._bits))
                file.flush()
        self._written += stems[0].shape[-1]

    def finish(
        self, source_name: str, scratch: Path, announce: Callable[[list[Path]], None]
    ) -> list[Path]:
        """Names the stems `source.query.role.wav`, with the first take number that is free.

        `announce` is told the names before any is taken.
        """
        with self._reporting():
            for file in self._files:
                file.write(bytes(self._result.frames * self._frame_bytes % 2))
                file.flush()
                os.fsync(file.fileno())
            self._open.close()
            names = self._names(source_name)
            for take in count(1):
                suffix = ".wav" if take == 1 else f".{take}.wav"
                paths = [self._folder / _DEVICE.sub("_", name + suffix) for name in names]
                if not any(map(os.path.lexists, paths)):
                    announce(paths)
                    if claim(list(zip(self._drafts, paths, strict=True)), scratch):
                        break
        return paths

    def close(self) -> None:
        with suppress(OSError):  # A full disk fails again as the buffers are let go.
            self._open.close()
        remove_drafts(self._folder, self._result.job)

    def _names(self, source_name: str) -> list[str]:
        source = _cut(_UNSAFE.sub("_", source_name).lstrip("."), SOURCE_NAME_BYTES)
        names: list[str] = []
        for index, stem in enumerate(self._result.stems):
            query = _cut("+".join(map(_slug, self._queries(stem))), QUERY_NAME_BYTES)
            name = ".".join(filter(None, (source, query, stem.role)))
            names.append(f"{name}-{index + 1}" if name in names else name)
        return names

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unwritable(self._folder, error.strerror) from None


def _slug(text: str) -> str:
    return "-".join(re.findall(r"\w+", unicodedata.normalize("NFC", text).lower()))


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
