"""Writes a job's stems: beside their final names, which they take only when all are whole."""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from mmsep_daemon.media import bwf, pcm
from mmsep_daemon.media.files import draft_path, unwritable
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import Tags
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Result, Stem, Work

SOURCE_NAME_BYTES = 140
QUERY_NAME_BYTES = 60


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
        self._data_bytes = result.frames * result.channels * bits // 8
        self._written = 0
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

    def begin(self) -> None:
        with self._reporting():
            self._folder.mkdir(exist_ok=True)
            needed, free = (
                self._data_bytes * len(self._drafts),
                shutil.disk_usage(self._folder).free,
            )
            if needed > free:
                raise unwritable(
                    self._folder, f"they need {needed >> 20} MiB, and {free >> 20} are free"
                )
            self._files = [self._open.enter_context(draft.open("xb")) for draft in self._drafts]
            for file, header in zip(self._files, self.headers, strict=True):
                file.write(header)

    def write(self, stems: Sequence[Audio]) -> None:
        """The next `(channels, frames)` of each stem, already quantised. Readable on return."""
        for file, audio, stem in zip(self._files, stems, self._result.stems, strict=True):
            if not pcm.fits(audio, self._bits):
                seconds = (self._result.start_frame + self._written) / self._result.rate
                raise MmsepError(
                    Code.WOULD_CLIP,
                    f"The {stem.role} goes over full scale after {seconds:.1f} s, which 24 bits "
                    "cannot hold. Ask for 32 bits, the default, which does not clip.",
                )
            with self._reporting():
                file.write(pcm.interleave(audio, self._bits))
                file.flush()
        self._written += stems[0].shape[-1]

    def finish(self, source_name: str) -> list[Path]:
        """Names the stems `source.query.role.wav`, with the first take number that is free."""
        with self._reporting():
            for file in self._files:
                file.write(bytes(self._data_bytes % 2))
                file.flush()
                os.fsync(file.fileno())
            self._open.close()
            names = self._names(source_name)
            for take in count(1):
                suffix = ".wav" if take == 1 else f".{take}.wav"
                paths = [self._folder / (name + suffix) for name in names]
                if not any(map(os.path.lexists, paths)) and self._claim(paths):
                    break
        return paths

    def close(self) -> None:
        with suppress(OSError):  # A full disk fails again as the buffers are let go.
            self._open.close()
        for draft in self._drafts:
            with suppress(OSError):  # It was renamed or never made, or its folder has gone.
                draft.unlink()

    def _names(self, source_name: str) -> list[str]:
        source = _cut(
            re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", source_name).lstrip("."), SOURCE_NAME_BYTES
        )
        names: list[str] = []
        for index, stem in enumerate(self._result.stems):
            query = _cut("+".join(map(_slug, self._queries(stem))), QUERY_NAME_BYTES)
            name = ".".join(filter(None, (source, query, stem.role)))
            names.append(f"{name}-{index + 1}" if name in names else name)
        return names

    def _claim(self, paths: Sequence[Path]) -> bool:
        """Gives every draft its name or none of them, and never replaces a file."""
        with ExitStack() as undo:
            for draft, path in zip(self._drafts, paths, strict=True):
                try:
                    os.link(draft, path)
                    undo.callback(path.unlink)
                except OSError:  # The name was taken just now, or this is exFAT or a share.
                    if os.path.lexists(path):
                        return False
                    draft.rename(path)
                    undo.callback(path.rename, draft)
            undo.pop_all()
        return True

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
